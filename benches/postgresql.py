"""A throwaway PostgreSQL for the benchmarks, and a plait server beside it."""

import glob
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from benches.running import await_address

PROGRAMS = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])
POSTGRES_PORT = 15432


def program(name: str) -> str:
    found = shutil.which(name, path=PROGRAMS)
    if found is None:
        raise SystemExit(f"PostgreSQL's {name} is missing")
    return found


def run(address: str, *statements: str) -> None:
    with psycopg.connect(address, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement.encode())


@contextmanager
def plait(binary: str, *flags: str) -> Iterator[tuple[str, int]]:
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as log:
        server = subprocess.Popen([binary, "serve", "--data-dir", folder, "--listen", "0", *flags], stderr=log)
        try:
            yield await_address(server, Path(log.name)), server.pid
        finally:
            server.terminate()
            server.wait()


@contextmanager
def postgres(*settings: str) -> Iterator[str]:
    # PostgreSQL refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    address = f"host=127.0.0.1 port={POSTGRES_PORT} user=postgres"
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        create = [program("initdb"), "-U", "postgres", "-A", "trust", "data"]
        subprocess.run(create, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        command = [program("postgres"), "-D", "data", "-k", folder, "-p", str(POSTGRES_PORT), "--shared_buffers=1GB"]
        server = subprocess.Popen([*command, *settings], user=user, cwd=folder, stderr=subprocess.DEVNULL)
        try:
            while subprocess.run([program("pg_isready"), "-qd", address], check=False).returncode != 0:
                if server.poll() is not None:
                    raise SystemExit("PostgreSQL did not start")
                time.sleep(0.1)
            yield address
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()


def peak_megabytes(pid: int) -> int:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 // 10**6
