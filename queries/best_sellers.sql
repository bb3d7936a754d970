-- A star join on generated TPC-DS data, with the two best-selling classes of three categories.
CREATE STREAM store_sales WITH (connector = 'tpcds', scale = 0.01);
CREATE TABLE  item        WITH (connector = 'tpcds', scale = 0.01);
CREATE TABLE  store       WITH (connector = 'tpcds', scale = 0.01);

CREATE MATERIALIZED VIEW best_sellers AS
SELECT * FROM (
  SELECT i_category, i_class, sum(ss_quantity) AS units,
         row_number() OVER (PARTITION BY i_category ORDER BY sum(ss_quantity) DESC) AS place
  FROM store_sales
  JOIN item  ON i_item_sk = ss_item_sk
  JOIN store ON s_store_sk = ss_store_sk
  WHERE i_category IN ('Books', 'Music', 'Shoes')
  GROUP BY i_category, i_class
) ranked
WHERE place <= 2;

WAIT;
SELECT * FROM best_sellers ORDER BY i_category, place;
