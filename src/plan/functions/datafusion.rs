//! DataFusion's scalar functions, with what the planner needs to know of each.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion_expr::{ColumnarValue, ScalarUDF, Volatility};

use super::growth::Growth;
use super::guard::Guarded;

#[derive(Clone, Debug)]
pub struct Function {
    pub kernel: Arc<ScalarUDF>,
    /// Whether some row could make it raise an error.
    pub can_fail: bool,
    /// Whether it gives NULL if any argument is NULL.
    pub is_strict: bool,
    /// Whether its work follows the size of its arguments. That of `repeat` or `range` follows their value.
    pub is_bounded: bool,
}

/// These raise no error for any row, and are strict and bounded.
const TOTAL: &str =
    "lower upper btrim ltrim rtrim character_length octet_length starts_with ends_with contains reverse get_field";

const STRICT: &str = "abs substr date_trunc date_part";

const BOUNDED: &str = "abs array_element array_has array_length ascii cardinality ceil coalesce concat concat_ws \
    date_bin date_part date_trunc exp floor greatest initcap isnan least left ln log md5 nullif power regexp_like right \
    round sha224 sha256 sha384 sha512 signum split_part sqrt strpos substr to_char to_date to_timestamp translate trunc";

/// What bounds a function's result and its time. It is `None` for `get_field`, which builds nothing, and which
/// DataFusion's simplifier knows by its type.
fn growth_of(name: &str) -> Option<Growth> {
    Some(match name {
        "get_field" => return None,
        "repeat" => Growth::Repeat,
        "array_repeat" => Growth::RepeatItem,
        "lpad" | "rpad" | "array_resize" => Growth::Pad,
        "range" | "generate_series" => Growth::Series,
        "replace" => Growth::Replace,
        "array_to_string" | "array_replace_n" | "array_replace_all" => Growth::PerItem,
        "concat_ws" => Growth::Separate,
        "arrays_zip" => Growth::Zip,
        "regexp_like" | "regexp_match" => Growth::Regex,
        "regexp_count" | "regexp_instr" => Growth::RegexCount,
        "regexp_replace" => Growth::RegexReplace,
        "levenshtein" => Growth::Product(1),
        "btrim" | "ltrim" | "rtrim" => Growth::Product(16),
        "strpos" | "array_has_all" | "array_has_any" => Growth::Product(256),
        "to_char" => Growth::Linear(18),
        "string_to_array" | "array_positions" => Growth::Linear(5),
        "encode" => Growth::Linear(2),
        _ => Growth::Linear(1),
    })
}

/// Clients read the number after the first word.
const VERSION: &str = concat!("PostgreSQL 16.0 (plait ", env!("CARGO_PKG_VERSION"), ")");

static TABLE: LazyLock<HashMap<String, Function>> = LazyLock::new(|| {
    let named = |_: &_| Ok(ColumnarValue::Scalar(VERSION.into()));
    let version =
        datafusion_expr::create_udf("version", Vec::new(), DataType::Utf8, Volatility::Immutable, Arc::new(named));
    let nested = datafusion_functions_nested::all_default_nested_functions();
    #[cfg(test)]
    let nested = [nested, vec![panic_at_zero()]].concat();
    let mut table = HashMap::new();
    for kernel in datafusion_functions::all_default_functions().into_iter().chain(nested).chain([Arc::new(version)]) {
        let is_in = |list: &str| list.split(' ').any(|name| name == kernel.name());
        let function = Function {
            can_fail: !is_in(TOTAL),
            is_strict: is_in(TOTAL) || is_in(STRICT),
            is_bounded: is_in(TOTAL) || is_in(BOUNDED),
            kernel: growth_of(kernel.name()).map_or(kernel.clone(), |growth| Guarded::wrap(kernel.clone(), growth)),
        };
        table.extend(kernel.aliases().iter().map(|alias| (alias.clone(), function.clone())));
        table.insert(kernel.name().to_owned(), function);
    }
    table
});

/// Stands for a bug in a kernel.
#[cfg(test)]
fn panic_at_zero() -> Arc<ScalarUDF> {
    use arrow::array::AsArray;
    let kernel = |arguments: &[ColumnarValue]| {
        let numbers = arguments[0].to_array(1)?;
        assert!(
            !numbers.as_primitive::<arrow::datatypes::Int64Type>().iter().any(|n| n == Some(0)),
            "an injected panic"
        );
        Ok(arguments[0].clone())
    };
    let types = vec![DataType::Int64];
    Arc::new(datafusion_expr::create_udf(
        "panic_at_zero",
        types,
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(kernel),
    ))
}

/// By its name or an alias.
pub fn scalar(name: &str) -> Option<&'static Function> {
    TABLE.get(name)
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    TABLE.keys().map(String::as_str)
}
