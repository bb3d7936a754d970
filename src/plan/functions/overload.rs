//! One signature of a function or an operator, and its kernel.

use std::hash::{Hash, Hasher};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;

use super::arguments::Arguments;
use super::growth::Growth;
use crate::common::error::Result;
use crate::repr::json::Flavor;
use crate::repr::types::{INTERVAL, TIME, TIMESTAMP, UUID, timestamp_with_zone};

pub type Kernel = fn(&Arguments) -> Result<ArrayRef>;

/// Gives a call's type, where the signature does not tell all of it.
pub type TypeRule = fn(&[Operand]) -> Result<DataType>;

/// What the binder knows of an argument, once that has been cast for its parameter.
pub struct Operand<'a> {
    pub data_type: DataType,
    pub constant: Option<&'a ScalarValue>,
}

/// A type in a signature.
#[derive(Clone, Debug, PartialEq)]
pub enum TypePattern {
    Exactly(DataType),
    /// `numeric`: a decimal of any precision, in 128 or 256 bits.
    Numeric,
    /// `any`: a value as it is.
    Any,
    /// `T`: the type that is common to all that are written so.
    Element,
    /// `T[]`.
    Array,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: Option<String>,
    pub pattern: TypePattern,
    /// As the text of a literal.
    pub default: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Body {
    Own(Kernel),
    /// DataFusion's function of this name gives the right value.
    Borrowed(&'static str),
}

#[derive(Clone, Debug)]
pub struct Overload {
    pub name: String,
    /// Other names that SQL can call it by.
    pub aliases: Vec<&'static str>,
    /// The name and the types of the parameters. A stored plan calls it this, so what it gives must never change.
    pub id: String,
    pub signature: String,
    pub parameters: Vec<Parameter>,
    /// Whether the last parameter takes any number of arguments, from one up.
    pub is_variadic: bool,
    pub result: TypePattern,
    pub type_rule: Option<TypeRule>,
    pub body: Body,
    /// Whether some row could make it raise an error.
    pub can_fail: bool,
    /// Whether it gives NULL if any argument is NULL.
    pub is_strict: bool,
    /// Whether two calls with the same arguments can differ.
    pub is_volatile: bool,
    /// Whether it yields to any other overload that fits, so that it changes no call that PostgreSQL accepts.
    pub is_extension: bool,
    /// A kernel without one takes a moment for each row, and gives values of a fixed size.
    pub(super) growth: Option<Growth>,
    /// For SHOW FUNCTIONS and the docs, which list a name if any of its overloads has one.
    pub description: Option<&'static str>,
}

fn pattern(word: &str) -> TypePattern {
    TypePattern::Exactly(match word {
        "numeric" => return TypePattern::Numeric,
        "any" => return TypePattern::Any,
        "T" => return TypePattern::Element,
        "T[]" => return TypePattern::Array,
        "boolean" => DataType::Boolean,
        "smallint" => DataType::Int16,
        "integer" => DataType::Int32,
        "bigint" => DataType::Int64,
        "real" => DataType::Float32,
        "double" => DataType::Float64,
        "text" => DataType::Utf8,
        "bytea" => DataType::Binary,
        "uuid" => UUID,
        "json" => Flavor::Json.data_type(),
        "jsonb" => Flavor::Jsonb.data_type(),
        "date" => DataType::Date32,
        "time" => TIME,
        "timestamp" => TIMESTAMP,
        "timestamptz" => timestamp_with_zone(),
        "interval" => INTERVAL,
        _ => match word.strip_suffix("[]").map(pattern) {
            Some(TypePattern::Exactly(item)) => DataType::new_list(item, true),
            _ => panic!("a signature has the unknown type {word}"),
        },
    })
}

/// A function or an operator that is strict and can fail, unless a method then says otherwise.
///
/// Signatures read `left(text, integer) -> text`, `+(date, integer) -> date`, `concat(any...) -> text` and
/// `make_interval(years integer = 0, months integer = 0) -> interval`. A `numeric` result is a NUMERIC without a
/// precision, unless there is a [type rule](Overload::typed).
pub(super) fn function(signature: impl Into<String>, kernel: Kernel) -> Overload {
    Overload::new(signature.into(), Body::Own(kernel))
}

/// The same, run by DataFusion's function of that name.
pub(super) fn borrowed(signature: impl Into<String>, name: &'static str) -> Overload {
    Overload::new(signature.into(), Body::Borrowed(name))
}

impl Overload {
    fn new(signature: String, body: Body) -> Self {
        let (call, result) = signature.rsplit_once(") -> ").expect("a signature has a result");
        let (name, listed) = call.split_once('(').expect("a signature has brackets");
        let mut parameters = Vec::new();
        let mut types = Vec::new();
        for written in listed.split(", ").filter(|written| !written.is_empty()) {
            let (declared, default) = written.split_once(" = ").map_or((written, None), |(a, b)| (a, Some(b)));
            let (name, word) = declared.split_once(' ').map_or((None, declared), |(name, word)| (Some(name), word));
            types.push(word);
            parameters.push(Parameter {
                name: name.map(str::to_owned),
                pattern: pattern(word.trim_end_matches("...")),
                default: default.map(|default| default.trim_matches('\'').to_owned()),
            });
        }
        let is_sized = |pattern: &TypePattern| match pattern {
            TypePattern::Exactly(data_type) => {
                data_type.is_primitive() || matches!(*data_type, DataType::Boolean | UUID)
            }
            other => *other == TypePattern::Numeric,
        };
        let result = pattern(result);
        let is_light = is_sized(&result) && parameters.iter().all(|parameter| is_sized(&parameter.pattern));
        Self {
            name: name.to_owned(),
            aliases: Vec::new(),
            id: format!("{name}({})", types.join(", ")),
            is_variadic: listed.ends_with("..."),
            parameters,
            result,
            type_rule: None,
            body,
            can_fail: true,
            is_strict: true,
            is_volatile: false,
            is_extension: false,
            growth: (!is_light).then_some(Growth::Linear(1)),
            description: None,
            signature,
        }
    }

    pub(super) fn about(self, description: &'static str) -> Self {
        Self { description: Some(description), ..self }
    }

    pub(super) fn also_called(mut self, alias: &'static str) -> Self {
        self.aliases.push(alias);
        self
    }

    pub(super) fn typed(self, rule: TypeRule) -> Self {
        Self { type_rule: Some(rule), ..self }
    }

    pub(super) fn infallible(self) -> Self {
        Self { can_fail: false, ..self }
    }

    /// Its kernel is given the NULLs too.
    pub(super) fn taking_nulls(self) -> Self {
        Self { is_strict: false, ..self }
    }

    pub(super) fn volatile(self) -> Self {
        Self { is_volatile: true, ..self }
    }

    pub(super) fn extension(self) -> Self {
        Self { is_extension: true, ..self }
    }

    pub(super) fn growing(self, growth: Growth) -> Self {
        Self { growth: Some(growth), ..self }
    }

    /// Whether its work follows the size of its arguments. That of `repeat` follows their value.
    pub fn is_bounded(&self) -> bool {
        matches!(self.growth, None | Some(Growth::Linear(_) | Growth::Separate | Growth::Like { .. } | Growth::Regex))
            || matches!(self.growth, Some(Growth::Product(divisor)) if divisor > 1)
    }
}

impl PartialEq for Overload {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Overload {}

impl Hash for Overload {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
