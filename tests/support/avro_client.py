"""Writes and reads Avro messages with Confluent's own serializers: avro_client.py BROKER TOPIC REGISTRY < ORDERS.

Each order is a line of JSON:
  {"register": SUBJECT, "schema": S}                    registers a schema for others to refer to
  {"key_schema": S, "value_schema": S, "references": [[NAME, SUBJECT]]}   hold for the messages that follow
  {"key": K, "value": V}                                sends a message
  {"read": COUNT}                                       prints the topic's first messages as [key, value]
In values, {"$decimal": "1.5"} is a decimal and {"$hex": "00"} is bytes, which a key or value sends as they are.
"""

import json
import sys
from decimal import Decimal
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

TIMEOUT_SECONDS = 120
FIELDS = {"key": MessageField.KEY, "value": MessageField.VALUE}
NAMING = {"subject.name.strategy.type": "TOPIC"}


def special(members: dict[str, Any]) -> Any:
    if "$decimal" in members:
        return Decimal(members["$decimal"])
    return bytes.fromhex(members["$hex"]) if "$hex" in members else members


def read(broker: str, topic: str, registry: Any, count: int) -> None:
    consumer = Consumer({"bootstrap.servers": broker, "group.id": topic})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    deserialize: Any = AvroDeserializer(registry, conf=dict(NAMING))
    for message in consumer.consume(count, TIMEOUT_SECONDS):
        parts = zip([message.key(), message.value()], FIELDS.values(), strict=True)
        decoded = [deserialize(part, SerializationContext(topic, field)) for part, field in parts]
        print(json.dumps(decoded, default=lambda value: value.hex() if isinstance(value, bytes) else str(value)))


def main(broker: str, topic: str, url: str) -> None:
    registry: Any = SchemaRegistryClient({"url": url, "basic.auth.user.info": "reader:p@ss:word"})
    producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True})
    serializers: dict[str, Any] = {}
    for line in sys.stdin:
        order = json.loads(line, object_hook=special)
        if "register" in order:
            registry.register_schema(order["register"], Schema(json.dumps(order["schema"])))
        if "read" in order:
            read(broker, topic, registry, order["read"])
        for part in FIELDS:
            if schema := order.get(f"{part}_schema"):
                references = [SchemaReference(name, subject, 1) for name, subject in order.get("references", [])]
                described = Schema(json.dumps(schema), references=references if part == "value" else [])
                serializers[part] = AvroSerializer(registry, described, conf=dict(NAMING))
        if "value" in order:
            message = {part: order.get(part) for part in FIELDS}
            for part, content in message.items():
                if content is not None and not isinstance(content, bytes):
                    message[part] = serializers[part](content, SerializationContext(topic, FIELDS[part]))
            producer.produce(topic, key=message["key"], value=message["value"], partition=0)
    if producer.flush(TIMEOUT_SECONDS):
        sys.exit("not all messages were delivered")


if __name__ == "__main__":
    main(*sys.argv[1:])
