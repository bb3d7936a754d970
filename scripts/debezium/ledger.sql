-- For PostgreSQL: each account's balance is the sum of its entries, and all balances add up to zero.
CREATE TABLE accounts (id int PRIMARY KEY, balance bigint);
CREATE TABLE entries  (id bigserial PRIMARY KEY, account_id int, amount bigint);
CREATE TABLE stop     ();
INSERT INTO accounts SELECT n, n * 2 - 51 FROM generate_series(1, 50) n;
INSERT INTO entries (account_id, amount) SELECT id, balance FROM accounts;

-- Commits transfers until `stop` has a row. Some transactions also merge all the entries of ten accounts, or change keys.
CREATE PROCEDURE keep_writing() LANGUAGE plpgsql AS $$
DECLARE
  payer int;
  sum_paid bigint;
BEGIN
  WHILE NOT EXISTS (TABLE stop) LOOP
    payer := 1 + floor(random() * 49);
    sum_paid := 1 + floor(random() * 1000);
    UPDATE accounts SET balance = balance - sum_paid WHERE id = payer;
    INSERT INTO entries (account_id, amount) VALUES (payer, -sum_paid), (payer + 1, sum_paid);
    UPDATE accounts SET balance = balance + sum_paid WHERE id = payer + 1;
    IF random() < 0.05 THEN
      DELETE FROM entries WHERE account_id % 5 = payer % 5;
      INSERT INTO entries (account_id, amount) SELECT id, balance FROM accounts WHERE id % 5 = payer % 5;
    ELSIF random() < 0.1 THEN
      UPDATE entries SET id = -id WHERE account_id = payer;
    END IF;
    COMMIT;
    PERFORM pg_sleep(0.02);
  END LOOP;
END $$;
