//! Offsets that hold no message: transactions' markers, and what compaction has removed.

use rdkafka::admin::AdminOptions;
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{PATIENCE, Topic, block_on, flush, numbered};
use crate::support::{Database, eventually};

#[test]
#[ignore = "needs scripts/kafka"]
fn a_query_resumes_though_the_markers_after_its_last_message_were_deleted() {
    let (topic, mut db) = (Topic::on_real_broker(1), Database::durable(2));
    let producer: BaseProducer = topic.config().set("transactional.id", &topic.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    db.run(&format!(
        "CREATE STREAM s (n BIGINT) WITH ({}); CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s",
        topic.options()
    ));
    for round in 1..=4 {
        producer.begin_transaction().unwrap();
        numbered(0..5).for_each(|value| producer.send(topic.record(0).payload(value.as_bytes())).unwrap());
        flush(&producer);
        producer.commit_transaction(PATIENCE).unwrap();
        eventually("the marker was written", || {
            producer.client().fetch_watermarks(&topic.name, 0, PATIENCE).is_ok_and(|(_, end)| end == 6 * round)
        });
        db.run("WAIT");
        assert_eq!(db.view(), [(5 * round).to_string()]);
        db.stop();
        let mut before = TopicPartitionList::new();
        before.add_partition_offset(&topic.name, 0, Offset::Offset(6 * round)).unwrap();
        block_on(topic.admin().delete_records(&before, &AdminOptions::new())).unwrap();
        db.start_again(2);
    }
    db.run("WAIT");
}
