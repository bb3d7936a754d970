# The last part of scripts/debezium/run, whose functions and variables it uses.
#
# A writer moves money between accounts, from before Debezium's snapshot until the end. Meanwhile plait is killed
# KILLS times, and Debezium once. No read and no message of the sink may show part of a transaction.

export PREFIX=${run}ledger
kills=${KILLS:-6}
served=$((port + 2))
torn='count(*) FILTER (WHERE balance <> entered OR total <> 0)'

cat >"$work/ledger.properties" <<EOF
name=$PREFIX
connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
database.hostname=127.0.0.1
database.port=$port
database.user=postgres
database.dbname=postgres
slot.name=$PREFIX
topic.prefix=$PREFIX
table.include.list=public.(accounts|entries)
provide.transaction.metadata=true
topic.creation.default.partitions=3
topic.creation.default.replication.factor=1
topic.creation.groups=transactions
topic.creation.transactions.include=$PREFIX.transaction
topic.creation.transactions.partitions=1
EOF
echo offset.flush.interval.ms=3000 >>"$work/worker.properties"

# Only the latest of each is still running.
note_started() { started=("$writer" ${connect:+"$connect"} ${server:+"$server"}); }

start_debezium() {
  java -Xmx1g -XX:TieredStopAtLevel=1 -cp "$jars/*" org.apache.kafka.connect.cli.ConnectStandalone \
    "$work"/{worker,ledger}.properties >>"$work/connect.log" 2>&1 &
  connect=$!
  note_started
}

ask() { timeout 180 psql -h 127.0.0.1 -p "$served" -X -q -A -t -v ON_ERROR_STOP=1 "$@"; }
is_serving() { ask -c 'SELECT 1' >/dev/null 2>&1; }

start_plait() {
  "$plait" serve --listen "$served" --data-dir "$work/data" -f "$here/statements.sql" 2>>"$work/plait-ledger.log" &
  server=$!
  note_started
  patiently "plait is serving" is_serving
}

kill_now() {
  kill -KILL "$1"
  wait "$1" 2>/dev/null || true
}

has_ledger_topics() {
  local table
  for table in accounts entries; do
    "$plait" -c "CREATE STREAM s (id INT) WITH (brokers = '$BROKERS', topic = '$PREFIX.public.$table')" \
      2>"$work/plait-topics.log" || return
  done
}

reads=0
check_reads() {
  local found
  for _ in {1..10}; do
    found=$(ask -c "SELECT count(*), $torn, sum(balance) - (SELECT sum(amount) FROM entered) FROM statements")
    [[ $found == '50|0|0' ]] || { echo "a read shows part of a transaction: $found" >&2; exit 1; }
    reads=$((reads + 1))
    sleep 0.1
  done
}

sql -f "$here/ledger.sql"
sql -c 'CALL keep_writing()' &
writer=$!
start_debezium
patiently "Debezium has made the ledger's topics" has_ledger_topics
start_plait
for ((round = 1; round <= kills; round++)); do
  check_reads
  if ((round == kills / 2)); then
    kill_now "$connect"
    start_debezium
  fi
  kill_now "$server"
  start_plait
done
sql -c 'INSERT INTO stop DEFAULT VALUES'
wait "$writer"

balances=$(sql -c 'SELECT id, balance FROM accounts ORDER BY id')
has_all_balances() {
  check_reads
  [[ $(ask -c WAIT -c 'SELECT id, entered FROM statements ORDER BY id') == "$balances" ]]
}
patiently "plait has PostgreSQL's balances" has_all_balances

# With a key, the topic gives each account's last message.
from_sink() {
  "$plait" --format csv -c "CREATE TABLE s (id INT $1, balance BIGINT, entered BIGINT, total BIGINT)
    WITH (brokers = '$BROKERS', topic = '$PREFIX.statements'); $2" 2>"$work/plait-sink.log" | tail -n +2 | tr , '|'
}
IFS='|' read -r messages torn_messages < <(from_sink '' "SELECT count(*), $torn FROM s")
((torn_messages == 0)) || { echo "$torn_messages of $messages messages show part of a transaction" >&2; exit 1; }
((messages > 50)) || { echo "the sink wrote only $messages messages" >&2; exit 1; }
[[ $(from_sink 'PRIMARY KEY' 'SELECT id, entered FROM s ORDER BY id') == "$balances" ]] ||
  { echo "the sink's topic does not end with PostgreSQL's balances" >&2; exit 1; }
echo "whole transactions: none of $reads reads and $messages messages was torn, through $kills kills of plait and one of Debezium"
