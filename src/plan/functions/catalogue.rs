//! Every name that SQL can call, as SHOW FUNCTIONS, completion and the docs list them.

use std::collections::BTreeSet;

use super::{OVERLOADS, datafusion, is_operator, overloads};
use crate::plan::AggregateFunction;

pub struct Aggregate {
    /// EXPLAIN shows the first.
    pub names: &'static [&'static str],
    pub function: AggregateFunction,
    description: &'static str,
}

const fn aggregate(
    names: &'static [&'static str],
    function: AggregateFunction,
    description: &'static str,
) -> Aggregate {
    Aggregate { names, function, description }
}

pub const AGGREGATES: &[Aggregate] = {
    use AggregateFunction::{Avg, Count, Max, Min, StandardDeviation, Sum, Variance};
    &[
        aggregate(&["count"], Count, "How many values are not NULL or, with `*`, how many rows there are."),
        aggregate(&["sum"], Sum, "The sum of numbers or intervals."),
        aggregate(&["avg"], Avg, "The mean of numbers or intervals."),
        aggregate(&["min"], Min, "The least value."),
        aggregate(&["max"], Max, "The greatest value."),
        aggregate(&["bool_and", "every"], Min, "Whether all values are true."),
        aggregate(&["bool_or"], Max, "Whether any value is true."),
        aggregate(&["var", "variance", "var_samp", "var_sample"], Variance { sample: true }, "A sample's variance."),
        aggregate(&["var_pop", "var_population"], Variance { sample: false }, "A population's variance."),
        aggregate(&["stddev", "stddev_samp"], StandardDeviation { sample: true }, "A sample's standard deviation."),
        aggregate(&["stddev_pop"], StandardDeviation { sample: false }, "A population's standard deviation."),
    ]
};

/// Their overloads are spread over the families of types.
const OPERATORS: &[(&str, &str)] = &[
    ("+", "A sum, or a later time."),
    ("-", "A difference, an earlier time, or the opposite."),
    ("*", "A product."),
    ("/", "A quotient. That of integers drops its fraction."),
    ("%", "A remainder, with the sign of the dividend."),
    ("^", "A power."),
    ("@", "A number without its sign."),
    ("|/", "A square root."),
    ("||/", "A cube root."),
    ("&", "The bits that both have."),
    ("|", "The bits that either has."),
    ("#", "The bits that just one has."),
    ("<<", "The bits, moved to the left."),
    (">>", "The bits, moved to the right."),
    ("||", "The two, one after the other."),
    ("^@", "Whether the first text starts with the second."),
    ("~", "Whether a text matches a regular expression. Of an integer, its bits inverted."),
    ("~*", "Whether a text matches a regular expression, in any letter case."),
    ("!~", "Whether a text does not match a regular expression."),
    ("!~*", "Whether a text does not match a regular expression, in any letter case."),
    ("@>", "Whether the first array has every item of the second."),
    ("<@", "Whether the second array has every item of the first."),
    ("&&", "Whether two arrays have an item in common."),
];

/// Those that the binder makes of something other than one overload.
const FORMS: &[(&str, &str)] = &[
    ("now() -> timestamptz", "When the statement started. In a continuous query's WHERE, the running clock."),
    ("current_timestamp -> timestamptz", "The same as `now()`."),
    ("statement_timestamp() -> timestamptz", "The same as `now()`."),
    ("transaction_timestamp() -> timestamptz", "The same as `now()`."),
    ("localtimestamp -> timestamp", "The same as `now()`, without a zone."),
    ("current_date -> date", "Today, in UTC."),
    ("today() -> date", "Today, in UTC."),
    ("current_time -> time", "The time of day, in UTC."),
    ("localtime -> time", "The time of day, in UTC."),
    ("date(any) -> date", "A cast to DATE."),
    ("if(boolean, T, T) -> T", "The second argument if the first is true, and otherwise the third."),
    ("ifnull(T, T) -> T", "The same as `coalesce`."),
    ("make_map(any...) -> map", "A map of keys and values that alternate."),
    ("nvl(T, T) -> T", "The same as `coalesce`."),
    ("nvl2(any, T, T) -> T", "The second argument unless the first is NULL, and otherwise the third."),
    ("row(any...) -> struct", "A struct whose fields are named `c0`, `c1` and so on."),
    ("row_number() OVER (...) -> bigint", "A row's place in its partition."),
];

pub struct Entry {
    pub name: &'static str,
    pub kind: &'static str,
    pub signature: String,
    /// There is none for what DataFusion runs and describes.
    pub description: Option<&'static str>,
}

/// In the order of their names. What only the binder calls is left out.
pub fn catalogue() -> Vec<Entry> {
    let mut entries = Vec::new();
    for (name, all) in &OVERLOADS.by_name {
        let of_operator = OPERATORS.iter().find(|(symbol, _)| symbol == name).map(|(_, description)| *description);
        let Some(description) = all.iter().find_map(|overload| overload.description).or(of_operator) else { continue };
        let kind = if is_operator(name) { "operator" } else { "function" };
        entries.extend(all.iter().map(|overload| Entry {
            name,
            kind,
            signature: format!("{name}{}", &overload.signature[overload.name.len()..]),
            description: overload.description.or(Some(description)),
        }));
    }
    for &(signature, description) in FORMS {
        let name = signature.split(['(', ' ']).next().unwrap_or(signature);
        let kind = if signature.contains("OVER") { "window" } else { "function" };
        entries.push(Entry { name, kind, signature: signature.into(), description: Some(description) });
    }
    for Aggregate { names, description, .. } in AGGREGATES {
        let entry = |&name| Entry {
            name,
            kind: "aggregate",
            signature: format!("{name}(any)"),
            description: Some(description),
        };
        entries.extend(names.iter().map(entry));
    }
    let own: BTreeSet<&str> = entries.iter().map(|entry| entry.name).collect();
    let others = datafusion::names().filter(|name| !own.contains(name) && overloads(name).is_empty());
    entries.extend(others.map(|name| Entry {
        name,
        kind: "function",
        signature: format!("{name}(...)"),
        description: None,
    }));
    entries.sort_by_key(|entry| entry.name);
    entries
}

/// Without the operators.
pub fn names() -> impl Iterator<Item = &'static str> {
    let named = catalogue().into_iter().filter(|entry| entry.kind != "operator");
    named.map(|entry| entry.name).collect::<BTreeSet<_>>().into_iter()
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use super::*;

    const MARK: &str = "<!-- Made from the table of functions: UPDATE_DOCS=1 cargo test catalogue -->\n";

    fn tables() -> String {
        let (entries, mut text) = (catalogue(), String::new());
        let code = |text: &str| format!("`{}`", text.replace('|', "\\|"));
        let titles = [
            ("Operators", "operator"),
            ("Functions", "function"),
            ("Aggregates", "aggregate"),
            ("With OVER", "window"),
        ];
        for (title, kind) in titles {
            write!(text, "\n## {title}\n\n| forms | gives |\n| --- | --- |\n").unwrap();
            let listed: Vec<&Entry> = entries.iter().filter(|it| it.kind == kind && it.description.is_some()).collect();
            for same in listed.chunk_by(|left, right| (left.name, left.description) == (right.name, right.description))
            {
                let forms: Vec<String> = same.iter().map(|entry| code(&entry.signature)).collect();
                writeln!(text, "| {} | {} |", forms.join("<br>"), same[0].description.unwrap().replace('|', "\\|"))
                    .unwrap();
            }
        }
        let others = entries.iter().filter(|entry| entry.description.is_none() && entry.name != "panic_at_zero");
        let others: Vec<String> = others.map(|entry| code(entry.name)).collect();
        let lines: Vec<String> = others.chunks(6).map(|line| line.join(", ")).collect();
        text + "\n## From Apache DataFusion 56\n\n" + &lines.join(",\n") + "\n"
    }

    #[test]
    fn the_docs_list_every_function() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/functions.md");
        let page = std::fs::read_to_string(path).unwrap();
        let wanted = format!("{}{MARK}{}", page.split_once(MARK).unwrap().0, tables());
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &wanted).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == wanted, "docs/functions.md is out of date");
    }

    #[test]
    fn every_operator_is_described() {
        let own = OVERLOADS.by_name.keys().map(String::as_str).filter(|name| is_operator(name));
        assert_eq!(own.collect::<BTreeSet<_>>(), OPERATORS.iter().map(|(symbol, _)| *symbol).collect());
    }

    #[test]
    fn no_two_overloads_have_one_id() {
        let ids = OVERLOADS.all.iter().map(|overload| &overload.id);
        let repeated: Vec<_> = ids.clone().filter(|id| ids.clone().filter(|other| other == id).count() > 1).collect();
        assert!(repeated.is_empty(), "{repeated:?}");
    }
}
