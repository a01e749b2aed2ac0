"""Confluent's registry client and serializers. See tests/compat/schemas.rs for the verbs."""

import json
import sys
import time

from confluent_kafka import Consumer
from confluent_kafka.schema_registry import (
    ConfigCompatibilityLevel,
    Schema,
    SchemaRegistryClient,
    ServerConfig,
    avro,
    json_schema,
    protobuf,
)
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    json_format,
    message_factory,
    text_format,
    timestamp_pb2,
)

FILES = [
    """name: "python/address.proto" package: "shop" syntax: "proto3"
    message_type { name: "Address" field { name: "city" number: 1 type: TYPE_STRING } }""",
    """name: "order.proto" package: "shop" syntax: "proto3"
    dependency: ["python/address.proto", "google/protobuf/timestamp.proto"]
    message_type {
        name: "Order"
        field { name: "customer" number: 1 type: TYPE_STRING }
        field { name: "address" number: 2 type: TYPE_MESSAGE type_name: ".shop.Address" }
        field { name: "at" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
    }""",
]
FORMATS = ["AVRO", "PROTOBUF", "JSON"]

pool = descriptor_pool.DescriptorPool()
pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
for text in FILES:
    pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
Order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))

url, login, verb, *rest = sys.argv[1:]
client = SchemaRegistryClient({"url": url} | ({"basic.auth.user.info": login} if login else {}))


def schema(form, kind):
    fields = [{"name": "customer", "type": kind}]
    texts = {
        "AVRO": json.dumps({"type": "record", "name": "Order", "fields": fields}),
        "PROTOBUF": f"package shop; message Order {{ optional {kind} customer = 1; }}",
        "JSON": json.dumps({"title": "Order", "properties": {"customer": {"type": kind}}}),
    }
    return Schema(texts[form], form)


def context(topic):
    return SerializationContext(topic, MessageField.VALUE)


def readers():
    return [
        avro.AvroDeserializer(client),
        protobuf.ProtobufDeserializer(Order, {}, client),
        json_schema.JSONDeserializer(None, schema_registry_client=client),
    ]


def write():
    order = {"customer": "ann"}
    writers = [
        (avro.AvroSerializer(client, schema("AVRO", "string")), order),
        (protobuf.ProtobufSerializer(Order, client), Order(address={"city": "Oslo"}, **order)),
        (json_schema.JSONSerializer(schema("JSON", "string"), client), order),
    ]
    for form, (serialize, value) in zip(FORMATS, writers):
        print(serialize(value, context(f"python-{form}")).hex())


def read():
    for at, text in enumerate(rest):
        order = readers()[at % 3](bytes.fromhex(text), context(f"python-{FORMATS[at % 3]}"))
        assert (order.customer if at % 3 == 1 else order["customer"]) == "ann"


def fails(code, call, *arguments):
    try:
        call(*arguments)
    except SchemaRegistryError as error:
        assert error.error_code == code, error
    else:
        raise AssertionError(f"expected error {code}")


def finish():
    for form, kind in zip(FORMATS, ["boolean", "bool", "boolean"]):
        subject, changed = f"python-{form}-value", schema(form, kind)
        first = client.get_latest_version(subject)
        assert client.lookup_schema(subject, first.schema).schema_id == first.schema_id
        assert client.get_schema_by_guid(first.guid).schema_type == form
        assert client.test_compatibility(subject, first.schema)
        assert not client.test_compatibility(subject, changed)
        fails(409, client.register_schema, subject, changed)
        client.set_config(subject, ServerConfig(compatibility=ConfigCompatibilityLevel.NONE))
        assert client.get_compatibility(subject) == "NONE"
        assert client.register_schema(subject, changed) > first.schema_id
        assert client.get_versions(subject) == [1, 2]
        assert client.delete_version(subject, 1) == 1
        assert client.delete_subject(subject) == [2]
        assert subject not in client.get_subjects()
        fails(40401, client.get_versions, subject)


def decode():
    """Prints the seconds that it takes to turn so many records of a topic into lines of JSON."""
    bootstrap, topic, form, count = rest
    settings = {"group.id": str(time.time()), "auto.offset.reset": "earliest"}
    consumer = Consumer({"bootstrap.servers": bootstrap, **settings})
    consumer.subscribe([topic])
    values = []
    while len(values) < int(count):
        values += [it.value() for it in consumer.consume(10_000, 0.1)]
    deserialize, where, began = readers()[FORMATS.index(form)], context(topic), time.monotonic()
    for value in values:
        order = deserialize(value, where)
        json.dumps(json_format.MessageToDict(order) if form == "PROTOBUF" else order)
    print(time.monotonic() - began)


{"write": write, "read": read, "finish": finish, "decode": decode}[verb]()
