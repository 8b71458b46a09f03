DROP TABLE indexed;
DROP TABLE indexes;
