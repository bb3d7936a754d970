//! PostgreSQL's operators and their precedence, where sqlparser's generic dialect has others.

use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    UnaryOperator,
};
use sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::BETWEEN_SYMMETRIC;
use super::parser::word;

type Parsed = Option<Result<Expr, ParserError>>;

// On sqlparser's scale, on which IS is 17, `+` is 30, `*` is 40 and `::` is 50.
const COMPARISON: u8 = 18;
const RANGE_OR_PATTERN: u8 = 20;
const ANY_OTHER: u8 = 21;
const POWER: u8 = 42;
const AT_TIME_ZONE: u8 = 43;
const SIGN: u8 = 45;

pub(super) fn level(precedence: Precedence) -> u8 {
    match precedence {
        Precedence::Eq => COMPARISON,
        Precedence::Between | Precedence::Like => RANGE_OR_PATTERN,
        Precedence::Ampersand | Precedence::Caret | Precedence::Pipe | Precedence::PgOther => ANY_OTHER,
        Precedence::AtTz => AT_TIME_ZONE,
        other => GenericDialect.prec_value(other),
    }
}

/// Of the next token, if sqlparser gives it the level of another kind.
pub(super) fn next_level(parser: &Parser) -> Option<u8> {
    match &parser.peek_token_ref().token {
        Token::Caret => Some(POWER),
        Token::StringConcat
        | Token::CaretAt
        | Token::Tilde
        | Token::TildeAsterisk
        | Token::ExclamationMarkTilde
        | Token::ExclamationMarkTildeAsterisk
        | Token::DoubleTilde
        | Token::DoubleTildeAsterisk
        | Token::ExclamationMarkDoubleTilde
        | Token::ExclamationMarkDoubleTildeAsterisk => Some(ANY_OTHER),
        _ => None,
    }
}

pub(super) fn prefix(parser: &mut Parser) -> Parsed {
    let (op, level) = match parser.peek_token_ref().token {
        Token::Minus => (UnaryOperator::Minus, SIGN),
        Token::Plus => (UnaryOperator::Plus, SIGN),
        Token::Tilde => (UnaryOperator::BitwiseNot, ANY_OTHER),
        Token::AtSign => (UnaryOperator::PGAbs, ANY_OTHER),
        Token::PGSquareRoot => (UnaryOperator::PGSquareRoot, ANY_OTHER),
        Token::PGCubeRoot => (UnaryOperator::PGCubeRoot, ANY_OTHER),
        _ => return None,
    };
    parser.advance_token();
    Some(parser.parse_subexpr(level).map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }))
}

pub(super) fn infix(parser: &mut Parser, left: &Expr, level: u8) -> Parsed {
    if parser.consume_token(&Token::Sharp) {
        let joined = |right| Expr::BinaryOp { left: Box::new(left.clone()), op: BinaryOperator::PGBitwiseXor, right };
        return Some(parser.parse_subexpr(level).map(Box::new).map(joined));
    }
    let is_negated = word(parser.peek_token_ref()) == "NOT";
    let at = usize::from(is_negated);
    if word(parser.peek_nth_token_ref(at)) != "BETWEEN" || word(parser.peek_nth_token_ref(at + 1)) != "SYMMETRIC" {
        return None;
    }
    (0..at + 2).for_each(|_| parser.advance_token());
    let negated = |test| if is_negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(test) } } else { test };
    Some(between_symmetric(parser, left.clone()).map(negated))
}

fn between_symmetric(parser: &mut Parser, value: Expr) -> Result<Expr, ParserError> {
    let first = parser.parse_subexpr(RANGE_OR_PATTERN)?;
    parser.expect_keyword_is(Keyword::AND)?;
    let arguments = [value, first, parser.parse_subexpr(RANGE_OR_PATTERN)?];
    let args = arguments.map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).into();
    Ok(Expr::Function(Function {
        name: Ident::with_quote('"', BETWEEN_SYMMETRIC).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    }))
}

/// After these a name can start with `#`.
const BEFORE_NAMES: [Keyword; 8] =
    [Keyword::SELECT, Keyword::AS, Keyword::BY, Keyword::FROM, Keyword::WHERE, Keyword::ON, Keyword::AND, Keyword::OR];

/// sqlparser takes the `#` of `5#1` and the `@` of `tags@>` for part of a name and any `?` for a parameter, and does not
/// join quoted lines.
pub(super) fn mend_tokens(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut mended: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let name = |text: &str| match text.bytes().all(|byte| byte.is_ascii_digit()) {
        true => Token::Number(text.to_owned(), false),
        false => Token::make_word(text, None),
    };
    for next in drop_catalog_prefixes(tokens) {
        let (span, Some(last)) = (next.span, mended.last_mut()) else {
            mended.push(next);
            continue;
        };
        let is_operand = match &last.token {
            Token::Word(word) => !BEFORE_NAMES.contains(&word.keyword),
            other => matches!(other, Token::Number(..) | Token::RParen | Token::RBracket),
        };
        match (&mut last.token, &next.token) {
            (Token::SingleQuotedString(text), Token::SingleQuotedString(more))
                if span.start.line > last.span.end.line =>
            {
                text.push_str(more);
                last.span = last.span.union(&span);
            }
            (Token::Word(word), Token::Gt)
                if word.quote_style.is_none() && word.value.ends_with('@') && last.span.end == span.start =>
            {
                last.token = name(word.value.trim_end_matches('@'));
                mended.push(TokenWithSpan::new(Token::AtArrow, span));
            }
            (Token::Word(word), Token::Gt | Token::ShiftRight | Token::Minus)
                if word.quote_style.is_none()
                    && word.value.len() > 1
                    && word.value.ends_with('#')
                    && last.span.end == span.start =>
            {
                last.token = name(word.value.trim_end_matches('#'));
                let operator = match next.token {
                    Token::Gt => Token::HashArrow,
                    Token::ShiftRight => Token::HashLongArrow,
                    _ => Token::HashMinus,
                };
                mended.push(TokenWithSpan::new(operator, span));
            }
            (before, Token::Placeholder(text))
                if text == "?"
                    && (is_operand || matches!(before, Token::SingleQuotedString(_) | Token::Placeholder(_))) =>
            {
                mended.push(TokenWithSpan::new(Token::Question, span));
            }
            (Token::Question, Token::Pipe) => last.token = Token::QuestionPipe,
            (Token::Question, Token::Ampersand) => last.token = Token::QuestionAnd,
            (_, Token::Word(word)) if is_operand && word.quote_style.is_none() && word.value.starts_with('#') => {
                mended.extend([Token::Sharp, name(&word.value[1..])].map(|token| TokenWithSpan::new(token, span)));
            }
            _ => mended.push(next),
        }
    }
    mended
}

/// Writes `OPERATOR(pg_catalog.~)` as `~`, and takes `pg_catalog.` off the names of types and collations.
fn drop_catalog_prefixes(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let is_catalog = |token: &TokenWithSpan| match &token.token {
        Token::Word(own) => own.value == "pg_catalog" || word(token) == "PG_CATALOG",
        _ => false,
    };
    let mut kept: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for token in tokens {
        match (&kept[..], &token.token) {
            ([.., before, schema], Token::Period)
                if is_catalog(schema) && (before.token == Token::DoubleColon || word(before) == "COLLATE") =>
            {
                kept.pop();
            }
            ([.., keyword, open, schema, dot, _], Token::RParen)
                if (&open.token, &dot.token) == (&Token::LParen, &Token::Period)
                    && is_catalog(schema)
                    && word(keyword) == "OPERATOR" =>
            {
                kept.drain(kept.len() - 5..kept.len() - 1);
            }
            _ => kept.push(token),
        }
    }
    kept
}

/// Rewrites the forms that sqlparser lacks: `TRIM(LEADING FROM s)` as `TRIM(LEADING ' ' FROM s)`, and
/// `SUBSTRING(s SIMILAR p ESCAPE e)` as `SUBSTRING(s FROM p FOR e)`. It also drops the MATERIALIZED of a WITH query,
/// and writes `to_json(t.*)` as `to_json(t)`.
pub(super) fn rewrite_calls(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut written: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    // The word before each bracket that is open.
    let mut callers: Vec<String> = Vec::new();
    for mut token in tokens {
        let previous = || written.last().map(word).unwrap_or_default();
        match (&token.token, callers.last().map(String::as_str)) {
            (Token::LParen, _) => {
                callers.push(previous());
                // It only advises on how to compute the same result.
                let ends_with =
                    |words: &[&str]| written.iter().rev().map(word).take(words.len()).eq(words.iter().rev().copied());
                let advice = [&["AS", "MATERIALIZED"][..], &["AS", "NOT", "MATERIALIZED"]]
                    .into_iter()
                    .find(|words| ends_with(words));
                written.truncate(written.len() - advice.map_or(0, |words| words.len() - 1));
            }
            (Token::RParen, _) => drop(callers.pop()),
            (Token::Mul, Some(caller))
                if (caller.contains("JSON") || caller.ends_with("_AGG") || caller == "COUNT")
                    && let [.., open, _, dot] = &written[..]
                    && matches!((&open.token, &dot.token), (Token::LParen | Token::Comma, Token::Period))
                    && !written
                        .iter()
                        .rev()
                        .take_while(|token| token.token != Token::LParen)
                        .any(|token| word(token) == "SELECT") =>
            {
                written.pop();
                continue;
            }
            (Token::Word(_), Some("TRIM")) if word(&token) == "FROM" => {
                let is_first = written.last().is_some_and(|last| last.token == Token::LParen);
                if is_first || ["LEADING", "TRAILING", "BOTH"].contains(&&*previous()) {
                    written.push(TokenWithSpan::new(Token::SingleQuotedString(" ".into()), token.span));
                }
            }
            (Token::Word(_), Some("SUBSTRING")) => match &*word(&token) {
                "SIMILAR" => token.token = Token::make_keyword("FROM"),
                "ESCAPE" => token.token = Token::make_keyword("FOR"),
                _ => {}
            },
            _ => {}
        }
        written.push(token);
    }
    written
}
