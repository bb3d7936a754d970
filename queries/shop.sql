-- Five changing tables, denormalised by one MultiJoin. Run it from the repository's root:
--
--   plait -f queries/shop.sql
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

CREATE MATERIALIZED VIEW order_status AS
SELECT u.name, o.id AS order_id, o.total, p.state AS payment, s.carrier, d.note
FROM users u
LEFT JOIN orders    o ON o.user_id = u.id
LEFT JOIN payments  p ON p.order_id = o.id
LEFT JOIN shipments s ON s.order_id = o.id
LEFT JOIN details   d ON d.shipment_id = s.id;

WAIT;
SELECT * FROM order_status ORDER BY name, order_id;
