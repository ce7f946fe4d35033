"""Opening a schema: creating the store in it, or making sure that it is one that we can read."""

from importlib.resources import files

from ripresa.store.postgres.address import Address
from ripresa.store.postgres.connection import PipelinedConnection
from ripresa.store.sql import HOLDERS, INSTANCE_INDEXES

# Of the tables and of the procedures, which the database keeps too.
STORE_FORMAT = 1

_CREATION_LOCK = int.from_bytes(b"RPRS")

_CONTENTS = """SELECT relname::text FROM pg_class WHERE relnamespace = to_regnamespace('"{0}"')
    UNION ALL SELECT proname::text FROM pg_proc WHERE pronamespace = to_regnamespace('"{0}"')"""
# One statement, so that it applies whole. Of several at once, the first creates and the rest find.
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
    """A schema that holds anything else is left untouched."""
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
    # With the schema named, a role that may not use it is told so, and not that it is empty.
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
