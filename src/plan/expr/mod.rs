//! Scalar expressions: a column, a literal, a parameter, a cast, a case, or a call of a function.
//!
//! The planner rewrites these, and a stored plan holds them. They are always well typed, since the binder has written
//! every conversion as a cast.

mod builtin;
mod compiled;
mod function;
mod parameters;
mod stored;
mod translate;

use std::sync::LazyLock;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_common::config::ConfigOptions;

pub use builtin::{Builtin, TimeFunction};
pub use compiled::Expression;
pub use function::{Function, Operator, Pattern};
pub use translate::{column_name, column_number};

/// What DataFusion's binder and kernels go by.
pub static CONFIG: LazyLock<std::sync::Arc<ConfigOptions>> = LazyLock::new(Default::default);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// In the planner, a column's id. In an [`Expression`], its place among those that are read.
    Column(usize),
    Literal(ScalarValue),
    Parameter(Parameter),
    Cast(Box<Cast>),
    Case(Box<Case>),
    Call(Call),
}

/// A value that each execution of a prepared statement [binds](Expression::bind). No stored plan has one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    /// From 0.
    pub number: usize,
    pub data_type: DataType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cast {
    pub value: Expr,
    pub to: DataType,
    /// Whether a value that does not convert is an error. Otherwise it gives NULL.
    pub is_strict: bool,
    pub rules: CastRules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum CastRules {
    Postgres,
    /// What DataFusion's functions expect of their arguments.
    Arrow,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Case {
    /// With one, each branch starts with a value to compare it to, and otherwise with a condition.
    pub operand: Option<Expr>,
    pub branches: Vec<(Expr, Expr)>,
    pub otherwise: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub function: Function,
    pub arguments: Vec<Expr>,
    pub result: DataType,
}

impl Expr {
    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        Self::Literal(value.into())
    }

    pub fn call(function: Function, arguments: Vec<Self>, result: DataType) -> Self {
        Self::Call(Call { function, arguments, result })
    }

    pub fn case(branches: Vec<(Self, Self)>, otherwise: Option<Self>) -> Self {
        Self::Case(Box::new(Case { operand: None, branches, otherwise }))
    }

    pub fn cast(self, to: DataType) -> Self {
        Self::Cast(Box::new(Cast { value: self, to, is_strict: true, rules: CastRules::Postgres }))
    }

    pub fn cast_by_arrow(self, to: DataType) -> Self {
        Self::Cast(Box::new(Cast { value: self, to, is_strict: true, rules: CastRules::Arrow }))
    }

    /// A comparison, an AND or an OR.
    pub fn test(self, operator: Operator, right: Self) -> Self {
        Self::call(Function::Binary(operator), vec![self, right], DataType::Boolean)
    }

    /// A test of one value, such as `IS NULL`.
    pub fn is(self, test: Function) -> Self {
        Self::call(test, vec![self], DataType::Boolean)
    }

    pub fn and(self, right: Self) -> Self {
        self.test(Operator::And, right)
    }

    pub fn or(self, right: Self) -> Self {
        self.test(Operator::Or, right)
    }

    pub fn lt_eq(self, right: Self) -> Self {
        self.test(Operator::LtEq, right)
    }

    pub fn as_literal(&self) -> Option<&ScalarValue> {
        if let Self::Literal(value) = self { Some(value) } else { None }
    }

    /// The value and the type of a CAST, but not of a TRY_CAST.
    pub fn as_cast(&self) -> Option<(&Self, &DataType)> {
        match self {
            Self::Cast(cast) if cast.is_strict => Some((&cast.value, &cast.to)),
            _ => None,
        }
    }

    pub fn as_call(&self) -> Option<(&Function, &[Self])> {
        if let Self::Call(call) = self { Some((&call.function, &call.arguments)) } else { None }
    }

    pub fn as_binary(&self) -> Option<(&Self, Operator, &Self)> {
        let (function, [left, right]) = self.as_call()? else { return None };
        Some((left, function.operator()?, right))
    }

    /// Whether two evaluations of it for one row can differ.
    pub fn is_volatile(&self) -> bool {
        self.parts().filter_map(Self::as_call).any(|(function, _)| function.is_volatile())
    }

    pub fn has_parameters(&self) -> bool {
        self.parts().any(|part| matches!(part, Self::Parameter(_)))
    }

    /// Whether it reads parameters and no column, and so would be a literal if their values were known.
    pub fn is_of_parameters(&self) -> bool {
        self.has_parameters() && !self.parts().any(|part| matches!(part, Self::Column(_)))
    }

    /// Whether it is an operation on literals whose value can take its place in a plan.
    pub fn is_foldable(&self) -> bool {
        let Some(values) = self.children().into_iter().map(Self::as_literal).collect::<Option<Vec<_>>>() else {
            return false;
        };
        match self {
            Self::Column(_) | Self::Literal(_) | Self::Parameter(_) => false,
            Self::Cast(_) | Self::Case(_) => true,
            Self::Call(call) => {
                let is_small =
                    |kernel: std::sync::Arc<datafusion_expr::ScalarUDF>| kernel.inner().should_evaluate_const(&values);
                !call.function.is_volatile() && call.function.kernel(&call.result).is_none_or(is_small)
            }
        }
    }

    /// The operands of a run of one operator, from the left.
    pub fn operands(&self, operator: Operator) -> Vec<&Self> {
        let mut operands = Vec::new();
        let mut unvisited = vec![self];
        while let Some(part) = unvisited.pop() {
            match part.as_binary() {
                Some((left, found, right)) if found == operator => unvisited.extend([right, left]),
                _ => operands.push(part),
            }
        }
        operands
    }

    pub fn data_type(&self, of_column: &dyn Fn(usize) -> DataType) -> DataType {
        match self {
            Self::Column(column) => of_column(*column),
            Self::Literal(value) => value.data_type(),
            Self::Parameter(parameter) => parameter.data_type.clone(),
            Self::Cast(cast) => cast.to.clone(),
            Self::Call(call) => call.result.clone(),
            Self::Case(case) => {
                let values = case.branches.iter().map(|(_, value)| value).chain(&case.otherwise);
                values.map(|value| value.data_type(of_column)).find(|found| !found.is_null()).unwrap_or(DataType::Null)
            }
        }
    }

    /// In the order in which they are written.
    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Column(_) | Self::Literal(_) | Self::Parameter(_) => Vec::new(),
            Self::Cast(cast) => vec![&cast.value],
            Self::Call(call) => call.arguments.iter().collect(),
            Self::Case(case) => {
                let branches = case.branches.iter().flat_map(|(when, then)| [when, then]);
                case.operand.iter().chain(branches).chain(&case.otherwise).collect()
            }
        }
    }

    pub fn map_children(self, mut change: impl FnMut(Self) -> Self) -> Self {
        match self {
            Self::Column(_) | Self::Literal(_) | Self::Parameter(_) => self,
            Self::Cast(cast) => Self::Cast(Box::new(Cast { value: change(cast.value), ..*cast })),
            Self::Call(call) => {
                Self::Call(Call { arguments: call.arguments.into_iter().map(change).collect(), ..call })
            }
            Self::Case(case) => Self::Case(Box::new(Case {
                operand: case.operand.map(&mut change),
                branches: case.branches.into_iter().map(|(when, then)| (change(when), change(then))).collect(),
                otherwise: case.otherwise.map(change),
            })),
        }
    }

    /// Itself and all that is inside it, each before its children.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || {
            let part = unvisited.pop()?;
            unvisited.extend(part.children().into_iter().rev());
            Some(part)
        })
    }

    /// Replaces the largest parts that `replacement` has something for.
    pub fn replacing(self, replacement: &dyn Fn(&Self) -> Option<Self>) -> Self {
        replacement(&self).unwrap_or_else(|| self.map_children(|child| child.replacing(replacement)))
    }

    /// Changes each part, from the leaves up.
    pub fn rewrite(self, change: &mut dyn FnMut(Self) -> Self) -> Self {
        let changed_below = self.map_children(|child| child.rewrite(change));
        change(changed_below)
    }
}
