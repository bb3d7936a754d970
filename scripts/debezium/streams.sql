-- For plait: the five tables' topics. BROKERS and PREFIX come from the environment.
CREATE STREAM users (id BIGINT PRIMARY KEY, name VARCHAR, born DATE, bio VARCHAR)
  WITH (brokers = '${BROKERS}', topic = '${PREFIX}.public.users', format = 'debezium-json');
CREATE STREAM orders (id BIGINT PRIMARY KEY, user_id BIGINT, total DECIMAL(10,2), placed TIMESTAMP)
  WITH (brokers = '${BROKERS}', topic = '${PREFIX}.public.orders', format = 'debezium-json');
CREATE STREAM payments (id BIGINT PRIMARY KEY, order_id BIGINT, fee DECIMAL(12,4), paid TIMESTAMPTZ)
  WITH (brokers = '${BROKERS}', topic = '${PREFIX}.public.payments', format = 'debezium-json');
CREATE STREAM shipments (id BIGINT PRIMARY KEY, order_id BIGINT, slot TIME, sent TIMESTAMP(3))
  WITH (brokers = '${BROKERS}', topic = '${PREFIX}.public.shipments', format = 'debezium-json');
CREATE STREAM details (id BIGINT PRIMARY KEY, shipment_id BIGINT, fragile BOOLEAN, label BYTEA)
  WITH (brokers = '${BROKERS}', topic = '${PREFIX}.public.details', format = 'debezium-json');
