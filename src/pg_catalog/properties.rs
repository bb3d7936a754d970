//! What the catalog's functions say of each object, and the names that `regclass` and its kin go by.

use std::collections::HashMap;

use super::classes::Class;
use super::routines::Routine;
use super::server_rows::COLLATIONS;
use super::{Catalog, OWNER_OID, ObjectName};
use crate::repr::object_id::OidAlias;
use crate::repr::pg_type::PgType;
use crate::sql::quoted;

#[derive(Clone, Copy)]
pub enum Property {
    /// As its alias type shows it.
    Name(OidAlias),
    IsVisible(OidAlias),
    IsCollationVisible,
    ViewDefinition,
    /// It is sought by an oid, a space, and a column's number, where 0 is the whole index.
    IndexDefinition {
        is_pretty: bool,
    },
    ConstraintDefinition,
    FunctionArguments,
    FunctionResult,
    FunctionBody,
    FunctionDefinition,
    /// In bytes, with those of a relation's indexes.
    Size,
}

impl Catalog {
    /// The text of each object's oid, and of its value.
    pub fn values_of(&self, property: Property) -> Vec<(String, String)> {
        let of_classes = |value: &dyn Fn(&Class) -> Option<String>| -> Vec<(u32, String)> {
            self.classes.iter().filter_map(|class| Some((class.oid, value(class)?))).collect()
        };
        let of_routines = |value: fn(&Routine) -> Option<String>| -> Vec<(u32, String)> {
            self.routines().filter_map(|routine| Some((routine.oid, value(routine)?))).collect()
        };
        let by_oid = match property {
            Property::Name(alias) => self.shown_names(alias),
            Property::IsVisible(OidAlias::Class) => of_classes(&|class| Some(class.name.is_visible.to_string())),
            Property::IsVisible(OidAlias::Proc) => of_routines(|routine| Some(routine.name.is_visible.to_string())),
            Property::IsVisible(other) => {
                self.shown_names(other).into_iter().map(|(oid, _)| (oid, "true".into())).collect()
            }
            Property::IsCollationVisible => COLLATIONS.map(|(oid, _)| (oid, "true".into())).into(),
            Property::ViewDefinition => of_classes(&Class::definition),
            Property::IndexDefinition { is_pretty } => return self.index_definitions(is_pretty),
            Property::ConstraintDefinition => {
                let of = |index: &Class| (index.constraint_oid(), format!("PRIMARY KEY ({})", index.column_list()));
                self.primary_keys().map(|(index, ..)| of(index)).collect()
            }
            Property::FunctionArguments => of_routines(|routine| Some(routine.arguments())),
            Property::FunctionResult => of_routines(|routine| Some(routine.result_name())),
            Property::FunctionBody => of_routines(|routine| Some(format!("RETURN {}", routine.body.as_ref()?))),
            Property::FunctionDefinition => of_routines(Routine::definition),
            Property::Size => of_classes(&|class| Some(class.size.unwrap_or_default().bytes.to_string())),
        };
        by_oid.into_iter().map(|(oid, value)| (oid.to_string(), value)).collect()
    }

    /// What all its relations take.
    pub fn bytes(&self) -> usize {
        self.classes.iter().filter_map(|class| class.size).map(|size| size.bytes).sum()
    }

    fn index_definitions(&self, is_pretty: bool) -> Vec<(String, String)> {
        let mut all = Vec::new();
        for (index, _, table) in self.indexes() {
            let table = if is_pretty { table.name.shortest() } else { table.name.qualified() };
            let columns = index.attributes().into_iter().map(|column| (column.number, quoted(column.name)));
            let parts = columns.chain([(0, index.index_definition(&table))]);
            all.extend(parts.map(|(number, text)| (format!("{} {number}", index.oid), text)));
        }
        all
    }

    fn object_names(&self, alias: OidAlias) -> Option<Vec<(u32, &ObjectName)>> {
        match alias {
            OidAlias::Class => Some(self.classes.iter().map(|class| (class.oid, &class.name)).collect()),
            OidAlias::Proc => Some(self.routines().map(|routine| (routine.oid, &routine.name)).collect()),
            _ => None,
        }
    }

    fn shown_names(&self, alias: OidAlias) -> Vec<(u32, String)> {
        match (self.object_names(alias), alias) {
            (Some(names), _) => names.into_iter().map(|(oid, name)| (oid, name.shortest())).collect(),
            (_, OidAlias::Type) => PgType::all().map(|pg_type| (pg_type.oid(), pg_type.sql_name())).collect(),
            (_, OidAlias::Role) => vec![(OWNER_OID, quoted(&self.session.user))],
            _ => self.namespaces.iter().map(|schema| (schema.oid, quoted(&schema.name))).collect(),
        }
    }

    /// Every spelling that finds an object, with the text of its oid. Of a function's forms, it finds the first.
    pub fn oids_by_name(&self, alias: OidAlias) -> Vec<(String, String)> {
        let qualified = self.object_names(alias).into_iter().flatten().map(|(oid, name)| (oid, name.qualified()));
        let mut oids = HashMap::new();
        for (oid, name) in self.shown_names(alias).into_iter().chain(qualified) {
            oids.entry(name).or_insert_with(|| oid.to_string());
        }
        oids.into_iter().collect()
    }
}
