//! The functions and the casts that ask about the session or the catalog.
//!
//! Their answers are those of when the statement is planned. One that depends on a row becomes a lookup among the
//! answers for all objects.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_common::utils::SingleRowListArrayBuilder;

use super::casts::{convert, require};
use super::resolve::{call, mismatch};
use super::syntax::Typer;
use super::{Typed, conditional};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::pg_catalog::Property;
use crate::plan::Function;
use crate::plan::functions::is_catalog_function;
use crate::repr::ColumnType;
use crate::repr::object_id::{OID, OidAlias, is_vector, underlying_type};
use crate::repr::pg_type::PgType;

/// An alias as its oid, and a vector as an array.
pub(super) fn underlying(value: Typed) -> Result<Typed> {
    match underlying_type(&value.data_type).cloned() {
        Some(data_type) => convert(value, &data_type),
        None => Ok(value),
    }
}

/// Gives the functions that take or give a subscript the right one, if their first argument is a vector.
pub(super) fn call_on_vector(name: &str, values: &[Typed]) -> Option<Result<Typed>> {
    let (first, rest) = values.split_first().filter(|(first, _)| is_vector(&first.data_type))?;
    let as_array = || call(name, [&[underlying(first.clone())?], rest].concat());
    match name {
        "array_lower" | "array_upper" | "array_position" => {
            Some(as_array().and_then(|place| call("-", vec![place, Typed::literal(1_i32)])))
        }
        _ => (name.starts_with("array_") || name == "cardinality").then(as_array),
    }
}

fn array_of<S: AsRef<str>>(texts: impl IntoIterator<Item = S>, item: &DataType) -> Result<Typed> {
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(texts.into_iter().collect::<Vec<_>>()));
    Ok(Typed::literal(SingleRowListArrayBuilder::new(crate::repr::cast(&texts, item)?).build_list_scalar()))
}

/// The first three arguments of a lookup.
fn sought_among(key: Typed, mut entries: Vec<(String, String)>, data_type: &DataType) -> Result<Vec<Typed>> {
    entries.sort_unstable();
    let keys = array_of(entries.iter().map(|(key, _)| key), &DataType::Utf8)?;
    Ok(vec![convert(key, &DataType::Utf8)?, keys, array_of(entries.iter().map(|(_, value)| value), data_type)?])
}

fn is_number(value: &Typed) -> bool {
    value.data_type.is_integer() || value.data_type.is_null() || OidAlias::of(&value.data_type).is_some()
}

fn null(data_type: &DataType) -> Result<Typed> {
    ScalarValue::try_from(data_type).explained().map(Typed::literal)
}

/// A constant, but NULL where an argument is.
fn constant(value: impl Into<ScalarValue>, arguments: &[Typed]) -> Result<Typed> {
    let has_null = arguments.iter().map(|argument| argument.expr.clone().is(Function::IsNull)).reduce(|a, b| a.or(b));
    let value = Typed::literal(value);
    match has_null {
        Some(has_null) => {
            conditional::case(None, vec![(Typed::boolean(has_null), null(&value.data_type)?)], Some(value))
        }
        None => Ok(value),
    }
}

impl Typer<'_> {
    /// A cast to `regclass` or its kin. Unless it `is_cast`, a name that is missing gives NULL.
    pub(super) fn as_alias(&mut self, value: Typed, alias: OidAlias, is_cast: bool) -> Result<Typed> {
        let oid = if is_cast && !value.is_untyped && is_number(&value) {
            convert(value, &OID)?
        } else {
            let name = require(value, &DataType::Utf8, alias.name())?;
            let sought = sought_among(name, self.around.catalog()?.oids_by_name(alias), &DataType::Int64)?;
            let oid =
                call("pg_look_up_oid", [sought, vec![Typed::literal(alias.name()), Typed::literal(is_cast)]].concat())?;
            // As in PostgreSQL, a constant's name is an error whether or not a row reaches it.
            if oid.expr.is_foldable() {
                super::evaluate(&oid.expr)?;
            }
            oid
        };
        let name = self.property(Property::Name(alias), oid.clone(), &DataType::Utf8)?;
        call("pg_with_name", vec![oid, name, Typed::literal(alias.name())])
    }

    fn property(&mut self, property: Property, key: Typed, data_type: &DataType) -> Result<Typed> {
        call("pg_look_up", sought_among(key, self.around.catalog()?.values_of(property), data_type)?)
    }

    fn oid(&mut self, value: &Typed, function: &str) -> Result<Typed> {
        match value.is_untyped || is_number(value) {
            true => convert(value.clone(), &OID),
            false => Err(mismatch(function, &[value]).help("it takes an oid, such as 'name'::regclass")),
        }
    }

    /// That of a relation which is given by its name or its oid.
    fn relation_oid(&mut self, value: &Typed) -> Result<Typed> {
        underlying(self.as_alias(value.clone(), OidAlias::Class, true)?)
    }

    /// Gives nothing for any other function.
    pub(super) fn catalog_call(&mut self, name: &str, values: &[Typed]) -> Result<Option<Typed>> {
        if !is_catalog_function(name) {
            return Ok(None);
        }
        let found = match self.about_session(name, values)? {
            None => self.about_object(name, values)?,
            found => found,
        };
        let found = found.map_or_else(|| without_state(name, values), |found| Ok(Some(found)))?;
        found.map(Some).ok_or_else(|| mismatch(name, &values.iter().collect::<Vec<_>>()))
    }

    fn about_session(&mut self, name: &str, values: &[Typed]) -> Result<Option<Typed>> {
        let boolean = |value: &Typed| require(value.clone(), &DataType::Boolean, name);
        Ok(Some(match (name, values) {
            ("current_database" | "current_catalog", []) => Typed::literal(self.around.session()?.database.as_str()),
            ("current_user" | "current_role" | "session_user", []) => {
                Typed::literal(self.around.session()?.user.as_str())
            }
            ("current_schema", []) => {
                Typed::literal(ScalarValue::Utf8(self.around.session()?.schemas.first().cloned()))
            }
            ("current_schemas", [has_implicit]) => {
                let (session, has_implicit) = (self.around.session()?, boolean(has_implicit)?);
                let branches = vec![
                    (Typed::literal(true), array_of(session.searched_schemas(), &DataType::Utf8)?),
                    (Typed::literal(false), array_of(&session.schemas, &DataType::Utf8)?),
                ];
                conditional::case(Some(has_implicit), branches, None)?
            }
            ("current_setting", [setting, rest @ ..]) if rest.len() <= 1 => {
                let session = self.around.session()?;
                let settings = session.settings.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.clone()));
                let setting = require(setting.clone(), &DataType::Utf8, name)?;
                let mut arguments = sought_among(setting, settings.collect(), &DataType::Utf8)?;
                arguments.push(rest.first().map_or(Ok(Typed::literal(false)), boolean)?);
                call("pg_look_up_setting", arguments)?
            }
            ("pg_backend_pid", []) => Typed::literal(self.around.session()?.process_id),
            ("pg_get_userbyid", [_]) => constant(self.around.session()?.user.as_str(), values)?,
            ("pg_database_size", [_]) => constant(self.around.catalog()?.bytes() as i64, values)?,
            _ => return Ok(None),
        }))
    }

    fn about_object(&mut self, name: &str, values: &[Typed]) -> Result<Option<Typed>> {
        let Some((first, rest)) = values.split_first() else { return Ok(None) };
        let (property, data_type) = match (name, rest.len()) {
            (_, 0) if let Some(alias) = name.strip_prefix("to_").and_then(OidAlias::named) => {
                return self.as_alias(first.clone(), alias, false).map(Some);
            }
            ("pg_typeof", 0) => {
                let own = PgType::of_column(&ColumnType { data_type: first.data_type.clone(), modifier: None });
                let own = PgType::named("unknown").filter(|_| first.is_untyped).unwrap_or(own);
                return self.as_alias(Typed::literal(own.oid()), OidAlias::Type, true).map(Some);
            }
            ("pg_get_indexdef", 0 | 2) => return self.index_definition(first, rest).map(Some),
            ("pg_table_is_visible", 0) => (Property::IsVisible(OidAlias::Class), DataType::Boolean),
            ("pg_function_is_visible", 0) => (Property::IsVisible(OidAlias::Proc), DataType::Boolean),
            ("pg_type_is_visible", 0) => (Property::IsVisible(OidAlias::Type), DataType::Boolean),
            ("pg_collation_is_visible", 0) => (Property::IsCollationVisible, DataType::Boolean),
            ("pg_get_viewdef", 0 | 1) => (Property::ViewDefinition, DataType::Utf8),
            ("pg_get_constraintdef", 0 | 1) => (Property::ConstraintDefinition, DataType::Utf8),
            ("pg_get_function_arguments" | "pg_get_function_identity_arguments", 0) => {
                (Property::FunctionArguments, DataType::Utf8)
            }
            ("pg_get_function_result", 0) => (Property::FunctionResult, DataType::Utf8),
            ("pg_get_function_sqlbody", 0) => (Property::FunctionBody, DataType::Utf8),
            ("pg_get_functiondef", 0) => (Property::FunctionDefinition, DataType::Utf8),
            ("pg_relation_size" | "pg_table_size" | "pg_total_relation_size", 0) => (Property::Size, DataType::Int64),
            _ => return Ok(None),
        };
        let oid = match property {
            Property::ViewDefinition | Property::Size => self.relation_oid(first)?,
            _ => self.oid(first, name)?,
        };
        self.property(property, oid, &data_type).map(Some)
    }

    fn index_definition(&mut self, index: &Typed, rest: &[Typed]) -> Result<Typed> {
        const NAME: &str = "pg_get_indexdef";
        let (column, is_pretty) = match rest {
            [column, is_pretty] => (
                require(column.clone(), &DataType::Int64, NAME)?,
                require(is_pretty.clone(), &DataType::Boolean, NAME)?,
            ),
            _ => (Typed::literal(0_i64), Typed::literal(false)),
        };
        let key = call("concat", vec![self.oid(index, NAME)?, Typed::literal(" "), column])?;
        let mut branches = Vec::new();
        for is_pretty in [true, false] {
            let definition = self.property(Property::IndexDefinition { is_pretty }, key.clone(), &DataType::Utf8)?;
            branches.push((Typed::literal(is_pretty), definition));
        }
        conditional::case(Some(is_pretty), branches, None)
    }
}

/// Those whose answers follow from what plait lacks: privileges, comments, sequences, temporary schemas and the like.
fn without_state(name: &str, values: &[Typed]) -> Result<Option<Typed>> {
    Ok(Some(match (name, values.len()) {
        // The catalog keeps an expression as its text.
        ("pg_get_expr", 2 | 3) => require(values[0].clone(), &DataType::Utf8, name)?,
        ("obj_description" | "pg_get_ruledef" | "pg_get_triggerdef", 1 | 2)
        | ("col_description" | "shobj_description" | "pg_get_serial_sequence", 2)
        | ("pg_get_partkeydef" | "pg_get_statisticsobjdef_columns", 1) => null(&DataType::Utf8)?,
        (_, 2..=4) if name.ends_with("_privilege") || name == "pg_has_role" => constant(true, values)?,
        ("pg_is_other_temp_schema" | "pg_relation_is_publishable", 1) | ("pg_is_in_recovery", 0) => {
            constant(false, values)?
        }
        ("pg_my_temp_schema", 0) => Typed::literal(0_u32),
        ("pg_advisory_unlock_all", 0) => Typed::literal(""),
        ("pg_client_encoding", 0) => Typed::literal("UTF8"),
        ("set_config", 3) => {
            let error = Error::new("set_config can only be a whole column of a SELECT that has no other clause");
            return Err(error.of(SqlState::Unsupported));
        }
        _ => return Ok(None),
    }))
}
