//! An Avro schema, parsed as leniently as Java's clients do: any name will do, and so will a bad default or logical type.

use std::collections::HashMap;
use std::ops::Index;
use std::sync::OnceLock;

use arrow::datatypes::TimeUnit::{self, Microsecond, Millisecond, Nanosecond};
use serde_json::{Map, Value};

use crate::common::error::{Error, Result};
use crate::common::text::shorten;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct TypeId(usize);

pub(super) enum Type {
    Null,
    Boolean,
    /// An `int` or a `long`, which are written alike.
    Integer(Count),
    Float,
    Double,
    /// A `string` or `bytes`, or with a size a `fixed`.
    Bytes(Content, Option<usize>),
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<RecordField>),
}

/// What an integer counts.
#[derive(Clone, Copy)]
pub(super) enum Count {
    Plain,
    Days,
    Time(TimeUnit),
    Timestamp(TimeUnit),
    LocalTimestamp(TimeUnit),
}

/// What bytes hold.
#[derive(Clone, Copy)]
pub(super) enum Content {
    Raw,
    Text,
    UuidText,
    Uuid,
    Decimal { precision: u32, scale: u32 },
    BigDecimal,
    Duration,
}

pub(super) struct RecordField {
    pub name: String,
    pub aliases: Vec<String>,
    pub default: Option<Value>,
    pub kind: TypeId,
}

/// The logical type that Kafka Connect had for a value.
pub(super) struct ConnectNote {
    pub name: String,
    pub parameters: Map<String, Value>,
}

pub struct Schema {
    types: Vec<Type>,
    pub(super) root: TypeId,
    root_name: Option<String>,
    pub(super) connect_notes: HashMap<TypeId, ConnectNote>,
    pub(super) connect_schema: OnceLock<String>,
}

impl Index<TypeId> for Schema {
    type Output = Type;

    fn index(&self, id: TypeId) -> &Type {
        &self.types[id.0]
    }
}

impl Schema {
    /// `references` are the schemas that it refers to, each after those that it refers to itself.
    pub fn parse(text: &str, references: &[String]) -> Result<Self> {
        let mut parser = Parser::default();
        for reference in references {
            parser.parse_text(reference)?;
        }
        let root = parser.parse_text(text)?;
        let root_name = parser.named.into_iter().find(|(_, id)| *id == root).map(|(name, _)| name);
        Ok(Self {
            root_name,
            types: parser.types,
            root,
            connect_notes: parser.connect_notes,
            connect_schema: OnceLock::new(),
        })
    }

    /// In full, if it describes one type of record.
    pub fn record_name(&self) -> Option<&str> {
        self.root_name.as_deref().filter(|_| matches!(self[self.root], Type::Record(_)))
    }

    /// The branches of a union that are not null, or else the type itself.
    pub(super) fn branches(&self, id: TypeId) -> Vec<TypeId> {
        match &self[id] {
            Type::Union(all) => all.iter().copied().filter(|&branch| !matches!(self[branch], Type::Null)).collect(),
            _ => vec![id],
        }
    }

    /// The type of a value that is not null, if it can have only one.
    pub(super) fn only_branch(&self, id: TypeId) -> Option<TypeId> {
        match self.branches(id)[..] {
            [only] => Some(only),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    /// By full name. Of two definitions, the first holds.
    named: HashMap<String, TypeId>,
    connect_notes: HashMap<TypeId, ConnectNote>,
}

fn bad_schema(reason: impl std::fmt::Display) -> Error {
    Error::new(format!("bad Avro schema: {reason}"))
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

fn name_of(definition: &Value) -> Result<&str> {
    definition["name"].as_str().ok_or_else(|| bad_schema("a type or a field has no name"))
}

fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(|item| Some(item.as_str()?.to_owned())).collect()
}

impl Parser {
    fn parse_text(&mut self, text: &str) -> Result<TypeId> {
        self.parse(&serde_json::from_str(text).map_err(bad_schema)?, "")
    }

    fn add(&mut self, kind: Type) -> TypeId {
        self.types.push(kind);
        TypeId(self.types.len() - 1)
    }

    fn parse(&mut self, json: &Value, namespace: &str) -> Result<TypeId> {
        let id = self.parse_type(json, namespace)?;
        if let Some(name) = json["connect.name"].as_str() {
            let parameters = json["connect.parameters"].as_object().cloned().unwrap_or_default();
            self.connect_notes.insert(id, ConnectNote { name: name.to_owned(), parameters });
        }
        Ok(id)
    }

    fn parse_type(&mut self, json: &Value, namespace: &str) -> Result<TypeId> {
        let kind = match (json, &json["type"]) {
            (Value::Array(branches), _) => self.union(branches, namespace)?,
            (Value::String(name), _) => return self.parse_name(name, &Value::Null, namespace),
            (_, Value::String(name)) => match name.as_str() {
                "record" | "error" | "enum" | "fixed" => return self.define(name, json, namespace),
                "array" => Type::Array(self.parse(&json["items"], namespace)?),
                "map" => Type::Map(self.parse(&json["values"], namespace)?),
                _ => return self.parse_name(name, json, namespace),
            },
            (_, inner @ (Value::Object(_) | Value::Array(_))) => return self.parse(inner, namespace),
            _ => return Err(bad_schema(format!("{} is not a type", shorten(&json.to_string(), 40)))),
        };
        Ok(self.add(kind))
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<Type> {
        let branches: Vec<TypeId> =
            branches.iter().map(|branch| self.parse(branch, namespace)).collect::<Result<_>>()?;
        if branches.iter().any(|branch| matches!(self.types[branch.0], Type::Union(_))) {
            return Err(bad_schema("a union holds another"));
        }
        Ok(Type::Union(branches))
    }

    fn parse_name(&mut self, name: &str, attributes: &Value, namespace: &str) -> Result<TypeId> {
        if let Some(kind) = primitive(name, attributes) {
            return Ok(self.add(kind));
        }
        let found = self.named.get(&full_name(name, namespace)).or(self.named.get(name));
        found.copied().ok_or_else(|| bad_schema(format!("the type {} is not defined", shorten(name, 80))))
    }

    fn define(&mut self, keyword: &str, json: &Value, namespace: &str) -> Result<TypeId> {
        let name = full_name(name_of(json)?, json["namespace"].as_str().unwrap_or(namespace));
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        // Named before its fields are read, since they may refer to it.
        let id = self.add(Type::Null);
        self.named.entry(name.clone()).or_insert(id);
        self.types[id.0] = match keyword {
            "enum" => Type::Enum(strings(&json["symbols"])),
            "fixed" => fixed(json).ok_or_else(|| bad_schema(format!("{} has no size", shorten(&name, 80))))?,
            _ => {
                let fields = json["fields"].as_array();
                let fields = fields.ok_or_else(|| bad_schema(format!("{} has no fields", shorten(&name, 80))))?;
                Type::Record(fields.iter().map(|field| self.field(field, namespace)).collect::<Result<_>>()?)
            }
        };
        Ok(id)
    }

    fn field(&mut self, json: &Value, namespace: &str) -> Result<RecordField> {
        Ok(RecordField {
            name: name_of(json)?.to_owned(),
            aliases: strings(&json["aliases"]),
            default: json.get("default").cloned(),
            kind: self.parse(&json["type"], namespace)?,
        })
    }
}

fn primitive(name: &str, attributes: &Value) -> Option<Type> {
    Some(match (name, attributes["logicalType"].as_str().unwrap_or_default()) {
        ("null", _) => Type::Null,
        ("boolean", _) => Type::Boolean,
        ("int", "date") => Type::Integer(Count::Days),
        ("int", "time-millis") => Type::Integer(Count::Time(Millisecond)),
        ("long", "time-micros") => Type::Integer(Count::Time(Microsecond)),
        ("long", "timestamp-millis") => Type::Integer(Count::Timestamp(Millisecond)),
        ("long", "timestamp-micros") => Type::Integer(Count::Timestamp(Microsecond)),
        ("long", "timestamp-nanos") => Type::Integer(Count::Timestamp(Nanosecond)),
        ("long", "local-timestamp-millis") => Type::Integer(Count::LocalTimestamp(Millisecond)),
        ("long", "local-timestamp-micros") => Type::Integer(Count::LocalTimestamp(Microsecond)),
        ("long", "local-timestamp-nanos") => Type::Integer(Count::LocalTimestamp(Nanosecond)),
        ("int" | "long", _) => Type::Integer(Count::Plain),
        ("float", _) => Type::Float,
        ("double", _) => Type::Double,
        ("string", "uuid") => Type::Bytes(Content::UuidText, None),
        ("string", _) => Type::Bytes(Content::Text, None),
        ("bytes", "decimal") => Type::Bytes(decimal(attributes).unwrap_or(Content::Raw), None),
        ("bytes", "big-decimal") => Type::Bytes(Content::BigDecimal, None),
        ("bytes", _) => Type::Bytes(Content::Raw, None),
        _ => return None,
    })
}

fn fixed(json: &Value) -> Option<Type> {
    let size = usize::try_from(json["size"].as_u64()?).ok()?;
    let content = match (json["logicalType"].as_str(), size) {
        (Some("decimal"), _) => decimal(json).unwrap_or(Content::Raw),
        (Some("uuid"), 16) => Content::Uuid,
        (Some("duration"), 12) => Content::Duration,
        _ => Content::Raw,
    };
    Some(Type::Bytes(content, Some(size)))
}

fn decimal(attributes: &Value) -> Option<Content> {
    let number = |value: &Value| u32::try_from(value.as_u64()?).ok();
    let precision = number(&attributes["precision"])?;
    let scale = attributes.get("scale").map_or(Some(0), number)?;
    (precision > 0 && scale <= precision).then_some(Content::Decimal { precision, scale })
}
