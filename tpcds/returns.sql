-- Four inputs on one key: every combination of a customer's store, catalog and web returns.
CREATE VIEW returns AS
SELECT c.c_customer_sk, c.c_last_name,
       sr.sr_ticket_number, sr.sr_return_quantity,
       cr.cr_order_number, cr.cr_return_quantity,
       wr.wr_order_number, wr.wr_return_quantity
FROM customer c
JOIN store_returns   sr ON sr.sr_customer_sk = c.c_customer_sk
JOIN catalog_returns cr ON cr.cr_returning_customer_sk = c.c_customer_sk
JOIN web_returns     wr ON wr.wr_returning_customer_sk = c.c_customer_sk;
