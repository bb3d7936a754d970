"""COPY to and from a client. The same bytes go to plait and to PostgreSQL, and must fare alike."""

import random
import struct
import subprocess

import psycopg
import pytest
from conftest import refusal
from test_protocol import SYNC, Bare, bind, execute, message, parse

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, a TEXT, b VARCHAR(5) DEFAULT 'usual')"
HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)


def copy_in(connection, sql, data, step=1 << 20):
    cursor = connection.cursor()
    with cursor.copy(sql) as copy:
        for start in range(0, len(data), step):
            copy.write(data[start : start + step])
    return cursor.rowcount


def copy_out(connection, sql):
    with connection.cursor().copy(sql) as copy:
        return [bytes(row) for row in copy]


def loaded(connection, clauses, data):
    try:
        count = copy_in(connection, f"COPY {clauses}", data)
    except psycopg.Error as error:
        count = error.sqlstate
    return count, sorted(connection.execute("DELETE FROM t RETURNING *").fetchall(), key=repr)


def binary_row(*fields):
    values = (struct.pack("!i", -1) if field is None else struct.pack("!i", len(field)) + field for field in fields)
    return struct.pack("!h", len(fields)) + b"".join(values)


ROW = binary_row(b"\0\0\0\1", b"x", None)
LOADS = [
    ("t FROM STDIN", b""),
    ("t FROM STDIN", b"1\tx\ty\n2\t\\N\t\n3\t\\\\N\tz"),
    ("t FROM STDIN", b"1\t\\b\\f\\n\\r\\t\\v\\q\\\t\\\n\t\\101\\x41\\x4g\\xz\n2\t\\303\\251\t\xc3\xa9\n"),
    ("t FROM STDIN", b"1\tx\ty\r\n2\tx\ty\r\n\\.\r\nignored"),
    ("t FROM STDIN", b"1\tx\ty\r2\tx\ty\r"),
    ("t FROM STDIN", b"1\tx\ty\n2\tx\ty\r\n"),
    ("t FROM STDIN", b"1\tx\\.z\ty\n"),
    ("t FROM STDIN", b"1\tx\n"),
    ("t FROM STDIN", b"1\tx\ty\tz\n"),
    ("t FROM STDIN", b"1\tx\ty\nten\tx\ty\n3\n"),
    ("t FROM STDIN", b"99999999999\tx\ty\n"),
    ("t FROM STDIN", b"1\tx\ttoo long\n"),
    ("t FROM STDIN", b"\\N\tx\ty\n"),
    ("t FROM STDIN", b"1\tx\ty\n1\tx\ty\n"),
    ("t FROM STDIN", b"1\t\xff\ty\n"),
    ("t FROM STDIN", b"1\t\\0\ty\n"),
    ("t (a, id) FROM STDIN", b"x\t 1 \n"),
    ("t (id, id) FROM STDIN", b"1\t1\n"),
    ("t (nothing) FROM STDIN", b"1\n"),
    ("nothing FROM STDIN", b"1\n"),
    ("t FROM STDIN WITH DELIMITER AS '|' NULL AS 'nil'", b"1|nil|\\|\n"),
    ("t FROM STDIN USING DELIMITERS ',' WITH NULL ''", b"1,,x\n"),
    ("t FROM STDIN (DELIMITER E'\\x01', HEADER, ENCODING 'UTF8')", b"any\n1\x01x\x01y\n"),
    ("t FROM STDIN CSV", b'1,,""\n2,"a,""b""\r\nc",x"y,"z\n3, x ,"\\."\n\\.\n4,,\n'),
    ("t FROM STDIN CSV", b'1,"open,\n2,,\n'),
    ("t FROM STDIN CSV", b"1,,\n\n"),
    ("t FROM STDIN WITH CSV HEADER QUOTE AS '''' ESCAPE '\\'", b"id\n1,'it\\'s \\\\ \\x','a''b'\n"),
    ("t FROM STDIN CSV FORCE NOT NULL a FORCE NULL a, b", b'1,,""\n2,"",\n'),
    ("t FROM STDIN (FORMAT csv, NULL 'NA', FORCE_NOT_NULL (a), FORCE_NULL (b))", b'1,NA,"NA"\n2,,\n'),
    ("t FROM STDIN (FORMAT 'csv', HEADER match)", b'id,"a",b\n1,x,y\n'),
    ("t FROM STDIN (FORMAT csv, HEADER match)", b"id,b,a\n1,x,y\n"),
    ("t FROM STDIN (FORMAT csv, HEADER false, DELIMITER ';')", b"1;x,y;z\n"),
    ("t FROM STDIN (FORMAT csv, FORCE_NULL (nothing))", b""),
    ("t FROM STDIN (FORMAT csv, DELIMITER '\"')", b""),
    ("t FROM STDIN (FORMAT csv, FORMAT csv)", b""),
    ("t FROM STDIN (FORMAT xml)", b""),
    ("t FROM STDIN (QUOTE '\"')", b""),
    ("t FROM STDIN (DELIMITER 'n')", b""),
    ("t FROM STDIN (COLOUR red)", b""),
    ("t FROM STDIN (FORMAT binary)", HEADER + ROW + b"\xff\xff"),
    ("t FROM STDIN WITH BINARY", HEADER[:-4] + b"\0\0\0\2ab" + ROW),
    ("BINARY t (id) FROM STDIN", HEADER + binary_row(b"\0\0\0\1") + b"\xff\xff"),
    ("t FROM STDIN BINARY", b"1\tx\ty and more text\n"),
    ("t FROM STDIN BINARY", HEADER[:-8] + b"\0\2\0\0" + bytes(4)),
    ("t FROM STDIN BINARY", HEADER + ROW[:-2]),
    ("t FROM STDIN BINARY", HEADER + ROW + b"\xff\xffx"),
    ("t FROM STDIN BINARY", HEADER + binary_row(b"\0\0\0\1")),
    ("t FROM STDIN BINARY", HEADER + binary_row(bytes(8), None, None)),
    ("t FROM STDIN BINARY", HEADER + b"\0\3\xff\xff\xff\xfe"),
]


def test_loads(db, postgres):
    for connection in (db, postgres):
        connection.execute(TABLE)
    assert [(load, loaded(db, *load)) for load in LOADS] == [(load, loaded(postgres, *load)) for load in LOADS]


@pytest.mark.parametrize("options", ["", "CSV", "CSV ESCAPE '\\' NULL 'a'"])
def test_random_text_is_read_alike(db, postgres, options):
    rng = random.Random(options)
    for connection in (db, postgres):
        connection.execute("CREATE TABLE t (a TEXT)")
    for _ in range(300):
        data = "".join(rng.choices('\\\\""\n\n\t,aN1xé', k=rng.randrange(10))).encode()
        clauses = f"t FROM STDIN {options}"
        assert loaded(db, clauses, data) == loaded(postgres, clauses, data), data


EVERY_TYPE = {
    "BOOLEAN": "true",
    "SMALLINT": "-32768",
    "BIGINT": "9007199254740993",
    "REAL": "1.5",
    "DOUBLE PRECISION": "-Infinity",
    "DECIMAL(10,2)": "-12.345",
    "NUMERIC": "0.000123",
    "TEXT": 'tab\t "quote", back\\slash\nand é',
    "BYTEA": "\\x00ff5c",
    "UUID": "123e4567-e89b-12d3-a456-426614174000",
    "DATE": "0044-03-15 BC",
    "TIME": "23:59:59.999999",
    "TIMESTAMP": "infinity",
    "TIMESTAMPTZ": "2024-03-15 12:00:00.5+02",
    "INTERVAL": "1 year 2 days -00:00:03",
    "JSON": '{"b": 1,  "a": [null]}',
    "JSONB": '{"b": 1,  "a": [null]}',
    "INT[]": "{1,NULL}",
    "TEXT[]": '{"a b",""}',
}
FORMATS = ["", "BINARY", "CSV HEADER", "(FORMAT csv, QUOTE '''', ESCAPE '\\', FORCE_QUOTE *)", "CSV FORCE QUOTE c0, c7"]


def test_every_type_goes_out_and_comes_in(db, postgres):
    columns = ", ".join(f"c{at} {kind}" for at, kind in enumerate(EVERY_TYPE))
    for connection in (db, postgres):
        connection.execute(f"CREATE TABLE t (id INT, {columns})")
        with connection.cursor().copy("COPY t FROM STDIN") as copy:
            copy.write_row([1, *EVERY_TYPE.values()])
            copy.write_row([2, *[None] * len(EVERY_TYPE)])
    for options in FORMATS:
        for source in ["(SELECT * FROM t ORDER BY id)", "(SELECT * FROM t WHERE false)", "t (c7, c0)"]:
            sql = f"COPY {source} TO STDOUT {options}"
            assert copy_out(db, sql) == copy_out(postgres, sql), sql
    for options in FORMATS[:3]:
        sql = f"COPY (SELECT * FROM t ORDER BY id) TO STDOUT {options}"
        db.execute("TRUNCATE t")
        assert copy_in(db, f"COPY t FROM STDIN {options}", b"".join(copy_out(postgres, sql))) == 2
        assert copy_out(db, sql) == copy_out(postgres, sql)


@pytest.mark.parametrize("options", FORMATS[:3])
def test_plaits_own_types_come_back_as_they_went_out(db, options):
    columns = "tiny TINYINT, point STRUCT<x INT, name TEXT, raw BYTEA>, lists INT[][]"
    db.execute(
        f"CREATE TABLE t ({columns}); CREATE STREAM s ({columns}); CREATE MATERIALIZED VIEW v AS SELECT * FROM s"
    )
    copy_in(
        db, "COPY t FROM STDIN", b'-7\t{"x": 1, "name": "a, b", "raw": "\\\\\\\\x01"}\t[[1], [2, 3]]\n\\N\t\\N\t\\N\n'
    )
    assert db.execute("SELECT point.name, point.raw, lists FROM t WHERE tiny = -7").fetchone() == (
        "a, b",
        b"\1",
        [[1], [2, 3]],
    )
    assert copy_in(db, f"COPY s FROM STDIN {options}", b"".join(copy_out(db, f"COPY t TO STDOUT {options}"))) == 2
    assert copy_out(db, "COPY v TO STDOUT") == copy_out(db, "COPY t TO STDOUT")


@pytest.mark.parametrize("options", FORMATS[:3])
def test_much_data_can_be_cut_anywhere(db, postgres, options):
    for connection in (db, postgres):
        connection.execute(TABLE)
    postgres.execute(
        """INSERT INTO t SELECT n, repeat(E'é"\\r\\n\\\\', n % 40 + n / 30000 * 500000) FROM generate_series(1, 30000) n"""
    )
    sql = f"COPY (SELECT * FROM t ORDER BY id) TO STDOUT {options}"
    rows = copy_out(postgres, sql)
    assert copy_in(db, f"COPY t FROM STDIN {options}", b"".join(rows), step=4999) == 30000
    assert copy_out(db, sql) == rows


def test_an_error_names_its_line_and_nothing_is_kept(db):
    db.execute(TABLE)
    lines = [b'0,"two\nlines",\n', *(b"%d,x,y\n" % n for n in range(1, 20_000))]
    lines[15_000], lines[15_500] = b"oops,x,y\n", b"1\n"
    with pytest.raises(psycopg.errors.InvalidTextRepresentation, match="COPY t, line 15002: column `id`: 'oops'"):
        copy_in(db, "COPY t FROM STDIN CSV", b"".join(lines))
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="line 1: the row is over 64 MB"):
        copy_in(db, "COPY t FROM STDIN CSV", b'1,"' + bytes(66 << 20))
    with pytest.raises(KeyError), db.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write_row([1, "x", "y"])
        raise KeyError
    assert db.execute("SELECT count(*) FROM t").fetchone() == (0,)
    assert refusal(db, "COPY t FROM 'file'").sqlstate == "0A000"


def test_a_copy_is_part_of_its_transaction_and_holds_up_nobody_while_it_waits(server, db):
    db.execute(TABLE)
    other = server.connect()
    with db.transaction():
        with db.cursor().copy("COPY t (id) FROM STDIN") as copy:
            copy.write_row([1])
            other.execute("INSERT INTO t (id) VALUES (2)")
        with pytest.raises(psycopg.errors.UniqueViolation), db.transaction():
            copy_in(db, "COPY t (id) FROM STDIN", b"3\n1\n")
        assert other.execute("SELECT sum(id) FROM t").fetchone() == (2,)
    assert other.execute("SELECT sum(id) FROM t").fetchone() == (3,)
    db.execute("BEGIN READ ONLY")
    assert refusal(db, "COPY t FROM STDIN").sqlstate == "25006"


def test_a_copy_that_does_not_fit_in_memory_fails(serve):
    db = serve("--in-memory", "--memory-limit", "64MB").connect()
    db.execute("CREATE TABLE t (a TEXT)")
    with pytest.raises(psycopg.errors.OutOfMemory):
        copy_in(db, "COPY t FROM STDIN", (b"x" * 9999 + b"\n") * 10_000)
    assert copy_in(db, "COPY t FROM STDIN", b"x\n") == 1


def test_the_extended_protocol_a_pause_and_a_timeout(server, db):
    db.execute("CREATE TABLE t (n INT)")
    client = Bare(server)
    start = parse(b"COPY t FROM STDIN") + bind() + message(b"D", b"P\0") + execute() + SYNC
    done = message(b"c") + SYNC
    assert client.ask(start, last="G") == ["1", "2", "n", "G"]
    assert client.ask(message(b"d", b"1\r") + message(b"d", b"\n2\r\n") + done) == ["C", "Z"]
    client.ask(start, last="G")
    assert client.ask(message(b"d", b"3\nx\n"), last="22P02") == ["22P02"]
    assert client.ask(message(b"d", b"4\n") + done) == ["Z"]
    client.ask(message(b"Q", b"SET statement_timeout = 500\0"))
    assert client.ask(message(b"Q", b"COPY t FROM STDIN\0") + message(b"d", b"5\n"))[-2:] == ["57014", "Z"]
    assert client.ask(message(b"d", b"6\n") + done) == ["Z"]
    assert db.execute("SELECT sum(n) FROM t").fetchone() == (3,)


def test_psql_copies_from_a_script_and_from_a_file(server, tmp_path):
    (tmp_path / "rows.csv").write_text('id,a\n2,"x\ny"\n')
    script = f"{TABLE};\nCOPY t FROM stdin;\n1\tx\ty\n\\.\n\\copy t (id, a) from '{tmp_path}/rows.csv' csv header\n"
    script += "COPY (SELECT * FROM t ORDER BY id) TO STDOUT;"
    done = subprocess.run(server.psql_command(), input=script, check=True, capture_output=True, text=True, timeout=60)
    assert done.stdout == "CREATE TABLE\nCOPY 1\nCOPY 1\n1\tx\ty\n2\tx\\ny\tusual\n"
