CREATE TABLE customers (id bigint PRIMARY KEY, name text);
CREATE TABLE orders (id bigint PRIMARY KEY, customer_id bigint REFERENCES customers);
CREATE TABLE items (order_id bigint REFERENCES orders, product text, price numeric(10,2), PRIMARY KEY (order_id, product));
CREATE TABLE order_docs (id bigint PRIMARY KEY, doc jsonb);

INSERT INTO customers VALUES (1, 'one'), (2, 'two');
INSERT INTO orders VALUES (10, 1), (11, 2);
INSERT INTO items VALUES (10, 'tea', 3.50), (10, 'jam', 4.00), (11, 'rye', 2.25);
