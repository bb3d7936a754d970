"""asyncpg, ADBC, pgjdbc and node-postgres."""

import asyncio
import datetime
import decimal
import os
import subprocess
import uuid

import adbc_driver_postgresql.dbapi as adbc
import asyncpg
import pyarrow as pa
from clients import CACHE, FOLDER


def url_of(server):
    return f"postgresql://test@127.0.0.1:{server.port}/plait"


def output_of(*command, **variables):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | variables, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_asyncpg_has_a_pool_and_arrays(shop):
    arrays = {
        "int": [1, None, 3],
        "text": ["a", 'b"'],
        "numeric": [decimal.Decimal("1.5")],
        "uuid": [uuid.uuid4()],
        "date": [datetime.date(2024, 3, 1)],
    }

    async def use(pool):
        found = await asyncio.gather(
            *(pool.fetchval("SELECT name FROM users WHERE id = ANY($1)", [n]) for n in [1, 2, 3])
        )
        assert found == ["Ada", "Bo", None]
        async with pool.acquire() as connection, connection.transaction():
            for name, items in arrays.items():
                assert await connection.fetchval(f"SELECT $1::{name}[]", items) == items
            await connection.executemany("INSERT INTO kinds (i2, numbers) VALUES ($1, $2)", [(1, [1, 2]), (2, [])])
            await connection.copy_records_to_table("kinds", records=[(3, [4])], columns=["i2", "numbers"])
            await connection.execute("SET search_path = sales")
        assert [row["numbers"] for row in await pool.fetch("SELECT * FROM kinds ORDER BY i2")] == [[1, 2], [], [4]]
        assert await asyncio.gather(*(pool.fetchval("SELECT current_schema()") for _ in range(4))) == ["public"] * 4

    async def main():
        async with asyncpg.create_pool(url_of(shop), min_size=2, max_size=2) as pool:
            await use(pool)

    asyncio.run(main())


def test_adbc_ingests_and_reads_arrow(shop):
    table = pa.table(
        {
            "n": pa.array([1, None], pa.int64()),
            "word": ["é", None],
            "x": [0.25, -1.0],
            "at": pa.array([datetime.datetime(2024, 3, 1, tzinfo=datetime.UTC), None], pa.timestamp("us", "UTC")),
            "items": pa.array([[1, 2], []], pa.list_(pa.int32())),
        }
    )
    with adbc.connect(url_of(shop)) as connection, connection.cursor() as cursor:
        assert connection.adbc_get_info()["vendor_name"] == "PostgreSQL"
        assert cursor.adbc_ingest("arrow", table, mode="replace") == 2
        assert cursor.adbc_ingest("arrow", table.slice(0, 1), db_schema_name="sales") == 1
        assert cursor.adbc_ingest("arrow", table.slice(1), mode="append", db_schema_name="sales") == 1
        connection.commit()
        for name in ["sales.arrow", "arrow"]:
            cursor.execute(f"SELECT * FROM {name} ORDER BY n")
            assert cursor.fetch_arrow_table().equals(table)
        cursor.execute("SELECT name FROM users WHERE id = $1", [2])
        assert cursor.fetchall() == [("Bo",)]
        assert connection.adbc_get_table_schema("arrow", db_schema_filter="sales").equals(table.schema)
        [database] = (
            connection.adbc_get_objects(db_schema_filter="sales", table_name_filter="orders").read_all().to_pylist()
        )
        [[orders]] = [schema["db_schema_tables"] for schema in database["catalog_db_schemas"]]
        assert sorted(column["column_name"] for column in orders["table_columns"]) == [
            "id",
            "region",
            "total",
            "user_id",
        ]
        [key] = orders["table_constraints"]
        assert (key["constraint_type"], sorted(key["constraint_column_names"])) == ("PRIMARY KEY", ["id", "region"])


def test_pgjdbc_reads_the_metadata(shop):
    jars = output_of(FOLDER.parents[2] / "scripts/maven-jars", "org.postgresql:postgresql:42.7.7").strip()
    url = f"jdbc:postgresql://127.0.0.1:{shop.port}/plait?user=test"
    shown = output_of("java", "-cp", f"{jars}/*", FOLDER / "Metadata.java", url)
    assert shown == (FOLDER / "Metadata.txt").read_text()


def test_node_postgres_has_a_pool_parameters_and_transactions(shop):
    modules = CACHE / "plait-node"
    if not (modules / "node_modules/pg").exists():
        output_of("npm", "install", "--prefix", modules, "--no-audit", "--no-fund", "pg@8")
    assert output_of("node", FOLDER / "pool.js", url_of(shop), NODE_PATH=str(modules / "node_modules")) == "passed\n"
