-- The tables of format 1. A new store begins with them, and is upgraded like any other.

CREATE TABLE ripresa_format (version integer NOT NULL);

-- Half of each page stays free, so that a step rewrites its row in place and touches no index.
CREATE TABLE instances (
    key bytea PRIMARY KEY,
    version bigint NOT NULL,
    owner text COLLATE "C",
    wake_at float8,
    kind text COLLATE "C" NOT NULL,
    name bytea NOT NULL,
    status text COLLATE "C" NOT NULL,
    tier text COLLATE "C" NOT NULL,
    waits text COLLATE "C" NOT NULL,
    created_at float8 NOT NULL,
    updated_at float8 NOT NULL,
    log_length bigint NOT NULL,
    head bytea NOT NULL
) WITH (
    fillfactor = 50,
    -- Dead index entries slow claims down, so vacuum by their number, not by the table's size.
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 10000,
    vacuum_index_cleanup = on,
    vacuum_truncate = false
);

-- A writer has its instance's row locked, so the entries of one key commit in order of position.
CREATE TABLE log (
    position bigint GENERATED ALWAYS AS IDENTITY,
    key bytea NOT NULL,
    entry bytea NOT NULL,
    PRIMARY KEY (key, position)
);
ALTER TABLE log ALTER entry SET STORAGE EXTERNAL;

-- Concurrent senders can commit out of the order of their ids. None is lost by that: an inbox is
-- always read from its start, and consumed by id. A message sent after another committed follows it.
CREATE TABLE inbox (
    id bigint GENERATED ALWAYS AS IDENTITY,
    key bytea NOT NULL,
    message bytea NOT NULL,
    PRIMARY KEY (key, id)
) WITH (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    vacuum_index_cleanup = on,
    vacuum_truncate = false
);
ALTER TABLE inbox ALTER message SET STORAGE EXTERNAL;

CREATE TABLE workers (
    id text COLLATE "C" PRIMARY KEY,
    token bigint NOT NULL,  -- the advisory lock that its process holds
    renewed_at float8 NOT NULL,
    spared_until float8  -- after an outage, it counts as live until then
) WITH (fillfactor = 20, vacuum_truncate = false);

-- When the server last started, as far as the workers know. `arrive` detects a restart by it. The
-- table is unlogged so that crash recovery, which keeps that start time, empties it.
CREATE UNLOGGED TABLE server (started_at timestamptz NOT NULL);
