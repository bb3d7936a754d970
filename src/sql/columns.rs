//! The columns, key and watermark of a stream or a table.

use sqlparser::ast;
use sqlparser::parser::{IsOptional, Parser};
use sqlparser::tokenizer::Token;

use super::parser::{Grammar, word};
use super::statement::*;
use crate::common::error::{Error, Result};

/// A column's expression ends before a NOT NULL, which binds less than this.
const ABOVE_IS: u8 = 17;

fn dotted(written: &ast::Expr) -> Option<String> {
    match written {
        ast::Expr::Identifier(name) => Some(Name::from(name).text),
        ast::Expr::CompoundIdentifier(parts) => {
            Some(parts.iter().map(|part| Name::from(part).text).collect::<Vec<_>>().join("."))
        }
        _ => None,
    }
}

impl Grammar {
    pub(super) fn input(&mut self, kind: Kind) -> Result<Definition> {
        let mut input = Input {
            kind,
            columns: Vec::new(),
            computed: Vec::new(),
            primary_key: Vec::new(),
            watermark: None,
            options: Vec::new(),
        };
        let mut keys = Vec::new();
        if self.parser.consume_token(&Token::LParen) {
            loop {
                let span = self.parser.peek_token().span;
                if !self.take("WATERMARK FOR") {
                    self.table_element(&mut input, &mut keys)?;
                } else if input.watermark.replace(self.watermark()?).is_some() {
                    return Err(Error::new("there is more than one WATERMARK").at(span));
                }
                if !self.parser.consume_token(&Token::Comma) {
                    break;
                }
            }
            self.expect_token(Token::RParen)?;
        }
        if let Some(second) = keys.get(1) {
            return Err(Error::new("there is more than one PRIMARY KEY")
                .at(second[0].span)
                .help("write PRIMARY KEY (a, b)"));
        }
        let options = self.options()?;
        if self.take("AS") {
            let error = Error::unsupported(format!("CREATE {} ... AS in this form", kind.to_string().to_uppercase()));
            return Err(error.help("use CREATE MATERIALIZED VIEW, or INSERT INTO ... SELECT"));
        }
        Ok(Definition::Input(Input { primary_key: keys.pop().unwrap_or_default(), options, ..input }))
    }

    fn watermark(&mut self) -> Result<Box<Watermark>> {
        let column = self.qualified_name()?;
        self.expect("AS")?;
        let span = self.parser.peek_token().span;
        let (time, delay) = match self.run(Parser::parse_expr)? {
            ast::Expr::BinaryOp { left, op: ast::BinaryOperator::Minus, right } => (*left, Some(*right)),
            time => (time, None),
        };
        if dotted(&time).as_ref() != Some(&column.text) {
            return Err(Error::new("a watermark is its column, less a constant delay")
                .at(span)
                .help(format!("write WATERMARK FOR {column} AS {column} - INTERVAL '5' SECOND")));
        }
        let field = matches!(time, ast::Expr::CompoundIdentifier(_)).then_some(time);
        Ok(Box::new(Watermark { column, field, delay }))
    }

    fn column_value(&mut self) -> Result<ast::Expr> {
        self.run(|parser| parser.parse_subexpr(ABOVE_IS))
    }

    fn table_element(&mut self, input: &mut Input, keys: &mut Vec<Vec<Name>>) -> Result<()> {
        let span = self.parser.peek_token().span;
        if self.take("PRIMARY KEY") {
            let names = self.run(|parser| parser.parse_parenthesized_column_list(IsOptional::Mandatory, false))?;
            keys.push(names.iter().map(Name::from).collect());
            self.take("NOT ENFORCED");
            return Ok(());
        }
        if let Some(clause) = ["FOREIGN KEY", "UNIQUE", "CHECK", "CONSTRAINT"].into_iter().find(|c| self.take(c)) {
            return Err(Error::unsupported(clause).at(span));
        }
        let (name, place) = (self.name()?, input.columns.len() + input.computed.len());
        if self.take("AS") {
            input.computed.push(ComputedDefinition {
                name,
                place,
                data_type: None,
                value: self.run(Parser::parse_expr)?,
            });
            return Ok(());
        }
        let data_type = self.run(Parser::parse_data_type)?;
        let (mut not_null, mut metadata, mut default, mut generated) = (false, None, None, None);
        loop {
            let next = self.parser.peek_token();
            if self.take("METADATA") {
                metadata = Some(if self.take("FROM") { self.name()? } else { name.clone() });
                self.take("VIRTUAL");
            } else if self.take("PRIMARY KEY") {
                keys.push(vec![name.clone()]);
                self.take("NOT ENFORCED");
            } else if self.take("NOT NULL") {
                not_null = true;
            } else if self.take("DEFAULT") {
                default = Some(self.column_value()?);
            } else if word(&self.parser.peek_nth_token(3)) != "IDENTITY" && self.take("GENERATED ALWAYS AS") {
                generated = Some(self.column_value()?);
                let _ = self.take("STORED") || self.take("VIRTUAL");
            } else if word(&next) == "GENERATED" {
                return Err(Error::unsupported("an identity column")
                    .at(next.span)
                    .help("use DEFAULT gen_random_uuid()"));
            } else if ["UNIQUE", "CHECK", "REFERENCES"].contains(&word(&next).as_str()) {
                return Err(Error::unsupported(format!("{} on a column", word(&next))).at(next.span));
            } else if !self.take("NULL") {
                break;
            }
        }
        match generated {
            Some(_) if not_null || metadata.is_some() || default.is_some() => {
                return Err(Error::unsupported("NOT NULL, METADATA or DEFAULT on a computed column").at(name.span));
            }
            Some(value) => input.computed.push(ComputedDefinition { name, place, data_type: Some(data_type), value }),
            None => input.columns.push(ColumnDefinition { name, data_type, not_null, metadata, default }),
        }
        Ok(())
    }
}
