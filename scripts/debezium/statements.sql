-- For plait: the tables of ledger.sql, in whole transactions. A row of `statements` is torn unless its balance is
-- what was entered, and its total is zero.
SET checkpoint_interval = '300ms';
CREATE STREAM IF NOT EXISTS accounts (id INT PRIMARY KEY, balance BIGINT) WITH (
  brokers = '${BROKERS}', topic = '${PREFIX}.public.accounts', format = 'debezium-json',
  transaction_topic = '${PREFIX}.transaction'
);
CREATE STREAM IF NOT EXISTS entries (id BIGINT PRIMARY KEY, account_id INT, amount BIGINT) WITH (
  brokers = '${BROKERS}', topic = '${PREFIX}.public.entries', format = 'debezium-json',
  transaction_topic = '${PREFIX}.transaction'
);
CREATE MATERIALIZED VIEW IF NOT EXISTS entered AS SELECT account_id, sum(amount) AS amount FROM entries GROUP BY account_id;
CREATE MATERIALIZED VIEW IF NOT EXISTS statements AS
SELECT id, balance, coalesce(amount, 0)::BIGINT AS entered, (SELECT sum(balance) FROM accounts)::BIGINT AS total
FROM accounts LEFT JOIN entered ON account_id = id;
CREATE SINK IF NOT EXISTS published WITH (
  brokers = '${BROKERS}', topic = '${PREFIX}.statements', key = 'id', 'kafka.allow.auto.create.topics' = 'true'
) AS FROM statements;
