"""Runs the scale cases, and holds their figures against the targets."""

from dataclasses import asdict
from itertools import product
from typing import Any

import click

from benchmarks import scale
from benchmarks.dnsperf import InvalidRun
from benchmarks.report import table
from benchmarks.scale import LONGEST_WAIT_SECONDS, QUERY_RATE, Case, Figures

SOURCES = ("route53", "files")
_ZONE_COUNTS = (200, 1)
_SMALL, _LARGE = 10_000, 100_000
_MOST_GROWTH = 1.3 * _LARGE / _SMALL
"""Linear, with room for noise."""

# Title, format, and the highest value that meets the target.
_COLUMNS = {
    "ready_seconds": ("Ready, s", ".2f", 2),
    "memory_mb": ("MB", ".0f", 250),
    "memory_after_change_mb": ("MB after changes", ".0f", 250),
    "peak_memory_mb": ("Peak MB", ".0f", 250),
    "lost": ("Lost", ".0f", 0),
    "longest_wait_ms": ("Longest wait, ms", ".0f", 1000 * LONGEST_WAIT_SECONDS),
    # Nothing, but for the noise of subtracting an idle worker's time.
    "unchanged_worker_ms": ("Worker CPU if unchanged, ms", ".0f", 25),
}
_GROWTH_COLUMNS = {
    "ready": ("Time to ready", ".1f", _MOST_GROWTH),
    "sync": ("CPU for a sync", ".1f", _MOST_GROWTH),
    "memory": ("Memory above an empty daemon's", ".1f", _MOST_GROWTH),
}

Columns = dict[str, tuple[str, str, float]]
Row = dict[str, Any]


def run(sources: list[str]) -> dict[str, Any]:
    runs, growth, invalid = [], [], []
    empty_mb = {source: scale.empty_memory_mb(source) for source in sources}
    for source, zones in product(sources, _ZONE_COUNTS):
        figures = []
        for case in (Case(source, zones, _SMALL), Case(source, zones, _LARGE)):
            click.echo(f"scale: {case}", err=True)
            try:
                figures.append(scale.measure(case))
            except (InvalidRun, AssertionError) as error:  # The rig's waits assert.
                invalid.append(f"{case}: {error}")
            else:
                runs.append(_judged(case, asdict(figures[-1]), _COLUMNS))
        if len(figures) == 2:
            growth.append(_judged(case, _growth(*figures, empty_mb[source]), _GROWTH_COLUMNS))
    met = not invalid and not any(row["missed"] for row in runs + growth)
    return {"runs": runs, "growth": growth, "invalid": invalid, "met": met}


def markdown(report: dict[str, Any]) -> str:
    parts = [
        _table(report["runs"], _COLUMNS),
        "Ready: from the start of the process, with a snapshot and AWS down. MB: the PSS of all "
        f"processes, with one worker. Lost and longest wait: at {QUERY_RATE:,} queries a second, "
        "while changes to every zone are synced in.",
        _table(report["growth"], _GROWTH_COLUMNS),
        f"Each is the figure for {_LARGE:,} record sets divided by that for {_SMALL:,}.",
        *(f"Not counted: {failure}" for failure in report["invalid"]),
    ]
    return "\n\n".join(parts)


def _growth(small: Figures, large: Figures, empty_mb: float) -> Row:
    return {
        "ready": large.ready_seconds / small.ready_seconds,
        "sync": large.change_cpu_seconds / small.change_cpu_seconds,
        "memory": (large.memory_mb - empty_mb) / (small.memory_mb - empty_mb),
    }


def _judged(case: Case, figures: Row, columns: Columns) -> Row:
    missed = [key for key, (_, _, most) in columns.items() if figures[key] > most]
    return asdict(case) | figures | {"missed": missed}


def _table(rows: list[Row], columns: Columns) -> str:
    lines = [
        [row["source"], f"{row['sets']:,} in {row['zones']}"]
        + [
            format(row[key], style) + " MISSED" * (key in row["missed"])
            for key, (_, style, _) in columns.items()
        ]
        for row in rows
    ]
    lines.append(["Target", "", *(f"{most:g}" for _, _, most in columns.values())])
    return table(["Source", "Sets in zones", *(title for title, _, _ in columns.values())], lines)
