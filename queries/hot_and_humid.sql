-- How many locations were both hot and humid in the last minute. Run it from the repository's root:
--
--   plait -f queries/hot_and_humid.sql
--
-- The readings are made up. The view follows the files as they grow, and shares its join with that of
-- hourly_maxima.sql if both run.
CREATE STREAM IF NOT EXISTS temperature
  (location VARCHAR, ts TIMESTAMP, value DOUBLE, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
  WITH (path = 'queries/sensors/temperature.csv', follow = true);
CREATE STREAM IF NOT EXISTS humidity
  (location VARCHAR, ts TIMESTAMP, value DOUBLE, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
  WITH (path = 'queries/sensors/humidity.csv', follow = true);

CREATE MATERIALIZED VIEW hot_and_humid AS
SELECT count(DISTINCT t.location) AS locations
FROM RECENT(temperature, INTERVAL '1' MINUTE) t
JOIN RECENT(humidity, INTERVAL '1' MINUTE) h ON h.location = t.location
WHERE t.value > 30 AND h.value > 80;

WAIT;
SELECT * FROM hot_and_humid;
