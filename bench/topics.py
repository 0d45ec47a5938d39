"""The shop's files as topics, and its pipeline over them."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from bench.measure import BenchError
from bench.shop import TABLES, Shop

ID = re.compile(rb'"after":\{"id":(\d+)')
FLUSH_SECONDS = 600


@dataclass(frozen=True)
class Topics:
    """Each is named by the prefix and its table."""

    shop: Shop
    prefix: str

    def write_pipeline(self, path: Path) -> Path:
        text = re.sub(r"FILE = '(\w+)-\*\.jsonl'", rf"KAFKA_TOPIC = '{self.prefix}\1'", self.shop.pipeline.read_text())
        path.write_text("SET 'kafka.bootstrap.servers' = '${KAFKA}';\n" + text)
        return path

    def fill(self, tables: list[str], in_transaction: bool = False) -> Producer:
        """A transaction is left open, so that readers see all of it at once when it is committed."""
        transaction = {"transactional.id": self.prefix, "transaction.timeout.ms": 900_000} if in_transaction else {}
        settings = {"enable.idempotence": True, "linger.ms": 50, "partitioner": "murmur2", **transaction}
        producer = Producer({"bootstrap.servers": os.environ["KAFKA"], **settings})
        if in_transaction:
            producer.init_transactions()
            producer.begin_transaction()
        for table in tables:
            for path in self.shop.files(table):
                with path.open("rb") as lines:
                    for line in lines:
                        while len(producer) > 20_000:
                            producer.poll(0.05)
                        producer.produce(self.prefix + table, line.rstrip(), b'{"id":%s}' % ID.findall(line)[0])
        if producer.flush(FLUSH_SECONDS):
            raise BenchError("Kafka did not take all messages")
        return producer


@contextmanager
def new_topics(shop: Shop, partitions: int) -> Iterator[Topics]:
    """`partitions` is for the products. Afterwards every topic with the prefix is deleted."""
    topics, admin = Topics(shop, f"bench-{uuid.uuid4().hex}-"), AdminClient({"bootstrap.servers": os.environ["KAFKA"]})
    new = [NewTopic(topics.prefix + table, partitions if table == "products" else 1, 1) for table in TABLES]
    try:
        for creation in admin.create_topics(new).values():
            creation.result()
        yield topics
    finally:
        names = [name for name in admin.list_topics().topics if name.startswith(topics.prefix)]
        for deletion in admin.delete_topics(names).values():
            deletion.exception()
