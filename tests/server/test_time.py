"""What a client is told of rows that were late."""


def listening(server):
    db, notices = server.connect(), []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    return db, notices


def test_only_the_client_that_inserted_a_late_row_is_told(server):
    (writer, told), (other, overheard) = listening(server), listening(server)
    writer.execute("CREATE STREAM s (ts TIMESTAMP, WATERMARK FOR ts AS ts)")
    writer.execute("CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM s")
    minutes = "TUMBLE(s, ts, INTERVAL '1' MINUTE)"
    writer.execute(f"CREATE MATERIALIZED VIEW counts AS SELECT count(*) FROM {minutes} GROUP BY window_start")
    other.execute("INSERT INTO s VALUES ('2024-05-01 10:05:30')")
    writer.execute("INSERT INTO s VALUES ('2024-05-01 10:05:10')")
    assert told == []

    for _ in range(2):
        writer.execute("INSERT INTO s VALUES ('2024-05-01 10:05:20'), ('2024-05-01 10:00:00')")
        assert told.pop() == (
            "materialized view `counts`: dropped 1 late row (see plait.errors): s, row 2 of an INSERT: "
            "its time, 2024-05-01 10:00:00, is behind the watermark, 2024-05-01 10:05:30"
        )
    assert other.execute("SELECT * FROM total").fetchall() == [(6,)]
    assert told == overheard == []
