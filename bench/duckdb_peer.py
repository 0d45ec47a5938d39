"""DuckDB as a batch job: read the JSON, drop unchanged rows by hash, join, and write full-row (SCD2) zstd Parquet.

Each round's file streams past a hash table of the held rows' hashes. That takes less time and half the memory of
`lag(hash)` over all the input, with or without a narrow window. Nothing is durable but the Parquet file.
"""

import json
import os
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from bench.measure import Command, Usage, run_process
from bench.shop import IGNORED_COLUMN, TABLES, Column, Shop

# The native program, without the Python launcher that the package puts on the PATH.
PROGRAM = Path(sysconfig.get_path("platlib")) / "duckdb_cli" / "duckdb"
EXTENDED_JSON_TAGS = {"TIMESTAMP": "$date", "DECIMAL": "$numberDecimal"}


def settings() -> str:
    return f"SET threads = {len(os.sched_getaffinity(0))}; SET preserve_insertion_order = false;"


def command(sql: str) -> Command:
    return [PROGRAM, "-no-init", "-bail", "-jsonlines", "-c", sql]


def as_of(parquet: Path, time: str) -> str:
    """The catalog at a time, as a subquery."""
    return f"""(SELECT * EXCLUDE (_valid_from, _valid_to) FROM '{parquet}'
                WHERE _valid_from <= {time} AND (_valid_to IS NULL OR _valid_to > {time}))"""


@dataclass(frozen=True)
class DuckDb:
    shop: Shop
    folder: Path

    @property
    def parquet(self) -> Path:
        return self.folder / "catalog.parquet"

    def ingest(self, sort: bool = False) -> Usage:
        self.folder.mkdir(exist_ok=True)
        self.parquet.unlink(missing_ok=True)
        script = self.folder / "ingest.sql"
        statements = [settings(), f"SET temp_directory = '{self.folder}/spill';", *map(self.versions, TABLES)]
        script.write_text("\n".join([*statements, self.write_catalog(sort)]))
        return run_process(command(f".read '{script}'"))

    def present(self) -> str:
        return f"SELECT * EXCLUDE (_valid_from, _valid_to) FROM '{self.parquet}' WHERE _valid_to IS NULL"

    def versions(self, table: str) -> str:
        """Makes a view of the table's changed rows, each with the time that it began and ended."""
        key = self.shop.key(table)
        load, *rounds = (self.read(table, file) for file in self.shop.files(table))
        held = f"(SELECT {key}, arg_max(_hash, _from) AS _hash FROM {table}_rows GROUP BY {key})"
        inserts = "\n".join(f"INSERT INTO {table}_rows FROM {r} ANTI JOIN {held} USING ({key}, _hash);" for r in rounds)
        ends = f"SELECT {key}, _from, lead(_from) OVER (PARTITION BY {key} ORDER BY _from) AS _to FROM {table}_rows"
        ended = f"FROM {table}_rows JOIN ({ends}) USING ({key}, _from)"
        return f"""CREATE TEMP TABLE {table}_rows AS FROM {load};
            {inserts}
            CREATE TEMP VIEW {table} AS {ended if rounds else f"SELECT *, NULL::TIMESTAMP AS _to FROM {table}_rows"};"""

    def read(self, table: str, file: Path) -> str:
        columns = self.shop.columns(table)
        is_document = table == "products" and self.shop.shape == "mongodb"
        fields = [(column.name, *spelling(column, is_document)) for column in columns]
        struct = "STRUCT(" + ", ".join(f'"{name}" {json_type}' for name, json_type, _ in fields) + ")"
        row = "after"
        if is_document:
            struct, row = "VARCHAR", f"from_json(after, '{json.dumps(struct)}')"
        values = ", ".join(f'{value} AS "{name}"' for name, _, value in fields)
        hashed = ", ".join(f'"{column.name}"' for column in columns if column.name != IGNORED_COLUMN)
        events = f"read_json('{file}', format = 'nd', columns = {{after: '{struct}', source: 'STRUCT(ts_us BIGINT)'}})"
        return f"""(SELECT *, hash({hashed}) AS _hash FROM (SELECT {values}, _from FROM
            (SELECT {row} AS r, make_timestamp(source.ts_us) AS _from FROM {events})))"""

    def write_catalog(self, sort: bool) -> str:
        return f"""COPY (
            SELECT {", ".join(self.shop.catalog_items())},
                greatest(p._from, s._from, c._from) AS _valid_from, least(p._to, s._to, c._to) AS _valid_to
            FROM products p
            LEFT JOIN sellers s ON p.seller_id = s.id AND {overlap("p", "s")}
            LEFT JOIN categories c ON p.category_id = c.id AND {overlap("p", "c")}
            {f"ORDER BY p.{self.shop.key()}, _valid_from" if sort else ""}
        ) TO '{self.parquet}' (FORMAT parquet, COMPRESSION zstd);"""


def spelling(column: Column, is_document: bool) -> tuple[str, str]:
    """The column's type in the JSON, and the expression for its value in the parsed row `r`."""
    field = f'r."{column.name}"'
    json_type = "BIGINT" if column.type == "TIMESTAMP" else column.type
    tag = "$oid" if column.name == "_id" else EXTENDED_JSON_TAGS.get(column.type.split("(")[0])
    if is_document and tag:
        json_type, field = f'STRUCT("{tag}" {json_type})', f'{field}."{tag}"'
    return json_type, f"epoch_ms({field})" if column.type == "TIMESTAMP" else field


def overlap(a: str, b: str) -> str:
    return f"{a}._from < coalesce({b}._to, 'infinity') AND {b}._from < coalesce({a}._to, 'infinity')"
