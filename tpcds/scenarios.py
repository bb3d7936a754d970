"""Joins of one stream with tables, where it is known which steps each row passes, and so which order is best.

A star joins every table to the stream. A chain has the stream in its middle, so an order interleaves its two arms.
"""

import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benches.running import CACHE
from benches.workloads import connect
from tpcds.trials import Join

ROWS = 1 << 22
TABLE_ROWS = 1 << 16
# The oracle knows the best order for each of so many equal stretches. No phase starts inside one.
STRETCHES = 64
Dice = np.random.Generator
# By step, whether each row passes it.
Passes = NDArray[np.bool_]


def drawn(dice: Dice, rates: NDArray[np.float64]) -> Passes:
    """`rates` is by step, and then by equal stretch of the stream."""
    chances = dice.random((*rates.shape, ROWS // rates.shape[1]), dtype=np.float32)
    return (chances < rates[:, :, None]).reshape(len(rates), ROWS)


def unequal_rates(dice: Dice, steps: int) -> NDArray[np.float64]:
    return dice.permutation(1 - 0.85 * np.linspace(0.2, 1, steps) ** 3)[:, None]


def one_selective_step(steps: int, by_phase: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.where(np.arange(steps)[:, None] == by_phase, 0.05, 0.95)


def steady(dice: Dice, steps: int) -> Passes:
    return drawn(dice, unequal_rates(dice, steps))


def shifts(dice: Dice, steps: int) -> Passes:
    """In each of eight phases, another step is the selective one."""
    return drawn(dice, one_selective_step(steps, np.cumsum(dice.integers(1, steps, 8)) % steps))


def gradual(dice: Dice, steps: int) -> Passes:
    """Each step's rate dips once, smoothly, at its own time."""
    angles = 2 * np.pi * (np.linspace(0, 1, 1024) + dice.permutation(steps)[:, None] / steps)
    return drawn(dice, 0.95 - 0.9 * ((1 + np.cos(angles)) / 2) ** 4)


def bursts(dice: Dice, steps: int) -> Passes:
    """One step is the selective one, but for eight bursts of 65,536 rows in which another is."""
    selective = np.zeros(STRETCHES, dtype=np.int64)
    selective[3 :: STRETCHES // 8] = dice.integers(1, steps, 8)
    return drawn(dice, one_selective_step(steps, dice.permutation(steps)[selective]))


def skewed(dice: Dice, steps: int) -> Passes:
    """Keys follow Zipf's law, and each table lacks a third of them. The hottest keys change three times."""
    phases = np.arange(ROWS) * 4 // ROWS
    is_held = dice.random((steps, 4, TABLE_ROWS)) < 2 / 3
    return np.stack([held[phases, zipf_keys(step)] for step, held in enumerate(is_held)])


def zipf_keys(step: int) -> NDArray[np.int64]:
    shares = np.cumsum(np.arange(1, TABLE_ROWS + 1) ** -1.5)
    return np.array(np.searchsorted(shares, np.random.default_rng(step).random(ROWS) * shares[-1]))


def correlated(dice: Dice, steps: int) -> Passes:
    """Taken alone, half of the steps are the most selective. But they all pass the same rows."""
    passes = drawn(dice, np.full((steps, 1), 0.7))
    passes[dice.permutation(steps)[: (steps + 1) // 2]] = dice.random(ROWS) < 0.6
    return passes


PATTERNS: list[Callable[[Dice, int], Passes]] = [steady, shifts, gradual, bursts, skewed, correlated]
SHAPES = [(shape, inputs) for shape in ("star", "chain") for inputs in (4, 8, 16)]


@dataclass
class Scenario:
    join: Join
    arms: list[list[int]]
    # For each row, a bit for each step that it passes.
    masks: NDArray[np.int64]

    @property
    def steps(self) -> range:
        return range(sum(map(len, self.arms)))

    def query(self, order: list[int]) -> str:
        firsts = {arm[0] for arm in self.arms}
        joins = (f"JOIN t{s} ON t{s}.id = {f'key{s}' if s in firsts else f't{s - 1}.next'}" for s in order)
        return f"SELECT fact_id FROM facts {' '.join(joins)}"

    def random_order(self, dice: Dice) -> list[int]:
        arms = [iter(arm) for arm in self.arms]
        return [next(arms[at]) for at in dice.permutation([at for at, arm in enumerate(self.arms) for _ in arm])]

    def best_order(self, masks: NDArray[np.int64] | None = None) -> tuple[list[int], int]:
        """The fixed order that makes the fewest lookups for these rows, and how many it makes."""
        sets = np.arange(1 << len(self.steps))
        reaching = np.bincount(self.masks if masks is None else masks, minlength=len(sets))
        for step in self.steps:
            halves = reaching.reshape(-1, 2, 1 << step)
            halves[:, 0] += halves[:, 1]
        needs = np.array([0 if step == arm[0] else 1 << step - 1 for arm in self.arms for step in arm])
        bits, cost, best = 1 << np.array(self.steps), np.zeros(len(sets)), np.zeros(len(sets), dtype=np.int64)
        for size in reversed(self.steps):
            bound = sets[np.bitwise_count(sets) == size]
            is_open = (bound[:, None] & bits == 0) & (bound[:, None] & needs == needs)
            onwards = np.where(is_open, cost[bound[:, None] | bits], np.inf)
            cost[bound], best[bound] = reaching[bound] + onwards.min(axis=1), onwards.argmin(axis=1)
        order: list[int] = []
        for _ in self.steps:
            order.append(int(best[sum(1 << step for step in order)]))
        return order, int(cost[0])

    def oracle_lookups(self) -> int:
        return sum(self.best_order(masks)[1] for masks in np.split(self.masks, STRETCHES))


@contextmanager
def scenario(plait: str, pattern: Callable[[Dice, int], Passes], shape: str, inputs: int) -> Iterator[Scenario]:
    """A key's quotient by its arm's `width` says how many of that arm's tables hold it."""
    dice, steps = np.random.default_rng(zlib.crc32(f"{pattern.__name__} {shape} {inputs}".encode())), inputs - 1
    arms = [part.tolist() for part in np.array_split(np.arange(steps), steps if shape == "star" else 2)]
    passes, facts, database = pattern(dice, steps), {"fact_id": np.arange(ROWS)}, connect()
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:

        def define(kind: str, name: str, columns: dict[str, NDArray[np.int64]]) -> str:
            database.register("written", {column: values.astype(np.int32) for column, values in columns.items()})
            database.execute(f"COPY written TO '{folder}/{name}.parquet' (COMPRESSION uncompressed)")
            return f"CREATE {kind} {name} WITH (path = '{folder}/{name}.parquet')"

        definitions = []
        for arm in arms:
            width = TABLE_ROWS // len(arm)
            keys = zipf_keys(arm[0]) % width if pattern is skewed else dice.integers(0, width, ROWS)
            facts[f"key{arm[0]}"] = np.logical_and.accumulate(passes[arm]).sum(axis=0) * width + keys
            for depth, step in enumerate(arm):
                # Keys that nothing seeks make all tables the same size.
                ids = dice.permutation(width * len(arm)) + (depth + 1) * width
                definitions.append(define("TABLE", f"t{step}", {"id": ids, "next": ids}))
        definitions.append(define("STREAM", "facts", facts))
        masks = np.zeros(ROWS, dtype=np.int64)
        for step, passed in enumerate(passes):
            masks |= passed.astype(np.int64) << step
        yield Scenario(Join(plait, definitions, int(passes.all(axis=0).sum()), ROWS), arms, masks)
