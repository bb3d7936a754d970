"""Writes a benchmark's tables and plots: to the cache, or with --publish over those in the docs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import median
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benches.running import CACHE, ROOT

DOCS = [ROOT / "docs" / "performance.md", ROOT / "tpcds" / "results.md"]
STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "plait", "axes.spines.top": False, "axes.spines.right": False}


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The median, and the least and the greatest."""
    return f"{median(values):.{digits}f} ({min(values):.{digits}f}–{max(values):.{digits}f})"


class Report:
    def __init__(self, publish: bool) -> None:
        self.publish = publish
        self.folder = ROOT / "docs" / "plots" if publish else CACHE / "results"
        self.folder.mkdir(parents=True, exist_ok=True)

    def table(self, name: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        """In the docs, it goes under the comment that names it."""
        text = "".join(f"| {' | '.join(map(str, row))} |\n" for row in [header, ["---"] * len(header), *rows])
        print(f"{name}\n{text}", flush=True)
        if not self.publish:
            (self.folder / f"{name}.md").write_text(text)
            return
        place = re.compile(rf"(<!-- {name} -->\n)(\|.*\n)*")
        (doc,) = (doc for doc in DOCS if place.search(doc.read_text()))
        doc.write_text(place.sub(lambda found: found[1] + text, doc.read_text()))

    @contextmanager
    def plot(self, name: str, panels: int = 1) -> Iterator[list[Axes]]:
        with matplotlib.rc_context(STYLE):
            figure = Figure(figsize=(9, 3.4), layout="constrained")
            yield [figure.add_subplot(1, panels, number + 1) for number in range(panels)]
            figure.savefig(self.folder / f"{name}.svg", metadata={"Date": None, "Creator": None})
        print(f"wrote {self.folder / name}.svg\n", flush=True)


def bars(axes: Axes, groups: Sequence[str], series: Mapping[str, Sequence[float]], label: str) -> None:
    width = 0.8 / len(series)
    for number, (name, values) in enumerate(series.items()):
        axes.bar(np.arange(len(groups)) - 0.4 + (number + 0.5) * width, values, width, label=name)
    axes.set_xticks(range(len(groups)), groups)
    axes.set_ylabel(label)
    axes.legend(frameon=False, ncols=len(series), loc="lower left", bbox_to_anchor=(0, 1))
