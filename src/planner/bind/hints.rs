//! The hints after a SELECT, each of which is about tables in its FROM.

use sqlparser::ast::{self, BinaryOperator, Expr};
use sqlparser::tokenizer::Span;

use crate::common::error::{Error, Result};
use crate::planner::join::division;
use crate::planner::rel::Rel;
use crate::planner::rewrite::mesh;
use crate::sql::{self, OptionValue};

const TTL: &str = "STATE_TTL";

struct Hint {
    kind: String,
    table: String,
    ttl: Option<i64>,
}

#[derive(Default)]
pub(super) struct Hints {
    unused: Vec<Hint>,
    tables_seen: Vec<String>,
}

impl Hints {
    pub fn of(select: &ast::Select) -> Result<Self> {
        let mut hints = Self::default();
        for hint in &select.optimizer_hints {
            let malformed = || {
                Error::unsupported(format!("the hint `{}`", hint.text.trim()))
                    .help("the hints are STATE_TTL('name' = '3d', ...), MESH_JOIN(name, ...) and BROADCAST(name, ...)")
            };
            let Ok(Expr::Tuple(calls)) = sql::parse_expression(&format!("(1, {})", hint.text)) else {
                return Err(malformed());
            };
            for call in &calls[1..] {
                let Expr::Function(call) = call else { return Err(malformed()) };
                let kind = call.name.to_string().to_uppercase();
                let unquoted = |part: &Expr| part.to_string().trim_matches(['\'', '"']).to_owned();
                for entry in sql::plain_arguments(call).filter(|entries| !entries.is_empty()).ok_or_else(malformed)? {
                    let (table, ttl) = match (&kind[..], entry) {
                        (TTL, Expr::BinaryOp { left, op: BinaryOperator::Eq, right }) => {
                            let time = OptionValue { text: unquoted(right), span: Span::empty() };
                            (unquoted(left), Some(crate::catalog::span(TTL, &time)?))
                        }
                        (mesh::HINT | division::HINT, name) => (unquoted(name), None),
                        _ => return Err(malformed()),
                    };
                    hints.unused.push(Hint { kind: kind.clone(), table, ttl });
                }
            }
        }
        Ok(hints)
    }

    pub fn apply(&mut self, table: &str, rel: &mut Rel) {
        for hint in self.unused.extract_if(.., |hint| hint.table.eq_ignore_ascii_case(table)) {
            match hint.ttl {
                Some(ttl) => rel.set_ttl(ttl),
                None if hint.kind == mesh::HINT => rel.core_mut().is_meshed = true,
                None => rel.core_mut().is_copied = true,
            }
        }
        self.tables_seen.push(table.to_owned());
    }

    pub fn check_used(&self) -> Result<()> {
        let Some(Hint { kind, table, .. }) = self.unused.first() else { return Ok(()) };
        let error = Error::new(format!("{kind} names `{table}`, which this SELECT does not read"));
        Err(error.help(format!("it reads {}", self.tables_seen.join(", "))).suggest(table, &self.tables_seen))
    }
}
