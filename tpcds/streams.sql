-- The TPC-DS tables that the queries here read, generated at the scale that TPCDS_SCALE gives.
CREATE STREAM customer         WITH (connector = 'tpcds', scale = '${TPCDS_SCALE}');
CREATE STREAM store_returns    WITH (connector = 'tpcds', scale = '${TPCDS_SCALE}');
CREATE STREAM catalog_returns  WITH (connector = 'tpcds', scale = '${TPCDS_SCALE}');
CREATE STREAM web_returns      WITH (connector = 'tpcds', scale = '${TPCDS_SCALE}');
CREATE STREAM store_sales      WITH (connector = 'tpcds', scale = '${TPCDS_SCALE}');
CREATE STREAM customer_address WITH (connector = 'tpcds', scale = '${TPCDS_SCALE}');
CREATE STREAM item             WITH (connector = 'tpcds', scale = '${TPCDS_SCALE}');
CREATE STREAM store            WITH (connector = 'tpcds', scale = '${TPCDS_SCALE}');
CREATE STREAM date_dim         WITH (connector = 'tpcds', scale = '${TPCDS_SCALE}');
