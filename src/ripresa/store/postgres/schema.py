"""Opens a schema. It creates the store there, or checks it and upgrades it to this format."""

from importlib.resources import files

from ripresa.store import sql
from ripresa.store.postgres.address import Address
from ripresa.store.postgres.connection import PipelinedConnection
from ripresa.store.postgres.session import explained, session

# This covers the procedures as well as the tables, because the database stores them too.
STORE_FORMAT = 2

# Does for every message at once what the function `sort_mail` does for one recipient's.
SORT_MAIL = f"""{sql.MARK_MAIL};
    UPDATE inbox SET stage = CASE WHEN (key < 'worker/' OR key >= 'worker0')
        AND (SELECT true FROM instances WHERE key = inbox.key) IS NULL THEN 'vacant' END"""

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
# This too applies whole, and only once. A process of format 1 that has lost its connection is not
# seen here, but it checks the format when it connects again.
_UPGRADE = """DO $upgrade$ BEGIN
    PERFORM pg_advisory_xact_lock({lock}, hashtext('{schema}'));
    IF (SELECT max(version) FROM ripresa_format) = 1 THEN
        PERFORM set_config('ripresa.token', '0', true);
        LOCK TABLE workers IN EXCLUSIVE MODE;
        IF EXISTS (SELECT FROM workers WHERE is_connected(token)) THEN
            RAISE '{old_workers}';
        END IF;
        DROP ROUTINE server_time, own_token, lease_seconds, is_connected, is_live, arrive, renew,
            commit_turns, keys_with_mail, claim, own;
        DROP TYPE turn;
        DROP INDEX instances_due;
        EXECUTE $script$ {script} $script$;
    END IF;
EXCEPTION WHEN insufficient_privilege THEN
    RAISE 'it must be upgraded from store format 1; open it once as the role that owns its tables';
END $upgrade$"""


async def prepare(connection: PipelinedConnection, address: Address, *, may_create: bool) -> None:
    """Create, upgrade or check the store. A schema that holds anything else is left untouched."""
    contents = _CONTENTS.format(address.schema)
    found = await connection.call(contents, prepare=False)
    if not found and may_create:
        script = ";\n".join([_file("tables.sql"), *sql.INSTANCE_INDEXES, _to_format_2()])
        create = _CREATE.format(
            lock=_CREATION_LOCK, schema=address.schema, contents=contents, script=script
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
    if version == 1:
        upgrade = _UPGRADE.format(
            lock=_CREATION_LOCK,
            schema=address.schema,
            old_workers=sql.OLD_WORKERS,
            script=_to_format_2(),
        )
        async with session(address) as db:
            with explained(address):
                await db.execute(upgrade)
    elif version != STORE_FORMAT:
        raise address.failure(
            f"it has store format {version}, and this Ripresa reads format {STORE_FORMAT};"
            " upgrade Ripresa"
        )


def _to_format_2() -> str:
    claims = _file("claims.sql")
    parts = {"owners": sql.HOLDERS, "queued": sql.QUEUED, "place": sql.PLACE, "timer": sql.TIMER}
    for name, text in (parts | {"timers_at_once": str(sql.TIMERS_AT_ONCE)}).items():
        claims = claims.replace(f"{{{name}}}", text)
    statements = [
        *(_file("to_format_2.sql"), sql.FILL_FORMAT_2, SORT_MAIL, *sql.CLAIM_INDEXES),
        *(_file("procedures.sql"), claims),
        "INSERT INTO ripresa_format VALUES (2)",
    ]
    return ";\n".join(statements)


def _file(name: str) -> str:
    return (files("ripresa.store.postgres") / name).read_text()
