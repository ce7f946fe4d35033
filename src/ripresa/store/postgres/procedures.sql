-- Each procedure commits by itself, so that a paused client never keeps a row locked.
-- The column `owner` names the worker that holds an instance.

CREATE FUNCTION server_time() RETURNS float8 LANGUAGE sql
RETURN date_part('epoch', clock_timestamp());

CREATE FUNCTION own_token() RETURNS bigint LANGUAGE sql STABLE
RETURN current_setting('ripresa.token')::bigint;

CREATE FUNCTION lease_seconds() RETURNS float8 LANGUAGE sql STABLE
RETURN current_setting('ripresa.lease_seconds')::float8;

-- Each process holds an advisory lock on its token for as long as it is connected.
CREATE FUNCTION is_connected(token bigint) RETURNS boolean LANGUAGE sql
RETURN CASE
    WHEN token = own_token() THEN true
    WHEN pg_try_advisory_lock_shared(token) THEN NOT pg_advisory_unlock_shared(token)
    ELSE true
END;

CREATE FUNCTION is_live(worker text, now float8) RETURNS boolean LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM workers WHERE id = worker
        AND (now < spared_until OR now - renewed_at < lease_seconds() AND is_connected(token))
    );
END $$;

-- A process calls this each time that it connects.
CREATE PROCEDURE arrive(after_outage boolean, spared_seconds float8) LANGUAGE plpgsql AS $$
DECLARE
    restarted boolean;
BEGIN
    -- This process's last session may still be running a commit, which must not land after a read.
    IF after_outage THEN
        PERFORM pg_terminate_backend(pid) FROM pg_locks
        WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND objsubid = 1
        AND (classid::bigint << 32 | objid::bigint) = own_token();
    END IF;
    PERFORM pg_advisory_lock(own_token());

    -- The other workers had the outage too, so give them time to come back.
    LOCK TABLE server IN EXCLUSIVE MODE;
    restarted := NOT EXISTS (SELECT FROM server WHERE started_at = pg_postmaster_start_time());
    IF restarted THEN
        DELETE FROM server;
        INSERT INTO server VALUES (pg_postmaster_start_time());
    END IF;
    UPDATE workers SET spared_until = server_time() + spared_seconds
    WHERE restarted OR after_outage AND spared_until IS NULL;
    COMMIT;
END $$;

CREATE PROCEDURE renew(worker text, now float8) LANGUAGE plpgsql AS $$
DECLARE
    address bytea := 'worker/';
BEGIN
    INSERT INTO workers VALUES (worker, own_token(), now)
    ON CONFLICT (id) DO UPDATE SET token = excluded.token, renewed_at = now, spared_until = NULL;
    COMMIT;

    -- A worker that vanished may only be disconnected, so keep it and its replies for an hour.
    DELETE FROM workers WHERE id = ANY (ARRAY(
        SELECT id FROM workers WHERE renewed_at < now - 3600 AND NOT is_connected(token)
        AND NOT is_live(id, now) FOR UPDATE SKIP LOCKED
    ));
    LOOP
        SELECT key INTO address FROM inbox WHERE key > address AND key < 'worker0'
        ORDER BY key LIMIT 1;
        EXIT WHEN NOT FOUND;
        DELETE FROM inbox WHERE key = address
        AND NOT EXISTS (SELECT FROM workers WHERE id = encode(substr(address, 8), 'escape'));
    END LOOP;
    COMMIT;
END $$;

-- The turns come sorted by key, so two batches take their locks in the same order.
CREATE PROCEDURE commit_turns(
    turns turn[], senders bigint[], recipients bytea[], messages bytea[], OUT refused bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    t turn;
    moved boolean;
    applied boolean[] := array_fill(true, ARRAY[cardinality(turns)]);
BEGIN
    FOREACH t IN ARRAY turns LOOP
        moved := true;
        IF t.consumed IS NOT NULL THEN
            SELECT count(*) = cardinality(t.consumed) INTO moved
            FROM unnest(t.consumed) AS wanted,
            LATERAL (SELECT FROM inbox WHERE key = t.key AND id = wanted FOR UPDATE) AS there;
        END IF;

        IF NOT moved THEN
            NULL;
        ELSIF t.head IS NULL AND t.expected = 0 THEN
            moved := NOT EXISTS (SELECT FROM instances WHERE key = t.key);
        ELSIF t.head IS NULL THEN
            DELETE FROM instances WHERE key = t.key AND version = t.expected;
            moved := FOUND;
        ELSIF t.expected = 0 THEN
            INSERT INTO instances VALUES (
                t.key, t.version, t.owner, t.wake_at, t.kind, t.name, t.status, t.tier, t.waits,
                t.created_at, t.updated_at, cardinality(t.entries), t.head
            ) ON CONFLICT (key) DO NOTHING;
            moved := FOUND;
        ELSE
            UPDATE instances SET version = t.version, owner = t.owner, wake_at = t.wake_at,
                name = t.name, status = t.status, tier = t.tier, waits = t.waits,
                created_at = t.created_at, updated_at = t.updated_at, head = t.head,
                log_length = cardinality(t.entries) + CASE WHEN t.restart THEN 0 ELSE log_length END
            WHERE key = t.key AND version = t.expected;
            moved := FOUND;
        END IF;

        IF NOT moved THEN
            refused := refused || t.number;
            applied[t.number] := false;
            CONTINUE;
        END IF;
        IF t.expected <> 0 AND (t.restart OR t.head IS NULL) THEN
            DELETE FROM log WHERE key = t.key;
        END IF;
        IF t.head IS NOT NULL THEN
            INSERT INTO log (key, entry) SELECT t.key, unnest(t.entries);
        END IF;
        IF t.consumed IS NOT NULL THEN
            FOR n IN 1 .. cardinality(t.consumed) LOOP
                DELETE FROM inbox WHERE key = t.key AND id = t.consumed[n];
            END LOOP;
        END IF;
    END LOOP;

    IF cardinality(senders) > 0 THEN
        INSERT INTO inbox (key, message) SELECT recipient, message
        FROM unnest(senders, recipients, messages) AS sent (sender, recipient, message)
        WHERE applied[sender];
    END IF;
    COMMIT;
END $$;

-- Lists the keys that have messages, with one index probe for each. The inboxes of workers are left
-- out: 'worker0' is the first key that sorts after every 'worker/...'.
CREATE FUNCTION keys_with_mail(among bytea[]) RETURNS SETOF bytea LANGUAGE sql STABLE AS $$
    WITH RECURSIVE every (key) AS (
        (SELECT key FROM inbox WHERE among IS NULL ORDER BY key LIMIT 1)
        UNION ALL
        SELECT (SELECT key FROM inbox WHERE key > every.key ORDER BY key LIMIT 1)
        FROM every WHERE key IS NOT NULL
    )
    SELECT key FROM (
        SELECT key FROM every
        UNION ALL
        SELECT key FROM unnest(among) AS wanted,
        LATERAL (SELECT key FROM inbox WHERE key = wanted LIMIT 1) AS there
    ) AS addressed WHERE key < 'worker/' OR key >= 'worker0'
$$;

-- This waits for no lock and no flush, because a claim that is missed or lost is just made again.
-- `in_doubt` says that the answer to this worker's last claim never arrived.
CREATE PROCEDURE claim(
    worker text, now float8, most integer, among bytea[], in_doubt boolean,
    OUT claimed bytea[], OUT next_due float8, OUT server_now float8
) LANGUAGE plpgsql AS $$
DECLARE
    other text;
    one record;
    taken integer := 0;
BEGIN
    SET LOCAL synchronous_commit = off;
    FOR other IN {owners} LOOP
        IF other <> worker AND NOT is_live(other, now) THEN
            UPDATE instances SET owner = NULL, wake_at = 0 WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM instances WHERE owner = other LIMIT 10000 FOR UPDATE SKIP LOCKED
            ));
        END IF;
    END LOOP;

    claimed := '{}';
    IF in_doubt THEN
        claimed := ARRAY(SELECT key FROM instances WHERE owner = worker AND wake_at IS NOT NULL);
    END IF;

    FOR one IN
        SELECT mail.key, there.is_free FROM keys_with_mail(among) AS mail (key) LEFT JOIN LATERAL (
            SELECT owner, owner IS NULL AS is_free FROM instances WHERE key = mail.key LIMIT 1
        ) AS there ON true WHERE there.owner IS NULL OR there.owner = worker
    LOOP
        EXIT WHEN taken >= most;
        CONTINUE WHEN one.is_free AND NOT own(one.key, worker);
        claimed := claimed || one.key;
        taken := taken + 1;
    END LOOP;

    FOR one IN
        (
            SELECT key FROM instances WHERE among IS NULL AND owner IS NULL AND wake_at <= now
            ORDER BY wake_at
        ) UNION ALL (
            SELECT key FROM unnest(among) AS wanted,
            LATERAL (SELECT key, owner, wake_at FROM instances WHERE key = wanted LIMIT 1) AS there
            WHERE owner IS NULL AND wake_at <= now
        )
    LOOP
        EXIT WHEN cardinality(claimed) >= taken + most;
        CONTINUE WHEN NOT own(one.key, worker);
        claimed := claimed || one.key;
    END LOOP;

    next_due := (SELECT min(wake_at) FROM instances WHERE owner IS NULL AND wake_at > now);
    COMMIT;
    server_now := server_time();
END $$;

CREATE FUNCTION own(wanted bytea, worker text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM instances WHERE key = wanted AND owner IS NULL FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE instances SET owner = worker WHERE key = wanted;
    END IF;
    RETURN FOUND;
END $$;
