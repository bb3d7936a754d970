SET checkpoint_interval = '1h';
CREATE TABLE t (id BIGINT PRIMARY KEY, k INT, amount DECIMAL(9,2), x DOUBLE, name VARCHAR, tags VARCHAR[]);
CREATE TABLE bag (k INT);
CREATE STREAM a (id BIGINT, k INT, ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '2' SECOND);
CREATE STREAM b (id BIGINT, k INT, ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '2' SECOND);
CREATE STREAM keyed (id BIGINT, k INT PRIMARY KEY, ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH (ttl = '40s');
CREATE STREAM plain (id BIGINT, k INT) WITH (ttl = '900000d');
CREATE STREAM followed (WATERMARK FOR ts AS ts) WITH (path = 'followed.csv', follow = true);
CREATE STREAM slow WITH (path = 'names.csv', rate = 1);
CREATE STREAM topic (n BIGINT) WITH (brokers = '${SOURCE_BROKERS}', topic = '${SOURCE_TOPIC}');
CREATE TABLE copied AS SELECT * FROM 'names.csv';
CREATE VIEW positive AS SELECT * FROM t WHERE amount > 0;

CREATE MATERIALIZED VIEW joined AS
SELECT t.id, a.id AS event, c.name FROM positive t JOIN a USING (k) LEFT JOIN copied c USING (k)
WHERE EXISTS (SELECT 1 FROM bag WHERE bag.k = t.k);
CREATE MATERIALIZED VIEW both_sides AS SELECT k, t.id FROM t FULL JOIN bag USING (k);
CREATE MATERIALIZED VIEW totals AS
SELECT k, count(*) AS n, sum(amount) AS total, avg(x) AS mean, stddev(x) AS spread, min(name) AS first,
       count(DISTINCT name) AS names
FROM t GROUP BY k;
CREATE MATERIALIZED VIEW of_a_view AS SELECT sum(total) AS total, max(n) AS most FROM totals;
CREATE MATERIALIZED VIEW ranked AS SELECT id, tags FROM t ORDER BY amount DESC, id LIMIT 2;
CREATE MATERIALIZED VIEW counted AS SELECT k FROM bag EXCEPT ALL SELECT k FROM t WHERE id = 1;
CREATE MATERIALIZED VIEW limited AS SELECT id FROM a LIMIT 6 OFFSET 1;
CREATE MATERIALIZED VIEW intervals AS SELECT a.id, b.id AS other FROM a LEFT JOIN b WITHIN 10 SECONDS USING (k);
CREATE MATERIALIZED VIEW temporal AS
SELECT a.id, v.id AS version FROM a JOIN keyed FOR SYSTEM_TIME AS OF a.ts v USING (k);
CREATE MATERIALIZED VIEW expiring AS SELECT keyed.id, t.name FROM keyed JOIN t USING (k);
CREATE MATERIALIZED VIEW stamped AS SELECT x.id, y.id AS other FROM plain x JOIN plain y USING (k);
CREATE MATERIALIZED VIEW tumbling AS
SELECT window_start, max(id) AS last FROM TUMBLE(followed, ts, INTERVAL '20' SECOND) GROUP BY 1;
CREATE MATERIALIZED VIEW hopping AS
SELECT window_end, k, sum(id) AS ids FROM HOP(a, ts, INTERVAL '10' SECOND, INTERVAL '30' SECOND) GROUP BY 1, 2;
CREATE MATERIALIZED VIEW windows AS
SELECT window_id, x.id, y.id AS other FROM HOP(a, ts, INTERVAL '10' SECOND, INTERVAL '20' SECOND) x
JOIN HOP(b, ts, INTERVAL '10' SECOND, INTERVAL '30' SECOND) y USING (k, window_id);
CREATE MATERIALIZED VIEW by_rows AS SELECT window_id, sum(id) AS ids FROM TUMBLE_ROWS(a, 3) GROUP BY 1;
CREATE MATERIALIZED VIEW recent AS SELECT id FROM RECENT(a, INTERVAL '70' SECOND);
CREATE MATERIALIZED VIEW meshed AS SELECT /*+ MESH_JOIN(n) */ a.id, n.name FROM a LEFT JOIN 'names.csv' n USING (k);
CREATE MATERIALIZED VIEW finished AS SELECT count(*) AS n FROM 'names.csv';
CREATE MATERIALIZED VIEW from_topic AS SELECT count(*) AS n, sum(n) AS total FROM topic;
CREATE SINK to_files WITH (path = 'out', format = 'csv') AS SELECT id FROM a;
CREATE SINK to_topic WITH (brokers = '${SINK_BROKERS}', topic = '${SINK_TOPIC}', key = 'k') AS SELECT k FROM totals;
SET multi_join = off;
CREATE MATERIALIZED VIEW unfused AS SELECT t.id, a.id AS event FROM t JOIN a USING (k) JOIN bag USING (k);

INSERT INTO t VALUES
  (1, 1, 1.50, 1e20, 'one', ['x']), (2, 1, 2.25, 0.1, 'two', NULL), (3, 2, -1, -1e20, 'three', []),
  (4, 3, 9, 4, 'a name that is not short', ['y', 'z']), (5, NULL, 3, NULL, NULL, NULL), (6, 9, 1, 1, 'six', NULL);
INSERT INTO bag VALUES (1), (1), (1), (2), (7);
INSERT INTO a VALUES (1, 1, '2024-01-01 00:00:01'), (2, 2, '2024-01-01 00:00:12'), (3, 1, '2024-01-01 00:00:25');
INSERT INTO b VALUES (1, 1, '2024-01-01 00:00:05'), (2, 2, '2024-01-01 00:00:24');
INSERT INTO keyed VALUES (1, 1, '2024-01-01 00:00:00'), (2, 2, '2024-01-01 00:00:03'), (3, 3, '2024-01-01 00:00:20');
INSERT INTO plain VALUES (1, 1), (2, 2);
WAIT;
