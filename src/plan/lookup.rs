//! The values that a filter asks for, so that an index can find its rows.
//!
//! A plan names no index. One is chosen each time it runs, among those that the table or view then has. The filter still
//! tests each row that is found, so it does no harm to find too many.

use arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use arrow::datatypes::{DataType, Schema};
use datafusion_common::ScalarValue;

use super::Expression;
use crate::common::error::Result;
use crate::repr::change::take_values;
use crate::repr::try_cast;
use crate::repr::types::concat;

/// A row can pass only if it has, in these columns, the first candidate of each, or the second of each, and so on.
#[derive(Clone, Debug)]
pub struct Sought {
    /// Each is a position in the relation.
    pub columns: Vec<(usize, Vec<Candidate>)>,
}

#[derive(Clone, Debug)]
pub struct Candidate {
    /// It reads no column.
    pub value: Expression,
    /// Whether the value is an array of candidates. Then only one column is sought.
    pub is_list: bool,
}

impl Candidate {
    /// A value that the type cannot hold becomes NULL, and so finds nothing.
    fn values_as(&self, data_type: &DataType) -> Result<ArrayRef> {
        let value = self.value.value()?;
        match value.as_list_opt::<i32>().filter(|_| self.is_list) {
            Some(list) if list.is_null(0) || list.value_length(0) == 0 => Ok(new_empty_array(data_type)),
            Some(list) => try_cast(&list.value(0), data_type),
            None => try_cast(&value, data_type),
        }
    }
}

impl Sought {
    pub(super) fn bind(&self, parameters: &[ScalarValue]) -> Result<Self> {
        let candidate = |own: &Candidate| Ok(Candidate { value: own.value.bind(parameters)?, is_list: own.is_list });
        let column = |(column, candidates): &(usize, Vec<Candidate>)| {
            Ok((*column, candidates.iter().map(candidate).collect::<Result<_>>()?))
        };
        Ok(Self { columns: self.columns.iter().map(column).collect::<Result<_>>()? })
    }

    fn candidates(&self, column: usize) -> Option<&[Candidate]> {
        self.columns.iter().find(|(own, _)| *own == column).map(|(_, candidates)| &candidates[..])
    }
}

/// Of those that have a column, the one with the fewest candidates.
fn narrowest(sought: &[Sought], column: usize) -> Option<(usize, &[Candidate])> {
    let each = sought.iter().enumerate().filter_map(|(at, own)| Some((at, own.candidates(column)?)));
    each.min_by_key(|(_, candidates)| (candidates.iter().any(|candidate| candidate.is_list), candidates.len()))
}

/// Whether there are candidates for all of an index's columns.
pub fn can_look_up(sought: &[Sought], columns: &[usize]) -> bool {
    !columns.is_empty() && columns.iter().all(|&column| narrowest(sought, column).is_some())
}

/// The keys to look up, as an array for each of the `columns`.
///
/// There are none if combining several lists would give more than `most`. Nor are there if a candidate raises an error,
/// since it is for the filter to say whether a row reaches that.
pub fn lookup_keys(sought: &[Sought], columns: &[usize], schema: &Schema, most: usize) -> Option<Vec<ArrayRef>> {
    let mut parts = Vec::new();
    // Each list that is used, with its length and how many keys in a row have the same item of it.
    let mut lists: Vec<(usize, usize, usize)> = Vec::new();
    let mut count: usize = 1;
    for &column in columns {
        let (list, candidates) = narrowest(sought, column)?;
        let values = candidates.iter().map(|candidate| candidate.values_as(schema.field(column).data_type()));
        let values = concat(&values.collect::<Result<Vec<_>>>().ok()?).ok()?;
        if lists.iter().all(|(other, ..)| *other != list) {
            lists.push((list, values.len(), count));
            count = count.checked_mul(values.len())?;
        }
        parts.push((list, values));
    }
    if count > most && lists.iter().all(|(_, length, _)| *length < count) {
        return None;
    }
    let spread = |(list, values): (usize, ArrayRef)| {
        let &(_, length, run) = lists.iter().find(|(other, ..)| *other == list)?;
        if length == count {
            return Some(values);
        }
        take_values(&values, &(0..count).map(|key| (key / run % length) as u32).collect::<Vec<_>>()).ok()
    };
    parts.into_iter().map(spread).collect()
}
