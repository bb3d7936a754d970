-- plait 0.1.0 wrote `data` by this script, and then by the next with the broker stopped.
CREATE STREAM e (n BIGINT);
CREATE SINK out WITH (brokers = '${BROKERS}', topic = '${TOPIC}') AS SELECT * FROM e;
INSERT INTO e VALUES (1), (2);
WAIT;
