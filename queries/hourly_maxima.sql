-- Each location's highest temperature and humidity over the last hour. Run it from the repository's root:
--
--   plait -f queries/hourly_maxima.sql
--
-- The readings are made up. The view follows the files as they grow, and shares its join with that of
-- hot_and_humid.sql if both run.
CREATE STREAM IF NOT EXISTS temperature
  (location VARCHAR, ts TIMESTAMP, value DOUBLE, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
  WITH (path = 'queries/sensors/temperature.csv', follow = true);
CREATE STREAM IF NOT EXISTS humidity
  (location VARCHAR, ts TIMESTAMP, value DOUBLE, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
  WITH (path = 'queries/sensors/humidity.csv', follow = true);

CREATE MATERIALIZED VIEW hourly_maxima AS
SELECT t.location, max(t.value) AS temperature, max(h.value) AS humidity
FROM RECENT(temperature, INTERVAL '1' HOUR) t
JOIN RECENT(humidity, INTERVAL '1' HOUR) h ON h.location = t.location
GROUP BY t.location;

WAIT;
SELECT * FROM hourly_maxima ORDER BY location;
