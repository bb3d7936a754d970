"""psql's backslash commands show what they show of a PostgreSQL with the same definitions."""

import subprocess

from clients import SHOP

COMMANDS = r"""
\d
\d users
\d kinds
\d sales.orders
\d regulars
\d visited
\d users_pkey
\d sales.by_user
\d missing
\d u*
\dt
\dt sales.*
\dt plait.public.*
\dv
\dm
\di
\di sales.*
\df
\df sales.*
\dn
\ds
\dT
\dp users
SET search_path = sales, public;
\d
\d orders
\df
"""


def psql(address, script):
    done = subprocess.run(
        ["psql", "-X", address], input=script, capture_output=True, text=True, timeout=120, check=True
    )
    return done.stdout + done.stderr


def test_listings_are_those_of_postgresql(shop, postgres_shop):
    theirs = psql(postgres_shop, COMMANDS)
    assert "ERROR" not in theirs and "by_user" in theirs
    assert psql(shop.address, COMMANDS) == theirs


def test_the_database_and_the_role_are_those_that_the_client_named(server):
    assert server.psql(r"\l").stdout.split("|")[:3] == ["plait", "test", "UTF8"]
    assert server.psql(r"\du").stdout.startswith("test|Superuser")


def test_longer_listings_have_definitions_and_sizes(server):
    server.connect().execute(
        SHOP + "CREATE STREAM clicks (url TEXT); CREATE SINK k WITH (connector = 'blackhole') AS FROM clicks"
    )
    shown = psql(
        server.address, "\\d+ regulars\n\\d+ visited\n\\d+ users\n\\sf twice\n\\df+\n\\l+\n\\dn+\n\\di+\n\\dx\n"
    )
    assert "ERROR" not in shown
    assert "View definition:\n SELECT id, visits FROM users WHERE visits > 1;" in shown
    assert "FUNCTION public.twice(n bigint)\n RETURNS bigint\n LANGUAGE sql\nRETURN n * 2" in shown
    tables = {row[1]: row for row in (line.split("|") for line in server.psql(r"\dt+").stdout.splitlines())}
    assert {name: row[5] for name, row in tables.items()} == {"clicks": "stream", "kinds": "heap", "users": "heap"}
    assert tables["clicks"][6] == "0 bytes" != tables["users"][6]
