//! Functions and types, as `pg_proc` and `pg_type` list them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::rows::{Row, row, vector};
use super::server_rows::DEFAULT_COLLATION_OID;
use super::{Catalog, Definition, Namespace, OWNER_OID, ObjectName, PG_CATALOG_OID};
use crate::catalog::Origin;
use crate::plan::functions;
use crate::repr::ColumnType;
use crate::repr::pg_type::PgType;
use crate::sql::{PG_CATALOG, quoted};

const INTERNAL_LANGUAGE_OID: u32 = 12;
const SQL_LANGUAGE_OID: u32 = 14;
const FIRST_BUILT_IN_OID: u32 = 13_000;

pub(super) struct Routine {
    pub oid: u32,
    pub name: ObjectName,
    /// As `prokind` has it.
    kind: char,
    pub parameters: Vec<(Option<String>, PgType)>,
    pub result: PgType,
    gives_rows: bool,
    pub is_strict: bool,
    /// If it is written in SQL.
    pub body: Option<String>,
}

impl Routine {
    pub fn of(Definition { oid, relation, parameters, .. }: &Definition, namespaces: &[Namespace]) -> Option<Self> {
        let Origin::Function(function) = &relation.origin else { return None };
        let names = function.parameters.iter().map(|(name, _)| name.as_ref().map(|name| name.text.clone()));
        // A function's signature has no modifiers.
        let bare = |own: &ColumnType| PgType { modifier: -1, ..PgType::of_column(own) };
        Some(Self {
            oid: *oid,
            name: ObjectName::of(relation.name.strip_suffix("()")?, namespaces),
            kind: 'f',
            parameters: names.zip(parameters.iter().map(bare)).collect(),
            result: bare(&ColumnType::of(relation.schema.fields().first()?)),
            gives_rows: false,
            is_strict: function.is_strict,
            body: Some(function.body.to_string()),
        })
    }

    /// `signature` is as the table of functions writes it.
    fn built_in(oid: u32, name: &str, kind: &str, signature: &str) -> Self {
        let any = PgType::named("any").expect("it is among the base types");
        let type_of = |word: &str| PgType::parse(&word.replace("double", "float8")).unwrap_or(any);
        let parameter = |written: &str| {
            let declared = written.split(" = ").next().unwrap_or(written).trim_end_matches(" ORDER BY ...");
            let (name, word) = declared.split_once(' ').map_or((None, declared), |(name, word)| (Some(name), word));
            (name.map(str::to_owned), type_of(word.trim_end_matches("...")))
        };
        let listed = signature.split_once('(').and_then(|(_, rest)| rest.split_once(')')).map_or("", |(all, _)| all);
        Self {
            oid,
            name: ObjectName {
                namespace: PG_CATALOG_OID,
                schema: PG_CATALOG.into(),
                name: name.into(),
                is_visible: true,
            },
            kind: match kind {
                "aggregate" => 'a',
                "window" => 'w',
                _ => 'f',
            },
            parameters: listed.split(", ").filter(|written| !written.is_empty()).map(parameter).collect(),
            result: signature.rsplit_once(" -> ").map_or(any, |(_, word)| type_of(word)),
            gives_rows: kind == "rows",
            is_strict: false,
            body: None,
        }
    }

    pub fn arguments(&self) -> String {
        let written = |(name, pg_type): &(Option<String>, PgType)| match name {
            Some(name) => format!("{} {}", quoted(name), pg_type.sql_name()),
            None => pg_type.sql_name(),
        };
        self.parameters.iter().map(written).collect::<Vec<_>>().join(", ")
    }

    pub fn result_name(&self) -> String {
        format!("{}{}", if self.gives_rows { "SETOF " } else { "" }, self.result.sql_name())
    }

    pub fn definition(&self) -> Option<String> {
        let (name, strict) = (self.name.qualified(), if self.is_strict { " STRICT\n" } else { "" });
        let head = format!("CREATE OR REPLACE FUNCTION {name}({})\n RETURNS {}", self.arguments(), self.result_name());
        Some(format!("{head}\n LANGUAGE sql\n{strict}RETURN {}\n", self.body.as_ref()?))
    }
}

/// Those that read and write a type's text and its binary form. Drivers tell types apart by their names.
fn support_functions(pg_type: PgType) -> [String; 4] {
    let name = if pg_type.is_array { "array" } else { pg_type.base.name };
    let has_underscore = matches!(name, "array" | "any" | "date" | "interval" | "numeric" | "uuid")
        || name.starts_with("time")
        || name.starts_with("json");
    ["in", "out", "recv", "send"].map(|verb| format!("{name}{}{verb}", if has_underscore { "_" } else { "" }))
}

static SUPPORT_FUNCTIONS: LazyLock<Vec<String>> =
    LazyLock::new(|| PgType::all().flat_map(support_functions).collect::<BTreeSet<_>>().into_iter().collect());

pub(super) fn oid_of_support_function(name: &str) -> Option<u32> {
    let at = SUPPORT_FUNCTIONS.binary_search_by(|known| known.as_str().cmp(name)).ok()?;
    Some(FIRST_BUILT_IN_OID + at as u32)
}

pub(super) fn built_in() -> &'static [Routine] {
    static ALL: LazyLock<Vec<Routine>> = LazyLock::new(|| {
        let callable: Vec<_> = functions::catalogue().into_iter().filter(|entry| entry.kind != "operator").collect();
        let support = SUPPORT_FUNCTIONS.iter().map(|name| (name.as_str(), "function", ""));
        let all = support.chain(callable.iter().map(|entry| (entry.name, entry.kind, entry.signature.as_str())));
        let routine = |((name, kind, signature), oid)| Routine::built_in(oid, name, kind, signature);
        all.zip(FIRST_BUILT_IN_OID..).map(routine).collect()
    });
    &ALL
}

pub(super) fn procedures(catalog: &Catalog) -> Vec<Row> {
    let of = |routine: &Routine| {
        let names: Vec<&str> = routine.parameters.iter().map(|(name, _)| name.as_deref().unwrap_or_default()).collect();
        row! {
            oid: routine.oid,
            proname: routine.name.name,
            pronamespace: routine.name.namespace,
            proowner: OWNER_OID,
            prolang: if routine.body.is_some() { SQL_LANGUAGE_OID } else { INTERNAL_LANGUAGE_OID },
            prokind: routine.kind,
            proisstrict: routine.is_strict,
            proretset: routine.gives_rows,
            pronargs: routine.parameters.len().min(i16::MAX as usize),
            prorettype: routine.result.oid(),
            proargtypes: vector(routine.parameters.iter().map(|(_, pg_type)| pg_type.oid())),
            proargnames: Some(&names).filter(|names| names.iter().any(|name| !name.is_empty())),
            prosrc: routine.body.as_ref().unwrap_or(&routine.name.name),
        }
    };
    catalog.routines().map(of).collect()
}

pub(super) fn languages(_: &Catalog) -> Vec<Row> {
    let of = |(oid, name)| row! { oid: oid, lanname: name, lanowner: OWNER_OID, lanpltrusted: oid == SQL_LANGUAGE_OID };
    [(INTERNAL_LANGUAGE_OID, "internal"), (SQL_LANGUAGE_OID, "sql")].map(of).into()
}

pub(super) fn is_by_value(pg_type: PgType) -> bool {
    (1..=8).contains(&pg_type.length())
}

pub(super) fn storage_of(pg_type: PgType) -> char {
    match pg_type.length() {
        -1 if pg_type.name() == "numeric" => 'm',
        -1 => 'x',
        _ => 'p',
    }
}

pub(super) fn collation_of(pg_type: PgType) -> u32 {
    if pg_type.base.category == 'S' { DEFAULT_COLLATION_OID } else { 0 }
}

pub(super) fn types(_: &Catalog) -> Vec<Row> {
    let of = |pg_type: PgType| {
        let [input, output, receive, send] = support_functions(pg_type);
        let (base, is_array) = (pg_type.base, pg_type.is_array);
        let is_pseudo = matches!(base.category, 'P' | 'X');
        row! {
            oid: pg_type.oid(),
            typname: pg_type.name(),
            typnamespace: PG_CATALOG_OID,
            typowner: OWNER_OID,
            typlen: pg_type.length(),
            typbyval: is_by_value(pg_type),
            typtype: if is_pseudo { 'p' } else { 'b' },
            typcategory: if is_array { 'A' } else { base.category },
            typispreferred: matches!(&*pg_type.name(), "bool" | "float8" | "interval" | "oid" | "text" | "timestamptz"),
            typelem: match base.name.strip_suffix("vector").and_then(PgType::named) {
                _ if is_array => base.oid,
                item => item.map_or(0, PgType::oid),
            },
            typarray: if is_array { 0 } else { base.array_oid },
            typinput: input,
            typoutput: output,
            typreceive: Some(receive).filter(|_| base.category != 'P'),
            typsend: Some(send).filter(|_| base.category != 'P'),
            typstorage: storage_of(pg_type),
            typcollation: collation_of(pg_type),
        }
    };
    PgType::all().map(of).collect()
}
