"""Random JSON documents, and the expressions and queries that are tried on them."""

import json
import re

KEYS = ["a", "b", "ab", "é", "", "a b"]
SCALARS = [
    "null",
    "true",
    "false",
    "0",
    "-1",
    "1.50",
    "1e2",
    "12345678901234567890",
    '"a"',
    '"b"',
    '"\\u00e9\\n\\""',
    '""',
]

# `j` and `k` are JSONB, `r` is the JSON text of `j`, `s` is a key, `p` a path and `n` a small number.
EXPRESSIONS = """
j; r; r::jsonb; j::json; j -> s; j ->> s; j -> n; j ->> n; r -> s; r ->> s; r -> n; r ->> n; j #> p; j #>> p; r #> p
r #>> p; j#>'{a,0}'; j ? s; j ?| p; j ?& p; j @> k; j <@ k; j = k; j < k; j || k; j - s; j - n; j - p; j #- p; j[s]
jsonb_typeof(j); json_typeof(r); jsonb_array_length(j); json_array_length(r); jsonb_strip_nulls(j); json_strip_nulls(r)
jsonb_set(j, p, k); jsonb_set(j, p, k, false); jsonb_insert(j, p, k); jsonb_insert(j, p, k, true); jsonb_pretty(j)
jsonb_extract_path(j, s, 'a'); jsonb_extract_path_text(j, s); json_extract_path(r, s); json_extract_path_text(r, s, '0')
jsonb_exists(j, s); jsonb_exists_any(j, p); jsonb_exists_all(j, p); jsonb_build_object(s, j, 'n', n, 'p', p)
json_build_object(s, r, 'n', n); jsonb_build_array(j, s, n, p); json_build_array(r, j, s); to_json(p); to_jsonb(s)
json_object(p); jsonb_object(p, p); to_json(d); to_jsonb(d); row_to_json(d); array_to_json(p); j::int; j::numeric::float8; j::boolean
to_jsonb(DATE '2024-02-29' + n); to_json(TIMESTAMPTZ '2024-02-29 01:02:03.5+00' + n * INTERVAL '1 hour')
jsonb_path_query_array(j, '$.a[*]'); jsonb_path_query_first(j, '$.*'); jsonb_path_exists(j, '$[0].b')
ARRAY(SELECT jsonb_array_elements(j)); ARRAY(SELECT json_array_elements(r)); ARRAY(SELECT jsonb_array_elements_text(j))
ARRAY(SELECT json_array_elements_text(r)); ARRAY(SELECT jsonb_object_keys(j)); ARRAY(SELECT json_object_keys(r))
(SELECT jsonb_object_agg(key, value) FROM jsonb_each(j)); (SELECT json_agg(e) FROM json_each(r) e)
(SELECT jsonb_agg(e) FROM jsonb_each_text(j) e); (SELECT string_agg(value, key) FROM json_each_text(r))
ARRAY(SELECT jsonb_path_query(j, '$[*].a')); ARRAY(SELECT string_to_table(s, ' '))
(SELECT jsonb_agg(x) FROM jsonb_to_recordset(jsonb_build_array(jsonb_build_object('a', n, 'b', j))) x(a int, b jsonb))
(SELECT jsonb_agg(e ->> 0) FROM jsonb_array_elements(j) e); ARRAY(SELECT generate_subscripts(p, 1))
ARRAY(SELECT regexp_split_to_table(s, ' +')); (SELECT a FROM jsonb_to_record(jsonb_build_object('a', j)) x(a text))
(SELECT a FROM json_to_record(json_build_object('a', n)) x(a int))
(SELECT json_agg(x) FROM json_to_recordset(json_build_array(json_build_object('a', s))) x(a text, c int))
"""

QUERIES = """
SELECT n, jsonb_agg(j ORDER BY id), json_agg(r ORDER BY id DESC), json_agg(s ORDER BY id) FROM d GROUP BY n
SELECT n, jsonb_agg(DISTINCT j -> 'a' ORDER BY j -> 'a') FILTER (WHERE id % 3 > 0) FROM d WHERE j -> 'a' < '[]' GROUP BY n
SELECT n, jsonb_object_agg(s, j ORDER BY id), json_object_agg(s, r ORDER BY id) FROM d WHERE s IS NOT NULL GROUP BY n
SELECT jsonb_agg(id ORDER BY j, id), json_agg(d ORDER BY id), jsonb_agg(j) FILTER (WHERE false) FROM d
SELECT s, array_agg(n ORDER BY id), string_agg(j::text, s ORDER BY id), array_agg(DISTINCT n) FROM d GROUP BY s
SELECT count(DISTINCT j), count(*) FROM d a JOIN (SELECT DISTINCT k FROM d) b ON a.j = b.k
SELECT a.id, jsonb_build_object('same', coalesce(jsonb_agg(b ORDER BY b.id) FILTER (WHERE b.id > 0), '[]')) FROM d a LEFT JOIN d b ON b.n = a.id GROUP BY a.id
SELECT id, (SELECT jsonb_agg(b.j ORDER BY b.id) FROM d b WHERE b.n = d.id), ARRAY(SELECT s FROM d b WHERE b.n = d.n ORDER BY id LIMIT 2) FROM d
SELECT id, e.* FROM d LEFT JOIN LATERAL jsonb_array_elements(jsonb_build_array() || j) WITH ORDINALITY e ON true
SELECT id, x FROM d, jsonb_array_elements(j -> 'a') z(x) WHERE jsonb_typeof(j -> 'a') = 'array'
SELECT id FROM d WHERE jsonb_typeof(j) = 'array' AND EXISTS (SELECT 1 FROM jsonb_array_elements(j) e WHERE e <> 'null')
SELECT id, CASE jsonb_typeof(j) WHEN 'object' THEN (SELECT count(*) FROM jsonb_each(j)) END, CASE WHEN n = 0 THEN 0 ELSE (SELECT max(b.id) / d.n FROM d b) END FROM d
SELECT to_jsonb(array_agg(ROW(id, n) ORDER BY id)) FROM d
SELECT id, sum(id) OVER (ORDER BY n RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING), count(*) OVER (ORDER BY DATE '2024-01-31' + 15 * n DESC RANGE '1 month' PRECEDING) FROM d
SELECT id, unnest(p), generate_series(1, n) FROM d
SELECT id, jsonb_agg(j) OVER (PARTITION BY n ORDER BY id ROWS 2 PRECEDING), lag(r) OVER w, lead(j, 2, '0') OVER w FROM d WINDOW w AS (ORDER BY id)
SELECT id, rank() OVER w, dense_rank() OVER w, percent_rank() OVER w, cume_dist() OVER w, row_number() OVER (ORDER BY id) FROM d WINDOW w AS (ORDER BY j)
SELECT id, ntile(4) OVER w, first_value(s) OVER w, last_value(s) OVER w, nth_value(s, 2) OVER w FROM d WINDOW w AS (PARTITION BY n ORDER BY id)
SELECT s, n, grouping(s, n), mode() WITHIN GROUP (ORDER BY n), percentile_disc(0.3) WITHIN GROUP (ORDER BY id), percentile_cont(0.25) WITHIN GROUP (ORDER BY id) FROM d GROUP BY CUBE (s, n)
"""

FUNCTIONS = set(re.findall(r"(\w+)\(", EXPRESSIONS + QUERIES))


def document(dice, depth=3):
    """As people type it: with spaces here and there, and sometimes a key twice."""
    kind, space = dice.randrange(3 if depth else 1), dice.choice(["", " ", "\n "])
    if kind == 0:
        return dice.choice(SCALARS)
    values = [document(dice, depth - 1) for _ in range(dice.randrange(4))]
    if kind == 1:
        return f"[{f',{space}'.join(values)}]"
    return "{" + ",".join(f"{space}{json.dumps(dice.choice(KEYS))}:{space}{value}" for value in values) + "}"


def row(dice, number):
    text = document(dice)
    other = dice.choice([text, document(dice, 1), document(dice, 1)])
    path = [dice.choice([*KEYS[:2], "0", "1", "-1"]) for _ in range(dice.randrange(3))]
    values = [text, other, text, dice.choice(KEYS), path, dice.randrange(-2, 4)]
    return [number, *(value if dice.random() < 0.95 else None for value in values)]
