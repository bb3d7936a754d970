"""A source's tables against those of the database that it follows."""

import shutil
import signal
import subprocess
from collections import Counter

import pytest
from conftest import PLAIT, eventually, refusal
from postgresql import LOGICAL, Postgres, Throttle

# It does not compress, and so is stored apart from its row.
LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series({0}, {0} + 300) n)"


class Following:
    def __init__(self, serve, upstream, *flags):
        self.serve, self.upstream, self.flags = serve, upstream, ["--allow-database", upstream.host, *flags]
        self.start()

    def start(self, **variables):
        self.server = self.serve(*self.flags, **variables)
        self.db = self.server.connect()

    def restart(self):
        self.server.kill()
        self.start()

    def follow(self, tables, more=""):
        self.db.execute(f"CREATE SOURCE up WITH ({self.upstream.options()}, tables = '{tables}'{more})")
        self.db.execute("WAIT")

    def rows(self, query):
        return self.db.execute(query).fetchall()

    def check(self, *queries):
        """`{}` in a query stands for what comes before a table's name."""
        self.db.execute("WAIT")
        for query in queries:
            theirs, ours = self.upstream.run(query.format("")), self.rows(query.format("up."))
            assert Counter(map(repr, ours)) == Counter(map(repr, theirs))

    def error(self, statement):
        error = refusal(self.db, statement).diag
        return f"{error.message_primary}; {error.message_hint}"

    def copies(self):
        return self.server.log().count("is copied again")


@pytest.fixture
def plait(serve, upstream):
    return Following(serve, upstream)


VALUES = {
    "bool": ["true", "false"],
    "int2": ["-32768"],
    "int4": ["2147483647"],
    "int8": ["-9223372036854775808"],
    "float4": ["0.1", "NaN", "-Infinity"],
    "float8": ["0.30000000000000004", "1e-300", "-0"],
    "numeric(12,3)": ["-123456789.125", "1.5"],
    "numeric": ["12345678901234567890.123456789"],
    "text": ["", "\\N", "tab\there\r\nback\\slash\b\f\v", "é😀", "__debezium_unavailable_value"],
    "varchar(5)": ["ab "],
    "bytea": ["\\x00ff5c", "\\x"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "json": ['{"b": 1,  "a": [null]}'],
    "jsonb": ['{"b": 1.50, "a": "\\u00e9\\n"}', "null"],
    "date": ["2024-02-29", "0044-03-15 BC"],
    "time": ["23:59:59.999999"],
    "timestamp": ["1969-12-31 23:59:59.5", "9999-12-31 00:00"],
    "timestamptz": ["2024-03-31 02:30+02", "1800-01-01 00:00+00"],
    "interval": ["-1 year 2 mons -3 days 04:05:06.7"],
    "int4[]": ["{1,NULL,3}", "{}"],
    "text[]": ['{"a,b","NULL",NULL,"q\\"","{}"}'],
    "jsonb[]": ['{"{\\"a\\": 1}"}'],
    "mood": ["glad"],
    "mood[]": ["{glad,sad}"],
    "positive": ["7.25"],
    "positive[]": ["{7.25}"],
    "inet": ["10.0.0.0/8"],
    "int4range": ["[1,5)"],
    "point": ["(1.5,2)"],
    "box[]": ["{(1,1),(0,0);(2,2),(1,1)}"],
    "pair": ['(1,"a b")'],
    "int2vector": ["1 2"],
    "oid": ["4294967295"],
    "timetz": ["01:02:03+04"],
}


def test_every_type_has_its_value_from_the_snapshot_and_from_the_stream(plait, upstream):
    columns = [f"c{at}" for at in range(len(VALUES))]
    upstream.run(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (n int, t text)",
        "CREATE DOMAIN positive AS numeric(5,2) CHECK (VALUE > 0)",
        f"CREATE TABLE t (id serial PRIMARY KEY, {', '.join(map(' '.join, zip(columns, VALUES, strict=True)))})",
        f"ALTER DATABASE {upstream.name} SET DateStyle = German",
    )

    def fill():
        with upstream.connect() as connection:
            for column, values in zip(columns, VALUES.values(), strict=True):
                for value in values:
                    connection.execute(f"INSERT INTO t ({column}) VALUES (%s)", [value])

    fill()
    plait.follow("t")
    fill()
    plait.db.execute("WAIT")
    texts = f"SELECT id, {', '.join(f'{column}::text' for column in columns)} FROM {{}}t ORDER BY id"
    theirs = upstream.run("SET DateStyle = ISO; SET TimeZone = UTC; SET bytea_output = hex", texts.format(""))
    assert plait.rows(texts.format("up.")) == theirs
    types = dict(zip(VALUES, (row[1] for row in plait.rows("DESCRIBE up.t")[1:]), strict=True))
    some = {"positive": "DECIMAL(5,2)", "mood[]": "VARCHAR[]", "box[]": "VARCHAR", "timestamptz": "TIMESTAMPTZ"}
    assert some.items() <= types.items()


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL", "USING INDEX by_code"])
def test_toasted_values_outlive_updates_and_changes_of_the_key(plait, upstream, identity):
    upstream.run(
        "CREATE TABLE t (id int PRIMARY KEY, code char(4) NOT NULL, n int, a text, b text)",
        f"CREATE UNIQUE INDEX by_code ON t (code); ALTER TABLE t REPLICA IDENTITY {identity}",
        f"INSERT INTO t SELECT i, i, 0, {LARGE.format('i')}, {LARGE.format('-i')} FROM generate_series(1, 200) i",
    )
    plait.follow("t")
    for change in [
        "UPDATE t SET n = 1",
        "UPDATE t SET id = -id, code = -id WHERE id % 2 = 0",
        f"UPDATE t SET a = {LARGE.format(5000)} WHERE id < 9; UPDATE t SET id = id + 1000; UPDATE t SET n = 2",
        f"INSERT INTO t VALUES (0, 0, 0, {LARGE.format(7)}); UPDATE t SET n = 3; DELETE FROM t WHERE id > 1100",
    ]:
        upstream.run(change)
        plait.check("SELECT id, code::text, n, a, b FROM {}t")
    assert plait.copies() == 0


def test_a_table_with_no_key_counts_equal_rows(plait, upstream):
    upstream.run(
        "CREATE TABLE t (n int, x float8, j json, big text)", "INSERT INTO t VALUES (1, 'NaN', '{}'), (1, 'NaN', '{}')"
    )
    assert "ALTER TABLE t REPLICA IDENTITY FULL" in plait.error(
        f"CREATE SOURCE up WITH ({upstream.options()}, tables = 't')"
    )
    upstream.run("ALTER TABLE t REPLICA IDENTITY FULL")
    plait.follow("t")
    for change in [
        f"INSERT INTO t VALUES (NULL, NULL, NULL, NULL), (2, '-0', '[ 1]', {LARGE.format(1)}), (1, 'NaN', '{{}}', NULL)",
        "DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t WHERE n = 1)",
        "UPDATE t SET n = coalesce(n, 0) + 1",
    ]:
        upstream.run(change)
        plait.check("SELECT * FROM {}t")
    assert plait.copies() == 0


def test_truncate_is_part_of_its_transaction(plait, upstream):
    upstream.run(
        "CREATE TABLE a (n int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO a VALUES (1), (2)"
    )
    plait.follow("a, b")
    plait.db.execute("CREATE MATERIALIZED VIEW both_ AS SELECT n FROM up.a FULL JOIN up.b USING (n)")
    upstream.run("INSERT INTO b VALUES (5); TRUNCATE a, b; INSERT INTO a VALUES (2); INSERT INTO b VALUES (3)")
    plait.db.execute("WAIT")
    assert plait.rows("SELECT * FROM both_ ORDER BY n") == [(2,), (3,)]
    assert plait.copies() == 0


@pytest.mark.parametrize("via_root", [False, True])
def test_partitions_come_and_go(plait, upstream, via_root):
    upstream.run(
        "CREATE TABLE t (day int, id int, v text, PRIMARY KEY (day, id)) PARTITION BY LIST (day)",
        "CREATE TABLE one PARTITION OF t FOR VALUES IN (1)",
        "CREATE TABLE two (v text, id int NOT NULL, day int NOT NULL); ALTER TABLE t ATTACH PARTITION two FOR VALUES IN (2)",
        "INSERT INTO t SELECT 1 + i % 2, i, 'v' || i FROM generate_series(1, 20) i",
        "CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root)",
    )
    plait.follow("t", ", publication = 'p'" if via_root else "")
    plait.db.execute("CREATE MATERIALIZED VIEW days AS SELECT day, count(*) AS n, max(v) AS v FROM up.t GROUP BY day")
    for change, is_copied in [
        ("UPDATE t SET day = 3 - day WHERE id < 6", False),
        ("CREATE TABLE three PARTITION OF t FOR VALUES IN (3); INSERT INTO t VALUES (3, 1, 'new')", False),
        ("TRUNCATE two; INSERT INTO t VALUES (2, 1, 'after')", True),
        (
            "CREATE TABLE four (LIKE t); INSERT INTO four VALUES (4, 4); ALTER TABLE t ATTACH PARTITION four FOR VALUES IN (4)",
            True,
        ),
        ("ALTER TABLE t DETACH PARTITION one; INSERT INTO one VALUES (1, 99)", True),
        ("DROP TABLE three", True),
        ("TRUNCATE t; INSERT INTO t VALUES (2, 2)", via_root),
    ]:
        before = plait.copies()
        upstream.run(change)
        plait.check("SELECT * FROM {}t")
        assert plait.rows("SELECT * FROM days ORDER BY 1") == upstream.run(
            "SELECT day, count(*), max(v) FROM t GROUP BY 1 ORDER BY 1"
        )
        assert eventually(lambda n=before: plait.copies() > n) if is_copied else plait.copies() == before, change


def test_changes_of_a_table_that_can_be_followed(plait, upstream):
    upstream.run(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, v varchar(3), m mood, n int)",
        "INSERT INTO t VALUES (1, 'a', 'sad', 1)",
    )
    plait.follow("t")
    for change in [
        "ALTER TABLE t ADD COLUMN more int DEFAULT 5; INSERT INTO t VALUES (2, 'b', 'sad', 2, 2)",
        "ALTER TABLE t ALTER v TYPE varchar(9); UPDATE t SET v = 'longer'",
        "ALTER TABLE t ALTER n TYPE int USING n * 100",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'low'",
        "ALTER TABLE t DROP n, ADD n int; INSERT INTO t (id, n) VALUES (3, 3)",
        "VACUUM FULL t",
        "ALTER TABLE t RENAME TO other; UPDATE other SET n = 4; ALTER TABLE other RENAME TO t",
    ]:
        upstream.run(change)
        plait.check("SELECT id, v, m::text, n FROM {}t")


@pytest.mark.parametrize(
    ("change", "reason", "undoing"),
    [
        ("ALTER TABLE t DROP n", "its column `n` has been dropped", "ALTER TABLE t ADD n int DEFAULT 9"),
        (
            "ALTER TABLE t ALTER n TYPE text",
            "was INT, and is now VARCHAR",
            "ALTER TABLE t ALTER n TYPE int USING n::int",
        ),
        (
            "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, n)",
            "its primary key",
            "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id)",
        ),
        ("DROP TABLE t", "has been dropped", "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (7, 7)"),
    ],
)
def test_a_change_that_cannot_be_followed_stops_only_its_table(plait, upstream, change, reason, undoing):
    upstream.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO t VALUES (1, 1)"
    )
    plait.follow("t, u")
    plait.db.execute("CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM up.t")
    upstream.run(change, "INSERT INTO u VALUES (1, 1)")
    for _ in range(2):
        for statement in "WAIT", "SELECT * FROM up.t", "SELECT * FROM total":
            assert reason in plait.error(statement) and "ALTER SOURCE up RESUME" in plait.error(statement)
        assert plait.rows("SELECT * FROM up.u") == [(1, 1)]
        assert plait.server.metric("source_unreadable_tables", source="up") == 1
        plait.restart()
    upstream.run(undoing)
    plait.db.execute("ALTER SOURCE up RESUME")
    upstream.run("UPDATE t SET n = n + 1")
    plait.check("SELECT * FROM {}t")
    assert plait.rows("SELECT * FROM total") == upstream.run("SELECT sum(n) FROM t")


def test_a_value_that_plait_cannot_hold_is_an_error_until_its_row_is_mended(plait, upstream):
    upstream.run(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric, big text)",
        f"INSERT INTO t VALUES (1, 1, NULL), (2, 1e50, {LARGE.format(1)})",
    )
    plait.db.execute(f"CREATE SOURCE up WITH ({upstream.options()}, tables = 't')")
    plait.db.execute("CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM up.t")
    assert "column `n`" in plait.error("SELECT * FROM total") and '{"id":"2"}' in plait.error("SELECT * FROM up.t")
    upstream.run("INSERT INTO t VALUES (3, 'NaN'), (4, 4)", "UPDATE t SET n = 2 WHERE id = 2")
    assert '{"id":"3"}' in plait.error("WAIT")
    plait.restart()
    assert '{"id":"3"}' in plait.error("SELECT * FROM total")
    upstream.run("DELETE FROM t WHERE id = 3")
    for _ in range(2):
        plait.check("SELECT * FROM {}t")
        assert plait.rows("SELECT * FROM total") == [(7,)]
        plait.restart()


def test_a_publication_of_the_user_chooses_tables_rows_and_columns(plait, upstream):
    upstream.run(
        'CREATE SCHEMA "Odd; one"',
        'CREATE TABLE "Odd; one"."a ""b" (id int PRIMARY KEY, "x\'y" text, secret text)',
        'INSERT INTO "Odd; one"."a ""b" SELECT i, i, i FROM generate_series(1, 6) i',
        'CREATE PUBLICATION "it\'s" FOR TABLE "Odd; one"."a ""b" (id, "x\'y") WHERE (id > 4)',
    )
    plait.db.execute(f"CREATE SOURCE up WITH ({upstream.options()}, publication = 'it''s'); WAIT")
    upstream.run(
        'UPDATE "Odd; one"."a ""b" SET id = 10 - id WHERE id = 1 OR id = 3',
        'DELETE FROM "Odd; one"."a ""b" WHERE id = 5',
    )
    plait.db.execute("WAIT")
    assert plait.rows('SELECT * FROM up."a ""b" ORDER BY id') == [(6, "6"), (7, "3"), (9, "1")]
    plait.db.execute("DROP SOURCE up")
    assert (upstream.slots(), upstream.run("SELECT pubname FROM pg_publication")) == ([], [("it's",)])


def test_only_the_source_changes_its_tables_and_it_takes_all_with_it(plait, upstream):
    upstream.run("CREATE TABLE t (id int PRIMARY KEY)")
    plait.follow("t")
    plait.db.execute("CREATE MATERIALIZED VIEW v AS SELECT * FROM up.t; CREATE INDEX ON up.t (id)")
    for statement in "INSERT INTO up.t VALUES (1)", "DELETE FROM up.t", "TRUNCATE up.t", "DROP TABLE up.t":
        assert "source `up`" in plait.error(statement)
    assert "is a source" in plait.error("SELECT * FROM up")
    assert "is read by v" in plait.error("DROP SOURCE up")
    plait.db.execute("BEGIN; DROP SOURCE up CASCADE; ROLLBACK")
    assert [(row[0], row[2], row[3]) for row in plait.rows("SHOW SOURCES")] == [
        ("up", upstream.slots()[0][0], "streaming")
    ]
    plait.db.execute("DROP SOURCE up CASCADE")
    assert upstream.slots() == upstream.run("SELECT * FROM pg_publication") == plait.rows("SHOW TABLES") == []


def test_the_slot_moves_on_while_its_tables_are_idle(plait, upstream):
    upstream.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE busy (n int)")
    plait.follow("t")
    [(end,)] = upstream.run("INSERT INTO busy SELECT generate_series(1, 9999)", "SELECT pg_current_wal_lsn()")
    has_passed = (
        f"SELECT 1 FROM pg_replication_slots WHERE database = current_database() AND confirmed_flush_lsn >= '{end}'"
    )
    eventually(lambda: upstream.run(has_passed))
    plait.restart()
    upstream.run("INSERT INTO t VALUES (1)")
    plait.check("SELECT * FROM {}t")


def test_a_first_copy_goes_on_after_a_crash_and_meets_the_changes_since(plait, upstream):
    upstream.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int, pad text, big text) WITH (fillfactor = 10)",
        f"INSERT INTO t SELECT i, 0, repeat('x', 500), CASE WHEN i % 500 = 0 THEN {LARGE.format('i')} END FROM generate_series(1, 5000) i",
        "CREATE TABLE later (id int); ALTER TABLE later REPLICA IDENTITY FULL; INSERT INTO later VALUES (1), (1)",
    )
    plait.server.kill()
    with Throttle(upstream) as throttle:
        plait.flags += ["--allow-database", throttle.host]
        plait.start()
        options = upstream.options().replace(upstream.host, throttle.host)
        plait.db.execute(f"CREATE SOURCE up WITH ({options}, tables = 't, later', snapshot_connections = 1)")
        eventually(lambda: (plait.rows("SHOW SOURCES")[0][5] or 0) >= 4096)
        plait.server.kill()
        upstream.run("DELETE FROM t WHERE id % 7 = 0", "VACUUM t", "UPDATE t SET n = 1, id = -id WHERE id % 100 = 0")
        before, throttle.delay = throttle.bytes, 0
        plait.start()
        plait.db.execute("WAIT")
        assert throttle.bytes - before < 0.8 * 5000 * 500
        plait.check("SELECT * FROM {}t", "SELECT * FROM {}later")


def test_a_lost_slot_is_noticed_and_a_new_copy_brings_only_the_difference(plait, upstream):
    upstream.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)")
    plait.follow("t")
    plait.db.execute("CREATE MATERIALIZED VIEW v AS SELECT * FROM up.t")
    plait.server.kill()
    [(slot,)] = upstream.slots()
    eventually(lambda: not upstream.run(f"SELECT 1 FROM pg_replication_slots WHERE slot_name = '{slot}' AND active"))
    upstream.run(
        f"SELECT pg_drop_replication_slot('{slot}')", "DELETE FROM t WHERE id = 1; UPDATE t SET n = 0 WHERE id = 2"
    )
    plait.start()
    assert f"its slot {slot} has been dropped" in plait.error("WAIT")
    assert "ALTER SOURCE up RESUME" in plait.error("SELECT * FROM v")
    plait.db.execute("ALTER SOURCE up RESUME")
    assert plait.rows("SELECT * FROM v ORDER BY id") == [(2, 0), (3, 3)]


def test_a_data_folder_that_is_older_than_the_slot_is_noticed(plait, upstream, tmp_path):
    upstream.run("CREATE TABLE t (id int PRIMARY KEY)")
    plait.follow("t")
    plait.server.kill()
    shutil.copytree(tmp_path / "plait-data", tmp_path / "backup")
    plait.start()
    [(end,)] = upstream.run("INSERT INTO t VALUES (1)", "SELECT pg_current_wal_lsn()")
    eventually(
        lambda: upstream.run(
            f"SELECT 1 FROM pg_replication_slots WHERE database = current_database() AND confirmed_flush_lsn >= '{end}'"
        )
    )
    plait.server.kill()
    plait.flags += ["--data-dir", "backup"]
    plait.start()
    assert "restore of the folder" in plait.error("WAIT")


@pytest.mark.parametrize("rows_since", [0, 1, 50_000])
def test_a_database_that_is_restored_to_an_earlier_time_is_noticed(serve, rows_since):
    with Postgres(*LOGICAL) as cluster, cluster.new_database() as upstream:
        upstream.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (n int)")
        plait = Following(serve, upstream)
        plait.follow("t")
        cluster.stop()
        cluster.run("cp", "-a", "data", "backup")
        cluster.start()
        upstream.run("INSERT INTO t SELECT generate_series(1, 100)")
        plait.check("SELECT * FROM {}t")
        plait.server.kill()
        cluster.stop(signal.SIGQUIT)
        cluster.run("sh", "-c", "rm -r data && mv backup data")
        cluster.start()
        upstream.run(
            f"INSERT INTO other SELECT generate_series(1, {rows_since})",
            f"INSERT INTO t SELECT -1 WHERE {rows_since} = 1",
        )
        plait.start()
        assert "restore to an earlier time" in plait.error("WAIT")
        plait.db.execute("ALTER SOURCE up RESUME")
        plait.check("SELECT * FROM {}t")


def test_each_missing_setting_or_right_comes_with_the_command_that_mends_it(serve):
    with Postgres() as cluster, cluster.new_database() as upstream:
        upstream.run(
            "CREATE ROLE me LOGIN; CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY); INSERT INTO s.t VALUES (1)",
            "ALTER TABLE s.t ENABLE ROW LEVEL SECURITY",
        )
        plait, more, mended = Following(serve, upstream), "", []
        for _ in range(6):
            hint = refusal(
                plait.db, f"CREATE SOURCE up WITH ({upstream.options('me')}, tables = 's.t'{more})"
            ).diag.message_hint
            assert hint, mended
            mended.append(hint.split(": ", 1)[1])
            upstream.run(mended[-1])
            more = ", publication = 'plait'" if "publication" in hint else more
            if "restart" in hint:
                cluster.stop()
                cluster.start()
        assert len(set(mended)) == 6
        plait.db.execute(f"CREATE SOURCE up WITH ({upstream.options('me')}, tables = 's.t'{more})")
        assert plait.rows("SELECT * FROM up.t") == [(1,)]


def test_tls_and_scram(serve):
    with Postgres(*LOGICAL) as cluster, cluster.new_database() as upstream:
        upstream.run("CREATE ROLE me LOGIN SUPERUSER PASSWORD 'p@ss/word'; CREATE TABLE t (id int PRIMARY KEY)")
        for name in "server", "other":
            flags = [
                "-x509",
                "-newkey",
                "rsa:2048",
                "-nodes",
                "-subj",
                "/CN=db",
                "-addext",
                "subjectAltName=IP:127.0.0.1",
            ]
            cluster.run("openssl", "req", *flags, "-keyout", f"data/{name}.key", "-out", f"data/{name}.crt")
        (cluster.folder / "data/pg_hba.conf").write_text(
            "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n"
        )
        cluster.stop()
        cluster.settings.append("ssl=on")
        cluster.start()
        server = serve(
            "--allow-database",
            upstream.host,
            "--allow-read",
            cluster.folder,
            "--allow-env",
            "WORD,WRONG",
            WORD="p@ss/word",
            WRONG="no",
        )
        db = server.connect()

        def create(parameters, password="${WORD}"):
            return (
                f"CREATE SOURCE up WITH ({upstream.options('me', parameters)}, password = '{password}', tables = 't')"
            )

        verified = f"?sslmode=verify-full&sslrootcert={cluster.folder}/data/"
        assert "certificate is not trusted" in str(refusal(db, create(verified + "other.crt")))
        assert "no pg_hba.conf entry" in str(refusal(db, create("?sslmode=disable")))
        assert "password authentication failed" in str(refusal(db, create("", "${WRONG}")))
        assert "p@ss" not in str(refusal(db, create("", "p@ss/word")))
        db.execute(create(verified + "server.crt") + "; WAIT")
        upstream.run("INSERT INTO t VALUES (1)")
        assert db.execute("WAIT").connection.execute("SELECT * FROM up.t").fetchall() == [(1,)]


def test_a_client_reaches_only_the_databases_that_are_allowed(db, upstream):
    for statement in "SOURCE s WITH ({}, tables = 't')", "SINK s WITH ({}, table = 't') AS SELECT 1 AS n":
        assert "--allow-database" in refusal(db, "CREATE " + statement.format(upstream.options())).diag.message_hint


def test_a_transaction_that_is_too_large_to_hold_is_one_epoch_also_after_a_crash(serve, upstream):
    upstream.run(
        "CREATE TABLE t (id int PRIMARY KEY, pad text); CREATE TABLE counts (n int8 PRIMARY KEY); INSERT INTO counts VALUES (0)"
    )
    plait = Following(serve, upstream, "--memory-limit", "32MB")
    plait.follow("t, counts")
    plait.db.execute(
        "CREATE MATERIALIZED VIEW v AS SELECT n, (SELECT count(*) FROM up.t WHERE length(pad) > 1) AS seen FROM up.counts"
    )
    upstream.run(
        "INSERT INTO t SELECT i, repeat(md5(i::text), 32) FROM generate_series(1, 60000) i; UPDATE counts SET n = 60000"
    )
    while (rows := plait.rows("SELECT * FROM v")) != [(60000, 60000)]:
        assert rows == [(0, 0)]
    plait.restart()
    assert plait.rows("SELECT * FROM v") == [(60000, 60000)]
    plait.check("SELECT sum(id), max(pad) FROM {}t")


def test_without_a_data_folder_nothing_is_left_in_the_database(serve, upstream):
    upstream.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    plait = Following(serve, upstream, "--in-memory")
    plait.follow("t")
    senders = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'walsender' AND datname = current_database()"
    upstream.run(senders, "UPDATE t SET id = 3 WHERE id = 1")
    plait.check("SELECT * FROM {}t")
    plait.server.process.terminate()
    assert plait.server.process.wait() == 0
    script = f"CREATE SOURCE up WITH ({upstream.options()}, tables = 't'); SELECT sum(id) AS n FROM up.t"
    assert subprocess.check_output([PLAIT, "--format", "csv", "-c", script], text=True, timeout=60) == "n\n5\n"
    assert upstream.slots() == upstream.run("SELECT * FROM pg_publication") == []


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE b ALTER n TYPE int USING n + 10",
        "CREATE TABLE two (LIKE b); INSERT INTO two VALUES (2, 10); ALTER TABLE b ATTACH PARTITION two FOR VALUES IN (2)",
        "ALTER TABLE b DETACH PARTITION one; UPDATE one SET n = n + 10; ALTER TABLE b ATTACH PARTITION one FOR VALUES IN (1)",
    ],
)
def test_a_transaction_is_whole_though_part_of_it_is_not_sent(plait, upstream, change):
    upstream.run(
        "CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (LIKE a INCLUDING ALL) PARTITION BY LIST (id)",
        "CREATE TABLE one PARTITION OF b FOR VALUES IN (1); INSERT INTO a VALUES (1, 50); INSERT INTO b VALUES (1, 50)",
    )
    plait.follow("a, b")
    upstream.run(f"UPDATE a SET n = n - 10; {change}")
    sums = "SELECT (SELECT sum(n) FROM up.a), (SELECT sum(n) FROM up.b)"
    assert eventually(lambda: [row for row in plait.rows(sums) if row != (50, 50)]) == [(40, 60)]


def test_a_table_that_takes_over_the_name_is_followed_only_when_asked(plait, upstream):
    upstream.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u VALUES (1)")
    plait.follow("t")
    upstream.run("ALTER TABLE t RENAME TO old; ALTER TABLE u RENAME TO t")
    assert "is now another" in plait.error("WAIT")
    plait.db.execute("ALTER SOURCE up RESUME")
    plait.check("SELECT * FROM {}t")


def test_changes_that_a_publication_left_out_for_a_while_are_made_up_for(plait, upstream):
    upstream.run(
        "CREATE TYPE pair AS (a int); CREATE TABLE t (id int PRIMARY KEY, p pair); CREATE PUBLICATION p FOR TABLE t",
        "INSERT INTO t VALUES (1, '(1)'), (2, '(2)')",
    )
    plait.follow("t", ", publication = 'p'")
    publish = "ALTER PUBLICATION p SET (publish = '{}')".format
    for change in [
        f"{publish('insert')}; DELETE FROM t WHERE id = 1; {publish('insert, update, delete, truncate')}",
        "ALTER TYPE pair ADD ATTRIBUTE b int",
    ]:
        upstream.run(change)
        plait.check("SELECT id, p::text FROM {}t")
