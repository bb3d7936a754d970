-- For PostgreSQL: 300 transactions of inserts, updates and deletes, of which one in ten is rolled back.
DO $$
DECLARE
  k bigint;
BEGIN
  PERFORM setseed(0.5);
  FOR step IN 1..300 LOOP
    k := 1 + floor(random() * 300);
    UPDATE users SET name = 'renamed ' || step WHERE id = k % 100;
    DELETE FROM users WHERE id = k AND step % 9 = 0;
    INSERT INTO users VALUES (100 + step, 'new ' || step, NULL, NULL);
    UPDATE orders SET total = -total, user_id = k % 130 WHERE id = k;
    UPDATE orders SET id = 1000 + step WHERE id = k + 1 AND step % 7 = 0;
    DELETE FROM payments WHERE order_id = k;
    INSERT INTO payments VALUES (1000 + step, k + 2, step * 0.125, timestamptz '2025-01-01 00:00Z' + step * interval '1 ms');
    UPDATE shipments SET order_id = k, slot = NULL WHERE id = step % 170;
    DELETE FROM details WHERE id = k AND step % 3 = 0;
    UPDATE details SET fragile = NOT fragile WHERE shipment_id = step % 160;
    IF step % 10 = 0 THEN ROLLBACK; ELSE COMMIT; END IF;
  END LOOP;
END $$;
