//! CREATE FUNCTION.

use sqlparser::ast::{self, SelectItem, SetExpr};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::QualifiedName;
use super::parser::{Grammar, parse, parse_query, word};
use super::statement::*;
use crate::common::error::{Error, Result};

/// They promise what makes no difference to a function that is written out in its caller.
const IGNORED: [&str; 8] = [
    "IMMUTABLE",
    "STABLE",
    "VOLATILE",
    "LEAKPROOF",
    "CALLED ON NULL INPUT",
    "PARALLEL SAFE",
    "PARALLEL UNSAFE",
    "DETERMINISTIC",
];

#[derive(Clone, Debug)]
pub struct SqlFunction {
    pub parameters: Vec<(Option<Name>, ast::DataType)>,
    pub returns: ast::DataType,
    pub body: ast::Expr,
    /// Whether it gives NULL if any argument is.
    pub is_strict: bool,
    /// Whether it was created OR REPLACE.
    pub replaces: bool,
}

/// What the catalog calls a function, which can so have the same name as a table.
pub fn function_key(name: &str) -> String {
    format!("{name}()")
}

/// The first row's value, of the SELECT in a quoted body.
fn value_of_text(text: &str) -> Result<ast::Expr> {
    let Statement::Select(Select { mut query, emit_changes: false }) = parse(text)? else {
        return Err(Error::unsupported("a function whose body is not a SELECT"));
    };
    if let SetExpr::Select(select) = &*query.body
        && let [SelectItem::UnnamedExpr(value) | SelectItem::ExprWithAlias { expr: value, .. }] = &select.projection[..]
        && query.to_string() == format!("SELECT {}", select.projection[0])
    {
        return Ok(value.clone());
    }
    if query.limit_clause.is_none() && query.fetch.is_none() {
        query.limit_clause = parse_query("SELECT 1 LIMIT 1")?.limit_clause;
    }
    Ok(ast::Expr::Subquery(query))
}

impl Grammar {
    pub(super) fn function_name(&mut self) -> Result<QualifiedName> {
        self.object_name().map(QualifiedName::of_function)
    }

    pub(super) fn parameters(&mut self) -> Result<Vec<(Option<Name>, ast::DataType)>> {
        let mut parameters: Vec<(Option<Name>, ast::DataType)> = Vec::new();
        self.expect_token(Token::LParen)?;
        while !self.parser.consume_token(&Token::RParen) {
            if !parameters.is_empty() {
                self.expect_token(Token::Comma)?;
            }
            self.take("IN");
            let type_alone = |parser: &mut Parser| {
                let data_type = parser.parse_data_type()?;
                let is_last = matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen);
                if is_last { Ok(data_type) } else { parser.expected("a comma", parser.peek_token()) }
            };
            if let Some(data_type) = self.run(|parser| parser.maybe_parse(type_alone))? {
                parameters.push((None, data_type));
                continue;
            }
            let name = self.name()?;
            if parameters.iter().flat_map(|(other, _)| other).any(|other| other.text == name.text) {
                return Err(Error::new(format!("the parameter `{name}` is declared twice")).at(name.span));
            }
            parameters.push((Some(name), self.run(Parser::parse_data_type)?));
        }
        Ok(parameters)
    }

    pub(super) fn create_function(&mut self, replaces: bool) -> Result<Statement> {
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.function_name()?);
        let parameters = self.parameters()?;
        self.expect("RETURNS")?;
        let next = self.parser.peek_token();
        if ["TABLE", "SETOF"].contains(&word(&next).as_str()) {
            return Err(Error::unsupported("a function that returns rows")
                .at(next.span)
                .help("use a view, or return an array"));
        }
        let (returns, mut body, mut is_strict) = (self.run(Parser::parse_data_type)?, None, false);
        loop {
            let span = self.parser.peek_nth_token(1).span;
            if self.take("STRICT") || self.take("RETURNS NULL ON NULL INPUT") {
                is_strict = true;
            } else if self.take("LANGUAGE") {
                if !self.value()?.text.eq_ignore_ascii_case("sql") {
                    return Err(Error::unsupported("a function in any language but SQL").at(span));
                }
            } else if body.is_none() && self.take("RETURN") {
                body = Some(Ok(self.run(Parser::parse_expr)?));
            } else if body.is_none() && self.take("AS") {
                let text = match self.parser.next_token().token {
                    Token::DollarQuotedString(text) => text.value,
                    Token::SingleQuotedString(text) => text,
                    _ => return Err(Error::new("expected the function's body in quotes").at(span)),
                };
                // What is wrong with it matters only if its language is SQL.
                body = Some(
                    value_of_text(&text)
                        .map_err(|error| Error::new(format!("in the function's body: {}", error.message())).at(span)),
                );
            } else if !IGNORED.iter().any(|words| self.take(words)) {
                break;
            }
        }
        let body = body.ok_or_else(|| self.expected("RETURN and the function's value"))??;
        let definition = Definition::Function(Box::new(SqlFunction { parameters, returns, body, is_strict, replaces }));
        Ok(Statement::Create { name, if_not_exists, definition })
    }
}
