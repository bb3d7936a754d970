//! A plan that is made once and run many times, each time with other values for its parameters.

use datafusion_common::ScalarValue;

use super::{Conjunct, Lateness, Node, Operation, Plan, Predicate, Source};
use crate::catalog::Origin;
use crate::common::error::{Error, Result};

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
            layout: None,
            ..*self
        })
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
            Self::Sort(order) => Self::Sort(order.clone()),
            &Self::Limit { skip, fetch } => Self::Limit { skip, fetch },
            _ => return None,
        })
    }
}
