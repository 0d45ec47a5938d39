"""Times whole processes, and prints tables."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]
PATIENCE_SECONDS = 120


class BenchError(Exception):
    """A program failed, or two answers differ."""


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    # Linux counts a child's memory from before `exec`, so this is never below the harness's own peak.
    peak_bytes: float


def run_process(command: Command, output: Path | None = None) -> Usage:
    """Runs a command to its end, with its standard output in `output`."""
    with tempfile.TemporaryFile() as errors, open(output or os.devnull, "wb") as out:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=errors)
        _, status, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            message = errors.read().decode(errors="replace")[-3000:]
            raise BenchError(f"{command[0]} exited with {process.returncode}:\n{message}")
    return Usage(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)


def wait_until(condition: Callable[[], bool], expected_seconds: float = 0) -> None:
    deadline = time.monotonic() + expected_seconds + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError("the changes did not all arrive")
        time.sleep(0.02)


def median(runs: Sequence[Usage]) -> Usage:
    return Usage(
        statistics.median(run.seconds for run in runs),
        statistics.median(run.cpu_seconds for run in runs),
        statistics.median(run.peak_bytes for run in runs),
    )


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.1f} MB"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints Markdown, so that it can go into the docs as it is."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in [header, ["-" * width for width in widths], *rows]:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")
