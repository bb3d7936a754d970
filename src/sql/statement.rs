//! The statements that plait runs.

mod copy;
mod transaction;

use std::fmt;

use serde::{Deserialize, Serialize};
use sqlparser::ast::{self, Ident, Query};
use sqlparser::tokenizer::Span;

use super::QualifiedName;
pub use copy::{CopyFrom, CopyValue};
pub use transaction::{Isolation, ModeList, TransactionStatement};

#[derive(Debug)]
pub enum Statement {
    Select(Select),
    Create { name: QualifiedName, if_not_exists: bool, definition: Definition },
    Drop { kind: Kind, name: QualifiedName, if_exists: bool, cascade: bool },
    Alter(super::Alter),
    Rename(super::Rename),
    Refresh(QualifiedName),
    Insert(Box<ast::Insert>),
    Update(Box<ast::Update>),
    Delete(Box<ast::Delete>),
    Truncate(Vec<ast::ObjectName>),
    Copy { query: Box<Query>, path: OptionValue, options: Vec<(Name, OptionValue)> },
    Transaction(TransactionStatement),
    Wait,
    Set { name: Name, value: OptionValue, is_local: bool },
    Show(Show),
    Describe { name: QualifiedName, is_file: bool },
    Explain { analyze: bool, json: bool, subject: Subject },
    Client(super::ClientStatement),
}

#[derive(Debug)]
pub struct Select {
    pub query: Box<Query>,
    pub emit_changes: bool,
}

#[derive(Debug)]
pub enum Subject {
    Query(Select),
    Named(QualifiedName),
}

#[derive(Debug)]
pub enum Definition {
    Schema,
    Input(Input),
    Index(IndexDefinition),
    Function(Box<super::SqlFunction>),
    TableAs(Box<Query>),
    View(Box<Query>),
    MaterializedView { options: Vec<(Name, OptionValue)>, query: Box<Query> },
    Sink { options: Vec<(Name, OptionValue)>, query: Box<Query> },
}

impl Definition {
    pub fn options(&self) -> &[(Name, OptionValue)] {
        match self {
            Self::Input(Input { options, .. })
            | Self::MaterializedView { options, .. }
            | Self::Sink { options, .. } => options,
            _ => &[],
        }
    }
}

/// A stream, a table or a source.
#[derive(Debug)]
pub struct Input {
    pub kind: Kind,
    pub columns: Vec<ColumnDefinition>,
    pub computed: Vec<ComputedDefinition>,
    pub primary_key: Vec<Name>,
    pub watermark: Option<Box<Watermark>>,
    pub options: Vec<(Name, OptionValue)>,
}

#[derive(Debug)]
pub struct IndexDefinition {
    pub relation: QualifiedName,
    pub columns: Vec<Name>,
    /// If not, the statement's name is made of these.
    pub is_named: bool,
}

#[derive(Debug)]
pub struct Watermark {
    pub column: Name,
    /// If that is a field of a struct, as it was written.
    pub field: Option<ast::Expr>,
    pub delay: Option<ast::Expr>,
}

#[derive(Debug)]
pub struct ColumnDefinition {
    pub name: Name,
    pub data_type: ast::DataType,
    pub not_null: bool,
    /// What of a Kafka message it holds, if it was declared METADATA.
    pub metadata: Option<Name>,
    pub default: Option<ast::Expr>,
}

#[derive(Debug)]
pub struct ComputedDefinition {
    pub name: Name,
    /// Among all the columns.
    pub place: usize,
    pub data_type: Option<ast::DataType>,
    pub value: ast::Expr,
}

#[derive(Debug)]
pub enum Show {
    Kinds(&'static [Kind]),
    /// All, or those of one relation.
    Indexes(Option<QualifiedName>),
    Queries,
    Functions,
    Settings,
    Setting(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Stream,
    Table,
    View,
    MaterializedView,
    Sink,
    Index,
    Function,
    /// A database, whose tables depend on it.
    Source,
    Schema,
}

impl Kind {
    pub fn with_article(self) -> String {
        format!("{} {self}", if self == Self::Index { "an" } else { "a" })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stream => "stream",
            Self::Table => "table",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Sink => "sink",
            Self::Index => "index",
            Self::Function => "function",
            Self::Source => "source",
            Self::Schema => "schema",
        })
    }
}

/// A name, in lower case unless it was quoted, and where it was written.
#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

impl From<&Ident> for Name {
    fn from(ident: &Ident) -> Self {
        let text = if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() };
        Self { text, span: ident.span }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The value of an option or a setting, without its quotes.
#[derive(Clone, Debug)]
pub struct OptionValue {
    pub text: String,
    pub span: Span,
}
