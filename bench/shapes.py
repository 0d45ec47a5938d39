"""Inputs that are unlike the shop, through every interface. DuckDB's time to turn the same files into one Parquet
file of each key's last row is the yardstick: it keeps no history, no state and no join."""

import json
import random
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import psycopg

from bench import duckdb_peer
from bench.afterimage import Afterimage, free_port
from bench.measure import BenchError, megabytes, print_table, run_process

Row = dict[str, object]
ROUNDS = 3
JOINS = 10


@dataclass(frozen=True)
class Shape:
    columns: str
    # Gives a key's row from its number and a value that changes now and then.
    row: Callable[[int, int], Row]
    # Of `--records`, for rows that are large.
    share: float = 1
    key: list[str] = field(default_factory=lambda: ["id"])
    rows_a_file: int | None = None
    more_sql: str = ""


def nested(number: int, value: int) -> Row:
    parts = [{"sku": f"s{number}-{part}", "size": {"w": part, "h": value}, "tags": ["a", "b"]} for part in range(6)]
    return {"id": number, "parts": parts, "notes": {"origin": f"o{number % 99}", "value": str(value)}}


LOOKUPS = "".join(
    f"CREATE TABLE d{n} (id INT PRIMARY KEY, name STRING) WITH (FILE = 'lookup.jsonl', VALUE_FORMAT = 'JSON');"
    for n in range(JOINS)
)
SHAPES = {
    "narrow": Shape("id BIGINT, v INT", lambda number, value: {"id": number, "v": value}),
    "500 columns": Shape(
        "id BIGINT, " + ", ".join(f"c{n} {'INT' if n % 2 else 'STRING'}" for n in range(499)),
        lambda number, value: (
            {"id": number}
            | {f"c{n}": number + n if n % 2 else f"t{n * (value if n == 8 else number)}" for n in range(499)}
        ),
        share=0.02,
    ),
    "keys of 300 bytes": Shape(
        "id STRING, v INT", lambda number, value: {"id": f"{'path/' * 58}{number * 7919 % 10**10:010}", "v": value}, 0.3
    ),
    "composite keys": Shape(
        "shop STRING, day INT, id BIGINT, v INT",
        lambda number, value: {"shop": f"shop-{number % 977}", "day": number % 31, "id": number, "v": value},
        key=["shop", "day", "id"],
    ),
    "nested": Shape(
        "id BIGINT, parts ARRAY<STRUCT<sku STRING, size STRUCT<w INT, h INT>, tags ARRAY<STRING>>>, "
        "notes MAP<STRING, STRING>",
        nested,
        share=0.2,
    ),
    "one hot key": Shape("id BIGINT, v INT", lambda number, _: {"id": 1, "v": number}),
    "many small files": Shape(
        "id BIGINT, v INT", lambda number, value: {"id": number, "v": value}, 0.1, rows_a_file=20
    ),
    "ten joins": Shape(
        "id BIGINT, v INT, " + ", ".join(f"k{n} INT" for n in range(JOINS)),
        lambda number, value: {"id": number, "v": value} | {f"k{n}": number * (n + 3) % 1000 for n in range(JOINS)},
        share=0.3,
        more_sql=f"""{LOOKUPS} CREATE TABLE joined AS
            SELECT t.id, t.v, {", ".join(f"d{n}.name AS n{n}" for n in range(JOINS))}
            FROM t {" ".join(f"JOIN d{n} ON t.k{n} = d{n}.id" for n in range(JOINS))};""",
    ),
}


def rows_of(shape: Shape, keys: int, seed: int) -> Iterator[Row]:
    """Each round sends every key again, and one in ten has changed."""
    dice, values = random.Random(seed), [0] * keys
    for _ in range(ROUNDS):
        for number in range(keys):
            values[number] += dice.random() < 0.1
            yield shape.row(number, values[number])


def write_input(shape: Shape, folder: Path, keys: int, seed: int) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    lines, size = (
        (json.dumps(row, separators=(",", ":")) + "\n" for row in rows_of(shape, keys, seed)),
        shape.rows_a_file or keys,
    )
    for number in range(keys * ROUNDS // size):
        with (folder / f"t-{number:06}.jsonl").open("w") as file:
            file.writelines(islice(lines, size))
    (folder / "lookup.jsonl").write_text("".join(f'{{"id":{id},"name":"name {id}"}}\n' for id in range(1000)))
    (folder / "pipeline.sql").write_text(
        f"""CREATE TABLE t ({shape.columns}, PRIMARY KEY ({", ".join(shape.key)}))
        WITH (FILE = 't-*.jsonl', VALUE_FORMAT = 'JSON'); {shape.more_sql}"""
    )
    return folder / "pipeline.sql"


def timed(work: Callable[[], object]) -> str:
    """The best of three, after which the caches are warm."""

    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return f"{1000 * min(once() for _ in range(3)):,.0f} ms"


def measure(name: str, ours: Afterimage, folder: Path, records: int, seed: int) -> list[str]:
    shape, source = SHAPES[name], folder / "input"
    keys = max(int(records * shape.share) // ROUNDS // 20 * 20, 20)
    pipeline = write_input(shape, source, keys, seed)
    shutil.rmtree(ours.store, ignore_errors=True)
    ingest = run_process(ours.command("run", pipeline, "--once"))
    last = f"""COPY (SELECT DISTINCT ON ({", ".join(shape.key)}) * FROM read_json('{source}/t-*.jsonl', format = 'nd',
        filename = true, map_inference_threshold = -1) ORDER BY filename DESC) TO '{folder}/last.parquet'"""
    peer = run_process(duckdb_peer.command(last))

    table, answer, port = "joined" if shape.more_sql else "t", folder / "answer", free_port()
    everything, key = f"SELECT * FROM {table}", shape.row(keys // 2, 0)
    history = f"SELECT count(*) FROM changes('{table}') WHERE " + " AND ".join(f"{k} = {key[k]!r}" for k in shape.key)
    command = timed(lambda: ours.sql(everything, answer))
    if answer.read_bytes().count(b"\n") != (1 if name == "one hot key" else keys):
        raise BenchError(f"{name}: the table has other rows than were sent")
    with ours.serve("serve", "--pg", f"127.0.0.1:{port}") as ask, psycopg.connect(host="127.0.0.1", port=port) as pg:
        served = [
            timed(lambda: ask(everything)),
            timed(lambda: pg.pgconn.exec_(everything.encode())),
            timed(lambda: ask(history)),
        ]
    size = sum(path.stat().st_size for path in source.glob("t-*.jsonl"))
    return [
        name,
        f"{keys * ROUNDS:,}, {megabytes(size)}",
        f"{ingest.seconds:.2f} s",
        f"{peer.seconds:.2f} s",
        command,
        *served,
    ]


def run(ours: Afterimage, folder: Path, records: int, seed: int) -> None:
    header = ["Shape", "Records", "Ingest", "DuckDB", "All rows: `sql`", "HTTP", "Postgres", "One key's changes"]
    print_table(header, [measure(name, ours, folder, records, seed) for name in SHAPES])
