"""How soon a run commits again after `kill -9`, and after losing its local state."""

import json
import shutil
import subprocess
import time
from pathlib import Path

from bench.afterimage import Afterimage
from bench.measure import print_table, run_process, wait_until
from bench.shop import Shop

# How far through the input each kill comes.
KILLS = [0.3, 0.5, 0.7, 0.9]


def run(ours: Afterimage, shop: Shop) -> None:
    events, delays = shop.products * shop.nights, []
    from_source = ours.ingest().seconds
    shutil.rmtree(ours.store)
    for share in [*KILLS, 1]:
        before, started = products_read(ours.store), time.perf_counter()
        with subprocess.Popen(ours.command("run", shop.pipeline, "--once"), stderr=subprocess.DEVNULL) as process:
            await_read(ours.store, before + 1)
            delays += [time.perf_counter() - started] if before else []
            if share < 1:
                await_read(ours.store, int(events * share))
                process.kill()
    shutil.rmtree(ours.store / "state")
    from_history = run_process(ours.command("run", shop.pipeline, "--once")).seconds
    print_table(
        ["", "Seconds"],
        [
            ["From each restart after `kill -9` to a commit", ", ".join(f"{delay:.1f}" for delay in delays)],
            ["Building the lost state from history", f"{from_history:.1f}"],
            ["Reading the source again", f"{from_source:.1f} ({from_source / from_history:.1f}x)"],
        ],
    )


def await_read(store: Path, count: int) -> None:
    wait_until(lambda: products_read(store) >= count, 600)


def products_read(store: Path) -> int:
    manifests = list(store.glob("commits/*.json"))
    if not manifests:
        return 0
    commit = json.loads(max(manifests).read_text())["commit"]
    ids = [str(relation["id"]) for relation in commit["catalog"]["relations"] if relation["name"] == "products"]
    return sum(commit["checkpoint"]["status"].get(id, {}).get("read", 0) for id in ids)
