BEGIN;
UPDATE customers SET name = 'uno' WHERE id = 1;
DELETE FROM items WHERE order_id = 11;
INSERT INTO orders VALUES (12, 2);
INSERT INTO items VALUES (12, 'oats', 1.75), (10, 'figs', 6.00);
COMMIT;
