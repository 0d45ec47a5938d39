"""The load, nightly, sale and fan-out workloads: each engine takes the whole input as one process, from nothing."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from bench import agree
from bench.afterimage import Afterimage
from bench.duckdb_peer import DuckDb
from bench.flink_peer import Flink
from bench.measure import BenchError, Usage, median, megabytes, print_table
from bench.shop import Shop


class Peer(Protocol):
    def ingest(self) -> Usage: ...

    def present(self) -> str:
        """After `ingest`: DuckDB SQL for the last rows of `catalog`."""


PEERS: dict[str, Callable[[Shop, Path], Peer]] = {"duckdb": DuckDb, "flink": Flink}


def run(ours: Afterimage, shop: Shop, folder: Path, runs: int, names: Sequence[str] | None) -> None:
    able = list(PEERS) if shop.shape == "mysql" else ["duckdb"]
    if not set(names or []) <= set(able):
        raise BenchError("Flink SQL has no format for a document inside a string; use --shape mysql")
    peers = {name: PEERS[name](shop, folder / name) for name in (able if names is None else names)}
    engines: dict[str, Afterimage | Peer] = {"afterimage": ours, **peers}

    usages: dict[str, list[Usage]] = {name: [] for name in engines}
    # In turns, so that a slow minute of the machine falls on all alike.
    for _ in range(runs):
        for name, engine in engines.items():
            usages[name].append(engine.ingest())
            print(f"{name}: {usages[name][-1].seconds:.2f} s", file=sys.stderr)
    check_agreement(ours, peers, folder)
    report(usages, shop.events())


def check_agreement(ours: Afterimage, peers: dict[str, Peer], folder: Path) -> None:
    present, versions = folder / "present.jsonl", folder / "versions.jsonl"
    ours.sql("SELECT * FROM catalog", present)
    for name, peer in peers.items():
        agree.check(f"the catalog of {name}", present, peer.present())
        if isinstance(peer, DuckDb):
            columns = f"{peer.shop.key()}, price, seller, _valid_from, _valid_to"
            ours.sql(f"SELECT {columns} FROM versions('catalog')", versions)
            agree.check(f"the history of {name}", versions, f"SELECT {columns} FROM '{peer.parquet}'")


def report(usages: dict[str, list[Usage]], events: int) -> None:
    ours = median(usages["afterimage"])
    rows = []
    for name, runs in usages.items():
        usage, seconds = median(runs), [run.seconds for run in runs]
        rows.append(
            [
                name,
                f"{usage.seconds:.2f} s",
                f"{min(seconds):.2f} to {max(seconds):.2f} s",
                f"{usage.cpu_seconds:.2f} s",
                f"{events / usage.seconds:,.0f}",
                megabytes(usage.peak_bytes),
                f"{usage.seconds / ours.seconds:.2f}x",
                f"{usage.peak_bytes / ours.peak_bytes:.2f}x",
            ]
        )
    print_table(["Engine", "Median", "Range", "CPU", "Events/s", "Peak RSS", "Time / ours", "RSS / ours"], rows)
