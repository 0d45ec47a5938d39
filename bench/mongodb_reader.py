"""A client that only reads: `mongodb_reader.py URL` scans the products, and with `SECOND ORDINAL EVENTS` their changes.

Replies stay raw bytes, so this is about what the server can give.
"""

import sys

from bson import Timestamp
from pymongo import MongoClient


def count(batch: bytes) -> int:
    documents = at = 0
    while at < len(batch):
        documents, at = documents + 1, at + int.from_bytes(batch[at : at + 4], "little")
    return documents


def main(url: str, *after: str) -> None:
    with MongoClient[dict[str, object]](url) as client:
        if not after:
            for _ in client.shop.products.find_raw_batches():
                pass
            return
        second, ordinal, left = map(int, after)
        stream = {"$changeStream": {"startAtOperationTime": Timestamp(second, ordinal)}}
        batches = client.shop.products.aggregate_raw_batches([stream], batchSize=8_192)
        while left > 0:
            left -= count(next(batches))  # type: ignore[arg-type]


main(*sys.argv[1:])
