"""Runs SQL in an embedded Apache Flink that has all the cores, a large heap, and its state in memory."""

import os
import re
import subprocess

from benches.running import ROOT, script
from benches.workloads import Workload, declared

VERSION = "2.2.1"
MODULES = ["clients", "table-api-java", "table-planner-loader", "table-runtime"]
JAVA_OPTIONS = ["-Xms10g", "-Xmx10g", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch", "-XX:+UseTransparentHugePages"]
SETTINGS = [f"parallelism.default={os.cpu_count()}", "state.backend.type=hashmap", "pipeline.object-reuse=true"]
MODES = {
    "binary joins": [],
    "mini-batches": [f"table.exec.mini-batch.{key}" for key in ["enabled=true", "size=20000", "allow-latency=1s"]],
    "multi-join": ["table.optimizer.multi-join.enabled=true"],
}
LIMIT_SECONDS = 150


def module(name: str) -> str:
    return f"org.apache.flink:flink-{name}:{VERSION}"


def run_all(statements: list[str], libraries: list[str], settings: list[str]) -> list[float]:
    """The seconds from each job's submission to its end, or the limit if it is stopped there."""
    jars = script("maven-jars", *map(module, MODULES), *libraries)
    command = ["java", *JAVA_OPTIONS, "-cp", f"{jars}/*", str(ROOT / "benches" / "FlinkJob.java")]
    command += [str(LIMIT_SECONDS), *SETTINGS, *settings]
    sql = ";".join(statements).replace("VARCHAR", "STRING")
    printed = subprocess.run(command, input=sql, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(seconds) for seconds in re.findall(r"(?m)^[\d.]+$", printed)]


def run(statements: list[str], libraries: list[str], settings: list[str]) -> float:
    return run_all(statements, libraries, settings)[-1]


def run_join(workload: Workload, tables: list[str], libraries: list[str], mode: str) -> float:
    sink = f"CREATE TABLE sink ({declared(workload.output)}) WITH ('connector' = 'blackhole')"
    settings = ["table.exec.sink.upsert-materialize=NONE", *MODES[mode]]
    return run([*tables, sink, f"INSERT INTO sink {workload.query}"], libraries, settings)


def show(seconds: float) -> str:
    return f"{seconds:.1f}" if seconds < LIMIT_SECONDS else f"over {LIMIT_SECONDS}"
