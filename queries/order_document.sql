-- One JSON document for each order, with its payments and shipments inside. Run it from the repository's root:
--
--   plait -f queries/order_document.sql
--
-- The files hold Debezium change events about a made-up shop.
CREATE STREAM users (id BIGINT PRIMARY KEY, name VARCHAR)
  WITH (path = 'queries/shop/users.json', format = 'debezium-json');
CREATE STREAM orders (id BIGINT PRIMARY KEY, user_id BIGINT, total DECIMAL(10,2))
  WITH (path = 'queries/shop/orders.json', format = 'debezium-json');
CREATE STREAM payments (id BIGINT PRIMARY KEY, order_id BIGINT, state VARCHAR)
  WITH (path = 'queries/shop/payments.json', format = 'debezium-json');
CREATE STREAM shipments (id BIGINT PRIMARY KEY, order_id BIGINT, carrier VARCHAR)
  WITH (path = 'queries/shop/shipments.json', format = 'debezium-json');
CREATE STREAM details (id BIGINT PRIMARY KEY, shipment_id BIGINT, note VARCHAR)
  WITH (path = 'queries/shop/details.json', format = 'debezium-json');

CREATE VIEW shipment_document AS
SELECT id, order_id, jsonb_build_object(
  'carrier', carrier,
  'notes', ARRAY(SELECT note FROM details WHERE shipment_id = shipments.id ORDER BY id)
) AS document
FROM shipments;

CREATE MATERIALIZED VIEW order_document AS
SELECT o.id, jsonb_build_object(
  'customer', u.name,
  'total', o.total,
  'payments', ARRAY(SELECT state FROM payments WHERE order_id = o.id ORDER BY id),
  'shipments', (SELECT coalesce(jsonb_agg(document ORDER BY id), '[]') FROM shipment_document WHERE order_id = o.id)
) AS document
FROM orders o LEFT JOIN users u ON u.id = o.user_id;

WAIT;
SELECT * FROM order_document ORDER BY id;
