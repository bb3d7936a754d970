"""dbt builds a project, tests it, and builds it again over what is there."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from clients import CACHE, FOLDER, SHOP

RELATIONS = "SELECT relname FROM pg_class WHERE relnamespace = 'analytics'::regnamespace AND relkind <> 'i' ORDER BY 1"


def totals(db):
    by_country = db.execute("SELECT * FROM analytics.by_country ORDER BY 1").fetchall()
    return by_country, db.execute("SELECT * FROM analytics.largest, analytics.order_count").fetchone()


@pytest.fixture
def program():
    """dbt has an environment of its own, since it would hold other tools back to old versions."""
    environment = CACHE / "plait-dbt"
    if not (environment / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run([environment / "bin/pip", "install", "--quiet", "-r", FOLDER / "dbt-requirements.txt"], check=True)
    return environment / "bin/dbt"


def test_a_project_is_run_tested_and_run_again(program, serve, tmp_path):
    project = shutil.copytree(FOLDER / "dbt", tmp_path / "project")
    server = serve()

    def dbt(*arguments, status=0):
        command = [program, *arguments]
        variables = os.environ | {"PORT": str(server.port), "DO_NOT_TRACK": "1"}
        done = subprocess.run(
            command, cwd=project, env=variables, capture_output=True, text=True, timeout=300, check=False
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    db = server.connect()
    db.execute(SHOP)
    assert "PASS=8 " in dbt("build")
    assert totals(db) == ([("IT", 7.25), ("NO", 12.5)], (12.5, 2))
    db.execute("INSERT INTO sales.orders VALUES ('south', 10, 1, 10)")
    assert totals(db) == ([("IT", 17.25), ("NO", 12.5)], (12.5, 3))
    assert "FAIL 1 unique_orders_id" in dbt("test", status=1)

    assert "PASS=4 " in dbt("run")
    assert totals(db) == ([("IT", 17.25), ("NO", 12.5)], (17.25, 3))
    assert "PASS=4 " in dbt("run", "--full-refresh", "--vars", "rate: 2")
    dbt("docs", "generate", "--no-compile")
    described = json.loads((project / "target/catalog.json").read_text())["nodes"]["model.shop.by_country"]
    assert (described["metadata"]["type"], list(described["columns"])) == ("MATERIALIZED VIEW", ["country", "total"])

    server.process.kill()
    server.process.wait()
    db = serve().connect()
    assert [name for (name,) in db.execute(RELATIONS)] == ["by_country", "largest", "order_count", "orders", "regions"]
    db.execute("DELETE FROM sales.orders WHERE id = 11")
    assert totals(db) == ([("IT", 20), ("NO", 25)], (34.5, 2))
