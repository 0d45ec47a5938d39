"""The generated input. Its `pipeline.sql` is the one place that names the columns; the peers' SQL is made from it."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bench.measure import megabytes, run_process

TABLES = ["categories", "sellers", "products"]
IGNORED_COLUMN = "synced_at"


@dataclass(frozen=True)
class Column:
    name: str
    type: str


@dataclass(frozen=True)
class Shop:
    folder: Path
    workload: str
    shape: str
    products: int
    nights: int
    seed: int

    @property
    def pipeline(self) -> Path:
        return self.folder / "pipeline.sql"

    def generate(self, generator: Path) -> None:
        options = ["workload", "shape", "products", "nights", "seed"]
        run_process([generator, self.folder, *(f"--{name}={getattr(self, name)}" for name in options)])

    def files(self, table: str) -> list[Path]:
        """One file for each round, oldest first. A key occurs once in a file, always on the same line."""
        return sorted(self.folder.glob(f"{table}-*.jsonl"))

    def columns(self, table: str) -> list[Column]:
        """The key comes first."""
        body = self.pipeline.read_text().split(f"CREATE TABLE {table} (")[1].split(") WITH")[0]
        return [Column(*match) for match in re.findall(r"^ +(\w+) ([A-Z]+(?:\(\d+,\d+\))?)", body, re.MULTILINE)]

    def key(self, table: str = "products") -> str:
        return self.columns(table)[0].name

    def catalog_items(self) -> list[str]:
        """The select list of `catalog`, over products `p`, sellers `s` and categories `c`."""
        items = self.pipeline.read_text().split("AS SELECT")[1].split("FROM")[0]
        return [item.strip() for item in items.split(",")]

    def events(self) -> int:
        count = 0
        for path in self.folder.glob("*.jsonl"):
            with path.open("rb") as file:
                count += sum(1 for _ in file)
        return count

    def describe(self) -> str:
        size = sum(path.stat().st_size for path in self.folder.glob("*.jsonl"))
        return f"{self.products:,} {self.shape}-shaped products, {self.events():,} events, {megabytes(size)}"


def after_round(index: int) -> str:
    """A SQL literal for a time between that round and the next."""
    return f"TIMESTAMP '{datetime(2025, 1, 1, 23, tzinfo=UTC) + timedelta(days=index):%Y-%m-%d %H:%M:%S}'"
