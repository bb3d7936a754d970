//! Functions and operators of JSON and JSONB.

mod build;
mod change;
mod read;

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::datatypes::DataType;

use super::arguments::{Arguments, Input};
use super::lists::{ListEnds, Lists};
use super::overload::Overload;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::json::{Flavor, scan};
use crate::repr::nested::check_length;

pub(super) fn overloads() -> Vec<Overload> {
    let of_flavor = |flavor| [read::overloads(flavor), build::overloads(flavor)].concat();
    [of_flavor(Flavor::Json), of_flavor(Flavor::Jsonb), read::of_jsonb(), build::of_json(), change::overloads()]
        .concat()
}

/// A value of either flavor.
#[derive(Clone, Copy)]
struct Document<'a>(&'a str);

impl<'a> Input<'a> for Document<'a> {
    type Values = &'a StringArray;

    fn values(array: &'a dyn Array) -> Self::Values {
        array.as_struct().column(0).as_string()
    }

    fn at(values: &Self::Values, row: usize) -> Self {
        Self(values.value(row))
    }
}

fn bad_argument(message: impl Into<String>) -> Error {
    Error::new(message).of(SqlState::BadSetting)
}

/// Collects JSON values as a type wants them. As text, a string loses its quotes, and a null is NULL.
struct Results {
    flavor: Option<Flavor>,
    texts: StringBuilder,
}

impl Results {
    fn of(data_type: &DataType) -> Self {
        Self { flavor: Flavor::of(data_type), texts: StringBuilder::new() }
    }

    fn push(&mut self, value: Option<&str>) -> Result<()> {
        match (value, self.flavor) {
            (Some(value), None) => self.texts.append_option(scan::as_text(value)?),
            _ => self.texts.append_option(value),
        }
        check_length(self.texts.values_slice().len())
    }

    fn finish(mut self) -> ArrayRef {
        let texts = self.texts.finish();
        match self.flavor {
            Some(flavor) => flavor.column(texts),
            None => std::sync::Arc::new(texts),
        }
    }
}

/// A JSON value for each row whose first argument is not NULL.
fn each_document<'a, T: Into<Cow<'a, str>>>(
    arguments: &Arguments<'a>,
    mut compute: impl FnMut(&'a str, usize) -> Result<Option<T>>,
) -> Result<ArrayRef> {
    let (documents, mut results) = (arguments.read::<Document>(0), Results::of(arguments.result));
    for row in 0..arguments.rows {
        let value = documents.get(row).map_or(Ok(None), |document| compute(document.0, row))?;
        results.push(value.map(Into::into).as_deref())?;
    }
    Ok(results.finish())
}

/// The same, with a list of them for each.
fn each_list<'a>(
    arguments: &Arguments<'a>,
    mut compute: impl FnMut(&'a str, usize) -> Result<Option<Vec<&'a str>>>,
) -> Result<ArrayRef> {
    let DataType::List(item) = arguments.result else { return Err(Error::internal("a kernel's result is not a list")) };
    let (documents, mut items) = (arguments.read::<Document>(0), Results::of(item.data_type()));
    let (mut ends, mut count) = (ListEnds::new(arguments.rows), 0);
    for row in 0..arguments.rows {
        let values = documents.get(row).map_or(Ok(None), |document| compute(document.0, row))?;
        for value in values.iter().flatten() {
            items.push(Some(value))?;
            count += 1;
        }
        ends.push(count, values.is_some())?;
    }
    ends.finish(items.finish(), arguments.result)
}

/// One row's items of a `text[]`.
fn texts_at(lists: &Lists, row: usize) -> Option<Vec<Option<&str>>> {
    let items = lists.items().as_string::<i32>();
    Some(lists.get(row)?.map(|at| items.is_valid(at).then(|| items.value(at))).collect())
}
