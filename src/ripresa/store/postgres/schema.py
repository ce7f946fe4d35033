"""Opens a schema. It creates the store there, or checks that it is a store in this format."""

from importlib.resources import files

from ripresa.store.postgres.address import Address
from ripresa.store.postgres.connection import PipelinedConnection
from ripresa.store.sql import HOLDERS, INSTANCE_INDEXES

# This covers the procedures as well as the tables, because the database stores them too.
STORE_FORMAT = 1

_CREATION_LOCK = int.from_bytes(b"RPRS")

_CONTENTS = """SELECT relname::text FROM pg_class WHERE relnamespace = to_regnamespace('"{0}"')
    UNION ALL SELECT proname::text FROM pg_proc WHERE pronamespace = to_regnamespace('"{0}"')"""
# This is one statement, so that it applies whole. If several processes run it at once, the first to
# get the lock creates the store, and the others find that it exists.
_CREATE = """DO $create$ BEGIN
    PERFORM pg_advisory_xact_lock({lock}, hashtext('{schema}'));
    LOCK TABLE pg_catalog.pg_namespace IN ACCESS SHARE MODE;  -- refreshes what is cached of it
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{schema}') THEN
        CREATE SCHEMA "{schema}";
    END IF;
    IF NOT EXISTS ({contents}) THEN
        EXECUTE $script$ {script} $script$;
    END IF;
END $create$"""


async def prepare(connection: PipelinedConnection, address: Address, *, may_create: bool) -> None:
    """Create or check the store. A schema that holds anything else is refused and left as it is."""
    contents = _CONTENTS.format(address.schema)
    found = await connection.call(contents, prepare=False)
    if not found and may_create:
        create = _CREATE.format(
            lock=_CREATION_LOCK, schema=address.schema, contents=contents, script=_script()
        )
        await connection.call(create, prepare=False)
        found = await connection.call(contents, prepare=False)
    if not found:
        raise address.failure(f"the schema {address.schema} is gone")
    if ("ripresa_format",) not in found:
        raise address.failure(
            f"the schema {address.schema} is not a Ripresa store: it holds {min(found)[0]};"
            " name another with ?schema="
        )
    # Naming the schema gives a role without access a permission error, not a missing table.
    newest = f'SELECT max(version) FROM "{address.schema}".ripresa_format'
    ((version,),) = await connection.call(newest, prepare=False)
    if version != STORE_FORMAT:
        raise address.failure(
            f"it has store format {version}, and this Ripresa reads format {STORE_FORMAT};"
            " upgrade Ripresa"
        )


def _script() -> str:
    folder = files("ripresa.store.postgres")
    statements = [
        (folder / "tables.sql").read_text(),
        *INSTANCE_INDEXES,
        (folder / "procedures.sql").read_text().replace("{owners}", HOLDERS),
        f"INSERT INTO ripresa_format VALUES ({STORE_FORMAT})",
    ]
    return ";\n".join(statements)
