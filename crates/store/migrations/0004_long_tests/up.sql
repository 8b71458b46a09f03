ALTER TABLE runs ADD COLUMN batch TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN job TEXT NOT NULL DEFAULT '';
CREATE INDEX runs_by_batch ON runs (project, batch, started_at);

CREATE TABLE measures (
    project TEXT NOT NULL,
    test TEXT NOT NULL,
    name TEXT NOT NULL,
    series TEXT NOT NULL,
    taken_at BIGINT NOT NULL,
    value DOUBLE PRECISION NOT NULL,
    standing TEXT NOT NULL
);
CREATE INDEX measures_by_name ON measures (project, test, name, series, taken_at);

CREATE TABLE alerts (
    project TEXT NOT NULL,
    topic TEXT NOT NULL,
    sent_at BIGINT NOT NULL,
    PRIMARY KEY (project, topic)
);
