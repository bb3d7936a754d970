//! Statements that wait for a broker or a registry which does not answer.

use std::net::TcpListener;

use super::cluster::Topic;
use crate::support::{Database, eventually};

/// Runs a statement that waits. Once `await_start` has returned, another session does some work, and then interrupts
/// it. Had the work been held up, or the interrupt been missed, the statement would have ended in another way.
fn assert_gives_way<T: Send>(db: &mut Database, statement: &str, await_start: impl FnOnce() -> T + Send) {
    let interrupt = db.session.interrupt_handle();
    let mut other = db.engine.session();
    let error = std::thread::scope(|scope| {
        let meanwhile = scope.spawn(move || {
            let kept = await_start();
            let outcome = ["CREATE TABLE other (n INT)", "INSERT INTO other VALUES (1)", "DROP TABLE other"]
                .into_iter()
                .try_for_each(|sql| other.execute(sql).map(drop));
            interrupt.interrupt();
            (outcome, kept)
        });
        let error = db.session.execute(statement).map(drop).unwrap_err();
        meanwhile.join().unwrap().0.unwrap();
        error
    });
    assert!(error.is_interrupted(), "{statement}: {error}");
}

#[test]
fn a_definition_that_waits_for_a_broker_or_a_registry_gives_way() {
    let topic = Topic::new(1);
    for statement in [
        "CREATE STREAM s (n INT) WITH (brokers = 'SILENT', topic = 't')".to_owned(),
        "CREATE SINK out WITH (brokers = 'SILENT', topic = 't') AS SELECT 1".to_owned(),
        format!("CREATE STREAM s WITH ({}, schema_registry = 'http://SILENT')", topic.options()),
    ] {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let statement = statement.replace("SILENT", &silent.local_addr().unwrap().to_string());
        assert_gives_way(&mut Database::durable(2), &statement, || silent.accept().unwrap());
    }
}

#[test]
fn a_statement_that_waits_for_a_broker_which_has_gone_gives_way() {
    let (topic, mut db) = (Topic::on_mock(1), Database::durable(2));
    db.run(&format!(
        "CREATE STREAM s (n INT) WITH ({0}); CREATE STREAM e (n BIGINT); CREATE SINK out WITH ({0}) AS FROM e",
        topic.options()
    ));
    topic.stop_broker();
    db.run("INSERT INTO e VALUES (1)");
    for statement in ["SELECT * FROM s", "CREATE MATERIALIZED VIEW v AS FROM s", "WAIT", "DROP SINK out"] {
        assert_gives_way(&mut db, statement, || std::thread::sleep(std::time::Duration::from_millis(500)));
    }
    topic.start_broker();
    eventually("the sink went on", || topic.numbers() == [1]);
}
