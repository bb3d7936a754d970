//! Mutates valid SQL and files. Whatever comes of it must be rows or an error, and never a panic or a hang.
//!
//! `PLAIT_TEST_SEEDS=20000` makes a longer run of it.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::Database;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PLAIT_TEST_SEEDS").map_or(400, |text| text.parse().unwrap())
}

fn mutated(seed: &[u8], tokens: &[&[u8]], dice: &mut SmallRng) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..dice.random_range(1..=4) {
        let start = dice.random_range(0..=bytes.len());
        let end = bytes.len().min(start + dice.random_range(0..12));
        match dice.random_range(0..8) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(start..end)),
            2 => drop(bytes.splice(start..start, bytes[start..end].repeat(dice.random_range(1..30)))),
            3 => bytes.insert(start, dice.random()),
            4 => drop(bytes.splice(start..end, tokens.choose(dice).unwrap().to_vec())),
            _ => drop(bytes.splice(start..start, tokens.choose(dice).unwrap().to_vec())),
        }
    }
    bytes
}

/// Tells whether it succeeded.
#[track_caller]
fn survives(db: &mut Database, sql: &str, input: &[u8]) -> bool {
    let outcome = db.session.execute(&db.expand(sql));
    let message = outcome.as_ref().err().map_or("", |error| error.message());
    assert!(!message.contains("internal error"), "{message}\n{sql}\n{}", input.escape_ascii());
    outcome.is_ok()
}

const DATA_TOKENS: &[&[u8]] = &[
    b"\"",
    b"\"\"",
    b",",
    b";",
    b"\t",
    b"\n",
    b"\r",
    b"\r\n",
    b" ",
    b"\\",
    b"\\N",
    b"\0",
    b"\xff\xfe",
    b"\xef\xbb\xbf",
    b"\xc3",
    b"\xc3\xa9",
    b"\xe2\x80\xaf",
    b"{",
    b"}",
    b"[",
    b"]",
    b":",
    b"null",
    b"-",
    b".",
    b"/",
    b"e999",
    b"99999999999999999999",
    b"9223372036854775807",
    b"\\ud800",
    b"sep=",
    b"Sept",
    b"th",
    b"T",
    b"+99:99",
    b"=",
    b"\x1f\x8b",
];

fn fuzz_files(name: &str, options: &str, samples: &[&str]) {
    let columns =
        "(id BIGINT, name VARCHAR, total DECIMAL(10,2), day DATE, at TIMESTAMP, clock TIME, tags INT[], data BYTEA";
    let (mut db, mut successes) = (Database::with_workers(1), 0);
    for seed in seeds() {
        let mut dice = SmallRng::seed_from_u64(seed);
        let input = mutated(samples.choose(&mut dice).unwrap().as_bytes(), DATA_TOKENS, &mut dice);
        db.write(name, &input);
        let declared = [String::new(), format!("{columns})"), format!("{columns}, PRIMARY KEY (id))")]
            .choose(&mut dice)
            .unwrap()
            .clone();
        let on_error = ["fail", "skip"].choose(&mut dice).unwrap();
        let script = format!(
            "DROP STREAM IF EXISTS s; CREATE STREAM s {declared} WITH (path = '$DIR/{name}', on_error = '{on_error}'{options}); SELECT * FROM s"
        );
        successes += u64::from(survives(&mut db, &script, &input));
    }
    assert!((1..seeds().end).contains(&successes), "{successes} succeeded");
}

#[test]
fn csv_detection_and_framing() {
    let samples = [
        "id,name,total,day,at,clock,tags,data\n1,\"a,\"\"b\"\"\nc\",\"1,250.50\",3/15/2024,15 Mar 2024 1:05 PM,12:00:00,\"[1,2]\",\\x00\n2,,,,,,,\n",
        "Title\r\n\r\nid;name;total;day;at;clock;tags;data\r\n1;é;1.250,5;15.03.2024;2024-03-15T01:00:00+01:00;1:05 PM;[];x\r\n;;;;;;;\r\n",
        "1\ta\t2.5\t20240315\tMarch 15th, 2024\t00:00\t[null]\t\n",
    ];
    fuzz_files("a.csv", "", &samples);
}

#[test]
fn json_framing() {
    let row = r#"{"id":1,"name":"a\"\u00e9","total":1.5,"day":"2024-03-15","at":"3/15/2024 10:00","tags":[1,null],"x":{"y":[{"z":1}]}}"#;
    fuzz_files(
        "a.json",
        "",
        &[&format!("{row}\n\n{row}\n"), &format!("[{row},\n{row}]"), &row.replace(",\"", ",\n\"")],
    );
}

#[test]
fn debezium_events() {
    let row = r#"{"id":1,"name":"__debezium_unavailable_value","total":"BNI=","day":19797,"at":1710460800000001,"clock":1,"data":"AA=="}"#;
    let schema = r#"{"fields":[{"field":"after","fields":[{"field":"total","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2","connect.decimal.precision":"9"}},{"field":"at","name":"io.debezium.time.NanoTimestamp"}]}]}"#;
    let samples = [
        format!(
            "{{\"op\":\"c\",\"after\":{row}}}\n{{\"op\":\"u\",\"before\":{row},\"after\":{row}}}\n{{\"op\":\"d\",\"before\":{row}}}\nnull"
        ),
        format!("{{\"schema\":{schema},\"payload\":{{\"op\":\"r\",\"after\":{row}}}}}"),
        r#"{"op":"c","after":{"id":2,"total":{"scale":3,"value":"BNc="}}}"#.into(),
    ];
    fuzz_files("a.json", ", format = 'debezium-json'", &samples.each_ref().map(String::as_str));
}

/// The samples name no file and no broker, so that their mutations touch none.
#[test]
fn sql_clauses() {
    let samples = [
        "CREATE STREAM IF NOT EXISTS x (a INT NOT NULL, b TIMESTAMP(3) METADATA FROM 'timestamp' VIRTUAL, PRIMARY KEY (a) NOT ENFORCED)",
        "CREATE TABLE y (a DATE) WITH (date_format = 'DD/MM/YYYY HH24:MI', 'format' = csv, skip_rows = 2, 'kafka.sasl.password' = '${A}''é')",
        "EXPLAIN FORMAT JSON SELECT s.a, l[1] FROM t LEFT JOIN t u USING (k, s, l) WHERE k NOT IN (SELECT k FROM t) EMIT CHANGES LIMIT 1",
        "EXPLAIN SELECT k, count(*) FILTER (WHERE k > 1e3) FROM t NATURAL FULL JOIN t u GROUP BY 1 ORDER BY 2 FETCH FIRST 2 ROWS ONLY",
        "EXPLAIN SELECT /*+ STATE_TTL('a' = '3d') */ 1 FROM e a LEFT JOIN e b WITHIN 1 HOUR USING (k) JOIN e FOR SYSTEM_TIME AS OF a.ts c ON c.k = a.k",
        "EXPLAIN SELECT count(*) FROM TABLE(HOP(TABLE e, DESCRIPTOR(ts), INTERVAL '1' DAY, INTERVAL '2' DAY)) JOIN RECENT(e, 10) r USING (k) WHERE r.ts > now()",
        "COPY (SELECT * FROM missing) TO nowhere WITH (FORMAT csv, HEADER)",
        "SET reorder_cycle_time TO '1.5 s'; SHOW ALL; DESCRIBE plait.queries; DROP VIEW IF EXISTS v CASCADE",
    ];
    let tokens: &[&[u8]] = &[
        b"(",
        b")",
        b",",
        b";",
        b"\"",
        b"=",
        b".",
        b"-",
        b"*",
        b"[",
        b"\n",
        b"--",
        b"/*",
        b"${",
        "é".as_bytes(),
        b" EMIT CHANGES ",
        b" WITH ",
        b" NULL ",
        b" AS ",
        b"1e999",
    ];
    let mut db = Database::with_workers(1);
    for seed in seeds() {
        let mut dice = SmallRng::seed_from_u64(seed);
        let input = mutated(samples.choose(&mut dice).unwrap().as_bytes(), tokens, &mut dice);
        db.run("CREATE TABLE IF NOT EXISTS t (k INT, s STRUCT<a INT>, l INT[])");
        db.run("CREATE STREAM IF NOT EXISTS e (k INT PRIMARY KEY, ts TIMESTAMP, WATERMARK FOR ts AS ts)");
        let sql = String::from_utf8_lossy(&input);
        // Outside an EXPLAIN, a query that emits changes or reads the stream would never end.
        if sql.split(';').all(|statement| {
            statement.starts_with("EXPLAIN") || !["EMIT", " e"].iter().any(|part| statement.contains(part))
        }) {
            survives(&mut db, &sql, &input);
        }
    }
}
