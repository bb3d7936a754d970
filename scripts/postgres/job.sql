CREATE SOURCE shop WITH (connector = 'postgres', url = '${DATABASE_URL}', tables = 'customers, orders, items');

CREATE MATERIALIZED VIEW docs AS
SELECT o.id, jsonb_build_object('customer', c.name, 'items', jsonb_agg(i.product ORDER BY i.product), 'total', sum(i.price)) AS doc
FROM shop.orders o JOIN shop.customers c ON c.id = o.customer_id JOIN shop.items i ON i.order_id = o.id
GROUP BY o.id, c.name;

CREATE SINK delivered WITH (connector = 'postgres', url = '${DATABASE_URL}', table = 'order_docs', key = 'id') AS SELECT * FROM docs;
