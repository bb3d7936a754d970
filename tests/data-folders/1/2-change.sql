UPDATE t SET name = 'deux', amount = 20 WHERE id = 2;
DELETE FROM bag WHERE k = 7;
INSERT INTO a VALUES (4, 3, '2024-01-01 00:00:31'), (99, 1, '2024-01-01 00:00:02');
INSERT INTO keyed VALUES (4, 1, '2024-01-01 00:00:26');
WAIT;
SET checkpoint_interval = '1h';
CREATE MATERIALIZED VIEW half_read AS SELECT count(*) AS n, sum(k) AS total FROM slow;
