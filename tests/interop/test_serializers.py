"""Avro and Protobuf, both ways, with Confluent's serializers. Those use fastavro and Google's protobuf."""

import json
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from conftest import plait
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, struct_pb2, timestamp_pb2
from google.type import date_pb2, money_pb2, timeofday_pb2
from grpc_tools import protoc

KEY, VALUE = MessageField.KEY, MessageField.VALUE
TOKEN = "123e4567-e89b-12d3-a456-426614174000"
SINK = f"""
CREATE TABLE t (id BIGINT PRIMARY KEY, yes BOOLEAN, small INT, share DOUBLE, total DECIMAL(10,2), exact NUMERIC,
  note VARCHAR, blob BYTEA, token UUID, day DATE, noon TIME, at TIMESTAMP, zoned TIMESTAMPTZ, took INTERVAL,
  sizes INT[], place STRUCT<city VARCHAR>);
CREATE SINK out WITH (OPTIONS, key = 'id') AS FROM t;
INSERT INTO t VALUES (-9223372036854775808, false, -1, 0.1, -1.29, 1280.5, 'é', '\\x00ff', '{TOKEN}', '1969-12-31',
  '12:00:00.000001', '1969-12-31 23:59:59.5', '2024-03-15 12:00+01', '14 months -3 days 01:00:00.25', ARRAY[1, -2], ROW('Oslo'));
WAIT; INSERT INTO t (id) VALUES (0); WAIT; DELETE FROM t WHERE id = 0; WAIT
"""


def written(topic, registry_url, format_):
    plait(SINK.replace("OPTIONS", f"{topic.options}, format = '{format_}', schema_registry = '{registry_url}'"))
    return topic.messages()


def compiled(folder, name, **files):
    """The class of a message, by protoc. The files may import the types that Confluent's registry has built in."""
    known = descriptor_pb2.FileDescriptorSet()
    for module in (
        descriptor_pb2,
        timestamp_pb2,
        struct_pb2,
        date_pb2,
        timeofday_pb2,
        money_pb2,
        meta_pb2,
        decimal_pb2,
    ):
        module.DESCRIPTOR.CopyToProto(known.file.add())
    (folder / "known").write_bytes(known.SerializeToString())
    for stem, text in files.items():
        (folder / f"{stem}.proto").write_text(text)
    flags = [f"-I{folder}", f"--descriptor_set_in={folder}/known", f"-o{folder}/all", "--include_imports"]
    assert protoc.main(["protoc", *flags, *(f"{stem}.proto" for stem in files)]) == 0
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((folder / "all").read_bytes()).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def test_confluents_deserializer_reads_plaits_avro(topic, registry, registry_url):
    read = AvroDeserializer(registry)
    messages = written(topic, registry_url, "avro")
    keys = [read(message.key(), SerializationContext(topic.name, KEY)) for message in messages]
    full, nulls, tombstone = (read(message.value(), SerializationContext(topic.name, VALUE)) for message in messages)
    assert keys == [{"id": -(2**63)}, {"id": 0}, {"id": 0}]
    assert full == {
        "id": -(2**63),
        "yes": False,
        "small": -1,
        "share": 0.1,
        "total": Decimal("-1.29"),
        "exact": Decimal("1280.5"),
        "note": "é",
        "blob": b"\x00\xff",
        "token": uuid.UUID(TOKEN),
        "day": date(1969, 12, 31),
        "noon": time(12, 0, 0, 1),
        "at": datetime(1969, 12, 31, 23, 59, 59, 500_000),
        "zoned": datetime(2024, 3, 15, 11, tzinfo=UTC),
        "took": "P1Y2M-3DT1H0M0.25S",
        "sizes": [1, -2],
        "place": {"city": "Oslo"},
    }
    assert (nulls, tombstone) == ({**dict.fromkeys(full), "id": 0}, None)


def test_confluents_deserializer_reads_plaits_protobuf(topic, registry, registry_url, tmp_path):
    messages = written(topic, registry_url, "protobuf")

    def read(part, name, framed):
        schema = registry.get_latest_version(f"{topic.name}-{part.value}").schema.schema_str
        message = ProtobufDeserializer(compiled(tmp_path, name, own=schema))(
            framed, SerializationContext(topic.name, part)
        )
        return json_format.MessageToDict(message, preserving_proto_field_name=True)

    assert read(KEY, "plait.Key", messages[2].key()) == {"id": "0"}
    assert read(VALUE, "plait.Value", messages[0].value()) == {
        "id": str(-(2**63)),
        "yes": False,
        "small": -1,
        "share": 0.1,
        "total": {"value": "/38=", "precision": 10, "scale": 2},
        "exact": {"value": "MgU=", "scale": 1},
        "note": "é",
        "blob": "AP8=",
        "token": TOKEN,
        "day": {"year": 1969, "month": 12, "day": 31},
        "noon": {"hours": 12, "nanos": 1000},
        "at": "1969-12-31T23:59:59.500Z",
        "zoned": "2024-03-15T11:00:00Z",
        "took": "P1Y2M-3DT1H0M0.25S",
        "sizes": [1, -2],
        "place": {"city": "Oslo"},
    }
    assert (read(VALUE, "plait.Value", messages[1].value()), messages[2].value()) == ({"id": "0"}, None)


def test_plait_reads_confluents_protobuf(topic, registry, registry_url, tmp_path):
    line = 'syntax = "proto3"; package lib; message Line { string sku = 1; sint32 n = 2; }'
    shop = """syntax = "proto3"; package shop;
        import "line.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/struct.proto";
        import "google/type/money.proto";
        message Other {}
        message Events {
          map<string, string> labels = 1;
          message Order { fixed64 id = 1; repeated lib.Line lines = 2; google.protobuf.Timestamp at = 3;
            google.protobuf.Struct extra = 4; google.type.Money total = 5; map<int32, float> rates = 6; }
        }"""
    order = compiled(tmp_path, "shop.Events.Order", line=line, shop=shop)
    fields = {
        "id": str(2**64 - 1),
        "lines": [{"sku": "a", "n": -1}, {}],
        "at": "2024-03-15T12:00:00.000001Z",
        "extra": {"b": [1, 1.5, None]},
        "total": {"currency_code": "NOK", "units": 7},
        "rates": {"3": 0.5},
    }
    messages = []
    for settings in ({}, {"schema.id.serializer": header_schema_id_serializer}):
        context = SerializationContext(topic.name, VALUE, [])
        value = ProtobufSerializer(order, registry, settings)(json_format.ParseDict(fields, order()), context)
        messages.append({"value": value, "headers": context.headers})
    topic.send(messages)
    expected = {
        **fields,
        "id": 2**64 - 1,
        "lines": [{"sku": "a", "n": -1}, {"sku": "", "n": 0}],
        "total": {"currency_code": "NOK", "units": 7, "nanos": 0},
        "rates": '{"3":0.5}',
    }
    options = f"{topic.options}, format = 'protobuf', schema_registry = '{registry_url}'"
    assert plait(f"CREATE TABLE t WITH ({options}); FROM t") == [expected, expected]


def test_plait_reads_change_events_in_confluents_avro(topic, registry, registry_url):
    def record(name, **fields):
        return {"type": "record", "name": name, "fields": [{"name": own, "type": kind} for own, kind in fields.items()]}

    total = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
    at = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    row = record("Value", id="int", total=["null", total], at=at)
    envelope = record("Envelope", before=["null", row], after=["null", "Value"], op="string")
    write_key, write_value = (AvroSerializer(registry, json.dumps(own)) for own in (record("Key", id="int"), envelope))

    def event(op, id_, total):
        after = total and {"id": id_, "total": Decimal(total), "at": -1}
        value = write_value({"before": None, "after": after, "op": op}, SerializationContext(topic.name, VALUE))
        return {"key": write_key({"id": id_}, SerializationContext(topic.name, KEY)), "value": value}

    topic.send([event("r", 1, "1.00"), event("c", 2, "2.00"), event("u", 1, "-12.34"), event("d", 2, None)])
    options = f"{topic.options}, format = 'debezium-avro', schema_registry = '{registry_url}'"
    assert plait(f"CREATE TABLE t WITH ({options}); FROM t") == [
        {"id": 1, "total": -12.34, "at": "1969-12-31T23:59:59.999999"}
    ]
