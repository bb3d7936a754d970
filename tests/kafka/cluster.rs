//! A cluster to test against, and a topic of a test's own in it.

use std::pin::pin;
use std::process::Command;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::support::eventually;

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Topic {
    pub name: String,
    pub brokers: String,
    pub producer: BaseProducer,
    partitions: i32,
    mock: Option<Rc<MockCluster<'static, DefaultProducerContext>>>,
}

/// Runs `scripts/kafka`, and gives the last line that it prints.
pub fn script(command: &str) -> String {
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka")).arg(command).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().last().unwrap_or_default().to_owned()
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(value) => return value,
            Poll::Pending => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}

impl Topic {
    pub fn new(partitions: i32) -> Self {
        Self::at(std::env::var("PLAIT_TEST_KAFKA").ok(), partitions)
    }

    pub fn on_mock(partitions: i32) -> Self {
        Self::at(None, partitions)
    }

    fn at(real: Option<String>, partitions: i32) -> Self {
        static NUMBER: AtomicU32 = AtomicU32::new(0);
        let name =
            format!("test-{}-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis(), NUMBER.fetch_add(1, Relaxed));

        let mock = real.is_none().then(|| Rc::new(MockCluster::new(1).unwrap()));
        let brokers = real.unwrap_or_else(|| mock.as_ref().unwrap().bootstrap_servers());
        let producer = ClientConfig::new().set("bootstrap.servers", &brokers).set("linger.ms", "1").create().unwrap();
        let topic = Self { name, brokers, producer, partitions, mock };
        topic.create();
        topic
    }

    /// A new topic in the same cluster, whose name is this one's and a suffix.
    pub fn sibling(&self, suffix: &str, partitions: i32) -> Self {
        let (name, brokers) = (format!("{}{suffix}", self.name), self.brokers.clone());
        let producer = self.config().set("linger.ms", "1").create().unwrap();
        let topic = Self { name, brokers, producer, partitions, mock: self.mock.clone() };
        topic.create();
        topic
    }

    pub fn on_real_broker(partitions: i32) -> Self {
        assert!(std::env::var("PLAIT_TEST_KAFKA").is_ok(), "set PLAIT_TEST_KAFKA to what `scripts/kafka start` prints");
        Self::new(partitions)
    }

    /// On the real broker.
    pub fn with_settings(partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = Self::on_real_broker(partitions);
        topic.configure(settings);
        topic
    }

    /// Replaces all its settings.
    pub fn configure(&self, settings: &[(&str, &str)]) {
        let (admin, resource) = (self.admin(), ResourceSpecifier::Topic(&self.name));
        let change = settings.iter().fold(AlterConfig::new(resource), |change, (name, value)| change.set(name, value));
        block_on(admin.alter_configs([&change], &AdminOptions::new())).unwrap().remove(0).unwrap();
        eventually("the broker had the settings", || {
            let found = block_on(admin.describe_configs([&resource], &AdminOptions::new())).unwrap().remove(0).unwrap();
            settings
                .iter()
                .all(|(name, value)| found.get(name).is_some_and(|entry| entry.value.as_deref() == Some(value)))
        });
    }

    pub fn delete(&self) {
        block_on(self.admin().delete_topics(&[&self.name], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    pub fn create(&self) {
        if let Some(mock) = &self.mock {
            return mock.create_topic(&self.name, self.partitions, 1).unwrap();
        }
        let new = NewTopic::new(&self.name, self.partitions, TopicReplication::Fixed(1));
        block_on(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        eventually("the topic was there", || {
            self.producer.client().fetch_watermarks(&self.name, self.partitions - 1, PATIENCE).is_ok()
        });
    }

    pub fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.brokers).clone()
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    /// The options that name it.
    pub fn options(&self) -> String {
        format!("brokers = '{}', topic = '{}'", self.brokers, self.name)
    }

    pub fn record(&self, partition: i32) -> BaseRecord<'_, [u8], [u8]> {
        BaseRecord::to(&self.name).partition(partition)
    }

    pub fn send(&self, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) {
        if let Err((_, record)) = self.producer.send(BaseRecord { key, payload: value, ..self.record(partition) }) {
            // Its queue is full.
            self.flush();
            self.producer.send(record).unwrap();
        }
    }

    pub fn flush(&self) {
        flush(&self.producer);
    }

    /// Sends values with no keys, to one partition after another.
    pub fn fill<V: AsRef<[u8]>>(&self, values: impl IntoIterator<Item = V>) {
        values
            .into_iter()
            .zip((0..self.partitions).cycle())
            .for_each(|(value, partition)| self.send(partition, None, Some(value.as_ref())));
        self.flush();
    }

    /// Each committed message as `key => value`, partition by partition.
    pub fn messages(&self) -> Vec<String> {
        let consumer: BaseConsumer = self
            .config()
            .set("group.id", "test")
            .set("isolation.level", "read_committed")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .create()
            .unwrap();
        let mut all = TopicPartitionList::new();
        (0..self.partitions)
            .for_each(|partition| all.add_partition_offset(&self.name, partition, Offset::Beginning).unwrap());
        consumer.assign(&all).unwrap();
        let (mut messages, mut ended) = (Vec::new(), 0);
        let text = |part: Option<&[u8]>| String::from_utf8_lossy(part.unwrap_or(b"NULL")).into_owned();
        while ended < self.partitions {
            match consumer.poll(PATIENCE).unwrap() {
                Ok(message) => messages
                    .push((message.partition(), format!("{} => {}", text(message.key()), text(message.payload())))),
                Err(KafkaError::PartitionEOF(_)) => ended += 1,
                Err(error) => panic!("{error}"),
            }
        }
        messages.sort_by_key(|(partition, _)| *partition);
        messages.into_iter().map(|(_, message)| message).collect()
    }

    /// The field `n` of each of those.
    pub fn numbers(&self) -> Vec<i64> {
        let number = |message: &String| {
            serde_json::from_str::<serde_json::Value>(message.split_once(" => ").unwrap().1).unwrap()["n"].as_i64()
        };
        self.messages().iter().map(|message| number(message).unwrap()).collect()
    }

    pub fn stop_broker(&self) {
        self.mock.as_ref().map_or_else(|| drop(script("stop")), |mock| mock.broker_down(1).unwrap());
    }

    pub fn start_broker(&self) {
        self.mock.as_ref().map_or_else(|| drop(script("start")), |mock| mock.broker_up(1).unwrap());
    }
}

pub fn flush(producer: &BaseProducer) {
    eventually("all was delivered", || {
        (0..100).for_each(|_| producer.poll(Duration::ZERO));
        producer.in_flight_count() == 0
    });
}

pub fn numbered(range: std::ops::Range<i64>) -> impl Iterator<Item = String> {
    range.map(|n| format!("{{\"n\":{n}}}"))
}
