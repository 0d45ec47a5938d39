"""The mongodb workload: a collection's snapshot, and then a backlog in its oplog, each read from one server by all."""

import json
import random
import shutil
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from bson import Decimal128, ObjectId
from pymongo import MongoClient, ReplaceOne
from pymongo.collection import Collection

from bench import servers
from bench.debezium_peer import Debezium
from bench.measure import BenchError, Usage, run_process
from bench.turns import report, take_turns

Document = dict[str, Any]

BATCH = 1_000
TITLES = ["한빛 녹차", "抹茶セット", "Ridge tent"]
FIRST_NIGHT = datetime(2025, 1, 1, tzinfo=UTC)
# Generous bounds on what the oplog keeps of one write.
OPLOG_BYTES_PER_WRITE, LEAST_OPLOG_MEGABYTES = 2_000, 1_000


def product(number: int) -> Document:
    chance = random.Random(number)
    return {
        "_id": ObjectId(f"{number:024x}"),
        "seller_id": chance.randrange(5_000),
        "category_id": chance.randrange(400),
        "sku": chance.randbytes(8).hex(),
        "title": f"{chance.choice(TITLES)} {chance.randbytes(12).hex()}",
        "description": " ".join(chance.randbytes(15).hex() for _ in range(chance.randrange(4, 16))),
        "brand": f"brand {chance.randrange(900)}",
        "status": chance.choice(["draft", "live", "sold out"]),
        "price": chance.randrange(100_000),
        "list_price": Decimal128(f"{chance.randrange(100_000) / 100:.2f}"),
        "stock": chance.randrange(500),
        "weight": chance.randrange(9_000) / 7,
        "is_featured": number % 17 == 0,
        "image_url": f"https://images.example/{chance.randbytes(28).hex()}.jpg",
        "tags": [f"tag {chance.randrange(300)}" for _ in range(chance.randrange(1, 6))],
        "details": {"origin": chance.choice(["KR", "JP"]), "sizes": [number % 5, number % 9]},
        "listed_on": FIRST_NIGHT - timedelta(days=number % 365),
        "updated_by": "import",
    }


def night(products: int, index: int) -> Iterator[list[Document]]:
    """Every document is written each night, and one in ten has a new price."""
    for first in range(0, products, BATCH):
        documents = [product(number) for number in range(first, min(first + BATCH, products))]
        for number, document in enumerate(documents, first):
            document["price"] += (index + number % 10) // 10
            document["synced_at"] = FIRST_NIGHT + timedelta(days=index)
        yield documents


def run(binary: Path, folder: Path, products: int, nights: int, runs: int) -> None:
    with servers.own("mongodb") as variables, MongoClient[Document](variables["MONGODB_URL"]) as client:
        url, collection = variables["MONGODB_URL"], client.shop.products
        megabytes = max(LEAST_OPLOG_MEGABYTES, products * (nights + 1) * OPLOG_BYTES_PER_WRITE / 1e6)
        client.admin.command("replSetResizeOplog", 1, size=float(megabytes))
        client.admin.command("setParameter", 1, wiredTigerEngineRuntimeConfig="cache_size=2G")
        for documents in night(products, 0):
            collection.insert_many(documents)
        loaded = client.shop.command("find", "products", limit=1)["operationTime"]

        pipeline, state, start = folder / "pipeline.sql", folder / "state", folder / "start"
        pipeline.write_text(f"""SET 'mongodb.url' = '{url}';
            CREATE TABLE products WITH (MONGODB_COLLECTION = 'shop.products', IGNORE_CHANGES = 'synced_at');""")
        debezium = Debezium(connector(url), state / "debezium", "debezium-mongodb")

        def compare(title: str, events: int, *after: int) -> None:
            def ours() -> Usage:
                return run_process([binary, "run", pipeline, "--once", "--data", state / "afterimage"])

            read_only = [sys.executable, str(Path(__file__).with_name("mongodb_reader.py")), url, *map(str, after)]
            report(title, events, take_turns(runs, state, start, ours, lambda: debezium.read(events), read_only))
            check_totals(collection, binary, state / "afterimage", folder / "totals")

        start.mkdir()
        compare("snapshot", products)
        shutil.rmtree(start)
        state.rename(start)
        for index in range(1, nights + 1):
            for documents in night(products, index):
                collection.bulk_write([ReplaceOne({"_id": document["_id"]}, document) for document in documents])
        compare("catch-up", products * nights, loaded.time, loaded.inc + 1, products * nights)


def connector(url: str) -> dict[str, str]:
    return {
        "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
        "mongodb.connection.string": url,
        "collection.include.list": "shop.products",
        "capture.mode": "change_streams",
        "capture.scope": "database",
        "capture.target": "shop",
    }


def check_totals(collection: Collection[Document], binary: Path, store: Path, answer: Path) -> None:
    sums = {"rows": {"$sum": 1}, "stock": {"$sum": "$stock"}, "price": {"$sum": "$price"}}
    totals = next(collection.aggregate([{"$group": {"_id": None, **sums}}]))
    query = "SELECT count(*), sum(stock), sum(price) FROM products"
    run_process([binary, "sql", "--format", "json", "--data", store, query], answer)
    found, expected = list(json.loads(answer.read_text()).values()), [totals[name] for name in sums]
    if found != expected:
        raise BenchError(f"the collection's totals are {found} in afterimage and {expected} in MongoDB")
