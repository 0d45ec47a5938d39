"""The command line of `bench/run`."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from bench import (
    backfill,
    cargo,
    formats,
    freshness,
    history,
    ingest,
    mongodb,
    mysql,
    restart,
    shapes,
    sinks,
    streams,
    through_kafka,
    workers,
)
from bench.afterimage import Afterimage
from bench.measure import BenchError
from bench.shop import Shop

# The input of each workload that has none of its own.
INPUTS = {"freshness": "fan-out", "backfill": "load", "sinks": "load"}
INPUTS |= dict.fromkeys(["history", "formats", "kafka", "workers", "restart"], "nightly")
DATABASES = {"mysql": mysql.run, "mongodb": mongodb.run}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description="Benchmarks afterimage beside its peers.")
    add = parser.add_argument
    of_shop = ["load", "nightly", "sale", "fan-out", *INPUTS]
    add("workload", choices=[*of_shop, *DATABASES, *streams.WORKLOADS, "shapes"])
    add("--products", type=int, default=200_000, help="default: %(default)s")
    add("--nights", type=int, help="counting the load; default: 30 for history, otherwise 10")
    add("--shape", choices=["mysql", "mongodb"], default="mysql", help="of product events; default: %(default)s")
    add("--rate", type=int, default=5000, help="changes a second, for freshness; default: %(default)s")
    add("--seconds", type=int, default=15, help="of each phase of freshness; default: %(default)s")
    add("--records", type=int, default=2_000_000, help="of a stream workload or a shape; default: %(default)s")
    add("--seed", type=int, default=1)
    add("--runs", type=int, default=5, help="timed runs of each engine or query; default: %(default)s")
    add("--peers", nargs="*", choices=list(ingest.PEERS), help="default: every peer that can run the workload")
    add("--cores", type=int, help="pin everything to this many cores; default: all")
    add("--memory", help="afterimage's --memory; default: its own")
    add("--binary", type=Path, help="default: build the release binary")
    add("--keep", action="store_true", help="keep the input and the results, and print where")
    arguments = parser.parse_args()
    if arguments.workload in ("freshness", "backfill", "formats", "kafka", "workers") and arguments.shape != "mysql":
        parser.error(f"{arguments.workload} runs on the MySQL shape")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    binary = arguments.binary.resolve() if arguments.binary else cargo.build("afterimage", "--bin=afterimage")
    is_generated = arguments.workload not in (*DATABASES, *streams.WORKLOADS, "shapes")
    generator = cargo.build("afterimage-shop", "--example=generate") if is_generated else None
    if arguments.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])

    is_history = arguments.workload == "history"
    # Beside the build rather than in /tmp, which may be memory, where a durable commit would cost nothing.
    cargo.BENCH_FOLDER.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{arguments.workload}-", dir=cargo.BENCH_FOLDER))
    ours = Afterimage(binary, folder / "input" / "pipeline.sql", folder / "afterimage", arguments.memory)
    try:
        if arguments.workload == "shapes":
            shapes.run(ours, folder, arguments.records, arguments.seed)
            return
        if arguments.workload in streams.WORKLOADS:
            streams.run(arguments.workload, binary, folder, arguments.records, arguments.seed, arguments.runs)
            return
        if generator is None:
            DATABASES[arguments.workload](
                binary, folder, arguments.products, (arguments.nights or 10) - 1, arguments.runs
            )
            return
        shop = Shop(
            folder=folder / "input",
            workload=INPUTS.get(arguments.workload, arguments.workload),
            shape=arguments.shape,
            products=arguments.products,
            nights=arguments.nights or (30 if is_history else 10),
            seed=arguments.seed,
        )
        shop.generate(generator)
        print(f"{arguments.workload}: {shop.describe()}; {len(os.sched_getaffinity(0))} cores", flush=True)
        if is_history:
            history.run(ours, shop, folder, arguments.runs)
        elif arguments.workload == "freshness":
            freshness.run(ours, shop, folder, arguments.rate, arguments.seconds)
        elif arguments.workload == "backfill":
            backfill.run(ours, shop, folder, arguments.runs)
        elif arguments.workload == "formats":
            formats.run(ours, shop, folder, arguments.runs)
        elif arguments.workload == "kafka":
            through_kafka.run(ours, shop, folder, arguments.runs)
        elif arguments.workload == "workers":
            workers.run(ours, shop, folder, arguments.runs)
        elif arguments.workload == "restart":
            restart.run(ours, shop)
        elif arguments.workload == "sinks":
            sinks.run(ours, shop, folder)
        else:
            ingest.run(ours, shop, folder, arguments.runs, arguments.peers)
    finally:
        if arguments.keep:
            print(f"kept {folder}", file=sys.stderr)
        else:
            shutil.rmtree(folder)


try:
    main()
except BenchError as error:
    sys.exit(f"bench: {error}")
