-- Finds the keys that need a turn. `ripresa.store.sql` describes the queue that these routines read,
-- and has the text for the names in braces.

-- The next key that has a message at this stage. The row comparison makes the planner use the index.
CREATE FUNCTION next_staged(wanted text, after bytea) RETURNS bytea LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT CASE WHEN stage = wanted THEN key END FROM inbox
        WHERE stage IS NOT NULL AND (stage, key) > (wanted COLLATE "C", after)
        ORDER BY stage, key LIMIT 1
    );
END $$;

-- Up to `most` keys that have messages and no instance, going round from the key `after`.
CREATE FUNCTION vacant_keys(after bytea, most integer) RETURNS bytea[] LANGUAGE plpgsql AS $$
DECLARE
    keys bytea[] := '{}';
BEGIN
    FOR n IN 1 .. most LOOP
        after := coalesce(next_staged('vacant', after), next_staged('vacant', ''));
        EXIT WHEN after IS NULL OR after = keys[1];
        IF EXISTS (SELECT FROM instances WHERE key = after) THEN
            CALL restage(after, 'vacant', 'unsorted');
        ELSE
            keys := keys || after;
        END IF;
    END LOOP;
    RETURN keys;
END $$;

-- The instances that a worker holds and that have messages. On the way, this sorts the messages of
-- instances that have been let go, so it never looks at many more keys than the workers hold.
CREATE FUNCTION held_with_mail(worker text) RETURNS bytea[] LANGUAGE plpgsql AS $$
DECLARE
    keys bytea[] := ARRAY(
        SELECT key FROM instances WHERE owner = worker AND mail_at IS NOT NULL
        AND (SELECT true FROM inbox WHERE key = instances.key LIMIT 1)
    );
    recipient bytea := '';
    holder text;
    new_stage text;
BEGIN
    LOOP
        recipient := next_staged('unsorted', recipient);
        EXIT WHEN recipient IS NULL;
        SELECT owner INTO holder FROM instances WHERE key = recipient;
        IF holder = worker THEN
            keys := keys || recipient;
        ELSIF holder IS NULL THEN
            new_stage := sort_mail(recipient);
            CONTINUE WHEN new_stage = 'unsorted';
            CALL restage(recipient, 'unsorted', new_stage);
        END IF;
    END LOOP;
    RETURN keys;
END $$;

CREATE PROCEDURE queue_timers(now float8, most integer) LANGUAGE plpgsql AS $$
BEGIN
    UPDATE instances SET is_due = true WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM instances WHERE {timer} AND priority > 0 AND wake_at <= now
        ORDER BY wake_at LIMIT most FOR UPDATE SKIP LOCKED
    ) || ARRAY(
        SELECT ctid FROM instances WHERE {timer} AND priority > 0 AND wake_at <= now
        ORDER BY wake_at DESC LIMIT most FOR UPDATE SKIP LOCKED
    ) || ARRAY(
        SELECT ctid FROM instances WHERE {timer} AND priority <= 0 AND wake_at <= now
        ORDER BY wake_at LIMIT most FOR UPDATE SKIP LOCKED
    ) || ARRAY(
        SELECT ctid FROM instances WHERE {timer} AND priority <= 0 AND wake_at <= now
        ORDER BY wake_at DESC LIMIT most FOR UPDATE SKIP LOCKED
    ));
END $$;

-- What the instances in the queue need. If `offers` is given, only what is in it.
CREATE FUNCTION queued_needs(offers bytea[]) RETURNS bytea[] LANGUAGE plpgsql AS $$
BEGIN
    IF offers IS NOT NULL THEN
        RETURN ARRAY(SELECT need FROM unnest(offers) AS need WHERE (
            SELECT true FROM instances WHERE {queued} AND needs = need ORDER BY priority LIMIT 1
        ));
    END IF;
    RETURN ARRAY(
        WITH RECURSIVE every (need) AS (
            (SELECT needs FROM instances WHERE {queued} ORDER BY needs LIMIT 1)
            UNION ALL
            SELECT (SELECT needs FROM instances WHERE {queued} AND needs > need ORDER BY 1 LIMIT 1)
            FROM every WHERE need IS NOT NULL
        ) SELECT need FROM every WHERE need IS NOT NULL
    );
END $$;

-- The groups whose turns come next after the group `after`, in order of name and round again.
CREATE FUNCTION next_groups(offered bytea[], level bigint, after bytea, most integer)
RETURNS bytea[] LANGUAGE plpgsql AS $$
DECLARE
    groups bytea[] := '{}';
    least_name bytea := after || '\x00'::bytea;
    one bytea;
BEGIN
    WHILE cardinality(groups) < most LOOP
        SELECT turn_group INTO one FROM unnest(offered) AS need, LATERAL (
            SELECT turn_group FROM instances WHERE {queued} AND needs = need AND priority = level
            AND turn_group >= least_name ORDER BY turn_group LIMIT 1
        ) AS next ORDER BY turn_group LIMIT 1;
        EXIT WHEN one = ANY (groups) OR one IS NULL AND least_name = '';
        IF one IS NOT NULL THEN
            groups := groups || one;
        END IF;
        least_name := coalesce(one || '\x00'::bytea, '');
    END LOOP;
    RETURN groups;
END $$;

-- Takes up to `most` instances from the queue. `levels` and `last_groups` say which group had the
-- last turn at each priority. On return, the turns that were given here are at their fronts.
CREATE PROCEDURE take_queued(
    worker text, most integer, offers bytea[],
    INOUT levels bigint[], INOUT last_groups bytea[], INOUT taken bytea[]
) LANGUAGE plpgsql AS $$
DECLARE
    offered bytea[] := queued_needs(offers);
    ceiling bigint := 9223372036854775807;
    level bigint;
    room integer := most;
    groups bytea[];
    keys bytea[];
    one bytea;
    misses integer := 0;
BEGIN
    WHILE room > 0 AND cardinality(offered) > 0 LOOP
        SELECT max(priority) INTO level FROM unnest(offered) AS need, LATERAL (
            SELECT priority FROM instances WHERE {queued} AND needs = need AND priority <= ceiling
            ORDER BY priority DESC LIMIT 1
        ) AS top;
        EXIT WHEN level IS NULL;
        groups := next_groups(
            offered, level, coalesce(last_groups[array_position(levels, level)], ''), room
        );
        CONTINUE WHEN cardinality(groups) = 0;
        levels := level || levels;
        last_groups := groups[cardinality(groups)] || last_groups;
        keys := ARRAY(
            SELECT key FROM unnest(groups) AS wanted, LATERAL (
                SELECT key FROM unnest(offered) AS need, LATERAL (
                    SELECT key, is_new, is_due, wake_at, mail_at FROM instances
                    WHERE {queued} AND needs = need AND priority = level AND turn_group = wanted
                    ORDER BY {place} LIMIT room / cardinality(groups) FOR UPDATE SKIP LOCKED
                ) AS fronts ORDER BY {place} LIMIT room / cardinality(groups)
            ) AS front
        );
        FOREACH one IN ARRAY keys LOOP
            UPDATE instances SET owner = worker WHERE key = one;
        END LOOP;
        taken := taken || keys;
        room := room - cardinality(keys);

        -- If what is left at this priority keeps being locked, others are dealing with it.
        misses := CASE WHEN cardinality(keys) = 0 THEN misses + 1 ELSE 0 END;
        IF misses = 3 THEN
            EXIT WHEN level < -9223372036854775807;
            ceiling := level - 1;
            misses := 0;
        END IF;
    END LOOP;
END $$;

-- A whole claim that is narrowed to some keys. It looks at each of them, and not at the queue.
CREATE FUNCTION claim_among(worker text, now float8, most integer, among bytea[], offers bytea[])
RETURNS bytea[] LANGUAGE plpgsql AS $$
DECLARE
    keys bytea[] := '{}';
    one record;
    vacant integer := 0;
    taken integer := 0;
BEGIN
    FOR one IN
        SELECT wanted, there.key IS NULL AS is_vacant, owner FROM unnest(among) AS wanted
        LEFT JOIN LATERAL (SELECT * FROM instances WHERE key = wanted LIMIT 1) AS there ON true
        WHERE (wanted < 'worker/' OR wanted >= 'worker0') AND (owner IS NULL OR owner = worker)
        AND (owner = worker OR there.key IS NULL OR offers IS NULL OR needs = ANY (offers))
        AND (
            owner IS NULL AND (is_due OR wake_at <= now)
            OR (SELECT true FROM inbox WHERE key = wanted LIMIT 1)
        ) ORDER BY priority DESC, {place}
    LOOP
        IF one.is_vacant THEN
            CONTINUE WHEN vacant >= most;
            vacant := vacant + 1;
        ELSIF one.owner IS NULL THEN
            CONTINUE WHEN taken >= most;
            PERFORM FROM instances WHERE key = one.wanted AND owner IS NULL FOR UPDATE SKIP LOCKED;
            CONTINUE WHEN NOT FOUND;
            UPDATE instances SET owner = worker WHERE key = one.wanted;
            taken := taken + 1;
        END IF;
        keys := keys || one.wanted;
    END LOOP;
    RETURN keys;
END $$;

-- This waits for no lock and no flush, because a claim that is missed or lost is just made again.
-- `in_doubt` says that the answer to this worker's last claim never arrived.
CREATE PROCEDURE claim(
    worker text, now float8, most integer, among bytea[], offers bytea[], in_doubt boolean,
    INOUT levels bigint[], INOUT last_groups bytea[], INOUT last_vacant bytea,
    OUT claimed bytea[], OUT next_due float8, OUT server_now float8
) LANGUAGE plpgsql AS $$
DECLARE
    other text;
    vacant bytea[];
BEGIN
    SET LOCAL synchronous_commit = off;
    FOR other IN {owners} LOOP
        IF other <> worker AND NOT is_live(other, now) THEN
            UPDATE instances SET owner = NULL, wake_at = 0, is_due = true WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM instances WHERE owner = other LIMIT 10000 FOR UPDATE SKIP LOCKED
            ));
        END IF;
    END LOOP;

    claimed := '{}';
    IF in_doubt THEN
        claimed := ARRAY(SELECT key FROM instances WHERE owner = worker AND wake_at IS NOT NULL);
    END IF;

    IF among IS NOT NULL THEN
        claimed := claimed || claim_among(worker, now, most, among, offers);
    ELSE
        -- Look at a vacant key even with no room, because this worker may have just created it.
        vacant := vacant_keys(last_vacant, greatest(most, 1));
        last_vacant := coalesce(vacant[cardinality(vacant)], last_vacant);
        claimed := claimed || vacant[:most] || held_with_mail(worker);
        IF most > 0 THEN
            CALL queue_timers(now, greatest(most, {timers_at_once}));
            CALL take_queued(worker, most, offers, levels, last_groups, claimed);
        END IF;
    END IF;

    next_due := least(
        (SELECT min(wake_at) FROM instances WHERE {timer} AND priority > 0 AND wake_at > now),
        (SELECT min(wake_at) FROM instances WHERE {timer} AND priority <= 0 AND wake_at > now)
    );
    COMMIT;
    server_now := server_time();
END $$;
