-- Both plait and PostgreSQL run this, and clients must then see the same in each.
CREATE TABLE users (
    id BIGINT PRIMARY KEY,
    name VARCHAR(20) NOT NULL,
    "Joined At" TIMESTAMPTZ,
    visits INT DEFAULT 0
);
CREATE TABLE kinds (
    b BOOLEAN, i2 SMALLINT, f4 REAL, f8 DOUBLE PRECISION, n NUMERIC, t TEXT, c CHAR(3), bytes BYTEA, u UUID, d DATE,
    tm TIME(3), ts TIMESTAMP(0), span INTERVAL, j JSON, jb JSONB, numbers INT[], words VARCHAR(5)[]
);
CREATE SCHEMA sales;
CREATE TABLE sales.orders (region TEXT, id INT, user_id BIGINT NOT NULL, total DECIMAL(10,2), PRIMARY KEY (id, region));
CREATE INDEX by_user ON sales.orders (user_id, total);
CREATE INDEX ON users (name);
CREATE VIEW regulars AS SELECT id, visits FROM users WHERE visits > 1;
CREATE MATERIALIZED VIEW visited AS SELECT visits, count(*) AS users FROM users GROUP BY visits;
CREATE INDEX by_users ON visited (users);
CREATE FUNCTION twice(n BIGINT) RETURNS BIGINT RETURN n * 2;
CREATE FUNCTION sales.label(TEXT, digits INT) RETURNS TEXT RETURN $1 || digits;
INSERT INTO users VALUES (1, 'Ada', '2024-03-01 12:00+00', 3), (2, 'Bo', NULL, 1);
INSERT INTO sales.orders VALUES ('north', 10, 1, 12.50), ('south', 11, 2, 7.25);
