-- For PostgreSQL: truncates, each with changes just before and after it, which go to other partitions too.
BEGIN;
UPDATE payments SET fee = fee + 1;
TRUNCATE payments;
INSERT INTO payments SELECT n, n * 3, n, timestamptz '2026-01-01 00:00Z' FROM generate_series(1, 40) n;
COMMIT;

UPDATE details SET fragile = NOT fragile;
TRUNCATE details, payments;
INSERT INTO payments SELECT n, n * 2, n, timestamptz '2026-02-01 00:00Z' FROM generate_series(30, 60) n;
