//! Reading Protobuf by a schema registry. `scripts/kafka-interop` does the same with Confluent's serializers.

use rdkafka::message::{Header, OwnedHeaders};
use serde_json::json;

use super::cluster::Topic;
use super::registry::{Registry, framed};
use crate::support::Database;

/// The message indexes of a file's first type.
const FIRST: u8 = 0;

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn number(field: u64, value: i64) -> Vec<u8> {
    [varint(field << 3), varint(value as u64)].concat()
}

fn bytes(field: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    [varint(field << 3 | 2), varint(value.as_ref().len() as u64), value.as_ref().to_vec()].concat()
}

struct Setting {
    topic: Topic,
    registry: Registry,
    db: Database,
}

impl Setting {
    fn new(definitions: &str) -> Self {
        let setting = Self { topic: Topic::new(1), registry: Registry::start(), db: Database::new() };
        setting.register(1, definitions);
        setting
    }

    fn register(&self, id: u32, definitions: &str) {
        let schema = format!("syntax = \"proto3\"; package shop; {definitions}");
        self.registry.register_protobuf(&format!("{}-value", self.topic.name), id, &schema, json!([]));
    }

    fn create(&mut self, what: &str, more: &str) {
        let (topic, url) = (self.topic.options(), self.registry.url("word"));
        self.db.run(&format!("CREATE {what} WITH ({topic}, format = 'protobuf', schema_registry = '{url}'{more})"));
    }
}

#[test]
fn a_field_that_is_not_set_is_null_only_if_it_tells_that() {
    let mut it = Setting::new(
        "message Order { enum State { NEW = 0; PAID = 1; }
           int32 id = 1; optional string note = 3; State state = 2; repeated int64 sizes = 4; uint64 big = 5;
           map<string, int32> counts = 6; oneof how { string card = 7; bool cash = 8; } Order parent = 9; }",
    );
    let entry = [bytes(1, "a"), number(2, 1)].concat();
    let full =
        [number(1, -1), bytes(3, ""), number(2, 1), bytes(4, [1, 2]), number(5, -1), bytes(6, entry), number(8, 0)];
    it.topic.fill([
        framed(1, &[vec![FIRST]]),
        framed(1, &[vec![FIRST], full.concat()]),
        framed(1, &[vec![FIRST], number(2, 7), bytes(9, number(1, 5)), bytes(99, "unknown")]),
    ]);
    it.create("TABLE t", "");
    assert_eq!(
        it.db
            .rows("SELECT id, note, state, cardinality(sizes), big, counts, card, cash, parent::JSONB ->> 'id' FROM t"),
        [
            "0|NULL|NEW|0|0|{}|NULL|NULL|NULL",
            "-1||PAID|2|18446744073709551615|{\"a\":1}|NULL|false|NULL",
            "0|NULL|7|0|0|{}|NULL|NULL|5"
        ]
    );
}

#[test]
fn well_known_types_are_values_of_sql() {
    let mut it = Setting::new(
        r#"import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
           import "google/protobuf/wrappers.proto"; import "google/protobuf/struct.proto";
           import "google/type/date.proto"; import "confluent/type/decimal.proto"; import "confluent/meta.proto";
           message M { google.protobuf.Timestamp at = 1; google.protobuf.Duration took = 2;
             google.protobuf.Int32Value n = 3; google.protobuf.Struct extra = 4; .google.type.Date day = 5;
             confluent.type.Decimal total = 6 [(confluent.field_meta) = {
               params: [ { value: "6", key: "precision" }, { value: "2", key: "scale" } ] }]; }"#,
    );
    let one = [vec![2 << 3 | 1], 1_f64.to_le_bytes().to_vec()].concat();
    let fields = [
        bytes(1, [number(1, -1), number(2, 500_000_999)].concat()),
        bytes(2, [number(1, -90), number(2, -1000)].concat()),
        bytes(3, []),
        bytes(4, bytes(1, [bytes(1, "a"), bytes(2, one)].concat())),
        bytes(5, [number(1, 2024), number(2, 2), number(3, 29)].concat()),
        bytes(6, [bytes(1, [0xfb, 0x2e]), number(3, 2)].concat()),
    ];
    it.topic.fill([framed(1, &[vec![FIRST], fields.concat()]), framed(1, &[vec![FIRST]])]);
    it.create("TABLE t", "");
    assert_eq!(
        it.db.rows("DESCRIBE t"),
        ["at|TIMESTAMPTZ|", "took|INTERVAL|", "n|BIGINT|", "extra|JSONB|", "day|DATE|", "total|DECIMAL(6,2)|"]
    );
    assert_eq!(
        it.db.rows("SELECT at, took::TEXT, n, extra ->> 'a', day, total FROM t"),
        ["1969-12-31T23:59:59.500Z|-00:01:30.000001|0|1|2024-02-29|-12.34", "NULL|NULL|NULL|NULL|NULL|NULL"]
    );
}

#[test]
fn indexes_count_a_maps_entry_only_where_the_schema_writes_it_out() {
    let entry = "repeated MEntry m = 1; message MEntry { option map_entry = true; string key = 1; int32 value = 2; }";
    for (map, index) in [("map<string, int32> m = 1;", 0), (entry, 1)] {
        let mut it =
            Setting::new(&format!("message A {{ bool a = 1; }} message B {{ {map} message C {{ int32 c = 1; }} }}"));
        it.topic.fill([
            framed(1, &[vec![4, 2, 2 * index], number(1, 7)]),
            framed(1, &[vec![2, 2], bytes(1, [bytes(1, "k"), number(2, 3)].concat())]),
        ]);
        it.create("TABLE t", "");
        assert_eq!(it.db.rows("FROM t"), ["NULL|7", "{\"k\":3}|NULL"], "{map}");
    }
}

#[test]
fn a_field_is_followed_by_its_number_and_one_that_was_added_has_its_default() {
    let mut it =
        Setting::new("message Order { int32 id = 1; string note = 2; Line line = 3; } message Line { int32 n = 1; }");
    it.register(
        2,
        "message Order { int64 id = 1; string remark = 2; Line line = 3; int32 rank = 4; optional bool paid = 5; }
         message Line { int32 amount = 1; string unit = 2; }",
    );
    it.topic.fill([framed(1, &[vec![FIRST], number(1, 1), bytes(2, "old"), bytes(3, number(1, 5))])]);
    it.create("TABLE t", "");
    it.register(3, "message Order { int64 id = 1; string comment = 2; int32 rank = 4; string more = 6; }");
    it.topic.fill([framed(3, &[vec![FIRST], number(1, 1 << 40), bytes(2, "new"), number(4, 2), bytes(6, "x")])]);
    assert_eq!(
        it.db.rows("SELECT id, remark, (line).amount, (line).unit, rank, paid FROM t"),
        ["1|old|5||0|NULL", "1099511627776|new|NULL|NULL|2|NULL"]
    );
}

#[test]
fn references_keys_and_headers_work_as_for_avro() {
    let mut it = Setting::new("message Key { int32 id = 1; }");
    let money = "syntax = \"proto2\"; package lib; message Money { optional int32 cents = 1; optional string unit = 2 [default = \"EUR\"]; }";
    it.registry.register_protobuf("lib%2Fmoney.proto", 2, money, json!([]));
    let order =
        "syntax = \"proto3\"; import \"lib/money.proto\"; message None {} message Order { lib.Money total = 1; }";
    let references = json!([{"name": "lib/money.proto", "subject": "lib/money.proto", "version": 2}]);
    it.registry.register_protobuf(&format!("{}-value", it.topic.name), 3, order, references);
    let (key, value) = (|id| framed(1, &[vec![FIRST], number(1, id)]), bytes(1, number(1, 250)));
    it.topic.send(0, Some(&key(1)), Some(&framed(3, &[vec![2, 2], value.clone()])));
    let headers =
        OwnedHeaders::new().insert(Header { key: "__value_schema_id", value: Some(&framed(3, &[vec![2, 2]])) });
    it.topic.producer.send(it.topic.record(0).key(&key(0)[..]).payload(&value[..]).headers(headers)).unwrap();
    it.topic.send(0, Some(&key(1)), None);
    it.topic.flush();
    it.create("TABLE t (id INT PRIMARY KEY, total STRUCT<cents INT, unit VARCHAR>)", "");
    assert_eq!(it.db.rows("SELECT id, (total).cents, (total).unit FROM t"), ["0|250|EUR"]);
}

#[test]
fn a_bad_message_or_schema_costs_only_its_messages() {
    let mut it = Setting::new("message M { string s = 1; M inner = 2; }");
    let broken = [
        "message {",
        "import \"/etc/hostname\";",
        "message M { repeated E e = 1; message E { option map_entry = true; } }",
    ];
    for (id, schema) in (2..).zip(broken) {
        it.registry.register_protobuf("other", id, &format!("syntax = \"proto3\"; {schema}"), json!([]));
    }
    let deep = (0..500).fold(Vec::new(), |inner, _| bytes(2, inner));
    let bad = [
        vec![],
        vec![2, 8],
        vec![1],
        vec![FIRST, 10, 9],
        [vec![FIRST], bytes(1, [0xff])].concat(),
        [vec![FIRST], deep].concat(),
    ];
    it.topic.fill(bad.map(|body| framed(1, &[body])));
    it.topic.fill((2..5).map(|id| framed(id, &[vec![FIRST]])));
    it.topic.fill([framed(1, &[vec![FIRST], bytes(1, "good")])]);
    it.create("TABLE t (s VARCHAR)", ", on_error = 'skip'");
    assert_eq!(it.db.rows("FROM t"), ["good"]);
    let errors = it.db.rows("SELECT error FROM plait.errors");
    assert!(errors.len() == 9 && errors.iter().all(|error| error.contains("bad Protobuf")), "{errors:?}");
}
