//! Every name that SQL can call, as SHOW FUNCTIONS, completion and the docs list them.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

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

/// Those that the binder puts together from the accumulators of lists, places and sketches. One form for each name.
pub const COMPOSED_AGGREGATES: &[(&str, &str)] = &[
    ("any_value(T) -> T", "One of the values: the least."),
    ("approx_count_distinct(any) -> bigint", "The same as `approx_distinct`."),
    (
        "approx_distinct(any) -> bigint",
        "The number of different values, with a standard error of 1.6%, in bounded memory.",
    ),
    (
        "arg_max(T, any) -> T",
        "The first argument of the row where the second is greatest. Rows with a NULL in either do not count.",
    ),
    ("arg_min(T, any) -> T", "The same as `arg_max`, where it is least."),
    ("array_agg(T ORDER BY ...) -> T[]", "The values, NULLs too, as an array."),
    (
        "first(T ORDER BY ...) -> T",
        "The first value. The order can also be a second argument, and is otherwise that of event time.",
    ),
    ("first_value(T ORDER BY ...) -> T", "Without OVER, the same as `first`, but it passes over NULLs."),
    ("json_agg(any ORDER BY ...) -> json", "The values, as a JSON array."),
    ("json_object_agg(any, any ORDER BY ...) -> json", "Keys and values, as a JSON object."),
    ("jsonb_agg(any ORDER BY ...) -> jsonb", "The values, as a JSON array."),
    (
        "jsonb_object_agg(any, any ORDER BY ...) -> jsonb",
        "Keys and values, as a JSON object. Of a repeated key, the last counts.",
    ),
    ("last(T ORDER BY ...) -> T", "The last value, in an order like that of `first`."),
    ("last_value(T ORDER BY ...) -> T", "Without OVER, the same as `last`, but it passes over NULLs."),
    (
        "listagg(text, text) WITHIN GROUP (ORDER BY ...) -> text",
        "The same as `string_agg`. The delimiter is a comma unless it is given.",
    ),
    ("max_by(T, any) -> T", "The same as `arg_max`."),
    (
        "median(T) -> T",
        "The middle value, or for numbers, times and intervals the mean of the middle two. That of integers is a DOUBLE.",
    ),
    ("min_by(T, any) -> T", "The same as `arg_min`."),
    (
        "mode() WITHIN GROUP (ORDER BY T) -> T",
        "The commonest value, and of those the first. It is also written `mode(x)`.",
    ),
    (
        "percentile_cont(double) WITHIN GROUP (ORDER BY T) -> T",
        "The point at a fraction of the way through the values, as a DOUBLE, a time or an interval. An array of fractions gives an array.",
    ),
    (
        "percentile_disc(double) WITHIN GROUP (ORDER BY T) -> T",
        "The first value with at least that fraction of all at or before it.",
    ),
    ("string_agg(text, text ORDER BY ...) -> text", "The values that are not NULL, with a delimiter between them."),
];

pub const WINDOW_FUNCTIONS: &[(&str, &str)] = &[
    ("cume_dist() -> double", "The share of the partition's rows that come before this one or tie with it."),
    ("dense_rank() -> bigint", "The same as `rank`, without gaps."),
    ("first_value(T) -> T", "The value in the frame's first row. It takes IGNORE NULLS."),
    (
        "lag(T, offset = 1, default = NULL) -> T",
        "The value so many rows before this one. With an offset of 1, it takes IGNORE NULLS.",
    ),
    ("last_value(T) -> T", "The value in the frame's last row. It takes IGNORE NULLS."),
    ("lead(T, offset = 1, default = NULL) -> T", "The same as `lag`, after this row."),
    ("nth_value(T, integer) -> T", "The value in the frame's nth row."),
    ("ntile(integer) -> integer", "Which of so many equal parts of the partition the row is in."),
    ("percent_rank() -> double", "The share of the partition's other rows that come before this one."),
    ("rank() -> bigint", "One more than the number of rows that come before this one and its ties."),
    ("row_number() -> bigint", "A row's place in its partition."),
];

pub const SET_FUNCTIONS: &[(&str, &str)] = &[
    ("_pg_expandarray(T[])", "An array's items as `x`, each with its position as `n`. Drivers call it."),
    ("generate_series(start, stop, step = 1)", "Numbers or timestamps from a start to a stop."),
    ("generate_subscripts(T[], integer)", "An array's positions, from 1."),
    ("json_array_elements(json)", "A JSON array's elements, as `value`."),
    ("json_array_elements_text(json)", "A JSON array's elements as text, as `value`."),
    ("json_each(json)", "A JSON object's members, as `key` and `value`."),
    ("json_each_text(json)", "A JSON object's members as text, as `key` and `value`."),
    ("json_object_keys(json)", "A JSON object's keys."),
    ("json_to_record(json)", "A JSON object as one row, with the columns that its alias lists."),
    ("json_to_recordset(json)", "A JSON array's objects, with the columns that its alias gives types to."),
    ("jsonb_array_elements(jsonb)", "A JSON array's elements, as `value`."),
    ("jsonb_array_elements_text(jsonb)", "A JSON array's elements as text, as `value`."),
    ("jsonb_each(jsonb)", "A JSON object's members, as `key` and `value`."),
    ("jsonb_each_text(jsonb)", "A JSON object's members as text, as `key` and `value`."),
    ("jsonb_object_keys(jsonb)", "A JSON object's keys."),
    ("jsonb_path_query(jsonb, text)", "The values at a path."),
    ("jsonb_to_record(jsonb)", "A JSON object as one row, with the columns that its alias lists."),
    ("jsonb_to_recordset(jsonb)", "A JSON array's objects, with the columns that its alias gives types to."),
    ("pg_get_keywords()", "In FROM, the words that a name must be quoted to be, as `word`."),
    (
        "range(start = 0, stop, step = 1)",
        "In FROM, the same as `generate_series`, without the stop. Anywhere else it gives an array.",
    ),
    ("regexp_split_to_table(text, text)", "The parts between the matches of a regular expression."),
    ("string_to_table(text, text)", "The fields between delimiters."),
    (
        "unnest(T[]...)",
        "The items of arrays, side by side. In FROM, a struct's fields and a map's keys and values are columns.",
    ),
];

fn name_in(form: &'static str) -> &'static str {
    form.split(['(', ' ']).next().unwrap_or(form)
}

/// Whether one of these forms is of that name.
pub fn is_among(forms: &[(&'static str, &str)], name: &str) -> bool {
    forms.iter().any(|(form, _)| form.strip_prefix(name).is_some_and(|rest| rest.starts_with('(')))
}

/// Their overloads are spread over the families of types.
const OPERATORS: &[(&str, &str)] = &[
    ("+", "A sum, or a later time."),
    ("-", "A difference, an earlier time, or the opposite. Of JSONB, the value without these keys or this element."),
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
    ("@>", "Whether the first array or JSONB value has all that the second has."),
    ("<@", "Whether the second array or JSONB value has all that the first has."),
    ("->", "A JSON object's member, or an array's element, counted from 0."),
    ("->>", "The same as `->`, as text."),
    ("#>", "The JSON value at a path of keys and indexes."),
    ("#>>", "The same as `#>`, as text."),
    ("#-", "A JSONB value without what is at a path."),
    ("?", "Whether a JSONB value has a key, or a string among its elements."),
    ("?|", "Whether a JSONB value has any of these keys."),
    ("?&", "Whether a JSONB value has all of these keys."),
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
    ("grouping(any...) -> integer", "A bit for each of these keys, which is 1 where a row's grouping set lacks it."),
    ("proctime() -> timestamp", "When the query took the row in."),
];

/// Those that ask about the session or the catalog, which the binder answers.
const CATALOG_FUNCTIONS: &[(&str, &str)] = &[
    ("current_catalog -> text", "The same as `current_database()`."),
    ("current_database() -> text", "The database that the client asked for."),
    ("current_role -> text", "The same as `current_user`."),
    ("current_schema() -> text", "The first schema of the search path that exists."),
    (
        "current_schemas(boolean) -> text[]",
        "Those of the search path that exist, after `pg_catalog` if it is given true.",
    ),
    ("current_setting(text, missing_ok boolean = false) -> text", "A setting, as SHOW gives it."),
    ("current_user -> text", "The name that the client logged in with."),
    ("session_user -> text", "The same as `current_user`."),
    (
        "set_config(text, text, is_local boolean) -> text",
        "The same as SET. It must be a whole column of a SELECT that has no other clause.",
    ),
    ("col_description(oid, integer) -> text", "NULL, since nothing has a comment."),
    ("obj_description(oid, text) -> text", "NULL, since nothing has a comment."),
    ("shobj_description(oid, text) -> text", "NULL, since nothing has a comment."),
    ("has_any_column_privilege(any...) -> boolean", "True, since every client can do everything."),
    ("has_column_privilege(any...) -> boolean", "True."),
    ("has_database_privilege(any...) -> boolean", "True."),
    ("has_function_privilege(any...) -> boolean", "True."),
    ("has_schema_privilege(any...) -> boolean", "True."),
    ("has_table_privilege(any...) -> boolean", "True."),
    ("pg_advisory_unlock_all() -> text", "Nothing, since there are no advisory locks. Pools call it."),
    ("pg_backend_pid() -> integer", "The number of the client's connection."),
    ("pg_client_encoding() -> text", "`UTF8`."),
    ("pg_collation_is_visible(oid) -> boolean", "True of a collation."),
    ("pg_database_size(any) -> bigint", "The bytes of all the rows that plait keeps."),
    ("pg_function_is_visible(oid) -> boolean", "Whether a function's bare name finds it."),
    ("pg_get_constraintdef(oid, pretty boolean = false) -> text", "A primary key, as CREATE TABLE declares it."),
    ("pg_get_expr(text, oid, pretty boolean = false) -> text", "An expression from the catalog, such as a default."),
    ("pg_get_function_arguments(oid) -> text", "A function's parameters."),
    ("pg_get_function_identity_arguments(oid) -> text", "A function's parameters."),
    ("pg_get_function_result(oid) -> text", "The type of a function's result."),
    ("pg_get_function_sqlbody(oid) -> text", "The body of a function that is written in SQL."),
    ("pg_get_functiondef(oid) -> text", "The CREATE of a function that is written in SQL."),
    (
        "pg_get_indexdef(oid, column integer = 0, pretty boolean = false) -> text",
        "An index's CREATE, or the name of one of its columns.",
    ),
    ("pg_get_partkeydef(oid) -> text", "NULL, since no table is partitioned."),
    ("pg_get_ruledef(oid, pretty boolean = false) -> text", "NULL, since there are no rules."),
    ("pg_get_serial_sequence(text, text) -> text", "NULL, since there are no sequences."),
    ("pg_get_statisticsobjdef_columns(oid) -> text", "NULL, since there are no statistics objects."),
    ("pg_get_triggerdef(oid, pretty boolean = false) -> text", "NULL, since there are no triggers."),
    ("pg_get_userbyid(oid) -> text", "The same as `current_user`, who owns everything."),
    ("pg_get_viewdef(regclass, pretty boolean = false) -> text", "The query of a view or a materialized view."),
    ("pg_has_role(any...) -> boolean", "True."),
    ("pg_is_in_recovery() -> boolean", "False."),
    ("pg_is_other_temp_schema(oid) -> boolean", "False, since there are no temporary tables."),
    ("pg_my_temp_schema() -> oid", "0, since there are no temporary tables."),
    ("pg_relation_is_publishable(oid) -> boolean", "False, since there are no publications."),
    ("pg_relation_size(regclass) -> bigint", "The bytes of the rows that plait keeps of a relation."),
    ("pg_table_is_visible(oid) -> boolean", "Whether a relation's bare name finds it."),
    ("pg_table_size(regclass) -> bigint", "The same as `pg_relation_size`."),
    ("pg_total_relation_size(regclass) -> bigint", "The same as `pg_relation_size`."),
    ("pg_type_is_visible(oid) -> boolean", "True of a type."),
    ("pg_typeof(any) -> regtype", "The PostgreSQL type that a value is sent as."),
    ("to_regclass(text) -> regclass", "The relation that has a name, or NULL."),
    ("to_regnamespace(text) -> regnamespace", "The schema that has a name, or NULL."),
    ("to_regproc(text) -> regproc", "The function that has a name, or NULL."),
    ("to_regrole(text) -> regrole", "The role that has a name, or NULL."),
    ("to_regtype(text) -> regtype", "The type that has a name, or NULL."),
];

pub fn is_catalog_function(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> =
        LazyLock::new(|| CATALOG_FUNCTIONS.iter().map(|(form, _)| name_in(form)).collect());
    NAMES.contains(name)
}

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
    let forms = [
        ("function", FORMS),
        ("catalog", CATALOG_FUNCTIONS),
        ("aggregate", COMPOSED_AGGREGATES),
        ("window", WINDOW_FUNCTIONS),
        ("rows", SET_FUNCTIONS),
    ];
    for (kind, &(signature, description)) in
        forms.into_iter().flat_map(|(kind, all)| all.iter().map(move |form| (kind, form)))
    {
        entries.push(Entry {
            name: name_in(signature),
            kind,
            signature: signature.into(),
            description: Some(description),
        });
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
            ("Functions that give rows", "rows"),
            ("The session and the catalog", "catalog"),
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
