CREATE TABLE indexes (
    name TEXT PRIMARY KEY NOT NULL,
    block BIGINT NOT NULL,
    hash BYTEA NOT NULL
);

CREATE TABLE indexed (
    index_name TEXT NOT NULL REFERENCES indexes (name) ON DELETE CASCADE,
    kind TEXT NOT NULL,
    owner TEXT NOT NULL,
    name BYTEA NOT NULL,
    value BYTEA NOT NULL,
    PRIMARY KEY (index_name, kind, owner, name)
);
