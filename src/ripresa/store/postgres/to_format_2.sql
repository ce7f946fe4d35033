-- Upgrades the tables from format 1. `ripresa.store.sql` says what the new columns are for.

ALTER TABLE instances
    ADD priority bigint NOT NULL DEFAULT 0,
    ADD turn_group bytea NOT NULL DEFAULT '',
    ADD needs bytea NOT NULL DEFAULT '',
    ADD is_new boolean NOT NULL DEFAULT false,
    ADD is_due boolean NOT NULL DEFAULT false,
    ADD mail_at float8,
    ADD labels bytea[];

-- `stage` says how a claim finds a message. It is null if the recipient's `mail_at` is set, or the
-- recipient is a worker. It is 'vacant' if the recipient had no instance. Otherwise it is
-- 'unsorted': the recipient was held or locked, and the sender did not wait for it.
ALTER TABLE inbox ADD stage text COLLATE "C" DEFAULT 'unsorted';
CREATE INDEX inbox_staged ON inbox (stage, key) WHERE stage IS NOT NULL;

CREATE TABLE labels (
    label bytea NOT NULL,
    status text COLLATE "C" NOT NULL,
    created_at float8 NOT NULL,
    key bytea NOT NULL,
    PRIMARY KEY (label, status, created_at, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = false);
CREATE INDEX labels_by_key ON labels (key);

-- Whoever could use the store before must be able to use the new table.
DO $$ DECLARE given record; BEGIN
    FOR given IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS who
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'instances'::regclass
    LOOP
        EXECUTE format('GRANT %s ON labels TO %s', given.privilege_type, given.who);
    END LOOP;
END $$;
