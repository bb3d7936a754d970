"""Starts `plait serve`, from the binary that PLAIT names, on ports that the system picks, and a PostgreSQL."""

import os
import re
import subprocess
import time
import urllib.request

import psycopg
import pytest
from clients import SHOP
from postgresql import LOGICAL, Postgres
from prometheus_client.parser import text_string_to_metric_families

PLAIT = os.path.abspath(os.environ.get("PLAIT", "target/debug/plait"))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def numbers(digits):
    """A query of `n`, for every number with up to so many digits."""
    tables = ", ".join(f"(VALUES {', '.join(f'({n})' for n in range(10))}) d{place} (n)" for place in range(digits))
    return f"SELECT {' + '.join(f'{10**place} * d{place}.n' for place in range(digits))} AS n FROM {tables}"


class Server:
    def __init__(self, folder, flags, variables):
        self.log_path, self.connections = folder / f"log-{time.monotonic_ns()}", []
        listen = [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
        command = [PLAIT, "serve", "--workers", "2", "--metrics", "127.0.0.1:0", *listen, *map(str, flags)]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stderr=log, env={**os.environ, **variables})

    def await_listening(self):
        eventually(lambda: "listening address" in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        self.port = int(re.search(r"listening address=\S+:(\d+)", self.log())[1])
        self.url = "http://" + re.search(r"serving metrics address=(\S+)", self.log())[1]
        self.address = f"host=127.0.0.1 port={self.port} user=test dbname=plait"
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return self.log_path.read_text()

    def connect(self, autocommit=True, **options):
        connection = psycopg.connect(self.address, autocommit=autocommit, **options)
        self.connections.append(connection)
        return connection

    def psql_command(self, *statements):
        return ["psql", "-X", "-At", self.address, *(part for sql in statements for part in ("-c", sql))]

    def psql(self, *statements):
        return subprocess.run(self.psql_command(*statements), check=False, capture_output=True, text=True, timeout=60)

    def get(self, path, **headers):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(self.url + path, headers=headers), timeout=60) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        samples = (
            sample for family in text_string_to_metric_families(self.get("/metrics")) for sample in family.samples
        )
        return next(
            (s.value for s in samples if s.name == f"plait_{name}" and labels.items() <= s.labels.items()), None
        )


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(*flags, **variables):
        servers.append(Server(tmp_path, flags, variables))
        return servers[-1].await_listening()

    yield start
    for server in servers:
        server.kill()
        for connection in server.connections:
            connection.close()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def db(server):
    return server.connect()


@pytest.fixture(scope="session")
def postgres_address():
    with Postgres("timezone=UTC", "jit=off", "statement_timeout=10s") as cluster:
        yield cluster.address()


@pytest.fixture(scope="session")
def logical_cluster():
    with Postgres(*LOGICAL) as cluster:
        yield cluster


@pytest.fixture
def upstream(logical_cluster):
    """A database of its own, which plait can follow."""
    with logical_cluster.new_database() as database:
        yield database
        database.drop()


@pytest.fixture
def postgres(postgres_address):
    """A connection whose tables are temporary."""
    with psycopg.connect(postgres_address, autocommit=True, options="-c search_path=pg_temp") as connection:
        yield connection


@pytest.fixture
def shop(server):
    server.connect().execute(SHOP)
    return server


@pytest.fixture(scope="session")
def postgres_shop(postgres_address):
    """The address of a database with the same name, owner and definitions as `shop`."""
    with psycopg.connect(postgres_address, autocommit=True) as connection:
        connection.execute("CREATE ROLE test LOGIN")
        connection.execute("CREATE DATABASE plait OWNER test")
    address = f"{postgres_address} user=test dbname=plait"
    with psycopg.connect(address, autocommit=True) as connection:
        connection.execute(f"ALTER SCHEMA public OWNER TO test; {SHOP}")
    return address


def refusal(connection, sql, parameters=None):
    with pytest.raises(psycopg.Error) as caught:
        connection.execute(sql, parameters)
    return caught.value
