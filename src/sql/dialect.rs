//! sqlparser's generic dialect, with PostgreSQL's [operators] and a bound on its backtracking.
//!
//! The parser reads some forms twice, such as `position(a, b)`, so nesting them doubles its time at each level. A
//! dialect is asked about each operand, which is the one place where it can be stopped.

use std::any::TypeId;
use std::cell::Cell;

use sqlparser::ast::Expr;
use sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::TokenWithSpan;

use super::{keywords, operators};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::work::check_cancelled;

pub(super) const MAX_NESTING: usize = 200;
/// How many operands may be read: so many for each token, and so many more.
const READS_PER_TOKEN: usize = 32;
const SPARE_READS: usize = 10_000;

thread_local! {
    /// For the parser that this thread made last.
    static READS_LEFT: Cell<usize> = const { Cell::new(0) };
}

/// What it gives counts only if [`check_not_stopped`] then passes.
pub(super) fn parser_of(tokens: Vec<TokenWithSpan>, operators: Operators) -> Parser<'static> {
    READS_LEFT.set(SPARE_READS + READS_PER_TOKEN * tokens.len());
    let dialect = match operators {
        Operators::Postgres => &Bounded(Operators::Postgres),
        Operators::Generic => &Bounded(Operators::Generic),
    };
    Parser::new(dialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens)
}

pub(super) fn check_not_stopped() -> Result<()> {
    if READS_LEFT.get() == 0 {
        let error = Error::new("the statement is nested too deeply to be parsed").of(SqlState::OverLimit);
        return Err(error.help("compute the inner part in a subquery"));
    }
    check_cancelled()
}

/// Whose operators, and whose precedence, a statement is read with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operators {
    Postgres,
    Generic,
}

#[derive(Debug)]
struct Bounded(Operators);

impl Bounded {
    fn takes_as_name(&self, word: Keyword, parser: &Parser) -> bool {
        self.0 == Operators::Postgres && keywords::is_name(word, &parser.peek_token_ref().token)
    }
}

macro_rules! as_generic {
    ($($flag:ident)*) => {
        $(fn $flag(&self) -> bool {
            GenericDialect.$flag()
        })*
    };
}

impl Dialect for Bounded {
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        READS_LEFT.set(READS_LEFT.get().saturating_sub(1));
        // After any other error it would try another reading.
        if check_not_stopped().is_err() {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        (self.0 == Operators::Postgres).then(|| operators::prefix(parser))?
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, level: u8) -> Option<Result<Expr, ParserError>> {
        (self.0 == Operators::Postgres).then(|| operators::infix(parser, left, level))?
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        operators::next_level(parser).filter(|_| self.0 == Operators::Postgres).map(Ok)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match self.0 {
            Operators::Postgres => operators::level(precedence),
            Operators::Generic => GenericDialect.prec_value(precedence),
        }
    }

    fn is_column_alias(&self, word: &Keyword, parser: &mut Parser) -> bool {
        GenericDialect.is_column_alias(word, parser) || self.takes_as_name(*word, parser)
    }

    fn is_table_alias(&self, word: &Keyword, parser: &mut Parser) -> bool {
        // `a MINUS FROM b` is a difference.
        let is_difference = *word == Keyword::MINUS && parser.peek_keyword(Keyword::FROM);
        GenericDialect.is_table_alias(word, parser) || !is_difference && self.takes_as_name(*word, parser)
    }

    fn dialect(&self) -> TypeId {
        GenericDialect.dialect()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_delimited_identifier_start(character)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        GenericDialect.is_identifier_part(character)
    }

    fn supports_map_literal_with_angle_brackets(&self) -> bool {
        true
    }

    // All that the generic dialect overrides.
    as_generic! {
        allow_extract_custom allow_extract_single_quotes support_map_literal_syntax supports_aliased_function_args
        supports_array_join_syntax supports_array_typedef_with_brackets supports_asc_desc_in_column_definition
        supports_bitwise_shift_operators supports_comma_separated_set_assignments supports_comma_separated_trim
        supports_comment_on supports_comment_optimizer_hint supports_connect_by
        supports_constraint_keyword_without_name supports_create_index_with_clause supports_create_view_comment_syntax
        supports_cte_without_as supports_data_type_signed_suffix supports_detach supports_dictionary_syntax
        supports_empty_projections supports_exclude_constraint supports_explain_with_utility_options
        supports_extract_comma_syntax supports_filter_during_aggregation supports_from_first_select
        supports_group_by_expr supports_group_by_with_modifier supports_install supports_interpolate
        supports_interval_options supports_key_column_option supports_left_associative_joins_without_parens
        supports_limit_by supports_limit_comma supports_load_extension supports_match_against supports_match_recognize
        supports_multiline_comment_hints supports_named_fn_args_with_assignment_operator supports_nested_comments
        supports_optimize_table supports_parens_around_table_factor supports_parenthesized_set_variables
        supports_partition_by_after_order_by supports_pipe_operator supports_prewhere
        supports_projection_trailing_commas supports_quote_delimited_string supports_select_format
        supports_select_item_multi_column_alias supports_select_wildcard_except supports_select_wildcard_exclude
        supports_select_wildcard_ilike supports_select_wildcard_rename supports_select_wildcard_replace
        supports_set_names supports_settings supports_start_transaction_modifier supports_string_escape_constant
        supports_struct_literal supports_try_convert supports_unicode_string_literal supports_update_order_by
        supports_user_host_grantee supports_values_as_table_factor supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg supports_with_fill supports_xml_expressions
    }
}
