"""Topics, a small schema registry, and plait's shell. scripts/kafka-interop runs these tests."""

import json
import os
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient

BROKERS = os.environ["BROKERS"]


def plait(sql):
    """The rows that the statements print."""
    command = [os.environ["PLAIT"], "--workers", "2", "--format", "json", "-c", sql]
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


class Topic:
    def __init__(self, prefix="interop"):
        self.name = f"{prefix}_{uuid.uuid4().hex[:12]}"
        self.options = f"brokers = '{BROKERS}', topic = '{self.name}'"
        admin = AdminClient({"bootstrap.servers": BROKERS})
        admin.create_topics([NewTopic(self.name, 1)])[self.name].result(60)

    def send(self, messages):
        producer = Producer({"bootstrap.servers": BROKERS})
        for message in messages:
            producer.produce(self.name, **message)
        assert producer.flush(60) == 0

    def messages(self):
        consumer = Consumer({"bootstrap.servers": BROKERS, "group.id": self.name, "enable.partition.eof": True})
        consumer.assign([TopicPartition(self.name, 0, OFFSET_BEGINNING)])
        messages = []
        while not (message := consumer.poll(60)).error():
            messages.append(message)
        consumer.close()
        return messages


@pytest.fixture
def topic():
    return Topic()


class Registry(BaseHTTPRequestHandler):
    """Keeps schemas as they are given, and finds any compatible."""

    def log_message(self, *_):
        pass

    def answer(self, found):
        body = json.dumps(found or {"error_code": 40403, "message": "Schema not found"}).encode()
        self.send_response(200 if found else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def parts(self):
        return [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]

    def find(self, **wanted):
        return next((own for own in reversed(self.server.schemas) if wanted.items() <= own.items()), None)

    def do_GET(self):
        match self.parts():
            case ["schemas", "ids", number]:
                self.answer(self.find(id=int(number)))
            case ["schemas", "guids", guid]:
                self.answer(self.find(guid=guid))
            case ["subjects", subject, "versions", "latest"]:
                self.answer(self.find(subject=subject))
            case ["subjects", subject, "versions", version]:
                self.answer(self.find(subject=subject, version=int(version)))
            case _:
                self.answer(None)

    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        _, subject, *registers = self.parts()
        if registers and not self.find(subject=subject, schema=schema["schema"]):
            version = 1 + sum(own["subject"] == subject for own in self.server.schemas)
            names = {"subject": subject, "version": version, "id": len(self.server.schemas) + 1}
            self.server.schemas.append({**schema, **names, "guid": str(uuid.uuid4())})
        self.answer(self.find(subject=subject, schema=schema["schema"]))


@pytest.fixture
def registry_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.schemas = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def registry(registry_url, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return SchemaRegistryClient({"url": registry_url})
