-- Tables that plait keeps, a view that follows them, and a transaction.
CREATE TABLE products (id BIGINT PRIMARY KEY, category VARCHAR, price DECIMAL(8,2));
CREATE TABLE sales (product_id BIGINT, quantity INT);

CREATE MATERIALIZED VIEW revenue AS
SELECT category, sum(price * quantity) AS total
FROM sales JOIN products ON id = product_id
GROUP BY category;

INSERT INTO products VALUES (1, 'tea', 4.50), (2, 'tea', 6.00), (3, 'coffee', 9.00);
INSERT INTO sales VALUES (1, 2), (2, 1), (3, 3);
SELECT * FROM revenue ORDER BY category;

-- The view takes both changes in one step.
BEGIN;
UPDATE products SET category = 'herbal' WHERE id = 2;
DELETE FROM sales WHERE product_id = 3;
COMMIT;
SELECT * FROM revenue ORDER BY category;
