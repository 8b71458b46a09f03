CREATE TABLE history (
    key TEXT PRIMARY KEY NOT NULL,
    block BIGINT,
    used_at BIGINT NOT NULL,
    size BIGINT NOT NULL,
    data BYTEA NOT NULL
);
CREATE INDEX history_by_block ON history (block);
CREATE INDEX history_by_use ON history (used_at, size, block);
