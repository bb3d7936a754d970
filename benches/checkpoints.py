"""Measures the checkpoint that follows one INSERT, as the number of views grows. It needs Linux's /proc."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

from benches.report import Report
from benches.running import CACHE, arguments, processor_seconds

MOST_BYTES = 5e6


def bytes_written(pid: int) -> int:
    """Those given to the system or, if they are more, those of the blocks that it had to write."""
    counters = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
    return max(int(counters["wchar"]), int(counters["write_bytes"]))


def measure(plait: str, folder: str, table: str) -> tuple[int, float]:
    """The bytes and the processor time from after the INSERT until plait has stopped, with a last checkpoint."""
    command = [plait, "--data-dir", folder, "--format", "json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:
        if shell.stdin is None or shell.stdout is None:
            raise SystemExit("plait has no pipes")
        print(f"INSERT INTO {table} VALUES (1, 1); SELECT 1 AS done;", file=shell.stdin, flush=True)
        if "done" not in shell.stdout.readline():
            raise SystemExit("plait failed")
        written, seconds = bytes_written(shell.pid), processor_seconds(shell.pid)
        shell.send_signal(signal.SIGTERM)
        # Its counters stay until it is reaped.
        os.waitid(os.P_PID, shell.pid, os.WEXITED | os.WNOWAIT)
        return bytes_written(shell.pid) - written, processor_seconds(shell.pid) - seconds


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("views", nargs="*", type=int, default=[50, 500])
    options = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)
    rows = []
    for views in options.views:
        statements = [
            "SET checkpoint_interval = '1h'",
            *(f"CREATE TABLE {table} (k BIGINT, n BIGINT)" for table in ("t", "other")),
            "INSERT INTO t VALUES " + ", ".join(f"({k}, {k})" for k in range(20)),
            "CREATE MATERIALIZED VIEW v AS SELECT k, sum(n) AS n FROM other GROUP BY k",
            *(f"CREATE MATERIALIZED VIEW v{n} AS SELECT k, sum(n + {n}) AS n FROM t GROUP BY k" for n in range(views)),
        ]
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            subprocess.run([options.plait, "--data-dir", folder], input=";\n".join(statements), text=True, check=True)
            for table, reached in ("t", "all of them"), ("other", "one more"):
                written, seconds = measure(options.plait, folder, table)
                rows.append([views, reached, f"{written / 1e6:.2f}", f"{seconds:.2f}"])
                if views <= 500 and written > MOST_BYTES:
                    raise SystemExit(f"the checkpoint of {views} views wrote {written} bytes")
    Report(options.publish).table("many-checkpoints", ["views", "the INSERT changes", "MB written", "CPU s"], rows)


if __name__ == "__main__":
    main()
