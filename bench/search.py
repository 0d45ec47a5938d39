"""The search server of the sink workloads, and the sink that writes to it."""

import http.client
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from bench.measure import BenchError
from bench.shop import Shop


@dataclass(frozen=True)
class Index:
    url: str
    name: str

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(urlsplit(self.url).netloc)

    def call(self, method: str, path: str = "", body: object = None) -> Any:
        with closing(self.connect()) as connection:
            content = None if body is None else json.dumps(body)
            connection.request(method, f"/{self.name}{path}", content, {"Content-Type": "application/json"})
            return json.load(connection.getresponse())

    def check_count(self, expected: int) -> None:
        self.call("POST", "/_refresh")
        if (count := self.call("GET", "/_count").get("count")) != expected:
            raise BenchError(f"the index holds {count} documents, not {expected}")

    def add_sink(self, shop: Shop, url: str) -> None:
        with shop.pipeline.open("a") as pipeline:
            pipeline.write(f"SET 'elasticsearch.url' = '{url}';\n")
            pipeline.write(f"CREATE SINK search FROM catalog WITH (ELASTICSEARCH_INDEX = '{self.name}');\n")


@contextmanager
def new_index() -> Iterator[Index]:
    index = Index(os.environ["ELASTICSEARCH_URL"], f"bench_{uuid.uuid4().hex}")
    try:
        yield index
    finally:
        index.call("DELETE")
