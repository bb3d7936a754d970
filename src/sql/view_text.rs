//! The query of a view, from the text of its CREATE.

use std::collections::HashSet;
use std::ops::ControlFlow;

use sqlparser::ast::{Query, TableFactor, Visit, Visitor};
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Location, Token, Tokenizer};

use super::parser::word;
use super::{Name, QualifiedName, locations, parse_query, quoted};

/// Gives what a table that the query names is called now, if that differs.
pub type PresentName<'a> = &'a dyn Fn(&QualifiedName) -> Option<String>;

/// It is as it was written, but for the names of the tables that have been renamed. It needs a deep stack.
pub fn query_text(create: &str, present_name: Option<PresentName>) -> Option<String> {
    let mut depth = 0;
    let tokens = Tokenizer::new(&GenericDialect, create).tokenize_with_location().ok()?;
    let keyword = tokens.iter().find(|token| {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        depth == 0 && word(token) == "AS"
    })?;
    let query = create[offset_of(create, keyword.span.end)..].trim_end_matches(';').trim_ascii();
    Some(present_name.and_then(|present_name| with_present_names(query, present_name)).unwrap_or(query.to_owned()))
}

fn offset_of(text: &str, place: Location) -> usize {
    locations(text).find(|(location, _)| *location >= place).map_or(text.len(), |(_, offset)| offset)
}

#[derive(Default)]
struct Tables {
    /// Each with whether it has an alias.
    named: Vec<(QualifiedName, bool)>,
    common: HashSet<String>,
}

impl Visitor for Tables {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let common = query.with.iter().flat_map(|with| &with.cte_tables);
        self.common.extend(common.map(|table| Name::from(&table.alias.name).text));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, alias, args: None, .. } = factor {
            self.named.extend(QualifiedName::of_object(name).ok().map(|name| (name, alias.is_some())));
        }
        ControlFlow::Continue(())
    }
}

fn with_present_names(query: &str, present_name: PresentName) -> Option<String> {
    let mut tables = Tables::default();
    let _ = parse_query(query).ok()?.visit(&mut tables);
    let Tables { mut named, common } = tables;
    named.retain(|(table, _)| table.schema.is_some() || !common.contains(&table.name.text));
    named.sort_by_key(|(table, _)| table.name.span.start);
    let (mut text, mut copied) = (String::new(), 0);
    for (table, has_alias) in named {
        let Some(present) = present_name(&table) else { continue };
        text.extend([query.get(copied..offset_of(query, table.name.span.start))?, &present]);
        if !has_alias {
            text.extend([" AS ", &quoted(&table.name.text)]);
        }
        copied = offset_of(query, table.name.span.end);
    }
    Some(text + &query[copied..])
}
