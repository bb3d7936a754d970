"""What no driver would send, and what only some do, over a bare socket."""

import random
import socket
import struct

from conftest import eventually


def message(kind, body=b""):
    return kind + struct.pack("!i", len(body) + 4) + body


def parse(sql, *types):
    return message(b"P", b"\0" + sql + b"\0" + struct.pack(f"!h{len(types)}i", len(types), *types))


def bind(*binary_values):
    values = b"".join(struct.pack("!i", len(value)) + value for value in binary_values)
    return message(b"B", b"\0\0" + struct.pack("!hhh", 1, 1, len(binary_values)) + values + b"\0\0")


def execute(rows=0):
    return message(b"E", b"\0" + struct.pack("!i", rows))


SYNC, FLUSH = message(b"S"), message(b"H")


class Bare:
    def __init__(self, server, version=(3, 0)):
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=60)
        self.input = self.socket.makefile("rb")
        if version:
            self.greeting = self.ask(message(b"", struct.pack("!hh", *version) + b"user\0test\0\0"))

    def ask(self, request, last="Z"):
        """The kinds of the answers, with an error's code in place of its kind."""
        self.socket.sendall(request)
        answers = []
        while last not in answers and (head := self.input.read(5)):
            kind, body = chr(head[0]), self.input.read(struct.unpack("!i", head[1:])[0] - 4)
            if kind == "K":
                self.key = body
            answers.append(body.split(b"\0C")[1][:5].decode() if kind == "E" else kind)
        return answers


def test_a_portal_is_suspended_and_goes_on(server, db):
    client = Bare(server)
    start = parse(b"VALUES (1), (2), (3)") + bind()
    assert "".join(client.ask(start + execute(2) + execute(2) + SYNC)) == "12DDsDCZ"
    db.execute("CREATE STREAM s (n INT)")
    client.ask(parse(b"SELECT * FROM s") + bind() + message(b"D", b"P\0") + FLUSH, last="T")
    db.execute("INSERT INTO s VALUES (1)")
    assert client.ask(execute(100) + FLUSH, last="s") == ["D", "s"]


def test_mistakes_are_refused_and_the_connection_goes_on(server):
    client = Bare(server)
    for request, answers in [
        (message(b"Q", b"SELECT '\xff'\0"), ["22021"]),
        (message(b"Q", b" -- nothing\0"), ["I"]),
        (parse(b"SELECT 1; SELECT 2") + bind() + execute() + SYNC, ["42601"]),
        (parse(b"SELECT $0") + SYNC, ["42P02"]),
        (parse(b"SELECT $1") + bind() + execute() + SYNC, ["1", "08P01"]),
        (parse(b"SELECT $1", 23) + bind(b"\0") + SYNC, ["1", "22P03"]),
        (execute() + SYNC, ["34000"]),
    ]:
        assert client.ask(request) == [*answers, "Z"]


def test_a_message_over_the_limit_is_refused_before_it_is_read(server):
    assert Bare(server).ask(b"Q" + struct.pack("!i", (16 << 20) + 5)) == ["54000"]
    assert Bare(server, version=None).ask(struct.pack("!i", 10_005)) == ["54000"]
    assert Bare(server).ask(b"Q" + struct.pack("!i", 3)) == ["08P01"]


def test_a_newer_client_is_told_the_version(server):
    assert Bare(server, (3, 2)).greeting[:2] == ["v", "R"]
    assert Bare(server, (2, 0)).greeting == ["08P01"]


def test_a_cancel_needs_the_right_secret(server, db):
    db.execute("CREATE STREAM s (n INT)")
    client = Bare(server)
    client.ask(message(b"Q", b"SELECT * FROM s\0"), last="N")

    def cancel(key):
        assert Bare(server, version=None).ask(message(b"", struct.pack("!i", 80877102) + key)) == []

    cancel(client.key[:-1] + bytes([client.key[-1] ^ 1]))
    db.execute("INSERT INTO s VALUES (1)")
    assert client.ask(b"", last="D") == ["D"]
    cancel(client.key)
    assert client.ask(b"") == ["57014", "Z"]


def test_a_connection_that_never_logs_in_is_closed(server):
    assert Bare(server, version=None).ask(b"\0") == ["08P01"]


def test_no_bytes_make_it_panic(server, db):
    generator = random.Random(1)
    client, types = Bare(server), [16, 17, 21, 700, 701, 1007, 1009, 1082, 1083, 1114, 1184, 1186, 1231, 1700, 2950]
    for _ in range(600):
        value = bytes(generator.choices([0, 0, 0, 1, 127, 128, 255], k=generator.choice([0, 1, 4, 8, 10, 12, 16, 28])))
        answers = client.ask(parse(b"SELECT $1", generator.choice(types)) + bind(value) + execute() + SYNC)
        assert answers[-1] == "Z" and "XX000" not in answers, value
    sound = (
        parse(b"SELECT $1", 1700) + bind(bytes(8)) + message(b"D", b"P\0") + execute(1) + message(b"C", b"S\0") + SYNC
    )
    for _ in range(200):
        client, broken = Bare(server), bytearray(sound)
        broken[generator.randrange(len(broken))] = generator.choice([0, 1, 127, 255])
        client.socket.sendall(broken)
        client.socket.shutdown(socket.SHUT_WR)
        client.input.read()
    eventually(lambda: server.metric("connections") == 1)
    assert server.metric("errors_total", sqlstate="XX000") is None
    assert db.execute("SELECT 1").fetchone() == (1,)
