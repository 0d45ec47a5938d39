"""Fills an index from the store, beside a client that has nothing to do but send bulks that it has prepared."""

import gzip
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

from bench.afterimage import Afterimage
from bench.measure import BenchError, print_table, run_process
from bench.search import Index, new_index
from bench.shop import Shop

# The sink's own defaults.
BULK_ROWS = 1000
CONNECTIONS = 4


def run(ours: Afterimage, shop: Shop, folder: Path, runs: int) -> None:
    with new_index() as index:
        index.add_sink(shop, index.url)
        # This first fill also warms the server up.
        ours.ingest()
        mappings = index.call("GET", "/_mapping")[index.name]
        plain = prepare(ours, shop, folder / "catalog.jsonl")
        peers = {"prepared bulks": plain, "prepared bulks, gzip": [gzip.compress(bulk, 1) for bulk in plain]}
        seconds: dict[str, list[float]] = {name: [] for name in [*peers, "afterimage"]}
        for _ in range(runs):
            for name, times in seconds.items():
                index.call("DELETE")
                if name in peers:
                    times.append(send(index, mappings, peers[name], is_gzip=peers[name] is not plain))
                else:
                    times.append(run_process(ours.command("run", shop.pipeline, "--once", "--role=sinks")).seconds)
                index.check_count(shop.products)
                print(f"{name}: {times[-1]:.2f} s", file=sys.stderr)
        run_process(ours.command("verify", "search"))

    medians = {name: statistics.median(times) for name, times in seconds.items()}
    best = min(medians[name] for name in peers)
    rows = [
        [name, f"{median:.2f} s", f"{shop.products / median:,.0f}", f"{best / median:.0%}"]
        for name, median in medians.items()
    ]
    print_table(["Client", "Median", "Documents/s", "Of the best prepared"], rows)


def prepare(ours: Afterimage, shop: Shop, rows: Path) -> list[bytes]:
    ours.sql("SELECT * FROM catalog", rows)
    key = shop.key()

    def lines(row: bytes) -> bytes:
        return json.dumps({"index": {"_id": str(json.loads(row)[key])}}).encode() + b"\n" + row

    with rows.open("rb") as file:
        return list(iter(lambda: b"".join(map(lines, islice(file, BULK_ROWS))), b""))


def send(index: Index, mappings: object, bulks: list[bytes], is_gzip: bool) -> float:
    headers = {"Content-Type": "application/x-ndjson"} | ({"Content-Encoding": "gzip"} if is_gzip else {})

    def post(bulk: bytes) -> None:
        with closing(index.connect()) as connection:
            connection.request("POST", f"/{index.name}/_bulk?filter_path=errors", bulk, headers)
            if (reply := json.load(connection.getresponse())) != {"errors": False}:
                raise BenchError(f"a prepared bulk failed: {reply}")

    start = time.perf_counter()
    index.call("PUT", "", mappings)
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(post, bulks))
    return time.perf_counter() - start
