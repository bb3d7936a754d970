//! What a call can be of. A stored plan has these by name, so the meaning of a name never changes.

use serde::{Deserialize, Serialize};

use super::Builtin;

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
    /// One from the [table of functions](crate::plan::functions).
    Named(String),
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
