-- What `plait demo` runs: TPC-DS customers joined to their three kinds of return.
--
-- Customers trickle in, so at first few returns find theirs, and it pays to look there first.
-- Web returns are all in after four seconds, and half of all customers never make one. So once
-- most customers have arrived, it pays to look at web returns first.
SET reorder_cycle_time = '400ms';

CREATE STREAM customer        WITH (connector = 'tpcds', rate = 8500);
CREATE STREAM store_returns   WITH (connector = 'tpcds', rate = 24000);
CREATE STREAM catalog_returns WITH (connector = 'tpcds', rate = 24000);
CREATE STREAM web_returns     WITH (connector = 'tpcds', rate = 18000);

CREATE SINK returns WITH (connector = 'blackhole') AS
SELECT c_last_name, sr_ticket_number, cr_order_number, wr_order_number
FROM customer c
JOIN store_returns   sr ON sr_customer_sk = c_customer_sk
JOIN catalog_returns cr ON cr_returning_customer_sk = c_customer_sk
JOIN web_returns     wr ON wr_returning_customer_sk = c_customer_sk;
