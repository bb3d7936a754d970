"""A throwaway PostgreSQL, on loopback and on a socket in its own folder."""

import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

PROGRAMS = os.pathsep.join([os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")])
# PostgreSQL refuses to run as root.
OWNER = "postgres" if os.geteuid() == 0 else None
# Its own text for values is not the one that plait reads, so a source must ask for that.
LOGICAL = ["wal_level=logical", "max_replication_slots=30", "max_wal_senders=30", "wal_writer_delay=10ms"]
LOGICAL += ["timezone=Asia/Kolkata", "intervalstyle=sql_standard", "bytea_output=escape"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __init__(self, *settings):
        self.settings, self.port, self.numbers = list(settings), free_port(), itertools.count()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp())
        if OWNER:
            shutil.chown(self.folder, OWNER)
        flags = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale", "C.UTF-8", "--no-sync"]
        self.run("initdb", "-D", "data", *flags)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)

    def spawn(self, name, *arguments):
        program = shutil.which(name, path=PROGRAMS)
        assert program, f"{name} is missing"
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen([program, *arguments], user=OWNER, cwd=self.folder, stdout=log, stderr=log)

    def run(self, name, *arguments):
        assert self.spawn(name, *arguments).wait() == 0, (self.folder / "log").read_text()

    def start(self):
        settings = (f"--{setting}" for setting in ["listen_addresses=127.0.0.1", "fsync=off", *self.settings])
        self.process = self.spawn("postgres", "-D", "data", "-k", self.folder, "-p", str(self.port), *settings)
        while psycopg.pq.PGconn.ping(self.address().encode()) != psycopg.pq.Ping.OK:
            assert self.process.poll() is None, (self.folder / "log").read_text()
            time.sleep(0.02)

    def stop(self, how=signal.SIGINT):
        """SIGQUIT is a crash."""
        self.process.send_signal(how)
        self.process.wait(60)

    def address(self, database="postgres"):
        return f"host={self.folder} port={self.port} user=postgres dbname={database}"

    @contextmanager
    def new_database(self):
        name = f"db{next(self.numbers)}"
        Database(self, "postgres").run(f"CREATE DATABASE {name}")
        yield Database(self, name)


class Database:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.host = f"127.0.0.1:{cluster.port}"

    def connect(self):
        return psycopg.connect(self.cluster.address(self.name), autocommit=True, options="-c intervalstyle=postgres")

    def run(self, *statements):
        """Each is a transaction. Gives the rows of the last."""
        with self.connect() as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def options(self, user="postgres", parameters=""):
        return f"connector = 'postgres', url = 'postgres://{user}@{self.host}/{self.name}{parameters}'"

    def drop(self):
        """Its slots go with it, once plait has let go of them."""
        with Database(self.cluster, "postgres").connect() as other:
            other.execute(f"ALTER DATABASE {self.name} ALLOW_CONNECTIONS false")
            while other.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [self.name]
            ).rowcount:
                time.sleep(0.01)
            other.execute(f"DROP DATABASE {self.name} (FORCE)")

    def slots(self):
        return self.run("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")


class Throttle:
    """A way to a database that slows down what that sends, and counts it."""

    def __init__(self, database):
        self.port, self.delay, self.bytes = database.cluster.port, 2e-6, 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.host = f"127.0.0.1:{self.listener.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self.accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with suppress(OSError):
            while True:
                client, server = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.port))
                for ends in (client, server), (server, client):
                    threading.Thread(target=self.relay, args=ends, daemon=True).start()

    def relay(self, source, sink):
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes += len(data)
                time.sleep(self.delay * len(data))
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
