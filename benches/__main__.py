"""Runs every benchmark, one after another."""

import subprocess
import sys

from benches.running import ROOT, arguments

BENCHMARKS = [
    "files",
    "native",
    "scaling",
    "filters",
    "timed",
    "nexmark",
    "over",
    "sharing",
    "state",
    "checkpoints",
    "serving",
    "replication",
    "topics",
    "latency",
    "many_views",
    "cluster",
    "soak",
]

arguments(__doc__).parse_args()
try:
    for module in ["tpcds.experiment", *(f"benches.{name}" for name in BENCHMARKS)]:
        print(f"# {module}", flush=True)
        subprocess.run([sys.executable, "-m", module, *sys.argv[1:]], check=True)
finally:
    subprocess.run([ROOT / "scripts" / "kafka", "stop"], check=False)
