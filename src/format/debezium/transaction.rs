//! Debezium's transaction metadata: the records of its transaction topic, and what a change event says of its place.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::super::framing::unframed_object;
use super::super::json::{Names, text_of};
use super::position::{LogPosition, fields, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionId {
    /// The same for all of a transaction's records and events.
    pub key: u64,
    /// PostgreSQL's ids are `xid:lsn`, where the second is that of the record or the event itself. Otherwise it is 0.
    pub lsn: u64,
}

impl TransactionId {
    fn new(text: &str) -> Self {
        let numbers =
            text.split_once(':').and_then(|(xid, lsn)| xid.parse::<u64>().and(lsn.parse()).ok().zip(Some(xid)));
        let (lsn, name) = numbers.unwrap_or((0, text));
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self { key: hasher.finish(), lsn }
    }
}

/// A record of the transaction topic.
pub struct Boundary {
    pub id: TransactionId,
    /// When the database committed, if the record tells.
    pub millis: Option<i64>,
    /// An END has these: each table's name, and how many events it has.
    pub counts: Option<Vec<(String, u64)>>,
}

impl Boundary {
    /// There is none if it is no such record.
    pub fn parse(record: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Count {
            data_collection: String,
            event_count: u64,
        }
        static NAMES: LazyLock<Names> =
            LazyLock::new(|| names(["payload", "status", "id", "ts_ms", "data_collections"]));
        let [status, id, millis, counts] = in_payload(record, &NAMES);
        let counts = match unquoted(status?) {
            "BEGIN" => None,
            "END" => {
                let counts: Option<Vec<Count>> = serde_json::from_str(counts.unwrap_or("null")).ok()?;
                Some(counts.into_iter().flatten().map(|count| (count.data_collection, count.event_count)).collect())
            }
            _ => return None,
        };
        Some(Self { id: TransactionId::new(unquoted(id?)), millis: millis.and_then(|raw| raw.parse().ok()), counts })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The so manyth change to its table in a transaction, from 1.
    Change { id: TransactionId, order: u64 },
    /// A row of a snapshot that is of one moment.
    Snapshot { ends_table: bool, ends_all: bool },
    /// A row of any other snapshot, or a tombstone.
    Loose,
    /// A change that names no transaction.
    Bare,
}

/// What a change event says besides its rows.
pub struct Outline<'a> {
    pub role: Role,
    pub is_truncate: bool,
    pub position: LogPosition,
    /// The raw JSON of its database, its schema and its table.
    pub table: [Option<&'a str>; 3],
}

impl<'a> Outline<'a> {
    /// `sent` is its message's timestamp. What is no event is loose, and is refused when it is decoded.
    pub fn of(event: &'a [u8], sent: Option<i64>) -> Self {
        static NAMES: LazyLock<[Names; 3]> = LazyLock::new(|| {
            [
                names(["payload", "op", "source", "transaction", "ts_ms"]),
                names(["snapshot", "db", "schema", "table", "collection"]),
                names(["id", "data_collection_order"]),
            ]
        });
        let [operation, source, transaction, _] = in_payload(event, &NAMES[0]);
        let [snapshot, database, schema, table, collection] = fields(source.unwrap_or_default(), &NAMES[1]);
        let [id, order] =
            fields(transaction.unwrap_or_default(), &NAMES[2]).map(|raw| raw.filter(|raw| *raw != "null"));
        let order = order.and_then(|raw| unquoted(raw).parse().ok());
        let role = match (snapshot.map(unquoted), id.zip(order), operation.map(unquoted)) {
            (
                Some(marker @ ("true" | "first" | "first_in_data_collection" | "last_in_data_collection" | "last")),
                ..,
            ) => Role::Snapshot { ends_table: marker.starts_with("last"), ends_all: marker == "last" },
            (_, Some((id, order)), _) => Role::Change { id: TransactionId::new(unquoted(id)), order },
            (.., None | Some("r")) => Role::Loose,
            _ => Role::Bare,
        };
        Self {
            role,
            is_truncate: operation == Some("\"t\""),
            position: LogPosition::of_source(source, sent),
            table: [database, schema, table.or(collection)]
                .map(|raw| raw.filter(|raw| raw.len() > 2 && *raw != "null")),
        }
    }
}

/// The table that a topic's events are of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableName([Option<String>; 3]);

impl TableName {
    pub fn new(raw: [Option<&str>; 3]) -> Self {
        Self(raw.map(|raw| serde_json::from_str(raw?).ok()))
    }

    /// Whether an END calls it this. Connectors differ in whether they put the database, the schema or both in front.
    pub fn is_called(&self, name: &str) -> bool {
        let [database, schema, table] = self.0.each_ref().map(Option::as_deref);
        let Some(front) = table.and_then(|table| name.strip_suffix(table)) else { return false };
        let Some(front) = front.strip_suffix('.') else { return front.is_empty() };
        let before_schema = schema.and_then(|schema| front.strip_suffix(schema)?.strip_suffix('.'));
        Some(front) == schema.or(database) || before_schema.is_some_and(|before| Some(before) == database)
    }
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.iter().flatten().cloned().collect::<Vec<_>>().join("."))
    }
}

fn unquoted(raw: &str) -> &str {
    raw.trim_matches('"')
}

/// Four fields of a record, inside Kafka Connect's envelope or not. `names` has `payload` before them.
fn in_payload<'a>(record: &'a [u8], names: &Names) -> [Option<&'a str>; 4] {
    let outer @ [payload, ..] = fields::<5>(text_of(unframed_object(record)).unwrap_or_default(), names);
    let [_, found @ ..] = payload.map_or(outer, |payload| fields(payload, names));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_postgresqls_ids_lose_their_second_part() {
        let same = |one, other| TransactionId::new(one).key == TransactionId::new(other).key;
        assert!(same("571:53195829", "571:53195832") && !same("571:1", "572:1"));
        assert!(!same("3e11fa47-71ca-11e1:23", "3e11fa47-71ca-11e1:24"));
        assert!(!same("00000025:00000008:0025", "00000025:00000009:0025"));
    }

    #[test]
    fn a_table_is_known_by_each_connectors_name_for_it() {
        let with_schema = TableName::new([Some("\"shop\""), Some("\"public\""), Some("\"a.b\"")]);
        assert!(with_schema.is_called("public.a.b") && with_schema.is_called("shop.public.a.b"));
        assert!(!with_schema.is_called("shop.a.b") && !with_schema.is_called("public.xa.b"));
        let without = TableName::new([Some("\"shop\""), None, Some("\"t\"")]);
        assert!(without.is_called("shop.t") && !without.is_called("other.t"));
    }
}
