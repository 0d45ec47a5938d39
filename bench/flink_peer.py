"""Flink SQL as a streaming job: keep each key's last row, drop repeats, and keep up the join.

It has every advantage that leaves it the same changes to compute: state on the heap, no checkpoints, object reuse,
and its output discarded. Mini-batches are off, since they fold a key's versions into one.
"""

import os
import shutil
import sys
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

from bench.cargo import BENCH_FOLDER
from bench.measure import Usage, run_process
from bench.shop import IGNORED_COLUMN, TABLES, Shop

PACKAGE = "apache-flink-libraries==2.3.0"
HOME = BENCH_FOLDER / PACKAGE.replace("==", "-")
CLASS_PATH = f"{HOME}/pyflink/lib/*:{HOME}"


class Flink:
    def __init__(self, shop: Shop, folder: Path) -> None:
        self.shop, self.folder = shop, folder
        self.cores = len(os.sched_getaffinity(0))
        if not HOME.exists():
            run_process([sys.executable, "-m", "pip", "install", "--no-deps", "--target", HOME, PACKAGE])
        run_process(["javac", "-proc:none", "-cp", CLASS_PATH, "-d", HOME, Path(__file__).with_name("FlinkSql.java")])
        for table in TABLES:
            self.partition(table)

    def partition(self, table: str) -> None:
        """Deals the events out by key, as a topic would. Flink reads files in any order, which would mix up rounds."""
        (self.folder / table).mkdir(parents=True)
        with ExitStack() as stack:
            parts = [stack.enter_context((self.folder / table / f"{n}.jsonl").open("wb")) for n in range(self.cores)]
            for path in self.shop.files(table):
                with path.open("rb") as lines:
                    for line, part in zip(lines, cycle(parts)):
                        part.write(line)

    def ingest(self) -> Usage:
        return self.run("'connector' = 'blackhole'")

    def present(self) -> str:
        """Runs the job once more, into files, and returns DuckDB SQL for the rows that those changes leave."""
        changes = self.folder / "changes"
        shutil.rmtree(changes, ignore_errors=True)
        self.run(f"""'connector' = 'filesystem', 'path' = '{changes}', 'format' = 'debezium-json',
            'debezium-json.encode.decimal-as-plain-number' = 'true'""")
        return f"""SELECT r.* FROM (
            SELECT coalesce(after, before) AS r FROM read_json('{changes}/part-*', format = 'nd', sample_size = -1)
            GROUP BY r HAVING sum(if(op = 'c', 1, -1)) > 0)"""

    def run(self, sink_options: str) -> Usage:
        items = [item.split(".") for item in self.shop.catalog_items() if item != f"p.{IGNORED_COLUMN}"]
        quoted = ", ".join(f"{alias}.`{rest.replace(' AS ', '` AS `')}`" for alias, rest in items)
        script = self.folder / "job.sql"
        script.write_text(f"""{"".join(map(self.source, TABLES))}
            CREATE TABLE sink WITH ({sink_options}) AS SELECT {quoted}
            FROM products p
            LEFT JOIN sellers s ON p.seller_id = s.id
            LEFT JOIN categories c ON p.category_id = c.id""")
        return run_process(["java", "-XX:+UseParallelGC", "-cp", CLASS_PATH, "FlinkSql", script, str(self.cores)])

    def source(self, table: str) -> str:
        columns = [column for column in self.shop.columns(table) if column.name != IGNORED_COLUMN]
        fields = ", ".join(f"`{c.name}` {'BIGINT' if c.type == 'TIMESTAMP' else c.type}" for c in columns)
        names = ", ".join(f"`{c.name}`" for c in columns)
        values = ", ".join(
            f"TO_TIMESTAMP_LTZ(`after`.`{c.name}`, 3) AS `{c.name}`" if c.type == "TIMESTAMP" else f"`after`.`{c.name}`"
            for c in columns
        )
        # Flink's own Debezium format needs `before`. Its deduplication emits nothing for a row equal to the last.
        return f"""
            CREATE TABLE {table}_events (`after` ROW<{fields}>, arrival AS PROCTIME())
            WITH ('connector' = 'filesystem', 'path' = '{self.folder / table}', 'format' = 'json');
            CREATE VIEW {table} AS SELECT {names} FROM (
                SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY arrival DESC) AS age
                FROM (SELECT {values}, arrival FROM {table}_events)
            ) WHERE age = 1;"""
