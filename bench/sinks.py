"""How fast each kind of target is filled from the store. `backfill` sets Elasticsearch against its server's limit."""

import os
import shutil
from contextlib import closing
from pathlib import Path
from typing import Any

from pymongo import MongoClient

from bench.afterimage import Afterimage
from bench.measure import print_table, run_process
from bench.shop import Shop
from bench.topics import new_topics


def run(ours: Afterimage, shop: Shop, folder: Path) -> None:
    ours.ingest()
    settings = "SET 'kafka.bootstrap.servers' = '${KAFKA}'; SET 'mongodb.url' = '${MONGODB_URL}';\n"
    mongo: MongoClient[dict[str, Any]] = MongoClient(os.environ["MONGODB_URL"])
    rows = []
    with new_topics(shop, 1) as topics, closing(mongo):
        sinks = {
            "Kafka, JSON": f"KAFKA_TOPIC = '{topics.prefix}json'",
            "Kafka, DEBEZIUM_JSON": f"KAFKA_TOPIC = '{topics.prefix}cdc', VALUE_FORMAT = 'DEBEZIUM_JSON'",
            "MongoDB": f"MONGODB_COLLECTION = '{topics.prefix}.catalog'",
        }
        try:
            for name, options in sinks.items():
                pipeline = shutil.copy(shop.pipeline, folder / "sink.sql")
                with open(pipeline, "a") as file:
                    file.write(f"{settings}CREATE SINK out FROM catalog WITH ({options});")
                usage = run_process(ours.command("run", pipeline, "--once", "--role", "sinks"))
                cpu = f"{usage.cpu_seconds / shop.products * 1e6:.1f} µs"
                rows.append([name, f"{usage.seconds:.2f} s", f"{shop.products / usage.seconds:,.0f}", cpu])
        finally:
            mongo.drop_database(topics.prefix)
    print_table(["Target", "Time", "Rows a second", "afterimage's CPU a row"], rows)
