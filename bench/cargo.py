"""Builds the programs that the benchmarks run."""

import json
import os
import subprocess
from pathlib import Path

from bench.measure import BenchError

ROOT = Path(__file__).resolve().parent.parent
BENCH_FOLDER = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "bench"


def build(package: str, target: str) -> Path:
    """Builds one executable with the release profile and returns its path."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", "-p", package, target]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise BenchError(f"could not build {package}")
    messages = map(json.loads, done.stdout.splitlines())
    return Path([message["executable"] for message in messages if message.get("executable")][-1])
