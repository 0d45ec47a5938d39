"""Reads one database with afterimage, with Debezium and with a client that only reads, in turns."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bench.measure import Command, Usage, median, megabytes, print_table, run_process

DEBEZIUM, DEBEZIUM_RUNNING = "Debezium", "Debezium, from its first event"


def take_turns(
    runs: int,
    state: Path,
    start: Path,
    ours: Callable[[], Usage],
    debezium: Callable[[], tuple[Usage, float]],
    read_only: Command,
) -> dict[str, list[Usage]]:
    """Each run begins with `state` as a copy of `start`."""
    usages: dict[str, list[Usage]] = {}
    for _ in range(runs):
        shutil.rmtree(state, ignore_errors=True)
        shutil.copytree(start, state)
        turn = {"afterimage": ours()}
        turn[DEBEZIUM], running = debezium()
        turn[DEBEZIUM_RUNNING] = replace(turn[DEBEZIUM], seconds=running)
        turn[f"{Path(read_only[0]).name}, only reading"] = run_process(read_only)
        for name, usage in turn.items():
            usages.setdefault(name, []).append(usage)
            print(f"{name}: {usage.seconds:.2f} s", file=sys.stderr)
    return usages


def report(title: str, events: int, usages: dict[str, list[Usage]]) -> None:
    medians = {name: median(runs) for name, runs in usages.items()}
    rows = [
        [
            name,
            f"{usage.seconds:.2f} s",
            f"{usage.cpu_seconds:.2f} s",
            f"{events / usage.seconds:,.0f}",
            megabytes(usage.peak_bytes),
            f"{usage.seconds / medians['afterimage'].seconds:.2f}x",
        ]
        for name, usage in medians.items()
    ]
    print_table([f"{title}, {events:,} rows", "Median", "CPU", "Rows/s", "Peak RSS", "Time / ours"], rows)
