"""The formats workload: the same product rows as CSV and Avro beside JSON, each through the same transport."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from bench.afterimage import Afterimage
from bench.measure import BenchError, Usage, median, megabytes, print_table, run_process
from bench.shop import IGNORED_COLUMN, Column, Shop

Json = dict[str, Any]

AVRO_TYPES: dict[str, str | Json] = {
    "BIGINT": "long",
    "INT": "int",
    "DOUBLE": "double",
    "BOOLEAN": "boolean",
    "STRING": "string",
    "TIMESTAMP": {"type": "long", "logicalType": "timestamp-millis"},
}
# Each contender, and the JSON that it is compared with.
BASELINES = {
    "JSON files": "JSON files",
    "CSV files": "JSON files",
    "JSON files, complete": "JSON files, complete",
    "CSV files, complete": "JSON files, complete",
    "JSON topic": "JSON topic",
    "AVRO topic": "JSON topic",
    "DEBEZIUM_JSON topic": "DEBEZIUM_JSON topic",
    "DEBEZIUM_AVRO topic": "DEBEZIUM_JSON topic",
}


@dataclass
class Input:
    options: str
    bytes: int = 0


def avro_type(column: Column) -> str | Json:
    if not column.type.startswith("DECIMAL"):
        return AVRO_TYPES[column.type]
    precision, scale = map(int, column.type.removeprefix("DECIMAL").strip("()").split(","))
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}


def avro_record(name: str, fields: Json) -> Json:
    return {"type": "record", "name": name, "fields": [{"name": n, "type": ["null", t]} for n, t in fields.items()]}


def envelope_schema(row: Json, event: Json) -> Json:
    """With the members that the event has. Those that are always null are taken for strings."""

    def plain(members: Json) -> Json:
        return {name: "long" if isinstance(value, int) else "string" for name, value in members.items()}

    source = avro_record("Source", plain(event["source"]))
    return avro_record("Envelope", plain(event) | {"before": row, "after": row["name"], "source": source})


def events(path: Path) -> Iterator[tuple[bytes, Json]]:
    with path.open("rb") as file:
        for line in file:
            yield line.rstrip(), json.loads(line)


def write_inputs(shop: Shop, folder: Path, broker: str, prefix: str) -> dict[str, Input]:
    columns = shop.columns("products")
    decimals = [column.name for column in columns if column.type.startswith("DECIMAL")]
    row_schema = avro_record("Value", {column.name: avro_type(column) for column in columns})
    first_event = next(events(shop.files("products")[0]))[1]
    schemas = {"AVRO": row_schema, "DEBEZIUM_AVRO": envelope_schema(row_schema, first_event)}
    parsed = {name: fastavro.parse_schema(schema) for name, schema in schemas.items()}

    inputs = {f"{name} files": Input(f"FILE = '*.{name.lower()}', VALUE_FORMAT = '{name}'") for name in ["JSON", "CSV"]}
    for name in ["JSON", "AVRO", "DEBEZIUM_JSON", "DEBEZIUM_AVRO"]:
        options = f"KAFKA_TOPIC = '{prefix}{name}', VALUE_FORMAT = '{name}'"
        if name in schemas:
            (folder / f"{name}.avsc").write_text(json.dumps(schemas[name]))
            options += f", VALUE_SCHEMA_FILE = '{name}.avsc', KEY_FORMAT = 'NONE'"
        inputs[f"{name} topic"] = Input(options + ", DECIMAL_HANDLING = 'string'")
    producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True, "linger.ms": 50})

    def send(name: str, value: bytes) -> None:
        while len(producer) > 50_000:
            producer.poll(0.1)
        producer.produce(prefix + name, value, partition=0)
        inputs[f"{name} topic"].bytes += len(value)

    def send_avro(name: str, value: Json) -> None:
        encoded = io.BytesIO()
        fastavro.schemaless_writer(encoded, parsed[name], value)
        send(name, encoded.getvalue())

    def typed(row: Json | None) -> Json | None:
        return row and row | {name: Decimal(row[name]) for name in decimals if row[name] is not None}

    for path in shop.files("products"):
        lines_path, table_path = (folder / f"{path.stem}.{ending}" for ending in ["json", "csv"])
        with lines_path.open("wb") as lines, table_path.open("w", encoding="utf-8", newline="") as table:
            writer = csv.DictWriter(table, [column.name for column in columns])
            writer.writeheader()
            for raw, event in events(path):
                line = json.dumps(event["after"], ensure_ascii=False, separators=(",", ":")).encode()
                lines.write(line + b"\n")
                writer.writerow(event["after"])
                rows: Json = {side: typed(event[side]) for side in ["before", "after"]}
                send("JSON", line)
                send("DEBEZIUM_JSON", raw)
                send_avro("AVRO", rows["after"])
                send_avro("DEBEZIUM_AVRO", event | rows)
        inputs["JSON files"].bytes += lines_path.stat().st_size
        inputs["CSV files"].bytes += table_path.stat().st_size
    if producer.flush(600):
        raise BenchError("Kafka did not take all messages")
    for name in ["JSON files", "CSV files"]:
        inputs[f"{name}, complete"] = Input(inputs[name].options + ", COMPLETE_BY = ''", inputs[name].bytes)
    return inputs


def run(ours: Afterimage, shop: Shop, folder: Path, runs: int) -> None:
    broker = os.environ["KAFKA"]
    prefix = f"bench-{uuid.uuid4().hex}-"
    try:
        inputs = write_inputs(shop, folder, broker, prefix)
        columns = ", ".join(f"{column.name} {column.type}" for column in shop.columns("products"))
        usages: dict[str, list[Usage]] = {name: [] for name in BASELINES}
        answers = set()
        for turn in range(runs):
            for name in BASELINES:
                (folder / "formats.sql").write_text(
                    f"SET 'kafka.bootstrap.servers' = '{broker}';\n"
                    f"CREATE TABLE products ({columns}, PRIMARY KEY ({shop.key()}))\n"
                    f"WITH ({inputs[name].options}, IGNORE_CHANGES = '{IGNORED_COLUMN}');"
                )
                shutil.rmtree(ours.store, ignore_errors=True)
                usages[name].append(run_process(ours.command("run", folder / "formats.sql", "--once")))
                print(f"{name}: {usages[name][-1].seconds:.2f} s", file=sys.stderr)
                if turn == 0:
                    query = f"SELECT * FROM products ORDER BY {shop.key()}"
                    answers.add(hash(subprocess.check_output(ours.command("sql", "--format", "csv", query))))
                if len(answers) > 1:
                    raise BenchError(f"the table from {name} differs from the one before")
        report(usages, inputs, shop.products * shop.nights)
    finally:
        admin = AdminClient({"bootstrap.servers": broker})
        topics = [prefix + name.split()[0] for name in BASELINES if name.endswith("topic")]
        for deletion in admin.delete_topics(topics).values():
            deletion.exception()


def report(usages: dict[str, list[Usage]], inputs: dict[str, Input], records: int) -> None:
    rows = []
    for name, baseline in BASELINES.items():
        usage, of_json = median(usages[name]), median(usages[baseline])
        rows.append(
            [
                name,
                megabytes(inputs[name].bytes),
                f"{usage.seconds / records * 1e6:.2f} µs",
                f"{usage.cpu_seconds / records * 1e6:.2f} µs",
                f"{usage.seconds / of_json.seconds:.2f}x",
                f"{usage.cpu_seconds / of_json.cpu_seconds:.2f}x",
            ]
        )
    print_table(["Input", "Size", "Time a record", "CPU a record", "Time / JSON", "CPU / JSON"], rows)
