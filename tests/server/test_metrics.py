import html
import json
import socket
import subprocess
import urllib.error

import pytest
from conftest import eventually, numbers, refusal

NAME = '<img src=x onerror="document.title=1">\\'


@pytest.fixture
def busy(serve):
    server = serve("--data-dir", "data")
    quoted = '"' + NAME.replace('"', '""') + '"'
    server.connect().execute(f"""
        SET reorder_cycle_rows = 500; SET checkpoint_interval = '100ms';
        CREATE STREAM events (a BIGINT, b BIGINT, at TIMESTAMP, WATERMARK FOR at AS at - INTERVAL '1' SECOND);
        CREATE TABLE many AS SELECT n AS a FROM ({numbers(3)});
        CREATE TABLE few AS SELECT n AS b FROM ({numbers(1)});
        CREATE MATERIALIZED VIEW {quoted} AS
            SELECT count(*) FROM events JOIN many USING (a) JOIN few AS "<b>few</b>" USING (b);
        CREATE MATERIALIZED VIEW daily AS SELECT count(*) FROM TUMBLE(events, at, INTERVAL '1' DAY) GROUP BY window_id;
        CREATE MATERIALIZED VIEW broken AS SELECT CAST('<i>' || a AS INT) FROM events;
        {"INSERT INTO events SELECT a, a, TIMESTAMP '2020-01-01 00:00:01' FROM many; SELECT 1;" * 10}
        INSERT INTO events VALUES (0, 0, TIMESTAMP '2019-01-01 00:00:00')""")
    return server


def test_metrics_say_how_queries_and_clients_stand(busy):
    refusal(busy.connect(), "SELECT * FROM nowhere")
    assert busy.metric("errors_total", sqlstate="42P01") == 1
    assert busy.metric("connections") == 2
    assert busy.metric("query_bad_rows", query="broken") == 10_001
    expected = {"failed": 0, "bad_rows": 0, "input_rows_total": 11_011, "result_rows": 1, "late_rows_total": 0}
    expected["watermark_seconds"] = 1_577_836_800
    assert {name: busy.metric(f"query_{name}", query=NAME) for name in expected} == expected
    assert busy.metric("query_late_rows_total", query="daily") == 1
    assert busy.metric("query_state_bytes", query=NAME) > 0
    assert busy.metric("join_lookups_total", query=NAME) > 10_000
    assert busy.metric("join_reorders_total", query=NAME) >= 1
    eventually(lambda: busy.metric("query_checkpoints_total", query=NAME))
    eventually(lambda: "`broken` has" in busy.log())


def test_only_reading_is_answered_and_only_for_this_machine(server):
    assert server.get("/health") == "ok\n"
    assert json.loads(server.get("/page.json", Host="localhost:1"))["queries"] == []
    for path, headers, status in [("/nothing", {}, 404), ("/metrics", {"Host": "elsewhere.example"}, 403)]:
        with pytest.raises(urllib.error.HTTPError) as caught:
            server.get(path, **headers)
        assert caught.value.code == status


def test_requests_are_limited_in_method_and_size(server):
    def answer(request):
        with socket.create_connection(("127.0.0.1", int(server.url.rsplit(":", 1)[1])), timeout=60) as client:
            client.sendall(request)
            return client.recv(4096).decode()

    refused = answer(b"POST /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert refused.startswith("HTTP/1.1 405") and "Allow: GET, HEAD" in refused
    head = answer(b"HEAD /health?x=1 HTTP/1.0\r\n\r\n")
    assert " 200 " in head and "Cache-Control: no-store" in head and head.endswith("\r\n\r\n")
    assert answer(b"not HTTP\r\n\r\n").startswith("HTTP/1.1 400")
    assert answer(b"GET / HTTP/1.1\r\nLong: ".ljust(16 << 10, b"x")).startswith("HTTP/1.1 431")
    assert "# TYPE plait_connections_total counter\nplait_connections_total " in server.get("/metrics")


def test_a_browser_draws_the_joins_and_shows_names_as_text(busy, tmp_path):
    # The browser's own errands find no host.
    flags = [
        "--headless",
        "--no-sandbox",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    flags += [f"--user-data-dir={tmp_path / 'browser'}", "--virtual-time-budget=1000", "--dump-dom"]
    page = subprocess.run(
        ["chromium", *flags, busy.url], check=False, capture_output=True, text=True, timeout=120
    ).stdout
    drawn = page.split("<main")[1].split("</main>")[0]
    assert drawn.count("<circle") == 3
    assert '<polyline class="predicted"' in drawn and '<polyline class="measured"' in drawn
    assert "<b>events</b> → &lt;b&gt;few&lt;/b&gt; → many" in drawn
    assert html.escape(NAME, quote=False) in drawn and "&lt;i&gt;" in drawn
    assert "<img" not in drawn and "<i>" not in drawn
