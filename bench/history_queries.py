"""The five history queries, in afterimage's SQL and in DuckDB's over full-row (SCD2) Parquet."""

from dataclasses import dataclass, replace
from pathlib import Path

from bench.duckdb_peer import as_of
from bench.shop import Shop, after_round

AGGREGATE = "SELECT department, count(*) AS products, sum(price) AS prices, sum(stock) AS stock FROM {} GROUP BY 1"


@dataclass(frozen=True)
class Query:
    ours: str
    duckdb: str
    is_large: bool = False


def queries(shop: Shop, parquet: Path, run: int) -> dict[str, Query]:
    """Each run asks for another key, so that no cache holds the answer."""
    number = 1 + (shop.products // 2 + run * 7919) % shop.products
    key = f"id = {number}" if shop.shape == "mysql" else f"_id = '6774a1a05e1ec7ed{number:08x}'"
    before, time = after_round(shop.nights // 2 - 1), after_round(shop.nights // 2)

    def on_the_past(template: str) -> Query:
        return Query(template.format(f"catalog FOR SYSTEM_TIME AS OF {time}"), template.format(as_of(parquet, time)))

    return {
        "one key's history": Query(f"SELECT * FROM versions('catalog') WHERE {key}", f"FROM '{parquet}' WHERE {key}"),
        "one key AS OF": on_the_past(f"SELECT * FROM {{}} WHERE {key}"),
        "3 columns aggregated AS OF": on_the_past(AGGREGATE),
        "all columns AS OF": replace(on_the_past("SELECT * FROM {}"), is_large=True),
        "diff of two days": diff(shop, parquet, before, time),
    }


def diff(shop: Shop, parquet: Path, start: str, end: str) -> Query:
    """DuckDB reads only the versions that ended or began in between. No workload inserts or deletes after the load."""
    key, *names = (item.replace(".", " ").split()[-1] for item in shop.catalog_items())
    timestamps = {column.name for column in shop.columns("products") if column.type == "TIMESTAMP"}

    def text(side: str, name: str) -> str:
        if name in timestamps:
            return f"""replace(strftime({side}."{name}", '%Y-%m-%dT%H:%M:%S.%gZ'), '.000Z', 'Z')"""
        return f'{side}."{name}"::VARCHAR'

    cells = ", ".join(
        f"""CASE WHEN a."{name}" IS DISTINCT FROM b."{name}"
            THEN {{_column: '{name}', _old: {text("a", name)}, _new: {text("b", name)}}} END"""
        for name in names
    )
    return Query(
        f"SELECT {key}, _column, _old, _new FROM diff('catalog', {start}, {end})",
        f"""SELECT {key}, cell.* FROM (
            SELECT {key}, unnest(list_filter([{cells}], lambda cell: cell IS NOT NULL)) AS cell
            FROM (FROM '{parquet}' WHERE _valid_from <= {start} AND _valid_to > {start} AND _valid_to <= {end}) a
            JOIN (FROM '{parquet}' WHERE _valid_from > {start} AND _valid_from <= {end}
                AND (_valid_to IS NULL OR _valid_to > {end})) b USING ({key}))""",
        is_large=True,
    )
