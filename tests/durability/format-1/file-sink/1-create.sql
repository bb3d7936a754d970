SET checkpoint_interval = '1h';
CREATE STREAM s (n INT);
CREATE SINK out WITH (path = 'out', format = 'csv', roll_interval = '1ms') AS SELECT n FROM s;
INSERT INTO s VALUES (1);
WAIT;
