//! Keeps other passes from writing a computed value in the place of its column where that would multiply its size.
//!
//! Thirty nested subqueries that each give `x + x` are small as they stand, and have a billion terms when written out.

use std::collections::HashMap;

use crate::plan::Expr;
use crate::planner::rel::{ColumnId, Op, Rel};

/// How many parts an expression may gain by having its columns written out.
const MAX_GROWTH: usize = 10_000;

pub fn limit(rel: &mut Rel) {
    mark(rel, &mut HashMap::new());
}

/// `growth` has, for each computed column, how many parts it would add to an expression that names it once.
fn mark(rel: &mut Rel, growth: &mut HashMap<ColumnId, usize>) {
    rel.inputs.iter_mut().for_each(|input| mark(input, growth));
    let of_column = |id: &ColumnId| growth.get(id).copied().unwrap_or(0);
    let gained = |value: &Expr| value.parts().filter_map(ColumnId::of).map(|id| of_column(&id)).sum::<usize>();
    let own: Vec<(ColumnId, usize)> = match &rel.op {
        Op::Map(computed) if computed.iter().any(|(_, value)| gained(value) > MAX_GROWTH) => {
            rel.is_opaque = true;
            return;
        }
        Op::Map(computed) => {
            computed.iter().map(|(id, value)| (*id, gained(value) + value.parts().count() - 1)).collect()
        }
        Op::Aggregate { keys, .. } => keys.iter().map(|(id, below)| (*id, of_column(below))).collect(),
        Op::Union(own, sources) => {
            let most = |at: usize| sources.iter().map(|source| of_column(&source[at])).max().unwrap_or(0);
            own.iter().enumerate().map(|(at, id)| (*id, most(at))).collect()
        }
        _ => return,
    };
    growth.extend(own);
}
