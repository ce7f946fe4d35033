"""The tables of a SQLite store. A new store is made in format 1 and upgraded like any other."""

from ripresa.store.sql import CLAIM_INDEXES, FILL_FORMAT_2, INSTANCE_INDEXES, MARK_MAIL

FORMAT_1 = (
    """CREATE TABLE instances (
        key TEXT PRIMARY KEY,
        version INTEGER NOT NULL,
        owner TEXT,
        wake_at REAL,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        status TEXT NOT NULL,
        tier TEXT NOT NULL,
        waits TEXT NOT NULL,
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL,
        log_length INTEGER NOT NULL,
        head BLOB NOT NULL
    )""",
    *INSTANCE_INDEXES,
    "CREATE TABLE log (position INTEGER PRIMARY KEY, key TEXT NOT NULL, entry BLOB NOT NULL)",
    "CREATE INDEX log_by_key ON log (key)",
    # AUTOINCREMENT, so that a slow worker cannot consume a new message by an old one's id.
    """CREATE TABLE inbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL, message BLOB NOT NULL
    )""",
    "CREATE INDEX inbox_by_key ON inbox (key)",
)

# These keep `instances.mail_at` and the table `vacant` in step with the inboxes.
_MAIL_TRIGGERS = (
    """CREATE TRIGGER message_added AFTER INSERT ON inbox
    WHEN new.key < 'worker/' OR new.key >= 'worker0' BEGIN
        UPDATE instances SET mail_at = new.sent_at WHERE key = new.key AND mail_at IS NULL;
        INSERT INTO vacant SELECT new.key
        WHERE NOT EXISTS (SELECT 1 FROM instances WHERE key = new.key)
        AND NOT EXISTS (SELECT 1 FROM vacant WHERE key = new.key);
    END""",
    """CREATE TRIGGER inbox_emptied AFTER DELETE ON inbox
    WHEN NOT EXISTS (SELECT 1 FROM inbox WHERE key = old.key) BEGIN
        UPDATE instances SET mail_at = NULL WHERE key = old.key;
        DELETE FROM vacant WHERE key = old.key;
    END""",
    """CREATE TRIGGER recipient_added AFTER INSERT ON instances
    WHEN EXISTS (SELECT 1 FROM vacant WHERE key = new.key) BEGIN
        UPDATE instances SET mail_at = new.updated_at WHERE key = new.key;
        DELETE FROM vacant WHERE key = new.key;
    END""",
    """CREATE TRIGGER recipient_deleted AFTER DELETE ON instances WHEN old.mail_at IS NOT NULL BEGIN
        INSERT INTO vacant VALUES (old.key);
    END""",
)

# These keep the table `labels` in step with `instances.labels`, a JSON array of digests or ''.
_ADD_LABELS = """INSERT INTO labels SELECT value, new.status, new.created_at, new.key
    FROM json_each(CASE new.labels WHEN '' THEN '[]' ELSE new.labels END);"""
_DELETE_LABELS = """DELETE FROM labels WHERE label IN (
        SELECT value FROM json_each(CASE old.labels WHEN '' THEN '[]' ELSE old.labels END)
    ) AND status = old.status AND created_at = old.created_at AND key = old.key;"""
_LABEL_TRIGGERS = (
    f"""CREATE TRIGGER labels_added AFTER INSERT ON instances WHEN new.labels != ''
    BEGIN {_ADD_LABELS} END""",
    f"""CREATE TRIGGER labels_deleted AFTER DELETE ON instances WHEN old.labels != ''
    BEGIN {_DELETE_LABELS} END""",
    f"""CREATE TRIGGER labels_changed AFTER UPDATE OF labels, status, created_at ON instances
    WHEN new.labels != old.labels
    OR new.labels != '' AND (new.status != old.status OR new.created_at != old.created_at)
    BEGIN {_DELETE_LABELS} {_ADD_LABELS} END""",
)

TO_FORMAT_2 = (
    "ALTER TABLE instances ADD priority INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE instances ADD turn_group TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE instances ADD needs TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE instances ADD is_new INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE instances ADD is_due INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE instances ADD mail_at REAL",
    "ALTER TABLE instances ADD labels TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE inbox ADD sent_at REAL NOT NULL DEFAULT 0",
    """CREATE TABLE labels (
        label TEXT NOT NULL, status TEXT NOT NULL, created_at REAL NOT NULL, key TEXT NOT NULL,
        PRIMARY KEY (label, status, created_at, key)
    ) WITHOUT ROWID""",
    # The keys that have messages and no instance, apart from the inboxes of workers.
    "CREATE TABLE vacant (key TEXT PRIMARY KEY) WITHOUT ROWID",
    """INSERT INTO vacant SELECT DISTINCT key FROM inbox
        WHERE key NOT GLOB 'worker/*' AND key NOT IN (SELECT key FROM instances)""",
    "DROP INDEX IF EXISTS instances_due",
    FILL_FORMAT_2,
    MARK_MAIL,
    *CLAIM_INDEXES,
    *_MAIL_TRIGGERS,
    *_LABEL_TRIGGERS,
)
