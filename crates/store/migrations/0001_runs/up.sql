-- One dialect for SQLite and PostgreSQL. Times are microseconds since 1970.

CREATE TABLE runs (
    id TEXT PRIMARY KEY NOT NULL,
    project TEXT NOT NULL,
    origin TEXT NOT NULL,
    series TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    finished_at BIGINT,
    summary TEXT NOT NULL
);
CREATE INDEX runs_by_project ON runs (project, started_at);
CREATE INDEX runs_by_origin ON runs (origin, started_at);
CREATE INDEX runs_by_series ON runs (series);

CREATE TABLE results (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    test TEXT NOT NULL,
    iteration BIGINT NOT NULL,
    fingerprint TEXT NOT NULL,
    outcome TEXT NOT NULL,
    milliseconds BIGINT NOT NULL,
    peak_memory BIGINT NOT NULL,
    finished_at BIGINT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (run_id, test, iteration)
);
