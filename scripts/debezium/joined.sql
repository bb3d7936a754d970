-- For both PostgreSQL and plait.
CREATE VIEW joined AS
SELECT u.name, u.born, u.bio, o.id, o.total, o.placed, p.fee, p.paid, s.slot, s.sent, d.fragile, d.label
FROM users u
LEFT JOIN orders    o ON o.user_id = u.id
LEFT JOIN payments  p ON p.order_id = o.id
LEFT JOIN shipments s ON s.order_id = o.id
LEFT JOIN details   d ON d.shipment_id = s.id;
