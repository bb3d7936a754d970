//! A plan that is made once and run many times, each time with other values for its parameters.

use arrow::array::RecordBatch;
use arrow::datatypes::FieldRef;
use datafusion_common::ScalarValue;

use super::{Conjunct, Lateness, Node, Operation, Plan, Predicate, Source};
use crate::catalog::Origin;
use crate::common::error::{Error, Result};
use crate::repr::types::batch_of;

impl Plan {
    /// Whether it can be [bound](Self::bind), and stays right for as long as the definitions and settings do.
    ///
    /// A plan that reads files or topics depends on what they hold. One that goes by time, or numbers rows, is much
    /// better for knowing its constants.
    pub fn is_reusable(&self) -> bool {
        let is_stable = |source: &Source| match source {
            Source::Values(_) => true,
            Source::Relation { relation, .. } => {
                matches!(relation.origin, Origin::Statements | Origin::Maintained { .. } | Origin::System)
                    && relation.timing.event_time.is_none()
            }
        };
        !self.continuous
            && self.layout.is_none()
            && self.marks.is_empty()
            && self.sources.iter().all(is_stable)
            && self.nodes.iter().all(|node| node.operation.copy().is_some())
    }

    /// A copy with these values for its parameters. Only filters, projections and lookups can have any.
    pub fn bind(&self, values: &[ScalarValue]) -> Result<Self> {
        Ok(Self {
            nodes: self.nodes.iter().map(|node| node.bind(values)).collect::<Result<_>>()?,
            sources: self.sources.iter().map(|source| source.bind(values)).collect::<Result<_>>()?,
            marks: Vec::new(),
            schema: self.schema.clone(),
            depends_on: self.depends_on.clone(),
            apart: None,
            imported: Vec::new(),
            result_time: None,
            layout: None,
            ..*self
        })
    }

    /// A copy with rows in the place of those that it was planned over, which are its only VALUES whose columns are named by
    /// their positions.
    pub fn over_rows(&self, given: &RecordBatch) -> Result<Self> {
        if !self.is_reusable() {
            return Err(Error::unsupported(
                "in RETURNING or ON CONFLICT, proctime() or a subquery that reads a source or numbers rows",
            ));
        }
        let mut plan = self.bind(&[])?;
        for source in &mut plan.sources {
            if let Source::Values(rows) = source
                && rows.num_rows() == 0
                && rows.schema_ref().fields().iter().all(|field| field.name().parse::<usize>().is_ok())
            {
                let column =
                    |field: &FieldRef| field.name().parse().map(|at| given.column(at).clone()).map_err(Error::internal);
                let columns = rows.schema_ref().fields().iter().map(column).collect::<Result<_>>()?;
                *rows = batch_of(rows.schema_ref(), columns, given.num_rows())?;
            }
        }
        Ok(plan)
    }
}

impl Source {
    fn bind(&self, values: &[ScalarValue]) -> Result<Self> {
        Ok(match self {
            Self::Values(rows) => Self::Values(rows.clone()),
            Self::Relation { relation, columns, sought, .. } => Self::Relation {
                relation: relation.clone(),
                columns: columns.clone(),
                sought: sought.iter().map(|sought| sought.bind(values)).collect::<Result<_>>()?,
                pace: None,
                lateness: Lateness::Keep,
                view_time: None,
            },
        })
    }
}

impl Node {
    fn bind(&self, values: &[ScalarValue]) -> Result<Self> {
        let operation = match &self.operation {
            Operation::Filter(predicate) => Operation::Filter(predicate.bind(values)?),
            Operation::Project(expressions) => {
                Operation::Project(expressions.iter().map(|own| own.bind(values)).collect::<Result<_>>()?)
            }
            other => other.copy().ok_or_else(|| Error::internal(format!("{} cannot be bound", other.name())))?,
        };
        Ok(Self {
            operation,
            inputs: self.inputs.clone(),
            schema: self.schema.clone(),
            bound: self.bound.clone(),
            detail: self.detail.clone(),
            ..*self
        })
    }
}

impl Predicate {
    fn bind(&self, values: &[ScalarValue]) -> Result<Self> {
        let bind = |own: &Conjunct| Ok(Conjunct { expression: own.expression.bind(values)?, ..own.clone() });
        Ok(Self { conjuncts: self.conjuncts.iter().map(bind).collect::<Result<_>>()?, on_error: self.on_error })
    }
}

impl Operation {
    /// There is one of those that a reusable plan can have.
    fn copy(&self) -> Option<Self> {
        Some(match self {
            Self::Scan(source) => Self::Scan(*source),
            Self::Filter(predicate) => Self::Filter(predicate.clone()),
            Self::Project(expressions) => Self::Project(expressions.clone()),
            Self::Repeat => Self::Repeat,
            Self::Union => Self::Union,
            Self::MultiJoin(join) => Self::MultiJoin(join.clone()),
            Self::Aggregate(groups) => Self::Aggregate(groups.clone()),
            Self::TopN(top) if !top.numbered => Self::TopN(top.clone()),
            Self::Over(over) => Self::Over(over.clone()),
            Self::Unnest(unnest) => Self::Unnest(*unnest),
            Self::Sort(order) => Self::Sort(order.clone()),
            &Self::Limit { skip, fetch } => Self::Limit { skip, fetch },
            _ => return None,
        })
    }
}
