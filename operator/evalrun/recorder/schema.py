"""The buffer's tables. A released version is never edited: a change is a new step, and a new fixture in the tests."""

MIGRATIONS = [
    """
    CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

    CREATE TABLE pool (hash TEXT PRIMARY KEY, data BLOB NOT NULL) STRICT;

    CREATE TABLE shapes (key TEXT PRIMARY KEY, spec TEXT NOT NULL) STRICT;

    CREATE TABLE logs (
        id INTEGER PRIMARY KEY,
        plan TEXT NOT NULL,     -- wire.LogPlan, without its samples
        ending TEXT,            -- set once no more samples will run
        results TEXT,           -- set once metrics are known, or known to be missing
        reductions BLOB
    ) STRICT;

    CREATE TABLE selection (
        log INTEGER NOT NULL,
        position INTEGER NOT NULL,
        id ANY NOT NULL,
        digest TEXT NOT NULL,
        source TEXT NOT NULL,
        shape TEXT,
        PRIMARY KEY (log, position)
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE attempts (
        id TEXT PRIMARY KEY,
        log INTEGER NOT NULL,
        position INTEGER NOT NULL,
        epoch INTEGER NOT NULL,
        worker TEXT,
        pods TEXT NOT NULL,
        started_at TEXT NOT NULL,
        outcome TEXT,           -- null while it runs; committed, retried or lost
        charge TEXT,            -- the budget that it used
        reason TEXT,
        message TEXT,
        evidence BLOB,          -- Inspect's record of a retried error; other evidence is in events
        usage TEXT,
        teardown TEXT
    ) STRICT;
    CREATE INDEX attempts_by_sample ON attempts (log, position, epoch);

    CREATE TABLE events (
        cursor INTEGER PRIMARY KEY AUTOINCREMENT,   -- an update takes a new one
        attempt TEXT NOT NULL,
        key TEXT NOT NULL,
        service TEXT,           -- whose proxy sent it; null for Inspect's own
        body BLOB NOT NULL,
        UNIQUE (attempt, key)
    ) STRICT;
    CREATE INDEX events_by_attempt ON events (attempt);

    CREATE TABLE records (
        cursor INTEGER PRIMARY KEY AUTOINCREMENT,
        log INTEGER NOT NULL,
        position INTEGER NOT NULL,
        epoch INTEGER NOT NULL,
        attempt TEXT NOT NULL,
        kind TEXT NOT NULL,     -- completed, errored or skipped
        error TEXT,
        summary BLOB,
        scoring BLOB NOT NULL,
        body BLOB,              -- the sample, without error_retries
        UNIQUE (log, position, epoch)
    ) STRICT;
    CREATE INDEX records_by_log ON records (log, cursor);
    """,
    """
    ALTER TABLE attempts ADD COLUMN shortages TEXT;     -- resources.Shortages, if it was lost to one
    ALTER TABLE attempts ADD COLUMN killed TEXT;        -- the limit that its sandbox reached

    CREATE TABLE calls (        -- the model calls that no attempt's usage includes
        attempt TEXT NOT NULL,
        key TEXT NOT NULL,
        model TEXT NOT NULL,
        usage TEXT NOT NULL,
        PRIMARY KEY (attempt, key)
    ) STRICT, WITHOUT ROWID;
    """,
]

VERSION = len(MIGRATIONS)


def stored_id(sample_id: int | str) -> int | str | bytes:
    """SQLite's integers have 64 bits, and text would come back as a string. So a larger one is a blob of digits."""
    return b"%d" % sample_id if isinstance(sample_id, int) and sample_id.bit_length() > 63 else sample_id


def loaded_id(stored: int | str | bytes) -> int | str:
    return int(stored) if isinstance(stored, bytes) else stored
