"""Puts dpPick to the test, and writes the tables and plots."""

from benches.report import Report
from benches.running import arguments
from tpcds import adapting, published

PARTS = {
    "published": published.compare_policies,
    "sweeps": published.sweep,
    "steady": adapting.from_any_start,
    "change": adapting.under_change,
    "drift": adapting.on_drift,
    "sensitivity": adapting.sensitivity,
}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"some of {', '.join(PARTS)}")
    options = parser.parse_args()
    for part in options.parts:
        PARTS[part](options.plait, Report(options.publish))


if __name__ == "__main__":
    main()
