"""SQLAlchemy's reflection, and pandas on top of it."""

import datetime
import decimal

import pandas as pd
import psycopg
import psycopg2
import pytest
import sqlalchemy as sa

DRIVERS = {"psycopg": psycopg.connect, "psycopg2": psycopg2.connect}


def engine_of(address, driver):
    return sa.create_engine(f"postgresql+{driver}://", creator=lambda: DRIVERS[driver](address), poolclass=sa.NullPool)


def reflected(engine):
    with engine.connect() as connection:
        inspector = sa.inspect(connection)
        found = {"default": inspector.default_schema_name, "has": [inspector.has_table(n) for n in ["users", "orders"]]}
        for schema in [None, "sales"]:
            every = {"schema": schema, "kind": sa.engine.ObjectKind.ANY}
            found[schema] = [
                sorted(inspector.get_table_names(schema)),
                inspector.get_view_names(schema),
                inspector.get_materialized_view_names(schema),
                inspector.get_sequence_names(schema),
                {table: repr(columns) for table, columns in inspector.get_multi_columns(**every).items()},
                inspector.get_multi_pk_constraint(**every),
                inspector.get_multi_indexes(**every),
                inspector.get_multi_foreign_keys(**every),
                inspector.get_multi_unique_constraints(**every),
                inspector.get_multi_check_constraints(**every),
                inspector.get_multi_table_comment(**every),
            ]
        return found


@pytest.mark.parametrize("driver", DRIVERS)
def test_reflection_finds_what_it_finds_in_postgresql(shop, postgres_shop, driver):
    theirs = reflected(engine_of(postgres_shop, driver))
    assert theirs["sales"][0] == ["orders"]
    assert reflected(engine_of(shop.address, driver)) == theirs


def test_reflected_tables_can_be_queried_and_changed(shop):
    engine, metadata = engine_of(shop.address, "psycopg"), sa.MetaData()
    users = sa.Table("users", metadata, autoload_with=engine)
    orders = sa.Table("orders", metadata, schema="sales", autoload_with=engine)
    with engine.begin() as connection:
        connection.execute(orders.insert(), {"region": "west", "id": 12, "user_id": 1, "total": 1})
        change = orders.update().where(orders.c.id == 11).values(total=orders.c.total * 2).returning(orders.c.total)
        assert connection.scalar(change) == decimal.Decimal("14.50")
        connection.execute(orders.delete().where(orders.c.region == "north"))
        spent = (
            sa.select(users.c.name, orders.c.total).join(orders, orders.c.user_id == users.c.id).order_by(users.c.name)
        )
        assert connection.execute(spent).all() == [("Ada", 1), ("Bo", 14.5)]
    assert "visits > 1" in sa.inspect(engine).get_view_definition("regulars")
    assert "sales" in sa.inspect(engine).get_schema_names()


@pytest.mark.parametrize("driver", DRIVERS)
def test_pandas_writes_frames_and_reads_them_back(shop, driver):
    engine = engine_of(shop.address, driver)
    frame = pd.DataFrame(
        {
            "n": [1, 2],
            "Mixed Case": ["a'b", None],
            "x": [0.5, None],
            "ok": [True, False],
            "at": pd.to_datetime([datetime.datetime(2024, 3, 1, 12, 30, tzinfo=datetime.UTC), None]),
        }
    )
    frame.iloc[:1].to_sql("frame", engine, schema="sales")
    with pytest.raises(ValueError, match="already exists"):
        frame.to_sql("frame", engine, schema="sales")
    frame.iloc[:1].to_sql("frame", engine, schema="sales", if_exists="replace")
    frame.iloc[1:].to_sql("frame", engine, schema="sales", if_exists="append", method="multi")
    read = pd.read_sql_table("frame", engine, schema="sales", index_col="index").sort_index().rename_axis(None)
    pd.testing.assert_frame_equal(read, frame, check_dtype=False)
    assert pd.read_sql("visited", engine).sort_values("visits").values.tolist() == [[1, 1], [3, 1]]
    assert pd.read_sql("SELECT name FROM users WHERE id = %(id)s", engine, params={"id": 2}).name.tolist() == ["Bo"]
