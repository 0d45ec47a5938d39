"""The nightly workload from topics, beside Kafka Streams. Both publish the joined rows' changes to a topic."""

import json
import os
import shutil
from pathlib import Path

from bench.afterimage import Afterimage
from bench.flink_peer import Flink
from bench.ingest import report
from bench.measure import BenchError, Usage, run_process
from bench.shop import TABLES, Shop
from bench.streams import KafkaStreams
from bench.topics import new_topics


def run(ours: Afterimage, shop: Shop, folder: Path, runs: int) -> None:
    cores = len(os.sched_getaffinity(0))
    streams, flink = KafkaStreams(folder), Flink(shop, folder / "flink")
    usages: dict[str, list[Usage]] = {"afterimage": [], "Kafka Streams": [], "Flink, from files": []}
    with new_topics(shop, cores) as topics:
        topics.fill(TABLES)
        for turn in range(runs):
            own, theirs = (f"{topics.prefix}{name}-{turn}" for name in ("ours", "peer"))
            with topics.write_pipeline(folder / "pipeline.sql").open("a") as pipeline:
                pipeline.write(f"CREATE SINK out FROM catalog WITH (KAFKA_TOPIC = '{own}', PARTITIONS = {cores});")
            shutil.rmtree(ours.store, ignore_errors=True)
            usages["afterimage"].append(run_process(ours.command("run", folder / "pipeline.sql", "--once")))
            usages["Kafka Streams"].append(streams.run("nightly", f"{topics.prefix}products", theirs))
            usages["Flink, from files"].append(flink.ingest())
        digests = {streams.digest("nightly", topic) for topic in (own, theirs)}
    if len(digests) > 1:
        raise BenchError(f"the results differ: {json.dumps(sorted(digests))}")
    print(f"afterimage and Kafka Streams both give {digests.pop()}.")
    report(usages, shop.events())
