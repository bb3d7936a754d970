"""How the benchmarks run plait."""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "plait-benches"
# A child's peak memory starts at its parent's, so plait is started from a process that holds no data.
MEASURE = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print([time.perf_counter() - started, usage.ru_maxrss])
sys.exit(status != 0)
"""
Name = TypeVar("Name")
Outcome = TypeVar("Outcome")


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--plait", default="plait", help="a release build of plait")
    parser.add_argument("--without-flink", action="store_true", help="leave out Flink, which takes minutes")
    parser.add_argument("--publish", action="store_true", help="put the tables and plots in the docs")
    return parser


def script(*command: str) -> str:
    """The last line that one of the repository's scripts prints."""
    path = ROOT / "scripts" / command[0]
    return subprocess.run([path, *command[1:]], check=True, stdout=subprocess.PIPE, text=True).stdout.split()[-1]


def build(package: Path, bench: str) -> str:
    command = ["cargo", "build", "--locked", "--profile=bench", "--bench", bench, "--message-format=json"]
    messages = subprocess.run(command, cwd=package, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    artifacts = (message for message in map(json.loads, messages) if message.get("executable"))
    return str(next(artifact["executable"] for artifact in artifacts if artifact["target"]["name"] == bench))


def await_address(server: subprocess.Popen[bytes], log: Path) -> str:
    while not (found := re.search(r"listening address=\S+:(\d+)", log.read_text())):
        if server.poll() is not None:
            raise SystemExit(log.read_text())
        time.sleep(0.1)
    return f"host=127.0.0.1 port={found[1]}"


def processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@dataclass
class Run:
    seconds: float
    peak_megabytes: float
    rows: list[dict[str, Any]]


def run_plait(plait: str, statements: list[str], *options: str) -> Run:
    """Runs a script in a process of its own, and times the whole of that."""
    command = [sys.executable, "-S", "-c", MEASURE, plait, "--format", "json", *options]
    done = subprocess.run(command, input=";\n".join(statements), stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit("plait failed")
    *rows, (seconds, kilobytes) = map(json.loads, done.stdout.splitlines())
    return Run(seconds, kilobytes * 1024 / 1e6, rows)


def by_turns(rivals: Mapping[Name, Callable[[], Outcome]], runs: int = 5) -> dict[Name, list[Outcome]]:
    """Rivals take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [{name: run() for name, run in rivals.items()} for _ in range(runs)]
    return {name: [outcomes[name] for outcomes in rounds] for name in rivals}


def least_disturbed(times: Iterable[float]) -> float:
    """The mean of the three least. A busy machine only ever adds time, and often more than is to be measured."""
    return mean(sorted(times)[:3])
