"""One run of a join under some settings, and what plait's system tables say of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from benches.running import least_disturbed, run_plait

FIGURES = """SELECT
    (SELECT result_rows FROM plait.queries WHERE name = 'result') AS result_rows,
    (SELECT sum(busy_ms) FROM plait.operators WHERE operator = 'MultiJoin') AS join_ms,
    (SELECT sum(lookups) FROM plait.probes) AS lookups,
    (SELECT as_written_ns FROM plait.orders ORDER BY rows DESC LIMIT 1) AS as_written_ns,
    sum(probing_ms) AS probing_ms, sum(tuning_ms) AS tuning_ms FROM plait.orders"""


@dataclass
class Trial:
    run_ms: float
    # These three are summed over the workers. The join's time holds the other two.
    join_ms: float
    probing_ms: float
    tuning_ms: float
    lookups_a_row: float
    # What the model predicts of the written order, for the input with the most rows.
    as_written_ns: float
    cycles: list[dict[str, Any]]

    @property
    def tuning_share(self) -> float:
        return self.tuning_ms / self.join_ms

    def forecast_error(self, figure: str) -> float:
        """How far each cycle's `ns` or `lookups` were from those predicted as it began, as a share of all measured."""
        cycles = [(c["rows"], c[f"predicted_{figure}"], c[f"measured_{figure}"]) for c in self.cycles]
        error = sum(rows * abs(predicted - measured) for rows, predicted, measured in cycles)
        return float(error / sum(rows * measured for rows, _, measured in cycles))


@dataclass
class Join:
    """Its inputs, and the rows that it must give. `probing_rows` is what lookups are divided by."""

    plait: str
    definitions: list[str]
    result_rows: int
    probing_rows: int

    def run(self, query: str, *settings: str) -> Trial:
        statements = [
            *(f"SET {setting}" for setting in settings),
            *self.definitions,
            f"CREATE SINK result WITH (connector = 'blackhole') AS {query}",
            "WAIT",
            FIGURES,
            "SELECT * FROM plait.cycles WHERE predicted_ns IS NOT NULL",
        ]
        run = run_plait(self.plait, statements)
        found, *cycles = run.rows
        if found["result_rows"] != self.result_rows:
            raise SystemExit(f"{query} gave {found['result_rows']} rows under {settings}, and not {self.result_rows}")
        times = [found[name] for name in ("join_ms", "probing_ms", "tuning_ms")]
        lookups = found["lookups"] / self.probing_rows
        return Trial(1000 * run.seconds, times[0], times[1], times[2], lookups, found["as_written_ns"], cycles)


def policy(name: str) -> str:
    return f"probe_order = '{name}'"


def each(trials: Sequence[Trial], figure: str) -> list[float]:
    return [getattr(trial, figure) for trial in trials]


def typical(trials: Sequence[Trial], figure: str) -> float:
    return median(each(trials, figure))


def undisturbed(trials: Sequence[Trial], figure: str) -> float:
    return least_disturbed(each(trials, figure))
