"""The history workload: queries on the joined table's past, and the bytes that the past takes.

afterimage answers over HTTP from a running `serve`. DuckDB runs inside this process, with its metadata cache on, and
reads one Parquet file sorted by key. It fetches a small answer as rows, and writes a large one as JSON lines.
"""

import statistics
import time
from collections import defaultdict
from pathlib import Path

from bench import agree, duckdb_peer
from bench.afterimage import Afterimage
from bench.history_queries import queries
from bench.measure import megabytes, print_table, run_process
from bench.shop import Shop

Seconds = dict[str, list[tuple[float, float]]]


def run(ours: Afterimage, shop: Shop, folder: Path, runs: int) -> None:
    peer = duckdb_peer.DuckDb(shop, folder / "duckdb")
    peer.ingest(sort=True)
    ours.ingest()
    run_process(ours.command("compact"))

    seconds = time_services(ours, peer, folder, runs) | time_commands(ours, peer, folder, runs)
    rows = []
    for name, pairs in seconds.items():
        our_time, peer_time = map(statistics.median, zip(*pairs, strict=True))
        rows.append([name, f"{our_time * 1e3:.1f} ms", f"{peer_time * 1e3:.1f} ms", f"{peer_time / our_time:.2f}x"])
    print_table(["Query", "afterimage", "DuckDB", "DuckDB / ours"], rows)
    report_bytes(ours, peer.parquet)


def time_services(ours: Afterimage, peer: duckdb_peer.DuckDb, folder: Path, runs: int) -> Seconds:
    # Imported late, since the ingest workloads need the harness to stay small: see `Usage.peak_bytes`.
    import duckdb

    our_answer, peer_answer = folder / "ours.jsonl", folder / "theirs.jsonl"
    seconds: Seconds = defaultdict(list)
    with ours.serve() as post, duckdb.connect() as connection:
        connection.execute(f"{duckdb_peer.settings()} SET parquet_metadata_cache = true;")
        for index in range(runs + 1):
            for name, query in queries(peer.shop, peer.parquet, index).items():
                peer_answer.unlink(missing_ok=True)
                start = time.perf_counter()
                answer = post(query.ours)
                middle = time.perf_counter()
                export = f"COPY ({query.duckdb}) TO '{peer_answer}' (FORMAT json)"
                connection.execute(export if query.is_large else query.duckdb).fetchall()
                end = time.perf_counter()
                if index > 0:
                    seconds[name].append((middle - start, end - middle))
                else:
                    # The first run warms both up.
                    our_answer.write_bytes(answer)
                    agree.check(name, our_answer, query.duckdb)
    return seconds


def time_commands(ours: Afterimage, peer: duckdb_peer.DuckDb, folder: Path, runs: int) -> Seconds:
    answer, pairs = folder / "answer.jsonl", []
    for index in range(runs):
        query = queries(peer.shop, peer.parquet, index)["one key AS OF"]
        peer_usage = run_process(duckdb_peer.command(query.duckdb), answer)
        pairs.append((ours.sql(query.ours, answer).seconds, peer_usage.seconds))
    return {"one key AS OF, as a whole process": pairs}


def report_bytes(ours: Afterimage, parquet: Path) -> None:
    sizes = ours.table_bytes()
    sizes["all four tables"] = sum(sizes.values())
    sizes["DuckDB's SCD2 file"] = scd2 = parquet.stat().st_size
    rows = [[name, megabytes(size), f"{size / scd2:.2f}x"] for name, size in sizes.items()]
    print_table(["On disk", "Size", "Of the SCD2 file"], rows)
