"""Drives afterimage as a user does: by its commands and over HTTP."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.measure import BenchError, Command, Usage, run_process

START_SECONDS = 30


@dataclass(frozen=True)
class Afterimage:
    binary: Path
    pipeline: Path
    store: Path
    memory: str | None

    def command(self, *arguments: str | Path) -> Command:
        return [self.binary, *arguments, "--data", self.store, *(["--memory", self.memory] if self.memory else [])]

    def ingest(self) -> Usage:
        shutil.rmtree(self.store, ignore_errors=True)
        return run_process(self.command("run", self.pipeline, "--once"))

    def sql(self, query: str, answer: Path) -> Usage:
        return run_process(self.command("sql", "--format", "json", query), answer)

    def table_bytes(self) -> dict[str, int]:
        """By the last manifest, since the files that a compaction replaced stay on disk for a while."""
        commit = json.loads(max((self.store / "commits").glob("*.json")).read_text())["commit"]
        names = {str(relation["id"]): relation["name"] for relation in commit["catalog"]["relations"]}
        return {
            names[relation]: sum(file["bytes"] for run in table["runs"] for file in run["files"])
            for relation, table in commit["tables"].items()
            if relation in names
        }

    @contextmanager
    def serve(self, *arguments: str | Path) -> Iterator[Callable[[str], bytes]]:
        """Yields a function that answers a query with JSON lines, over one kept connection to `serve` or `run`."""
        port = free_port()
        addresses = {"AFTERIMAGE_HTTP": f"127.0.0.1:{port}", "AFTERIMAGE_PG": "127.0.0.1:0"}
        command = self.command(*(arguments or ["serve"]))
        with subprocess.Popen(command, env=os.environ | addresses, stdout=subprocess.DEVNULL) as server:
            try:
                with closing(connect(port, server)) as connection:
                    yield lambda query: post(connection, query)
            finally:
                server.terminate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def connect(port: int, server: "subprocess.Popen[bytes]") -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            connection.connect()
            return connection
        except ConnectionRefusedError:
            time.sleep(0.05)
    raise BenchError("`afterimage serve` did not start")


def post(connection: http.client.HTTPConnection, query: str) -> bytes:
    connection.request("POST", "/v1/sql", query.encode())
    response = connection.getresponse()
    body = response.read()
    if response.status != 200:
        raise BenchError(f"{query}: HTTP {response.status}: {body.decode(errors='replace')}")
    return body
