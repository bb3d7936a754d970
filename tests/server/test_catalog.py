"""Queries of pg_catalog and information_schema give PostgreSQL's answers."""

import psycopg

OURS = "IN ('public', 'sales')"
QUERIES = [
    f"SELECT * FROM information_schema.tables WHERE table_schema {OURS} AND table_name <> 'regulars' ORDER BY 2, 3",
    f"SELECT * FROM information_schema.columns WHERE table_schema {OURS} AND table_name <> 'regulars' ORDER BY 2, 3, 5",
    f"SELECT * FROM information_schema.key_column_usage WHERE table_schema {OURS} ORDER BY 2, 3, 8",
    f"SELECT * FROM information_schema.constraint_column_usage WHERE table_schema {OURS} ORDER BY 2, 3, 4",
    f"""SELECT * FROM information_schema.table_constraints
        WHERE table_schema {OURS} AND constraint_type = 'PRIMARY KEY' ORDER BY 2, 3""",
    f"""SELECT routine_schema, routine_name, r.data_type, ordinal_position, parameter_name, p.data_type
        FROM information_schema.routines r JOIN information_schema.parameters p USING (specific_name)
        WHERE routine_schema {OURS} ORDER BY 1, 2, 4""",
    f"SELECT * FROM pg_tables WHERE schemaname {OURS} ORDER BY 1, 2",
    f"SELECT * FROM pg_indexes WHERE schemaname {OURS} ORDER BY 1, 2, 3",
    "SELECT schemaname, matviewname, hasindexes FROM pg_matviews",
    """SELECT attname, atttypid::regtype, atttypid, atttypmod, attlen, attndims, attnotnull, attstorage, attcollation
       FROM pg_attribute WHERE attrelid = 'kinds'::regclass AND attnum > 0 ORDER BY attnum""",
    """SELECT oid, typname, typlen, typtype, typcategory, typelem, typarray, typinput, typreceive, typsend, oid::regtype
       FROM pg_type WHERE typname IN ('bool', 'int8', '_int8', 'jsonb', 'numeric', 'timestamptz', '_text', 'oidvector')
       ORDER BY 1""",
    """SELECT indexrelid::regclass, indkey, indkey[0], indkey[1], array_lower(indkey, 1), array_upper(indkey, 1),
         2 = ANY(indkey), array_to_string(indkey, '-'), array_position(indkey, 1::smallint), pg_get_indexdef(indexrelid, 2, true)
       FROM pg_index WHERE indrelid = 'sales.orders'::regclass ORDER BY indexrelid::regclass::text""",
    """SELECT generate_subscripts(indkey, 1), unnest(indkey), (information_schema._pg_expandarray(indkey)).n
       FROM pg_index WHERE indexrelid = 'sales.orders_pkey'::regclass ORDER BY 1""",
    """SELECT DISTINCT ev_class::regclass::text, refobjid::regclass::text FROM pg_depend JOIN pg_rewrite r ON objid = r.oid
       WHERE classid = 'pg_rewrite'::regclass AND ev_class IN ('regulars'::regclass, 'visited'::regclass) ORDER BY 1, 2""",
    f"""SELECT (quote_ident(schemaname) || '.' || tablename)::regclass::text FROM pg_tables WHERE schemaname {OURS}
        ORDER BY 1""",
    """SELECT 'PUBLIC.Users'::regclass, 'plait.sales."orders"'::regclass, to_regclass('orders'), 0::regclass, 7::regclass,
         'pg_class'::regclass::oid, '1259'::regclass, NULL::regclass, 'sales'::regnamespace, 'sales.label'::regproc""",
    """SELECT 'int'::regtype, 'varchar(3)[]'::regtype, 'timestamp(3) with time zone'::regtype, 'char'::regtype,
         '"char"'::regtype, '_uuid'::regtype, to_regtype('hstore'), pg_typeof(1.5), pg_typeof(now()), pg_typeof('a')""",
    "SELECT format_type(1043, 14), format_type(1042, -1), format_type(1042, NULL), format_type(1185, 2), format_type(9, 0)",
    "SELECT 'ab'::name, 'ab'::pg_catalog.\"char\", 7::oid, CAST('1.25' AS pg_catalog.numeric(3,1)), '1 2'::int2vector",
    "SELECT 'a' OPERATOR(pg_catalog.~) 'A' COLLATE pg_catalog.default, 1 OPERATOR(pg_catalog.+) 2",
    "SELECT pg_size_pretty(n) FROM unnest(ARRAY[0, 10239, 10240, 10485247, 10485248, -20000, 9223372036854775807]) n",
    "SELECT current_database(), current_catalog, current_user, session_user, current_role, current_schema, current_schemas(true)",
    "SELECT current_setting('DATESTYLE'), current_setting('search_path'), current_setting('nothing', true)",
    "SELECT set_config('search_path', 'nowhere, Sales', false), current_schema(), current_schemas(false)",
    "SELECT 'orders'::regclass, 'public.users'::regclass, pg_table_is_visible('public.users'::regclass), label('a', 1)",
    "SET search_path TO \"No Where\", 'public'",
    "SHOW search_path",
    "WITH RECURSIVE f(n, v) AS (SELECT 1, 1::bigint UNION ALL SELECT n + 1, v * (n + 1) FROM f WHERE n < 9) SELECT * FROM f ORDER BY n",
    "WITH RECURSIVE c(n) AS (VALUES (1), (1) UNION SELECT (n + 1) % 3 FROM c) SELECT * FROM c ORDER BY n",
    """WITH RECURSIVE parts AS (SELECT oid, typelem FROM pg_type WHERE typname = '_oidvector'
         UNION ALL SELECT t.oid, t.typelem FROM pg_type t JOIN parts ON t.oid = parts.typelem)
       SELECT oid::regtype FROM parts ORDER BY parts.oid""",
    """SELECT has_table_privilege('public.users', 'SELECT'), has_column_privilege('public.users', 'name', 'SELECT'),
         has_any_column_privilege('public.users', 'SELECT'), has_schema_privilege('sales', 'USAGE'),
         has_database_privilege(current_database(), 'CONNECT'), has_function_privilege('sales.label'::regproc, 'EXECUTE'),
         pg_has_role(current_user, 'USAGE'), pg_get_userbyid(to_regrole(current_user)) = current_user""",
    """SELECT obj_description(oid, 'pg_class'), col_description(oid, 1), shobj_description(oid, 'pg_database'),
         pg_get_partkeydef(oid), pg_get_ruledef(oid), pg_get_triggerdef(oid), pg_get_statisticsobjdef_columns(oid),
         pg_get_serial_sequence('public.users', 'name'), pg_relation_is_publishable('public.visited'::regclass)
       FROM pg_class WHERE oid = 'public.users'::regclass""",
    """SELECT pg_get_function_arguments(oid), pg_get_function_identity_arguments(oid), pg_get_function_result(oid),
         pg_function_is_visible(oid) FROM pg_proc WHERE oid = to_regproc('sales.label')""",
    "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'sales.orders'::regclass AND contype = 'p'",
    """SELECT pg_client_encoding(), pg_encoding_to_char(6), pg_is_in_recovery(), pg_my_temp_schema(), pg_type_is_visible(23),
         pg_is_other_temp_schema(to_regnamespace('sales')), pg_collation_is_visible(100)""",
]
REFUSED = [
    "SELECT 'missing'::regclass",
    "SELECT 'missing'::regclass FROM users WHERE false",
    "SELECT name::regclass FROM users",
    "SELECT 'missing'::regtype",
    "SELECT 'missing'::regnamespace",
    "SELECT 'missing'::regproc",
    "SELECT current_setting('missing')",
    "CREATE TABLE missing.t (a INT)",
    "CREATE SCHEMA sales",
    "DROP SCHEMA missing",
    "DROP SCHEMA sales",
    "SELECT * FROM missing.users",
    "ALTER TABLE users RENAME TO kinds",
    "ALTER VIEW users RENAME TO other",
    "ALTER TABLE users SET SCHEMA missing",
]


def texts(connection, sql):
    result = connection.execute(sql).pgresult
    return [[result.get_value(row, column) for column in range(result.nfields)] for row in range(result.ntuples)]


def state(connection, sql):
    try:
        connection.execute(sql)
    except psycopg.Error as error:
        return error.sqlstate


def test_answers_are_those_of_postgresql(shop, postgres_shop):
    ours = shop.connect()
    with psycopg.connect(postgres_shop, autocommit=True) as theirs:
        for sql in QUERIES:
            assert texts(ours, sql) == texts(theirs, sql), sql
        for sql in REFUSED:
            assert state(ours, sql) == state(theirs, sql) is not None, sql


def test_every_table_of_the_catalog_can_be_read_as_text_and_in_binary(shop):
    db = shop.connect()
    listed = (
        "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname IN ('pg_catalog', 'information_schema')"
    )
    names = [name for (name,) in db.execute(listed)]
    assert len(names) > 40
    for name in names:
        query = f"SELECT * FROM {name}"
        assert db.execute(query).fetchall() == db.execute(query, binary=True).fetchall(), name


def test_a_prepared_query_sees_later_definitions_and_rows(db):
    query = "SELECT relname, reltuples FROM pg_class WHERE relnamespace = %s::regnamespace"
    assert db.execute(query, ["public"], prepare=True).fetchall() == []
    db.execute("CREATE TABLE t (a INT)")
    assert db.execute(query, ["public"], prepare=True).fetchall() == [("t", 0)]
    db.execute("INSERT INTO t VALUES (1), (2)")
    assert db.execute(query, ["public"], prepare=True).fetchall() == [("t", 2)]


def test_a_prepared_query_follows_the_search_path(server):
    db = server.connect(options="-c search_path=b,a")
    db.execute("CREATE SCHEMA a; CREATE TABLE t AS SELECT 'a' AS schema")
    assert db.execute("SELECT * FROM t", prepare=True).fetchall() == [("a",)]
    db.execute("CREATE SCHEMA b; CREATE TABLE t AS SELECT 'b' AS schema")
    assert db.execute("SELECT * FROM t", prepare=True).fetchall() == [("b",)]
    db.execute("SELECT set_config('search_path', %s, false)", ["a"], prepare=True)
    assert db.execute("SELECT * FROM t", prepare=True).fetchall() == [("a",)]
    db.execute("RESET search_path")
    assert db.execute("SELECT * FROM t", prepare=True).fetchall() == [("b",)]


def test_a_source_is_a_schema_that_nothing_can_be_put_in(serve, upstream):
    upstream.run("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "INSERT INTO t VALUES (1, 10)")
    db = serve("--allow-database", upstream.host).connect()
    db.execute(f"CREATE SOURCE up WITH ({upstream.options()}, tables = 't')")
    db.execute(
        "SET search_path = up, public; CREATE INDEX by_n ON t (n); CREATE MATERIALIZED VIEW m AS SELECT n FROM t"
    )
    upstream.run("UPDATE t SET n = 11")
    db.execute("REFRESH MATERIALIZED VIEW public.m")
    assert db.execute("SELECT m.n, up.t.n FROM m, plait.up.t").fetchall() == [(11, 11)]
    tables = "SELECT table_name, is_insertable_into FROM information_schema.tables WHERE table_schema = 'up'"
    assert db.execute(tables).fetchall() == [("t", "NO")]
    indexes = "SELECT indexname FROM pg_indexes WHERE schemaname = 'up' ORDER BY 1"
    assert db.execute(indexes).fetchall() == [("by_n",), ("t_pkey",)]
    refused = {
        "CREATE TABLE up.other (n INT)": "42501",
        "ALTER TABLE m SET SCHEMA up": "42501",
        "ALTER TABLE t RENAME TO u": "0A000",
        "CREATE SCHEMA up": "42P06",
        "DROP SCHEMA up": "42809",
    }
    assert {sql: state(db, sql) for sql in refused} == refused
    db.execute("DROP SOURCE up CASCADE")
    assert db.execute("SELECT to_regnamespace('up'), to_regclass('m')").fetchall() == [(None, None)]
