"""The nightly workload on four shards, shared by one, two and four workers, each pinned to a core.

The workers first settle on empty topics. The products then appear all at once, as one transaction is committed.
"""

import json
import os
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from bench.afterimage import Afterimage
from bench.measure import BenchError, Usage, median, print_table, wait_until
from bench.shop import Shop
from bench.topics import new_topics

SHARDS = 4
WORKERS = [1, 2, 4]
PROGRESS = "SELECT read, rows FROM system.status WHERE relation IN ('products', 'catalog') ORDER BY relation DESC"


def run(ours: Afterimage, shop: Shop, folder: Path, runs: int) -> None:
    usages = {count: median([trial(ours, shop, folder, count) for _ in range(runs)]) for count in WORKERS}
    events, one = shop.products * shop.nights, usages[1]
    rows = [
        [
            str(count),
            f"{usage.seconds:.2f} s",
            f"{one.seconds / usage.seconds:.2f}x",
            f"{usage.cpu_seconds / events * 1e6:.2f} µs",
            f"{usage.cpu_seconds / one.cpu_seconds:.2f}x",
        ]
        for count, usage in usages.items()
    ]
    print_table(["Workers", "Median", "Rate / one's", "CPU a change", "CPU / one's"], rows)


def trial(ours: Afterimage, shop: Shop, folder: Path, count: int) -> Usage:
    shutil.rmtree(ours.store, ignore_errors=True)
    cores, logs = sorted(os.sched_getaffinity(0)), [folder / f"worker-{number}.log" for number in range(count)]
    with new_topics(shop, SHARDS) as topics, ExitStack() as stack:
        topics.fill(["categories", "sellers"])
        producer = topics.fill(["products"], in_transaction=True)
        command = ours.command("run", topics.write_pipeline(folder / "pipeline.sql"), "--shards", str(SHARDS))
        workers = []
        for number, log in enumerate(logs):
            pinned = ["taskset", "-c", str(cores[number % len(cores)]), *command, "--http", "off", "--pg", "off"]
            workers.append(stack.enter_context(subprocess.Popen(pinned, stderr=stack.enter_context(log.open("w")))))
            stack.callback(workers[-1].terminate)
        wait_until(lambda: all(shards_held(log) == SHARDS // count for log in logs))
        ask = stack.enter_context(ours.serve())
        time.sleep(3)

        def progress() -> list[dict[str, int]]:
            time.sleep(0.05)
            return [json.loads(line) for line in ask(PROGRESS).splitlines()]

        started, cpu = time.perf_counter(), cpu_seconds(workers)
        producer.commit_transaction()
        wait_until(lambda: progress()[0]["read"] == shop.products * shop.nights)
        usage = Usage(time.perf_counter() - started, cpu_seconds(workers) - cpu, 0)
        if [table["rows"] for table in progress()] != [shop.products] * 2:
            raise BenchError(f"{count} workers gave other rows than they were sent")
        return usage


def shards_held(log: Path) -> int:
    text = log.read_text()
    return text.count("took shard") - text.count("left shard")


def cpu_seconds(processes: list["subprocess.Popen[bytes]"]) -> float:
    fields = [Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split() for process in processes]
    return sum(int(own[11]) + int(own[12]) for own in fields) / os.sysconf("SC_CLK_TCK")
