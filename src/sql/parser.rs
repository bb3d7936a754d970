//! Parses one statement.

use sqlparser::ast::{self, Query};
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{IsOptional, Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::dialect::{MAX_NESTING, Operators, check_not_stopped, parser_of};
use super::operators::{mend_tokens, rewrite_calls};
use super::size::within_limits;
use super::statement::*;
use super::{QualifiedName, SEARCH_PATH, SearchPath, streaming};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;

const STATEMENTS: [&str; 22] = [
    "SELECT",
    "WITH",
    "VALUES",
    "CREATE",
    "DROP",
    "INSERT",
    "UPDATE",
    "DELETE",
    "BEGIN",
    "COMMIT",
    "ROLLBACK",
    "WAIT",
    "SET",
    "SHOW",
    "DESCRIBE",
    "EXPLAIN",
    "FROM",
    "COPY",
    "ALTER",
    "TRUNCATE",
    "SAVEPOINT",
    "RELEASE",
];
const NOT_BUILT: [&str; 5] = ["MERGE", "GRANT", "REVOKE", "PREPARE", "EXECUTE"];

pub fn parse(sql: &str) -> Result<Statement> {
    parse_with(sql, Operators::Postgres)
}

pub fn parse_with(sql: &str, operators: Operators) -> Result<Statement> {
    match operators {
        Operators::Postgres => within_limits(sql, |sql| parse_statement(sql, Operators::Postgres)),
        Operators::Generic => within_limits(sql, |sql| parse_statement(sql, Operators::Generic)),
    }
}

fn parse_statement(sql: &str, operators: Operators) -> Result<Statement> {
    let whole = |mut grammar: Grammar| {
        let statement = grammar.statement()?;
        grammar.end().map(|()| statement)
    };
    Grammar::new(sql, operators).and_then(whole).map_err(|error| error.of(SqlState::Syntax))
}

/// Parses a query that plait itself wrote.
pub fn parse_query(sql: &str) -> Result<Box<Query>> {
    Grammar::new(sql, Operators::Postgres)?.query()
}

/// `SELECT * FROM (query) AS name (columns)`.
pub fn select_all_of(query: Box<Query>, name: &str, columns: &[ast::Ident]) -> Result<Box<Query>> {
    let mut outer = parse_query("SELECT * FROM (SELECT 1) AS t")?;
    if let ast::SetExpr::Select(select) = &mut *outer.body
        && let ast::TableFactor::Derived { subquery, alias: Some(alias), .. } = &mut select.from[0].relation
    {
        *subquery = query;
        alias.name = ast::Ident::with_quote('"', name);
        alias.columns =
            columns.iter().map(|name| ast::TableAliasColumnDef { name: name.clone(), data_type: None }).collect();
    }
    Ok(outer)
}

pub fn parse_expression(sql: &str) -> Result<ast::Expr> {
    let mut grammar = Grammar::new(sql, Operators::Postgres)?;
    let expression = grammar.run(Parser::parse_expr)?;
    grammar.end().map(|()| expression)
}

pub(super) fn word(token: &TokenWithSpan) -> String {
    match &token.token {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_uppercase(),
        _ => String::new(),
    }
}

pub(super) struct Grammar {
    pub parser: Parser<'static>,
    /// Where EMIT CHANGES stood, until a statement that allows it takes it.
    emit_changes: Option<Span>,
    /// That of `INSERT INTO t AS alias`. sqlparser would also take the FROM of `INSERT INTO t FROM u` for one.
    insert_alias: Option<ast::Ident>,
    end: Location,
}

impl Grammar {
    fn new(sql: &str, operators: Operators) -> Result<Self> {
        let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(|error| {
            Error::new(crate::common::text::first_sentence(&error.message))
                .at(Span::new(error.location, error.location))
        })?;
        let mut tokens = streaming::drop_whitespace(tokens)?;
        if operators == Operators::Postgres {
            tokens = rewrite_calls(mend_tokens(tokens));
            super::keywords::free_top(&mut tokens);
        }
        let end = tokens.last().map_or(Location::new(1, 1), |token| token.span.end);
        let emit_changes = streaming::rewrite_clauses(&mut tokens)?;
        let mut insert_alias = None;
        let after_table =
            3 + 2 * tokens.iter().skip(3).step_by(2).take_while(|next| next.token == Token::Period).count();
        if let Some([keyword, TokenWithSpan { token: Token::Word(alias), span }, ..]) = tokens.get(after_table..)
            && (word(&tokens[0]), word(keyword)) == ("INSERT".into(), "AS".into())
        {
            insert_alias = Some(alias.to_ident(*span));
            tokens.drain(after_table..after_table + 2);
        }
        Ok(Self { parser: parser_of(tokens, operators), emit_changes, insert_alias, end })
    }

    fn end(&mut self) -> Result<()> {
        while self.parser.consume_token(&Token::SemiColon) {}
        if self.parser.peek_token().token != Token::EOF {
            return Err(self.expected("the end of the statement"));
        }
        match self.emit_changes {
            Some(span) => Err(Error::new("EMIT CHANGES belongs at the end of a SELECT").at(span)),
            None => Ok(()),
        }
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        let found = self.parser.peek_token();
        match found.token {
            Token::EOF => {
                Error::new(format!("expected {what}, but the statement ends")).at(Span::new(self.end, self.end))
            }
            token => Error::new(format!("expected {what}, found {token}")).at(found.span),
        }
    }

    pub(super) fn run<T>(&mut self, rule: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
        let parsed = rule(&mut self.parser);
        check_not_stopped()?;
        parsed.map_err(|error| syntax_error(error, self.end))
    }

    /// Takes the next words if they are all these.
    pub(super) fn take(&mut self, words: &str) -> bool {
        let found =
            words.split(' ').enumerate().all(|(at, expected)| word(&self.parser.peek_nth_token(at)) == expected);
        if found {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        found
    }

    pub(super) fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    pub(super) fn expect_token(&mut self, token: Token) -> Result<()> {
        if self.parser.consume_token(&token) { Ok(()) } else { Err(self.expected(&token.to_string())) }
    }

    pub(super) fn name(&mut self) -> Result<Name> {
        Ok(Name::from(&self.run(Parser::parse_identifier)?))
    }

    /// That of a relation or a function.
    pub(super) fn object_name(&mut self) -> Result<QualifiedName> {
        let mut parts = vec![self.name()?];
        while self.parser.consume_token(&Token::Period) {
            parts.push(self.name()?);
        }
        QualifiedName::of(parts)
    }

    pub(super) fn name_of(&mut self, kind: Kind) -> Result<QualifiedName> {
        match kind {
            Kind::Function => self.function_name(),
            Kind::Schema | Kind::Source => self.name().map(QualifiedName::from),
            _ => self.object_name(),
        }
    }

    /// That of something which exists. A function's can have its parameters after it.
    pub(super) fn existing_name_of(&mut self, kind: Kind) -> Result<QualifiedName> {
        let name = self.name_of(kind)?;
        if kind == Kind::Function && self.parser.peek_token().token == Token::LParen {
            self.parameters()?;
        }
        Ok(name)
    }

    /// That of a setting, an option or a field, with its dots.
    pub(super) fn qualified_name(&mut self) -> Result<Name> {
        let mut name = self.name()?;
        while self.parser.consume_token(&Token::Period) {
            let part = self.name()?;
            name = Name { text: format!("{name}.{part}"), span: name.span.union(&part.span) };
        }
        Ok(name)
    }

    fn query(&mut self) -> Result<Box<Query>> {
        self.run(Parser::parse_query)
    }

    pub(super) fn select(&mut self) -> Result<Select> {
        Ok(Select { query: self.query()?, emit_changes: self.emit_changes.take().is_some() })
    }

    fn starts_query(&self) -> bool {
        let next = self.parser.peek_token();
        next.token == Token::LParen || ["SELECT", "WITH", "VALUES", "FROM"].contains(&word(&next).as_str())
    }

    fn statement(&mut self) -> Result<Statement> {
        if self.starts_query() {
            return self.select().map(Statement::Select);
        }
        let (first, span) = (word(&self.parser.peek_token()), self.parser.peek_token().span);
        if ["INSERT", "UPDATE", "DELETE"].contains(&first.as_str()) {
            return match self.run(Parser::parse_statement)? {
                ast::Statement::Insert(insert) => {
                    let table_alias =
                        self.insert_alias.take().map(|alias| ast::TableAliasWithoutColumns { explicit: true, alias });
                    Ok(Statement::Insert(Box::new(ast::Insert { table_alias, ..insert })))
                }
                ast::Statement::Update(update) => Ok(Statement::Update(Box::new(update))),
                ast::Statement::Delete(delete) => Ok(Statement::Delete(Box::new(delete))),
                _ => Err(Error::unsupported(format!("this form of {first}"))),
            };
        }
        let unknown = self.expected("a statement");
        self.parser.advance_token();
        match first.as_str() {
            "CREATE" => self.create(),
            "DROP" => self.drop(),
            "ALTER" => self.alter(),
            "REFRESH" => {
                self.expect("MATERIALIZED VIEW")?;
                self.take("CONCURRENTLY");
                let name = self.object_name()?;
                self.take("WITH DATA");
                Ok(Statement::Refresh(name))
            }
            "COPY" => {
                let emit_changes = self.emit_changes.take().is_some();
                self.copy(emit_changes)
            }
            "TRUNCATE" => self.truncate(),
            "WAIT" => Ok(Statement::Wait),
            "SET" => self.set(),
            "RESET" => {
                let name = self.qualified_name()?;
                Ok(Statement::Set {
                    value: OptionValue { text: "default".into(), span: name.span },
                    name,
                    is_local: false,
                })
            }
            "DECLARE" | "FETCH" | "MOVE" | "CLOSE" | "DEALLOCATE" | "DISCARD" | "UNLISTEN" => {
                self.client_statement(&first).map(Statement::Client)
            }
            "SHOW" => self.show().map(Statement::Show),
            "DESCRIBE" | "DESC" => {
                let is_file = matches!(self.parser.peek_token().token, Token::SingleQuotedString(_));
                Ok(Statement::Describe { name: self.object_name()?, is_file })
            }
            "EXPLAIN" => self.explain(),
            "BEGIN" | "START" | "COMMIT" | "END" | "ROLLBACK" | "ABORT" | "SAVEPOINT" | "RELEASE" => {
                self.transaction_statement(&first).map(Statement::Transaction)
            }
            _ if NOT_BUILT.contains(&first.as_str()) => Err(Error::unsupported(first).at(span)),
            _ => Err(unknown.suggest(&first, STATEMENTS)),
        }
    }

    pub(super) fn kind(&mut self) -> Result<Kind> {
        let kinds = [
            Kind::Stream,
            Kind::Table,
            Kind::View,
            Kind::MaterializedView,
            Kind::Source,
            Kind::Sink,
            Kind::Index,
            Kind::Function,
            Kind::Schema,
        ];
        let kind = kinds.into_iter().find(|kind| self.take(&kind.to_string().to_uppercase()));
        kind.ok_or_else(|| {
            self.expected("STREAM, TABLE, VIEW, MATERIALIZED VIEW, SOURCE, SINK, INDEX, FUNCTION or SCHEMA")
        })
    }

    fn create(&mut self) -> Result<Statement> {
        let span = self.parser.peek_token().span;
        let replaces = self.take("OR REPLACE");
        if self.take("FUNCTION") {
            return self.create_function(replaces);
        }
        if replaces {
            return Err(Error::unsupported("CREATE OR REPLACE").at(span).help("DROP it first"));
        }
        if self.take("UNIQUE INDEX") {
            return Err(Error::unsupported("a UNIQUE index")
                .at(span)
                .help("declare a PRIMARY KEY, or leave UNIQUE out"));
        }
        let kind = self.kind()?;
        if kind == Kind::Index {
            return self.create_index();
        }
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.name_of(kind)?);
        let definition = match kind {
            Kind::Schema => Definition::Schema,
            Kind::Table if self.take("AS") => Definition::TableAs(self.query()?),
            Kind::View | Kind::MaterializedView => self.view(kind, &name.name)?,
            Kind::Sink => Definition::Sink { options: self.options()?, query: self.background_query()? },
            Kind::Source if self.parser.peek_token().token == Token::LParen => {
                let error = Error::new("a source has no columns, since those of its tables come from the database");
                return Err(error.at(self.parser.peek_token().span).help("for files and topics, use CREATE STREAM"));
            }
            _ => self.input(kind)?,
        };
        Ok(Statement::Create { name, if_not_exists, definition })
    }

    fn view(&mut self, kind: Kind, name: &Name) -> Result<Definition> {
        let columns = self.run(|parser| parser.parse_parenthesized_column_list(IsOptional::Optional, false))?;
        let named = |query| if columns.is_empty() { Ok(query) } else { select_all_of(query, &name.text, &columns) };
        Ok(match kind {
            Kind::View => Definition::View(named(self.defining_query()?)?),
            _ => Definition::MaterializedView { options: self.options()?, query: named(self.background_query()?)? },
        })
    }

    fn truncate(&mut self) -> Result<Statement> {
        self.take("TABLE");
        self.take("ONLY");
        let tables = self.run(|parser| parser.parse_comma_separated(|parser| parser.parse_object_name(false)))?;
        // There are neither sequences nor foreign keys for these to act on.
        let _ = self.take("RESTART IDENTITY") || self.take("CONTINUE IDENTITY");
        let _ = self.take("CASCADE") || self.take("RESTRICT");
        Ok(Statement::Truncate(tables))
    }

    fn defining_query(&mut self) -> Result<Box<Query>> {
        self.expect("AS")?;
        self.query()
    }

    /// A query that emits changes whether or not it says so.
    fn background_query(&mut self) -> Result<Box<Query>> {
        self.emit_changes = None;
        self.defining_query()
    }

    pub(super) fn options(&mut self) -> Result<Vec<(Name, OptionValue)>> {
        if self.parser.parse_keyword(Keyword::WITH) { self.option_list(false) } else { Ok(Vec::new()) }
    }

    /// If `is_terse`, `=` may be left out, and so may the value `true`, as in PostgreSQL's COPY.
    pub(super) fn option_list(&mut self, is_terse: bool) -> Result<Vec<(Name, OptionValue)>> {
        let mut options = Vec::new();
        self.expect_token(Token::LParen)?;
        while !self.parser.consume_token(&Token::RParen) {
            if !options.is_empty() && !self.parser.consume_token(&Token::Comma) {
                // What was found may be the rest of a password.
                return Err(
                    Error::new("expected a comma or ) after an option's value").at(self.parser.peek_token().span)
                );
            }
            let key = self.qualified_name()?;
            if !self.parser.consume_token(&Token::Eq) && !is_terse {
                return Err(Error::new(format!("expected = after `{key}`")).at(key.span));
            }
            let value = match self.parser.peek_token().token {
                Token::Comma | Token::RParen if is_terse => OptionValue { text: "true".into(), span: key.span },
                _ => self.value()?,
            };
            options.push((Name { text: key.text.to_lowercase(), ..key }, value));
        }
        Ok(options)
    }

    pub(super) fn value(&mut self) -> Result<OptionValue> {
        let sign = if self.parser.consume_token(&Token::Minus) { "-" } else { "" };
        let next = self.parser.peek_token();
        let text = match next.token {
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) | Token::Number(text, _) => text,
            Token::Word(word) => word.value,
            _ => return Err(self.expected("a value")),
        };
        self.parser.advance_token();
        Ok(OptionValue { text: format!("{sign}{text}"), span: next.span })
    }

    fn drop(&mut self) -> Result<Statement> {
        let kind = if self.take("INDEX CONCURRENTLY") { Kind::Index } else { self.kind()? };
        let (if_exists, name) = (self.take("IF EXISTS"), self.existing_name_of(kind)?);
        let cascade = !self.take("RESTRICT") && self.take("CASCADE");
        Ok(Statement::Drop { kind, name, if_exists, cascade })
    }

    fn set(&mut self) -> Result<Statement> {
        if let Some(statement) = self.set_modes()? {
            return Ok(Statement::Transaction(statement));
        }
        let is_local = !self.take("SESSION") && self.take("LOCAL");
        let span = self.parser.peek_token().span;
        if self.take("TIME ZONE") {
            return Ok(Statement::Set { name: Name { text: "timezone".into(), span }, value: self.value()?, is_local });
        }
        let name = self.qualified_name()?;
        if !self.take("TO") {
            self.expect_token(Token::Eq)?;
        }
        let value = if name.text == SEARCH_PATH { self.search_path()? } else { self.value()? };
        Ok(Statement::Set { name, value, is_local })
    }

    /// As in PostgreSQL, a string is the name of one schema, even if it has a comma.
    fn search_path(&mut self) -> Result<OptionValue> {
        let span = self.parser.peek_token().span;
        if word(&self.parser.peek_token()) == "DEFAULT" {
            return self.value();
        }
        let mut schemas = Vec::new();
        while schemas.is_empty() || self.parser.consume_token(&Token::Comma) {
            schemas.push(self.name()?.text);
        }
        Ok(OptionValue { text: SearchPath::of(schemas).text, span })
    }

    fn show(&mut self) -> Result<Show> {
        let lists: [(&str, &'static [Kind]); 6] = [
            ("STREAMS", &[Kind::Stream]),
            ("TABLES", &[Kind::Table]),
            ("VIEWS", &[Kind::View, Kind::MaterializedView]),
            ("MATERIALIZED VIEWS", &[Kind::MaterializedView]),
            ("SOURCES", &[Kind::Source]),
            ("SINKS", &[Kind::Sink]),
        ];
        let spelt_out = [("TIME ZONE", "timezone"), ("TRANSACTION ISOLATION LEVEL", "transaction_isolation")];
        let span = self.parser.peek_token().span;
        if let Some((_, name)) = spelt_out.into_iter().find(|(words, _)| self.take(words)) {
            return Ok(Show::Setting(Name { text: name.into(), span }));
        }
        Ok(match lists.into_iter().find(|(words, _)| self.take(words)) {
            Some((_, kinds)) => Show::Kinds(kinds),
            None if self.take("INDEXES") => {
                Show::Indexes((self.take("FROM") || self.take("ON")).then(|| self.object_name()).transpose()?)
            }
            None if self.take("QUERIES") => Show::Queries,
            None if self.take("FUNCTIONS") => Show::Functions,
            None if self.take("ALL") => Show::Settings,
            None => Show::Setting(self.name().map_err(|_| {
                self.expected("STREAMS, TABLES, VIEWS, SOURCES, SINKS, INDEXES, QUERIES, FUNCTIONS or ALL")
            })?),
        })
    }

    fn explain(&mut self) -> Result<Statement> {
        let analyze = self.take("ANALYZE");
        let json = !self.take("FORMAT TEXT") && self.take("FORMAT JSON");
        let next = self.parser.peek_token();
        let subject = match word(&next) {
            _ if self.starts_query() => Subject::Query(self.select()?),
            first if STATEMENTS.contains(&first.as_str()) => {
                return Err(Error::unsupported(format!("EXPLAIN {first}"))
                    .at(next.span)
                    .help("explain its query instead"));
            }
            _ => Subject::Named(self.object_name()?),
        };
        Ok(Statement::Explain { analyze, json, subject })
    }
}

/// sqlparser gives the place of an error only as the end of its message.
fn syntax_error(error: ParserError, end: Location) -> Error {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return Error::new(format!("the statement is nested more than {MAX_NESTING} levels deep"));
    };
    let located = message.rsplit_once(" at Line: ").and_then(|(text, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((text, Location::new(line.parse().ok()?, column.parse().ok()?)))
    });
    let (text, location) = located.unwrap_or((&message, end));
    let text = text.replacen("Expected: ", "expected ", 1).replace("found: EOF", "but the statement ends");
    Error::new(crate::common::text::first_sentence(&text.replace("found: ", "found ")))
        .at(Span::new(location, location))
}
