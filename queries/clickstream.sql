-- Visits to a made-up site, from clicks that can be delivered twice. Run it from the repository's root:
--
--   plait -f queries/clickstream.sql
CREATE STREAM delivered (
  id BIGINT, visitor BIGINT, millis BIGINT, detail JSONB,
  ts AS to_timestamp_millis(millis),
  page AS detail ->> 'page',
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH (path = 'queries/site/clicks.json');

-- Each click once. This view never takes a row back, and its readers go by its watermark.
CREATE MATERIALIZED VIEW clicks AS
SELECT visitor, ts, page, detail FROM delivered QUALIFY row_number() OVER (PARTITION BY id ORDER BY ts) = 1;

CREATE MATERIALIZED VIEW visits AS
SELECT visitor, window_start AS began, max(ts) - window_start AS lasted, string_agg(page, ' > ') AS path
FROM SESSION(clicks, ts, INTERVAL '30' MINUTE, visitor)
GROUP BY visitor, window_start, window_end;

CREATE MATERIALIZED VIEW steps AS
SELECT lag(page) OVER (PARTITION BY visitor ORDER BY ts) AS came_from, page FROM clicks;

WAIT;
SELECT * FROM visits ORDER BY began;
SELECT came_from, page, count(*) AS times FROM steps WHERE came_from IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2;
SELECT item, count(*) AS baskets FROM clicks, jsonb_array_elements_text(detail -> 'items') AS i(item) GROUP BY item ORDER BY item;
