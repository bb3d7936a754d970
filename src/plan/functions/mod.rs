//! The table of the scalar functions that SQL can call, with what the planner needs to know of each.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion_expr::{ColumnarValue, ScalarUDF, Volatility};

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

static TABLE: LazyLock<HashMap<String, Function>> = LazyLock::new(|| {
    let named = |_: &_| Ok(ColumnarValue::Scalar(concat!("plait ", env!("CARGO_PKG_VERSION")).into()));
    let version =
        datafusion_expr::create_udf("version", Vec::new(), DataType::Utf8, Volatility::Immutable, Arc::new(named));
    let nested = datafusion_functions_nested::all_default_nested_functions();
    let mut table = HashMap::new();
    for kernel in datafusion_functions::all_default_functions().into_iter().chain(nested).chain([Arc::new(version)]) {
        let is_in = |list: &str| list.split(' ').any(|name| name == kernel.name());
        let function = Function {
            can_fail: !is_in(TOTAL),
            is_strict: is_in(TOTAL) || is_in(STRICT),
            is_bounded: is_in(TOTAL) || is_in(BOUNDED),
            kernel: kernel.clone(),
        };
        table.extend(kernel.aliases().iter().map(|alias| (alias.clone(), function.clone())));
        table.insert(kernel.name().to_owned(), function);
    }
    table
});

/// By its name or an alias.
pub fn scalar(name: &str) -> Option<&'static Function> {
    TABLE.get(name)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    TABLE.keys().map(String::as_str)
}
