//! What a call can be of. A stored plan has these by name, so the meaning of a name never changes.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_expr::{ScalarUDF, Volatility};
use serde::{Deserialize, Serialize};

use super::Builtin;
use crate::plan::functions::{self, Kernel, Operation, Overload};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Function {
    Binary(Operator),
    Not,
    Negative,
    IsNull,
    IsNotNull,
    IsTrue,
    IsNotTrue,
    IsFalse,
    IsNotFalse,
    IsUnknown,
    IsNotUnknown,
    Like(Pattern),
    SimilarTo(Pattern),
    /// Of a value, and then the list.
    In {
        is_negated: bool,
    },
    Between {
        is_negated: bool,
    },
    Builtin(Builtin),
    /// One from the [table of functions](crate::plan::functions), by its name and the types of its parameters.
    Overload(String),
    /// DataFusion's function of this name.
    Named(String),
}

impl Function {
    pub fn overload(&self) -> Option<&'static Overload> {
        if let Self::Overload(id) = self { functions::overload(id) } else { None }
    }

    /// If it is written between two operands.
    pub fn operator(&self) -> Option<Operator> {
        match self {
            Self::Binary(operator) => Some(*operator),
            Self::Overload(id) => {
                let symbol = id.split('(').next()?;
                let all = [Operator::Plus, Operator::Minus, Operator::Multiply, Operator::Divide, Operator::Modulo];
                all.into_iter().chain([Operator::StringConcat]).find(|operator| operator.symbol() == symbol)
            }
            _ => None,
        }
    }

    pub fn is_volatile(&self) -> bool {
        match self {
            Self::Named(name) => {
                functions::scalar(name).is_some_and(|known| known.kernel.signature().volatility == Volatility::Volatile)
            }
            other => other.overload().is_some_and(|overload| overload.is_volatile),
        }
    }

    /// If it is from the table of functions.
    pub(super) fn kernel(&self, result: &DataType) -> Option<Arc<ScalarUDF>> {
        match self {
            Self::Named(name) => functions::scalar(name).map(|known| known.kernel.clone()),
            other => {
                Some(Kernel { operation: Operation::Overload(other.overload()?), result: result.clone() }.function())
            }
        }
    }
}

/// How a text, the first argument, is matched with a pattern, the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pattern {
    pub is_negated: bool,
    pub ignores_case: bool,
    pub escape: Option<char>,
}

/// Lists the operators once, for the enum and for its translation both ways.
macro_rules! operators {
    ($($name:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Operator {
            $($name),*
        }

        impl Operator {
            pub fn from_logical(operator: datafusion_expr::Operator) -> Option<Self> {
                match operator {
                    $(datafusion_expr::Operator::$name => Some(Self::$name),)*
                    _ => None,
                }
            }

            pub(super) fn to_logical(self) -> datafusion_expr::Operator {
                match self {
                    $(Self::$name => datafusion_expr::Operator::$name),*
                }
            }
        }
    };
}

operators! {
    Eq NotEq Lt LtEq Gt GtEq IsDistinctFrom IsNotDistinctFrom And Or
    Plus Minus Multiply Divide Modulo StringConcat
    RegexMatch RegexIMatch RegexNotMatch RegexNotIMatch LikeMatch ILikeMatch NotLikeMatch NotILikeMatch
    BitwiseAnd BitwiseOr BitwiseXor BitwiseShiftLeft BitwiseShiftRight
}

impl Operator {
    /// As messages show it.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Eq | Self::IsDistinctFrom | Self::IsNotDistinctFrom => "=",
            Self::NotEq => "<>",
            Self::Lt => "<",
            Self::LtEq => "<=",
            Self::Gt => ">",
            Self::GtEq => ">=",
            Self::And => "AND",
            Self::Or => "OR",
            Self::Plus => "+",
            Self::Minus => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Modulo => "%",
            Self::StringConcat => "||",
            _ => "an operator",
        }
    }

    /// The comparison that is true where this one is false.
    pub fn negated(self) -> Option<Self> {
        Self::from_logical(self.to_logical().negate()?)
    }

    pub fn is_arithmetic(self) -> bool {
        matches!(self, Self::Plus | Self::Minus | Self::Multiply | Self::Divide | Self::Modulo)
    }

    pub fn is_logical(self) -> bool {
        matches!(self, Self::And | Self::Or)
    }

    /// Whether it compares, and gives NULL for a NULL.
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::NotEq | Self::Lt | Self::LtEq | Self::Gt | Self::GtEq)
    }

    /// The comparison that says the same of its operands the other way round.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::LtEq => Self::GtEq,
            Self::Gt => Self::Lt,
            Self::GtEq => Self::LtEq,
            symmetric => symmetric,
        }
    }
}
