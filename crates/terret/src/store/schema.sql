CREATE TABLE runs (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    -- The random part of the id.
    id TEXT NOT NULL UNIQUE,
    mode TEXT NOT NULL,
    vendor TEXT NOT NULL,
    isolation TEXT NOT NULL,
    started_ms INTEGER NOT NULL,
    -- The id of the batch or comparison that started it.
    batch TEXT,
    -- Its tasks, those that never had a run too.
    batch_size INTEGER,
    -- The process that runs it, until it has ended.
    owner TEXT,
    -- A status, or once finished the finish reason.
    state TEXT NOT NULL,
    session TEXT,
    -- The result as JSON, less its tool calls and final text, which are in its events.
    summary TEXT NOT NULL,
    -- What a resume needs, as JSON.
    carry TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX runs_by_session ON runs (session) WHERE session IS NOT NULL;
CREATE INDEX runs_by_batch ON runs (batch) WHERE batch IS NOT NULL;
CREATE INDEX runs_by_vendor ON runs (vendor);
CREATE INDEX runs_by_state ON runs (state);

-- Apart from `runs`, whose rows are rewritten after each model call.
CREATE TABLE requests (
    run INTEGER PRIMARY KEY,
    -- The caller's key, under which a repeated request starts nothing.
    once TEXT,
    request TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX requests_by_key ON requests (once) WHERE once IS NOT NULL;

CREATE TABLE batches (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    first_seq INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    has_tools INTEGER NOT NULL,
    -- One event a line, as readers get them.
    events BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX batches_by_run ON batches (run, last_seq);

-- Processes that want to hear of every commit.
CREATE TABLE watchers (
    owner TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;
