-- Six inputs with no common key: one year's sales of some items, with their dimensions.
CREATE VIEW star AS
SELECT ss.ss_ticket_number, ss.ss_quantity, c.c_last_name, ca.ca_state, i.i_brand, s.s_store_name, d.d_moy
FROM store_sales ss
JOIN customer         c  ON c.c_customer_sk = ss.ss_customer_sk
JOIN customer_address ca ON ca.ca_address_sk = c.c_current_addr_sk
JOIN store            s  ON s.s_store_sk = ss.ss_store_sk
JOIN item             i  ON i.i_item_sk = ss.ss_item_sk
JOIN date_dim         d  ON d.d_date_sk = ss.ss_sold_date_sk
WHERE d.d_year = 2000 AND i.i_manager_id < 30;
