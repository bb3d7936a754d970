"""Debezium's JDBC sink loads plait's topics into PostgreSQL, whose own answer to the same statements must equal them."""

import glob
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time

import psycopg
import pytest
from conftest import BROKERS, Topic, plait

TABLE = """CREATE TABLE t (id INT, part VARCHAR, yes BOOLEAN, tiny SMALLINT, big BIGINT, ratio REAL, share DOUBLE PRECISION,
  total DECIMAL(38,2), exact NUMERIC, note VARCHAR, blob BYTEA, token UUID, doc JSONB, day DATE, noon TIME, at TIMESTAMP,
  zoned TIMESTAMPTZ, took INTERVAL, sizes INT[], words TEXT[], PRIMARY KEY (id, part))"""
CHANGES = [
    """INSERT INTO t VALUES
      (1, 'a', true, -32768, -9223372036854775808, 0.1, 1e-300, -999999999999999999999999999999999999.99, 1280.000001,
       'é''s "x"', '\\x00ff', '123e4567-e89b-12d3-a456-426614174000', '{"a": [1, null]}', '1969-12-31', '23:59:59.999999',
       '1969-12-31 23:59:59.000001', '2024-03-15 12:00:00.123456+01', '14 months -3 days 01:00:00.25', '{1,NULL,-2}', '{a,"b c"}'),
      (2, 'a', false, 0, 0, 0, 0, 1.28, 1e20, '', '', NULL, '"text"', '9999-12-31', '00:00', '9999-12-31 23:59:59',
       '1900-01-01 00:00Z', '0', '{}', '{}')""",
    "INSERT INTO t (id, part) VALUES (1, 'b'), (3, 'a'), (4, 'a')",
    "UPDATE t SET note = 'changed', big = NULL WHERE id IN (2, 3)",
    "DELETE FROM t WHERE id = 4",
    "UPDATE t SET id = 5 WHERE id = 3",
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def await_equal(find, expected, explain=str):
    deadline = time.monotonic() + 180
    while (found := find()) != expected:
        assert time.monotonic() < deadline, f"{found} is not {expected}\n{explain()}"
        time.sleep(0.2)


@pytest.fixture
def postgres():
    initdb = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")]))
    assert initdb, "PostgreSQL's initdb is missing"
    # PostgreSQL refuses to run as root.
    owner, port = "postgres" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, owner)
        options = {"user": owner, "cwd": folder, "stdout": subprocess.DEVNULL}
        flags = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, "-D", "data", *flags], check=True, **options)
        settings = ["-h", "127.0.0.1", "-p", str(port), "-k", "", "--fsync=off"]
        command = [os.path.join(os.path.dirname(initdb), "postgres"), "-D", "data", *settings]
        address = f"host=127.0.0.1 port={port} user=postgres"
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
            try:
                await_equal(lambda: psycopg.pq.PGconn.ping(address.encode()), psycopg.pq.Ping.OK)
                with psycopg.connect(address, autocommit=True) as connection:
                    yield connection
            finally:
                process.send_signal(signal.SIGINT)


def test_rows_and_change_events_are_loaded(postgres, tmp_path):
    rows, events, created = Topic("rows"), Topic("events"), Topic("created")
    counts = "SELECT part, count(*) AS n, sum(total) AS total, max(at) AS at FROM t GROUP BY part"
    sinks = [
        f"CREATE SINK a WITH ({rows.options}, key = 'id, part', schemas = true) AS FROM t",
        f"CREATE SINK b WITH ({events.options}, key = 'id, part', schemas = true, format = 'debezium-json') AS FROM t",
        f"CREATE SINK c WITH ({created.options}, key = 'part', schemas = true) AS {counts}",
    ]
    plait("; WAIT; ".join([TABLE, *sinks, *CHANGES, "SELECT 1"]))
    for statement in [TABLE, *CHANGES, *(f"CREATE TABLE {own.name} (LIKE t INCLUDING ALL)" for own in (rows, events))]:
        postgres.execute(statement)

    (tmp_path / "worker.properties").write_text(f"""
        bootstrap.servers={BROKERS}
        listeners=http://127.0.0.1:{free_port()}
        key.converter=org.apache.kafka.connect.json.JsonConverter
        value.converter=org.apache.kafka.connect.json.JsonConverter
        offset.storage.file.filename=offsets
        plugin.discovery=service_load
    """)
    (tmp_path / "sink.properties").write_text(f"""
        name={rows.name}
        connector.class=io.debezium.connector.jdbc.JdbcSinkConnector
        topics={rows.name},{events.name},{created.name}
        connection.url=jdbc:postgresql://127.0.0.1:{postgres.info.port}/postgres?stringtype=unspecified
        connection.username=postgres
        connection.password=unused
        insert.mode=upsert
        primary.key.mode=record_key
        delete.enabled=true
        consumer.override.isolation.level=read_committed
        schema.evolution=basic
    """)
    java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{os.environ['CONNECT_JARS']}/*"]
    command = [*java, "org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "sink.properties"]
    log = tmp_path / "log"

    def answer(query):
        assert not (errors := re.findall("ERROR.*", log.read_text())), errors
        try:
            return postgres.execute(f"SELECT to_jsonb(q)::TEXT FROM ({query}) q ORDER BY 1").fetchall()
        except psycopg.errors.UndefinedTable:
            return None

    with log.open("w") as output, subprocess.Popen(command, cwd=tmp_path, stdout=output, stderr=output) as connect:
        try:
            assert len(answer("TABLE t")) == 4
            for topic, query in [(rows, "TABLE t"), (events, "TABLE t"), (created, counts)]:
                await_equal(
                    lambda own=topic: answer(f"TABLE {own.name}"), answer(query), lambda: log.read_text()[-4000:]
                )
        finally:
            connect.kill()
