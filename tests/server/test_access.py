import socket
import subprocess

import psycopg
import pytest
from conftest import PLAIT, eventually, refusal

TLS = ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]


@pytest.fixture
def secrets(tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "password").write_text("sésame ouvre\n")
    (tmp_path / "empty").write_text("\n")
    return tmp_path


def check_cancel(db):
    db.execute("CREATE TABLE t AS SELECT 1 AS n")
    rows = db.cursor().stream("SELECT * FROM t EMIT CHANGES")
    next(rows)
    db.cancel_safe()
    with pytest.raises(psycopg.errors.QueryCanceled):
        next(rows)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--listen", "0.0.0.0:0"], "needs a password and TLS"),
        (["--listen", "0.0.0.0:0", *TLS], "needs a password and TLS"),
        (["--listen", "0.0.0.0:0", "--password-file", "password"], "needs a password and TLS"),
        (["--listen", "0", "--password-file", "empty"], "the password is empty"),
        (["--listen", "0", "--tls-cert", "cert.pem", "--tls-key", "cert.pem"], "cannot use cert.pem"),
        (["--listen", "0", *TLS, "--allow-read", "."], "would let clients reach key.pem"),
        (["--listen", "0", "--data-dir", "data", "--allow-write", "."], "would let clients reach data"),
        (["--listen", "0", "--allow-read", "absent"], "is not a folder"),
    ],
)
def test_unsafe_flags_are_refused(secrets, flags, message):
    done = subprocess.run(
        [PLAIT, "serve", *flags], cwd=secrets, check=False, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_off_loopback_a_client_needs_tls_and_the_password(serve, secrets):
    server = serve("--listen", "0.0.0.0:0", "--password-file", "password", *TLS)
    for binding in "require", "disable":
        checks = {"sslmode": "verify-full", "sslrootcert": secrets / "cert.pem", "channel_binding": binding}
        db = server.connect(password="sésame ouvre", **checks)
        assert db.execute("SELECT length(%s), repeat('x', 300000)", ["y" * 300_000]).fetchone() == (
            300_000,
            "x" * 300_000,
        )
    check_cancel(db)
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        server.connect(password="sesame", sslmode="require")
    with pytest.raises(psycopg.OperationalError, match="only connections that use TLS"):
        server.connect(password="sésame ouvre", sslmode="disable")
    assert "sésame" not in server.log()


def test_a_password_can_be_asked_on_loopback(serve):
    server = serve(PLAIT_PASSWORD="open")
    assert server.connect(password="open").execute("SELECT 1").fetchone() == (1,)
    with pytest.raises(psycopg.OperationalError, match="password"):
        server.connect()


def test_clients_reach_only_the_allowed_folders(serve, tmp_path):
    for folder in "in", "out", "inner", "linked":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.csv").write_text(f"word\n{folder}\n")
    (tmp_path / "in" / "door").symlink_to(tmp_path / "inner")
    (tmp_path / "out" / "door").symlink_to(tmp_path / "inner")
    (tmp_path / "linked" / "b.csv").symlink_to(tmp_path / "inner" / "a.csv")
    flags = ["--allow-read", "in", "--allow-read", "linked", "--allow-write", "out"]
    db = serve(*flags, "-c", "CREATE TABLE shown WITH (path = 'inner/a.csv')").connect()
    assert db.execute("SELECT * FROM 'in/a.csv' UNION ALL SELECT * FROM shown ORDER BY 1").fetchall() == [
        ("in",),
        ("inner",),
    ]
    db.execute("COPY shown TO 'out/b.csv'")
    paths = [
        "inner/a.csv",
        "inner/none.csv",
        "in/../inner/a.csv",
        "in/door/a.csv",
        "in/*/a.csv",
        "in*/a.csv",
        "linked",
        "-",
    ]
    forbidden = [f"CREATE STREAM s WITH (path = '{path}', format = 'csv')" for path in paths] + [
        "SELECT * FROM 'inner/a.csv'",
        "DESCRIBE 'inner/a.csv'",
        "EXPLAIN SELECT (SELECT max(word) FROM 'inner/a.csv')",
        "CREATE VIEW v AS SELECT * FROM 'inner/a.csv'",
        "COPY shown TO 'in/b.csv'",
        "COPY shown TO 'out/door/b.csv'",
        "CREATE SINK k WITH (path = 'inner/new', format = 'csv') AS SELECT * FROM shown",
        "CREATE STREAM s WITH (path = 'in/a.csv', on_error = 'skip', dead_letter = 'inner/bad.json')",
    ]
    assert {sql: refusal(db, sql).sqlstate for sql in forbidden} == dict.fromkeys(forbidden, "42501")
    assert [path.name for path in (tmp_path / "inner").iterdir()] == ["a.csv"]


def test_a_link_that_is_made_later_leads_nowhere(serve, tmp_path):
    for folder in "in/all", "out/sink", "inner":
        (tmp_path / folder).mkdir(parents=True)
    for file in "in/a.csv", "in/all/a.csv", "inner/a.csv":
        (tmp_path / file).write_text(f"word\n{file}\n")
    flags = ["--data-dir", "data", "--allow-read", "in", "--allow-write", "out"]
    server = serve(*flags)
    db = server.connect()
    db.execute("CREATE STREAM one WITH (path = 'in/a.csv')")
    db.execute("CREATE STREAM many WITH (path = 'in/*/*.csv')")
    db.execute("CREATE STREAM bad (word INT) WITH (path = 'in/all', on_error = 'skip', dead_letter = 'out/bad.json')")
    db.execute("CREATE STREAM s (n INT)")
    db.execute("CREATE SINK k WITH (path = 'out/sink', format = 'csv') AS SELECT * FROM s")
    (tmp_path / "in/a.csv").unlink()
    (tmp_path / "out/sink").rmdir()
    links = {"in/a.csv": "inner/a.csv", "in/door": "inner", "out/bad.json": "inner/a.csv", "out/sink": "inner"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    db.execute("INSERT INTO s VALUES (1)")
    for _ in "before a restart", "after it":
        for sql in "SELECT * FROM one", "SELECT * FROM many", "SELECT * FROM bad", "WAIT":
            assert "does not let clients" in str(refusal(db, sql)), sql
        server.process.kill()
        server.process.wait()
        server = serve(*flags)
        db = server.connect()
    assert {path.name: path.read_text() for path in (tmp_path / "inner").iterdir()} == {"a.csv": "word\ninner/a.csv\n"}


def test_allowed_folders_move_with_the_data_folder(serve, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("n\n1\n")
    server = serve("--data-dir", "data", "--allow-read", "in")
    server.connect().execute("CREATE STREAM s WITH (path = 'in/a.csv')")
    server.process.terminate()
    server.process.wait()
    (tmp_path / "moved").mkdir()
    for name in "in", "data":
        (tmp_path / name).rename(tmp_path / "moved" / name)
    assert serve("--data-dir", "moved/data").connect().execute("SELECT * FROM s").fetchall() == [(1,)]


def oauth(endpoint):
    options = {
        "security.protocol": "sasl_plaintext",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.token.endpoint.url": endpoint,
        "sasl.oauthbearer.client.id": "shop",
        "sasl.oauthbearer.client.secret": "${OPEN}",
    }
    return ", ".join(f"'kafka.{name}' = '{value}'" for name, value in options.items())


def test_a_client_can_use_a_token_endpoint_that_is_allowed(serve):
    with socket.create_server(("127.0.0.1", 0)) as broker, socket.create_server(("127.0.0.1", 0)) as endpoint:
        ours, url = f"127.0.0.1:{broker.getsockname()[1]}", f"http://127.0.0.1:{endpoint.getsockname()[1]}/token"
        db = serve("--allow-env", "OPEN", "--allow-broker", ours, "--allow-token-endpoint", url, OPEN="word").connect()
        create = f"CREATE STREAM s WITH (brokers = '{ours}', topic = 't', %s)"
        assert "--allow-token-endpoint" in str(refusal(db, create % oauth(url + "2")))
        assert refusal(db, create % oauth(url)).sqlstate != "42501"
        endpoint.settimeout(60)
        with endpoint.accept()[0] as request:
            assert request.recv(12) == b"POST /token "


def test_clients_reach_only_the_allowed_variables_and_brokers(serve, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("n\n1\n")
    with socket.create_server(("127.0.0.1", 0)) as allowed, socket.create_server(("127.0.0.1", 0)) as other:
        ours, theirs = (f"127.0.0.1:{listener.getsockname()[1]}" for listener in (allowed, other))
        db = serve(
            "--allow-read", "in", "--allow-env", "OPEN", "--allow-broker", ours, OPEN="in", SHUT="hush"
        ).connect()
        db.execute("CREATE TABLE t WITH (path = '${OPEN}/a.csv')")
        for sql in [
            "CREATE TABLE u WITH (path = 'in/${SHUT}.csv')",
            "COPY t TO '${SHUT}.csv'",
            f"CREATE STREAM s (n INT) WITH (brokers = '{theirs}', topic = 't')",
            f"CREATE STREAM s (n INT) WITH (brokers = '{ours},{theirs}', topic = 't')",
            f"CREATE STREAM s (n INT) WITH (brokers = '{ours}', topic = 't', 'kafka.debug' = 'all')",
            f"CREATE STREAM s WITH (brokers = '{ours}', topic = 't', format = 'avro', schema_registry = 'http://{theirs}')",
            f"CREATE SINK k WITH (brokers = '{theirs}', topic = 't') AS SELECT * FROM t",
            f"CREATE SINK k WITH (brokers = '{ours}', topic = 't', schema_registry = 'http://{theirs}') AS FROM t",
            f"CREATE STREAM s WITH (brokers = '{ours}', topic = 't', {oauth(f'http://{theirs}/token')})",
            f"CREATE SINK k WITH (brokers = '{ours}', topic = 't', {oauth(f'http://{theirs}/token')}) AS FROM t",
        ]:
            error = refusal(db, sql)
            assert (error.sqlstate, "hush" in str(error)) == ("42501", False), str(error)
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_connections_are_limited_and_a_full_server_still_hears_a_cancel(serve):
    server = serve("--max-connections", 1)
    db = server.connect()
    with pytest.raises(psycopg.OperationalError, match="--max-connections"):
        server.connect()
    check_cancel(db)
    db.close()
    eventually(lambda: server.metric("connections") == 0)
    assert server.connect().execute("SELECT 1").fetchone() == (1,)


def test_cursors_and_prepared_statements_are_limited(db):
    db.execute("".join(f"DECLARE c{n} CURSOR FOR SELECT 1;" for n in range(64)))
    assert refusal(db, "DECLARE more CURSOR FOR SELECT 1").sqlstate == "54000"
    errors = [db.pgconn.prepare(b"p%d" % n, b"SELECT 1").error_message for n in range(1001)]
    assert [n for n, error in enumerate(errors) if error] == [1000]
    db.execute("DISCARD ALL; DECLARE c0 CURSOR FOR SELECT 1")
