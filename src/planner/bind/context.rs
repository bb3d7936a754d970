//! Has DataFusion resolve a query's names and types, and puts its errors into our words.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DFSchema, DataFusionError, Result as DfResult, SchemaError, TableReference};
use datafusion_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion_expr::{AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF};
use datafusion_sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use sqlparser::ast::{self, Query};
use sqlparser::tokenizer::{Location, Span};

use super::clauses::{self, JoinClause, TableClause};
use super::coerce;
use super::functions::{FUNCTIONS, Types, function_names};
use super::prepare::{self, FILE_SCHEMA};
use super::size::{self, Size};
use super::type_sizes;
use crate::catalog::{Origin, Relation};
use crate::error::{Error, Result, from_datafusion, through_datafusion};
use crate::plan::{CONFIG, functions};
use crate::planner::Resolver;
use crate::sql::{Kind, Name, too_large};
use crate::sqlstate::SqlState;
use crate::state::{check_cancelled, count_until_done};
use crate::types::{check_size, check_sizes, nullable, with_sql_types};

static PLANNERS: LazyLock<Vec<Arc<dyn ExprPlanner>>> = LazyLock::new(|| {
    let literals: Arc<dyn ExprPlanner> = Arc::new(type_sizes::CheckedLiterals);
    [literals].into_iter().chain(FUNCTIONS.planners.iter().cloned()).collect()
});

/// A relation as DataFusion sees it: without keys or NOT NULL, from which it would draw conclusions.
pub struct Table {
    pub relation: Arc<Relation>,
    schema: SchemaRef,
    view: Option<LogicalPlan>,
    size: Size,
}

impl TableSource for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        self.view.as_ref().map(Cow::Borrowed)
    }
}

pub struct Context<'a> {
    resolver: &'a dyn Resolver,
    /// Failures too, or a chain of views that fails would be planned twice at each link.
    tables: RefCell<HashMap<TableReference, Result<Arc<Table>>>>,
    /// What has been counted against the memory limit.
    counted_bytes: Cell<usize>,
}

impl<'a> Context<'a> {
    pub fn new(resolver: &'a dyn Resolver) -> Self {
        Self { resolver, tables: RefCell::default(), counted_bytes: Cell::new(0) }
    }

    pub fn named_relations(&self) -> Vec<String> {
        let tables = self.tables.borrow();
        let found = tables.iter().filter(|(name, table)| name.schema().is_none() && table.is_ok());
        let names = found.map(|(name, _)| name.table().to_owned());
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn binder(&self) -> SqlToRel<'_, Self> {
        let options = ParserOptions::new()
            .with_parse_float_as_decimal(true)
            .with_map_string_types_to_utf8view(false)
            .with_collect_spans(true);
        SqlToRel::new_with_options(self, options)
    }

    /// Resolves the names of a query that is already prepared.
    pub fn bind(&self, query: Query) -> Result<LogicalPlan> {
        let statement = ast::Statement::Query(Box::new(query));
        let bound = self.binder().sql_statement_to_plan(statement);
        bound.and_then(|plan| type_sizes::check_plan(&plan).map(|()| plan)).map_err(|error| planning_error(&error))
    }

    pub fn plan_query(&self, query: &Query) -> Result<LogicalPlan> {
        Ok(self.plan_measured(query)?.0)
    }

    fn plan_measured(&self, query: &Query) -> Result<(LogicalPlan, Size)> {
        let (prepared, size) = prepare::prepare_measured(query, self)?;
        let plan = coerce::plan(self.bind(prepared)?).map_err(|error| planning_error(&error))?;
        check_cancelled()?;
        Ok((plan, size))
    }

    /// Refuses what is too large to plan, and counts the memory that the rest will take.
    pub(super) fn measure(&self, part: &impl ast::Visit) -> Result<Size> {
        let size = size::of(part, &|name| Some(self.known_table(name).ok()?.size))?;
        // A query's size includes that of its views, which have been counted.
        let more = size.bytes().saturating_sub(self.counted_bytes.get());
        // A small one must work when memory is exhausted, or nothing could be read or deleted.
        if more > 0 && !size.is_small() {
            count_until_done(more).map_err(|_| too_large(size.bytes()))?;
            self.counted_bytes.set(size.bytes());
        }
        Ok(size)
    }

    fn known_table(&self, name: TableReference) -> Result<Arc<Table>> {
        check_cancelled()?;
        if let Some(known) = self.tables.borrow().get(&name) {
            return known.clone();
        }
        let table = self.table(&name).map(Arc::new);
        self.tables.borrow_mut().insert(name, table.clone());
        table
    }

    /// The rows of a plain VALUES, each value in its own type rather than in one common to its column.
    pub fn bind_values(&self, query: &Query) -> Result<Option<Vec<Vec<Expr>>>> {
        let ast::SetExpr::Values(values) = &*query.body else { return Ok(None) };
        let is_bare = query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
        if !is_bare || query.fetch.is_some() || prepare::refuse_clauses(query).is_err() {
            return Ok(None);
        }
        let binder = self.binder();
        let nothing = DFSchema::empty();
        let bind = |value: &ast::Expr| {
            check_cancelled()?;
            let value = prepare::prepare_value(value, self)?;
            let bound = binder.sql_to_expr(value, &nothing, &mut PlannerContext::new()).and_then(|bound| match bound {
                literal @ Expr::Literal(..) => Ok(literal),
                computed => type_sizes::check_casts(&computed).and_then(|_| coerce::constant(computed)),
            });
            bound.map_err(|error| planning_error(&error))
        };
        values.rows.iter().map(|row| row.iter().map(bind).collect()).collect::<Result<_>>().map(Some)
    }

    pub fn bind_constant(&self, value: &ast::Expr) -> Result<Expr> {
        self.measure(value)?;
        let bound = self.binder().sql_to_expr(value.clone(), &DFSchema::empty(), &mut PlannerContext::new());
        bound.map_err(|error| planning_error(&error))
    }

    pub fn plan_type(&self, written: &ast::DataType) -> Result<DataType> {
        // Every time is kept in microseconds, whatever precision it is declared with.
        let data_type = match written {
            ast::DataType::Timestamp(_, zone) => ast::DataType::Timestamp(None, *zone),
            ast::DataType::Time(_, zone) => ast::DataType::Time(None, *zone),
            other => other.clone(),
        };
        let column = ast::ColumnDef { name: "column".into(), data_type, options: Vec::new() };
        let schema = self.binder().build_schema(vec![column]).map_err(|_| {
            let known =
                ["BOOLEAN", "SMALLINT", "INT", "BIGINT", "REAL", "DOUBLE", "DECIMAL", "VARCHAR", "DATE", "TIMESTAMP"];
            let error =
                Error::unsupported(format!("the type {written}")).help(format!("types include {}", known.join(", ")));
            error.suggest(&written.to_string(), known)
        })?;
        check_size(schema.field(0).data_type())?;
        match crate::types::column_type(schema.field(0).data_type()) {
            DataType::Decimal256(..) => Err(Error::unsupported("a DECIMAL of more than 38 digits")),
            other => Ok(other),
        }
    }

    fn table(&self, reference: &TableReference) -> Result<Table> {
        let name = |text: String| Name { text, span: Span::empty() };
        let relation = match reference.schema() {
            Some(FILE_SCHEMA) => self.resolver.file(&name(reference.table().to_owned()))?,
            _ => self.resolver.relation(&name(reference.to_string()))?,
        };
        if relation.kind == Kind::Sink {
            let error = Error::new(format!("`{}` is a sink, which keeps no rows to read", relation.name))
                .of(SqlState::WrongKind);
            return Err(error.help("use CREATE MATERIALIZED VIEW to keep a result"));
        }
        check_sizes(&relation.schema)?;
        let (view, size) = match &relation.origin {
            Origin::Inlined(query) => {
                let (view, size) =
                    self.plan_measured(query).map_err(|e| e.context(format!("in view `{reference}`")))?;
                (Some(view), size)
            }
            _ => (None, Size::of_table(relation.schema.fields().len())),
        };
        Ok(Table { schema: nullable(&relation.schema), view, size, relation })
    }
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> DfResult<Arc<dyn TableSource>> {
        Ok(self.known_table(name).map_err(through_datafusion)?)
    }

    fn get_table_function_source(&self, _: &str, arguments: Vec<Expr>) -> DfResult<Arc<dyn TableSource>> {
        Ok(Arc::new(TableClause::new(arguments)?))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &PLANNERS
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Types))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let kernel = functions::scalar(name).map(|function| function.kernel.clone());
        kernel.or_else(|| (name == clauses::ON_JOIN).then(|| Arc::new(JoinClause.into())))
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        FUNCTIONS.aggregate.get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        FUNCTIONS.window.get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &CONFIG
    }

    fn udf_names(&self) -> Vec<String> {
        functions::names().map(str::to_owned).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        FUNCTIONS.aggregate.keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        FUNCTIONS.window.keys().cloned().collect()
    }
}

fn planning_error(error: &DataFusionError) -> Error {
    let first = error.iter().next().unwrap_or(error);
    let ours = reworded(first);
    let location = |at: datafusion_common::Location| Location::new(at.line, at.column);
    match first.diagnostic().and_then(|diagnostic| diagnostic.span) {
        Some(span) => ours.at(Span::new(location(span.start), location(span.end))),
        None => ours,
    }
}

fn reworded(error: &DataFusionError) -> Error {
    match error {
        DataFusionError::Context(_, inner) | DataFusionError::Diagnostic(_, inner) => reworded(inner),
        DataFusionError::SchemaError(problem, _) => name_error(problem),
        DataFusionError::Plan(message) => plan_message(message),
        other => from_datafusion(other),
    }
}

fn name_error(problem: &SchemaError) -> Error {
    match problem {
        SchemaError::FieldNotFound { field, valid_fields } => {
            let shown = |column: &datafusion_common::Column| match field.relation {
                Some(_) => column.flat_name(),
                None => column.name.clone(),
            };
            let known: Vec<String> = valid_fields.iter().map(shown).collect();
            let error = Error::new(format!("there is no column `{}`", field.flat_name())).of(SqlState::UnknownColumn);
            let listed = crate::text::shorten(&known.join(", "), 160).into_owned();
            let error = if known.is_empty() { error } else { error.help(format!("the columns here are {listed}")) };
            error.suggest(&shown(field), &known)
        }
        SchemaError::AmbiguousReference { field } => {
            Error::new(format!("the column `{}` is ambiguous", field.flat_name()))
                .of(SqlState::AmbiguousColumn)
                .help(format!("name its table, as in `t.{}`", field.name))
        }
        SchemaError::DuplicateQualifiedField { qualifier, name } => {
            Error::new(format!("`{qualifier}.{name}` names two columns"))
                .help("give each table or column its own alias")
        }
        SchemaError::DuplicateUnqualifiedField { name } => {
            Error::new(format!("`{name}` names two columns")).help("give each its own alias")
        }
    }
}

fn plan_message(message: &str) -> Error {
    let between = |before: &str, after: &str| Some(message.split_once(before)?.1.split_once(after)?.0);
    if let Some(name) = between("Invalid function '", "'") {
        return Error::new(format!("there is no function `{name}`"))
            .of(SqlState::UnknownFunction)
            .suggest(name, function_names());
    }
    if let Some(call) = between("No function matches the given name and argument types '", "'. You") {
        return Error::new(format!("no function takes these arguments: {}", with_sql_types(call)))
            .of(SqlState::UnknownFunction)
            .help("add a CAST");
    }
    if let Some(column) = between("While expanding wildcard, column \"", "\" must appear") {
        let error =
            Error::new(format!("`{column}` is neither grouped nor inside an aggregate")).of(SqlState::NotGrouped);
        return error.help("add it to GROUP BY, or use an aggregate such as min");
    }
    Error::new(with_sql_types(&crate::text::first_sentence(message)))
}
