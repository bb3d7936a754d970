//! The relations that a statement names, each looked up and measured once.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use sqlparser::ast::{self, Ident};
use sqlparser::tokenizer::Span;

use super::size::{self, Size};
use crate::catalog::{Origin, Relation};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::work::{check_cancelled, count_until_done};
use crate::planner::Resolver;
use crate::repr::types::check_sizes;
use crate::sql::{Kind, Name, QualifiedName, too_large};

/// What FROM can name, as it was written.
pub(super) enum TableName {
    Declared(QualifiedName),
    File(String),
}

impl TableName {
    pub fn of(parts: &[&Ident]) -> Result<Self> {
        match parts {
            [path] if path.quote_style == Some('\'') => Ok(Self::File(path.value.clone())),
            parts => QualifiedName::of_idents(parts.iter().copied()).map(Self::Declared),
        }
    }

    /// Only a name without a schema can be that of a WITH query.
    pub fn bare(&self) -> Option<&str> {
        match self {
            Self::Declared(QualifiedName { schema: None, name }) => Some(&name.text),
            _ => None,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Declared(String),
    File(String),
}

type Found = Result<(Arc<Relation>, Size)>;

pub struct Relations<'a> {
    pub(super) resolver: &'a dyn Resolver,
    /// Failures too, or a chain of views that fails would be measured twice at each link.
    found: RefCell<HashMap<Key, Found>>,
    /// What has been counted against the memory limit.
    counted_bytes: Cell<usize>,
}

impl<'a> Relations<'a> {
    pub fn new(resolver: &'a dyn Resolver) -> Self {
        Self { resolver, found: RefCell::default(), counted_bytes: Cell::new(0) }
    }

    /// Those that users have declared.
    pub fn names(&self) -> Vec<String> {
        let declared = |(name, found): (&Key, &Found)| match (name, found) {
            (Key::Declared(name), Ok((relation, _))) if !matches!(relation.origin, Origin::System) => {
                Some(name.clone())
            }
            _ => None,
        };
        self.found.borrow().iter().filter_map(declared).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Refuses what is too large to plan, and counts the memory that the rest will take.
    pub(super) fn measure(&self, part: &impl ast::Visit) -> Result<Size> {
        self.measure_in(part, None)
    }

    /// The same for a part of a view's or a function's definition, if there is one.
    pub(super) fn measure_in(&self, part: &impl ast::Visit, definition: Option<&Relation>) -> Result<Size> {
        let size = size::of(part, &|name| Some(self.find(name, definition).ok()?.1))?;
        // A query's size includes that of its views, which have been counted.
        let more = size.bytes().saturating_sub(self.counted_bytes.get());
        // A small one must work when memory is exhausted, or nothing could be read or deleted.
        if more > 0 && !size.is_small() {
            count_until_done(more).map_err(|_| too_large(size.bytes()))?;
            self.counted_bytes.set(size.bytes());
        }
        Ok(size)
    }

    /// A name in a `definition` means what it meant when that was made.
    pub(super) fn find(&self, name: &TableName, definition: Option<&Relation>) -> Found {
        check_cancelled()?;
        let key = match (name, definition) {
            (TableName::File(path), _) => Key::File(path.clone()),
            (TableName::Declared(name), Some(own)) => Key::Declared(own.bindings.key_of(&name.to_string()).to_owned()),
            (TableName::Declared(name), None) => Key::Declared(self.resolver.key_of(name)?),
        };
        if let Some(known) = self.found.borrow().get(&key) {
            return known.clone();
        }
        let found = self.look_up(&key);
        self.found.borrow_mut().insert(key, found.clone());
        found
    }

    fn look_up(&self, key: &Key) -> Found {
        let unplaced = |text: &String| Name { text: text.clone(), span: Span::empty() };
        let relation = match key {
            Key::File(path) => self.resolver.file(&unplaced(path))?,
            Key::Declared(key) => self.resolver.relation(&unplaced(key))?,
        };
        if relation.kind == Kind::Sink {
            let error = Error::new(format!("`{}` is a sink, which keeps no rows to read", relation.name));
            return Err(error.of(SqlState::WrongKind).help("use CREATE MATERIALIZED VIEW to keep a result"));
        }
        check_sizes(&relation.schema)?;
        let size = match &relation.origin {
            Origin::Inlined(query) => {
                self.measure_in(&**query, Some(&relation)).map_err(|error| in_view(error, &relation))?
            }
            _ => Size::of_table(relation.schema.fields().len()),
        };
        Ok((relation, size))
    }
}

pub(super) fn in_view(error: Error, view: &Relation) -> Error {
    error.context(format!("in view `{}`", view.name))
}
