//! Reads calls and their arguments in a syntax tree.

use sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::Name;

/// sqlparser has no node for `x BETWEEN SYMMETRIC a AND b`, so it is parsed as a call of this.
pub const BETWEEN_SYMMETRIC: &str = "between symmetric";

pub fn unbracketed(mut written: &Expr) -> &Expr {
    while let Expr::Nested(inner) = written {
        written = inner;
    }
    written
}

/// Without the schemas that PostgreSQL's functions are in.
pub fn function_name(call: &Function) -> String {
    let parts = call.name.0.iter().filter_map(|part| part.as_ident()).map(|part| Name::from(part).text);
    let mut parts: Vec<String> = parts.collect();
    match &parts[..] {
        [.., schema, _] if parts.len() <= 3 && ["pg_catalog", "information_schema"].contains(&schema.as_str()) => {
            parts.pop().unwrap_or_default()
        }
        _ => parts.join("."),
    }
}

/// There are none if any is named, or is a star.
pub fn plain_values(arguments: &[FunctionArg]) -> Option<Vec<&Expr>> {
    let mut values = Vec::new();
    for argument in arguments {
        let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument else { return None };
        values.push(value);
    }
    Some(values)
}

pub fn plain_arguments(call: &Function) -> Option<Vec<&Expr>> {
    match &call.args {
        FunctionArguments::None => Some(Vec::new()),
        FunctionArguments::List(list) => plain_values(&list.args),
        FunctionArguments::Subquery(_) => None,
    }
}
