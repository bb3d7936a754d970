//! A keyed stream's rows are kept once, for all its views.

use super::cluster::Topic;
use crate::support::Database;

fn users(topic: &Topic, options: &str) -> String {
    format!("CREATE STREAM users (id INT PRIMARY KEY, city VARCHAR, age INT) WITH ({}{options})", topic.options())
}

fn user(id: i32, city: &str, age: &str) -> String {
    format!(r#"{{"id":{id},"city":"{city}","age":{age}}}"#)
}

fn upserts_of(db: &mut Database, view: &str) -> i64 {
    db.number(&format!("SELECT count(*) FROM plait.operators WHERE query = '{view}' AND operator = 'Upsert'"))
}

#[test]
fn a_later_view_starts_from_the_kept_rows_though_their_file_is_gone() {
    let mut db = Database::durable(2);
    db.write("in/1.csv", "1,Oslo,30\n2,Rome,40\n");
    db.run(
        "CREATE STREAM users (id INT PRIMARY KEY, city VARCHAR, age INT)
           WITH (path = '$DIR/in', format = 'csv', follow = true);
         CREATE MATERIALIZED VIEW cities AS SELECT city FROM users; WAIT",
    );
    db.stop();
    std::fs::remove_file(db.path("in/1.csv")).unwrap();
    db.write("in/2.csv", "2,Lima,41\n3,Oslo,50\n");
    db.start_again(3);
    db.run("CREATE MATERIALIZED VIEW ages AS SELECT id, age FROM users; WAIT");
    assert_eq!(db.sorted("FROM ages"), ["1|30", "2|41", "3|50"]);
    assert_eq!(db.sorted("FROM cities"), ["Lima", "Oslo", "Oslo"]);
    assert_eq!(upserts_of(&mut db, "ages"), 0);
}

#[test]
fn joins_import_the_indexes_of_the_kept_rows_and_go_on_through_a_crash() {
    let (topic, mut db) = (Topic::new(1), Database::durable(2));
    topic.fill([user(1, "Oslo", "30"), user(2, "Rome", "40")]);
    db.run(&users(&topic, ""));
    db.run(
        "CREATE INDEX by_city ON users (city);
         CREATE TABLE cities (city VARCHAR, country VARCHAR);
         INSERT INTO cities VALUES ('Oslo', 'NO'), ('Rome', 'IT');
         CREATE MATERIALIZED VIEW v AS SELECT id, country FROM users JOIN cities USING (city)",
    );
    assert_eq!(db.sorted("FROM v"), ["1|NO", "2|IT"]);
    assert_eq!(db.number("SELECT sum(state_rows) FROM plait.operators WHERE query = 'v'"), 0);
    topic.fill([user(1, "Rome", "30"), user(3, "Oslo", "20")]);
    db.crash();
    db.start_again(1);
    db.run("WAIT");
    assert_eq!(db.sorted("FROM v"), ["1|IT", "2|IT", "3|NO"]);
    let indexes = db.sorted("SELECT columns, origin FROM plait.indexes WHERE relation = 'users'");
    assert_eq!(indexes, ["city|CREATE INDEX", "id|primary key"]);
}

#[test]
fn a_bad_value_fails_only_the_readers_of_its_column_also_after_a_restart() {
    let (topic, mut db) = (Topic::new(1), Database::durable(2));
    db.run(&users(&topic, ""));
    db.run(
        "CREATE MATERIALIZED VIEW ages AS SELECT id, age FROM users;
         CREATE MATERIALIZED VIEW cities AS SELECT id, city FROM users",
    );
    topic.fill([user(1, "Oslo", "30"), user(2, "Rome", "\"old\""), user(1, "Lima", "31")]);
    for _ in 0..2 {
        db.fails("WAIT", "offset 1, column \"age\"");
        crate::support::eventually("the other went on", || db.sorted("FROM cities") == ["1|Lima", "2|Rome"]);
        db.fails("FROM ages", "offset 1, column \"age\"");
        db.restart(2);
    }
    db.run("DROP MATERIALIZED VIEW ages");
    db.fails("CREATE MATERIALIZED VIEW later AS SELECT max(age) FROM users; WAIT", "offset 1, column \"age\"");
}

#[test]
fn a_column_can_be_read_again_once_its_bad_values_are_mended_or_deleted() {
    let mut db = Database::durable(2);
    db.write("in/1.csv", "1,Oslo,30\n2,Rome,old\n3,Lima,\n4,Bern,young\n5,Riga,50\n");
    db.run(
        "CREATE STREAM users (id INT PRIMARY KEY, city VARCHAR, age INT)
           WITH (path = '$DIR/in', format = 'csv', header = false, follow = true);
         CREATE MATERIALIZED VIEW cities AS SELECT city FROM users; WAIT",
    );
    db.stop();
    std::fs::remove_file(db.path("in/1.csv")).unwrap();
    db.write("in/2.csv", "2,Rome,40\n");
    db.start_again(1);
    let create = "CREATE MATERIALIZED VIEW v AS SELECT id, age FROM users";
    db.fails(&format!("{create}; FROM v"), "column \"age\"");
    db.append("in/2.csv", "4,Bern,20\n");
    db.run(&format!("DROP MATERIALIZED VIEW IF EXISTS v; {create}"));
    db.crash();
    db.start_again(2);
    assert_eq!(db.sorted("FROM v"), ["1|30", "2|40", "3|NULL", "4|20", "5|50"]);
}

#[test]
fn a_keyed_table_of_a_topic_is_kept_once_and_read_before_a_stream_joins_it() {
    let (topic, mut db) = (Topic::new(1), Database::new());
    topic.fill((0..1000).map(|id| user(id, "Oslo", "30")));
    db.run(&users(&topic, "").replace("CREATE STREAM", "CREATE TABLE"));
    db.write("visits.csv", "id\n999\n");
    db.run(
        "CREATE STREAM visits WITH (path = '$DIR/visits.csv', follow = true);
         CREATE SINK out WITH (path = '$DIR/out', format = 'csv') AS SELECT id, city FROM visits LEFT JOIN users USING (id);
         WAIT",
    );
    assert_eq!((db.output("out"), upserts_of(&mut db, "out")), (vec!["1,999,Oslo".into()], 0));
}

#[test]
fn an_open_transaction_does_not_keep_others_from_the_rows_that_it_first_needed() {
    let (topic, mut db) = (Topic::new(1), Database::durable(1));
    topic.fill([user(1, "Oslo", "30")]);
    db.run(&users(&topic, ""));
    db.run("BEGIN; CREATE MATERIALIZED VIEW undone AS SELECT age FROM users");
    db.engine.session().execute("CREATE MATERIALIZED VIEW v AS SELECT city FROM users").unwrap();
    db.run("ROLLBACK");
    assert_eq!(db.view(), ["Oslo"]);
    assert!(!(db.explain("v") + &db.rows("SHOW VIEWS").concat()).contains("plait.rows"));
}

#[test]
fn the_kept_rows_are_in_no_list_and_go_with_their_stream() {
    let (topic, mut db) = (Topic::new(1), Database::durable(1));
    topic.fill([user(1, "Oslo", "30")]);
    db.run(&users(&topic, ""));
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id FROM users; WAIT");
    assert_eq!(db.rows("SELECT name, lag FROM plait.queries"), ["v|0"]);
    assert_eq!(db.rows("SHOW VIEWS").len(), 1);
    db.fails("DROP STREAM users", "`users` is read by v");
    db.run("DROP MATERIALIZED VIEW v; DROP STREAM users");
    db.restart(1);

    let other = Topic::new(1);
    other.fill([user(2, "Rome", "40")]);
    db.run(&users(&other, ""));
    db.run("CREATE MATERIALIZED VIEW v AS SELECT id FROM users");
    assert_eq!(db.rows("FROM v"), ["2"]);
}

#[test]
fn a_query_has_its_own_rows_where_they_could_differ_from_those_of_others() {
    let topic = Topic::new(1);
    for options in [", on_error = 'skip'", ", start = 'latest'", ", ttl = '1h'", ", keep_rows = false"] {
        let mut db = Database::new();
        db.run(&users(&topic, options));
        db.run("CREATE MATERIALIZED VIEW v AS SELECT city FROM users");
        assert_eq!(upserts_of(&mut db, "v"), 1, "{options}");
        db.fails("CREATE INDEX ON users (city)", "cannot be indexed");
    }
    let mut db = Database::new();
    db.run(&format!(
        "CREATE STREAM s (id INT PRIMARY KEY, ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH ({});
         CREATE MATERIALIZED VIEW plain AS SELECT count(*) FROM s;
         CREATE MATERIALIZED VIEW timed AS SELECT count(*) FROM s WHERE ts > now() - INTERVAL '1' HOUR",
        topic.options()
    ));
    assert_eq!([upserts_of(&mut db, "plain"), upserts_of(&mut db, "timed")], [0, 1]);
}
