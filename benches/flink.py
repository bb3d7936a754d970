"""Runs SQL in an embedded Apache Flink that has all the cores, a large heap, and its state in memory."""

import os
import subprocess

from workloads import ROOT, script

VERSION = "2.2.1"
MODULES = ["clients", "table-api-java", "table-planner-loader", "table-runtime"]
JAVA_OPTIONS = ["-Xms10g", "-Xmx10g", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch", "-XX:+UseTransparentHugePages"]
SETTINGS = [f"parallelism.default={os.cpu_count()}", "state.backend.type=hashmap", "pipeline.object-reuse=true"]


def module(name: str) -> str:
    return f"org.apache.flink:flink-{name}:{VERSION}"


def run(statements: list[str], libraries: list[str], settings: list[str]) -> float:
    """The seconds from the last statement's submission to its end."""
    jars = script("maven-jars", *map(module, MODULES), *libraries)
    command = ["java", *JAVA_OPTIONS, "-cp", f"{jars}/*", str(ROOT / "benches" / "FlinkJob.java"), *SETTINGS, *settings]
    sql = ";".join(statements).replace("VARCHAR", "STRING")
    return float(subprocess.run(command, input=sql, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-1])
