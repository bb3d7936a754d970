-- For PostgreSQL: five tables, with rows for Debezium's snapshot. A NULL `slot` must not arrive as its default.
CREATE TABLE users     (id bigint PRIMARY KEY, name text, born date, bio text);
CREATE TABLE orders    (id bigint PRIMARY KEY, user_id bigint, total numeric(10,2), placed timestamp);
CREATE TABLE payments  (id bigint PRIMARY KEY, order_id bigint, fee numeric, paid timestamptz);
CREATE TABLE shipments (id bigint PRIMARY KEY, order_id bigint, slot time DEFAULT '12:00', sent timestamp(3));
CREATE TABLE details   (id bigint PRIMARY KEY, shipment_id bigint, fragile boolean, label bytea);

-- A long bio is stored apart, and is left out of an update that does not change it.
ALTER TABLE users ALTER bio SET STORAGE EXTERNAL;
ALTER TABLE details REPLICA IDENTITY FULL;

INSERT INTO users SELECT n, 'user ' || n, date '1960-01-01' + n * 97, repeat(md5(n::text), n % 3 * 100)
FROM generate_series(1, 100) n;
INSERT INTO orders SELECT n, n % 120, n * 7.77 - 500, timestamp '2024-03-15' + n * interval '1.000001 s'
FROM generate_series(1, 300) n;
INSERT INTO payments SELECT n, n * 2, round(n / 7.0, n % 5), timestamptz '2024-03-15 00:00+02' + n * interval '1 h'
FROM generate_series(1, 200) n;
INSERT INTO shipments SELECT n, n * 3 % 310, time '00:00' + n * interval '7 min', timestamp '2024-04-01' + n * interval '1.001 s'
FROM generate_series(1, 150) n;
INSERT INTO details SELECT n, n % 160, n % 2 = 0, decode(md5(n::text), 'hex') FROM generate_series(1, 250) n;
