"""Prints the records of Avro topics as lines of JSON, decoded by Confluent's client through a schema registry."""

import argparse
import base64
import datetime
import decimal
import json
import math
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from fastavro.read import LOGICAL_READERS

PATIENCE_SECONDS = 60


def count_if_out_of_range(read: Callable[..., object]) -> Callable[..., object]:
    """Python's dates and times end long before PostgreSQL's."""

    def read_or_count(count: int, *schemas: object) -> object:
        try:
            return read(count, *schemas)
        except OverflowError, ValueError:
            return count

    return read_or_count


def as_json(value: object, unscaled_decimals: bool) -> object:
    """Spells bytes and floats as Connect's JSON converter does."""
    match value:
        case dict():
            return {name: as_json(field, unscaled_decimals) for name, field in value.items()}
        case list():
            return [as_json(item, unscaled_decimals) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case decimal.Decimal() if unscaled_decimals:
            unscaled = int(format(value, "f").replace(".", ""))
            return as_json(unscaled.to_bytes(max(unscaled, ~unscaled).bit_length() // 8 + 1, "big", signed=True), True)
        case decimal.Decimal() | uuid.UUID():
            return str(value)
        case datetime.date() | datetime.time():
            return value.isoformat()
    return value


def messages(consumer: Consumer, topic: str) -> Iterator[Message]:
    """Of the first partition, up to its present end."""
    start, end = consumer.get_watermark_offsets(TopicPartition(topic, 0), PATIENCE_SECONDS)
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    for _ in range(start, end):
        message = consumer.poll(PATIENCE_SECONDS)
        if message is None or message.error():
            raise RuntimeError(f"cannot read {topic} to its end: {message and message.error()}")
        yield message


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", required=True)
    parser.add_argument("--registry", required=True)
    parser.add_argument("--reader-version", type=int, help="read values with this version of their subject")
    parser.add_argument("--unscaled-decimals", action="store_true", help="print a decimal as Connect's JSON does")
    parser.add_argument("--counts", action="store_true", help="print a date or time that Python lacks as its count")
    parser.add_argument("topics", nargs="+")
    options = parser.parse_args()
    if options.counts:
        for name in ["int-date", "long-time-micros", "long-timestamp-micros", "long-local-timestamp-micros"]:
            LOGICAL_READERS[name] = count_if_out_of_range(LOGICAL_READERS[name])

    registry = SchemaRegistryClient({"url": options.registry})
    consumer = Consumer({"bootstrap.servers": options.brokers, "group.id": "unused", "enable.auto.commit": False})
    for topic in options.topics:
        reader = options.reader_version and registry.get_version(f"{topic}-value", options.reader_version).schema
        keys, values = AvroDeserializer(registry), AvroDeserializer(registry, reader)
        for message in messages(consumer, topic):
            headers = dict(message.headers() or [])
            record: dict[str, Any] = {
                "topic": topic,
                "headers": {name: text.decode() for name, text in headers.items() if isinstance(text, bytes)},
                "schemas": {},
            }
            for part, data, decode in [
                (MessageField.KEY, message.key(), keys),
                (MessageField.VALUE, message.value(), values),
            ]:
                record[part.value] = as_json(decode(data, SerializationContext(topic, part)), options.unscaled_decimals)
                schema = registry.get_schema(int.from_bytes(data[1:5], "big")).schema_str if data else None
                record["schemas"][part.value] = schema and json.loads(schema)
            print(json.dumps(record))
    consumer.close()


if __name__ == "__main__":
    main()
