CREATE TABLE store (
    id TEXT NOT NULL
) STRICT;

CREATE TABLE sandboxes (
    id TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    active INTEGER NOT NULL,
    expires_at INTEGER,
    -- The lease: which backend holds it, and how many have held it.
    holder TEXT NOT NULL,
    lease INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX active_sandboxes ON sandboxes (id) WHERE active = 1;
CREATE INDEX expiring_sandboxes ON sandboxes (expires_at) WHERE expires_at IS NOT NULL;

-- Rewritten at every append, so anything large lives in another table.
CREATE TABLE sessions (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    parent TEXT,
    root TEXT NOT NULL,
    sandbox TEXT NOT NULL,
    title TEXT,
    status TEXT NOT NULL,
    head INTEGER NOT NULL,
    snapshot INTEGER NOT NULL,
    summary TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL
) STRICT;
CREATE INDEX sessions_by_sandbox ON sessions (sandbox);
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX busy_sessions ON sessions (status) WHERE status <> 'idle';

CREATE TABLE settings (
    session INTEGER PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE metadata (
    session INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (session, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX sessions_by_metadata ON metadata (key, value, session);

-- position = session number << 32 | seq: a journal is one run of one tree, and needs no index.
CREATE TABLE entries (
    position INTEGER PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE inbox (
    arrival INTEGER PRIMARY KEY,
    session INTEGER NOT NULL,
    id TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (session, id)
) STRICT;

CREATE TABLE receipts (
    key TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL,
    at INTEGER NOT NULL,
    outcome BLOB
) STRICT;
CREATE INDEX receipts_by_age ON receipts (at);
