DROP TABLE results;
DROP TABLE runs;
