DROP TABLE alerts;
DROP TABLE measures;
DROP INDEX runs_by_batch;
ALTER TABLE runs DROP COLUMN job;
ALTER TABLE runs DROP COLUMN batch;
