"""The servers of `tests/servers`."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from bench.cargo import ROOT
from bench.measure import BenchError


def order(command: str, name: str, folder: str | None = None) -> dict[str, str]:
    """Gives the variables that it prints."""
    environment = os.environ | ({"TEST_SERVERS_DIR": folder} if folder else {})
    done = subprocess.run([ROOT / "tests/servers", command, name], env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise BenchError(f"`tests/servers {command} {name}` failed")
    return dict(word.split("=", 1) for word in shlex.split(done.stdout) if word != "export")


@contextmanager
def own(name: str) -> Iterator[dict[str, str]]:
    """A new server, which nothing else writes to."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        try:
            yield order("up", name, folder)
        finally:
            order("down", name, folder)
