//! What a type's brackets say beyond its Arrow type, as in `VARCHAR(10)` and `TIMESTAMP(0)`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray};
use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

use super::{datetime, nested};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;
use crate::repr::types::{concat, sql_name};

/// A declared column has its modifier in its field's metadata, under this key.
const KEY: &str = "plait.modifier";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Modifier {
    /// VARCHAR of at most so many characters.
    Varying(u32),
    /// CHAR. Its trailing spaces mean nothing, so they are not kept.
    Padded(u32),
    /// So many digits of a second.
    Fraction(u8),
}

/// A type as it is written. An array's modifier is that of its items.
#[derive(Clone, Debug)]
pub struct ColumnType {
    pub data_type: DataType,
    pub modifier: Option<Modifier>,
}

impl ColumnType {
    pub fn of(field: &Field) -> Self {
        let modifier = field.metadata().get(KEY).and_then(|text| serde_json::from_str(text).ok());
        Self { data_type: field.data_type().clone(), modifier }
    }

    pub fn field(self, name: &str, is_nullable: bool) -> Field {
        let noted = self.modifier.map(|modifier| (KEY.to_owned(), serde_json::json!(modifier).to_string()));
        Field::new(name, self.data_type, is_nullable)
            .with_metadata(noted.into_iter().collect::<std::collections::HashMap<_, _>>())
    }

    /// Stores values that have its data type under its modifier, if it has one.
    pub fn fit(&self, values: ArrayRef) -> Result<ArrayRef> {
        match self.modifier {
            Some(modifier) => modifier.assign(&values),
            None => Ok(values),
        }
    }

    pub fn sql_name(&self) -> String {
        let name = sql_name(&self.data_type);
        let (item, brackets) = name.split_at(name.find('[').unwrap_or(name.len()));
        match self.modifier {
            None => name.clone(),
            Some(Modifier::Varying(length)) => format!("VARCHAR({length}){brackets}"),
            Some(Modifier::Padded(length)) => format!("CHAR({length}){brackets}"),
            Some(Modifier::Fraction(digits)) => format!("{item}({digits}){brackets}"),
        }
    }
}

impl Modifier {
    /// As CAST does, which cuts a text that is too long.
    pub fn cast(self, values: &ArrayRef) -> Result<ArrayRef> {
        self.apply(values, true)
    }

    /// As storing does, which refuses to cut anything but spaces.
    fn assign(self, values: &ArrayRef) -> Result<ArrayRef> {
        self.apply(values, false)
    }

    /// The same, but it tells of each value that does not fit, and leaves that as it is.
    pub fn assign_each(self, values: &ArrayRef, refuse: &mut dyn FnMut(usize, Error)) -> Result<ArrayRef> {
        if let Ok(fitted) = self.assign(values) {
            return Ok(fitted);
        }
        let mut rows = Vec::new();
        for row in 0..values.len() {
            let value = values.slice(row, 1);
            rows.push(self.assign(&value).map_err(|error| refuse(row, error)).unwrap_or(value));
        }
        concat(&rows)
    }

    fn apply(self, values: &ArrayRef, may_cut: bool) -> Result<ArrayRef> {
        match (self, values.data_type()) {
            (_, DataType::List(item)) => {
                let lists = nested::compact(values.as_list())?;
                let items = self.apply(lists.values(), may_cut)?;
                Ok(Arc::new(
                    ListArray::try_new(item.clone(), lists.offsets().clone(), items, lists.nulls().cloned())
                        .explained()?,
                ))
            }
            (Self::Varying(length), DataType::Utf8)
                if values.as_string::<i32>().offsets().lengths().all(|bytes| bytes <= length as usize) =>
            {
                Ok(values.clone())
            }
            (Self::Varying(length) | Self::Padded(length), DataType::Utf8) => {
                let texts = values.as_string::<i32>().iter();
                let fitted = texts.map(|text| text.map(|text| self.fit(text, length as usize, may_cut)).transpose());
                Ok(Arc::new(fitted.collect::<Result<StringArray>>()?))
            }
            (Self::Fraction(digits), time) if time.is_temporal() => datetime::round(values, digits),
            (_, other) => Err(Error::new(format!("{} takes no such modifier", sql_name(other)))),
        }
    }

    fn fit(self, text: &str, length: usize, may_cut: bool) -> Result<&str> {
        // It stands for a value that fitted.
        if !may_cut && text == crate::repr::change::UNAVAILABLE_VALUE {
            return Ok(text);
        }
        let text = if matches!(self, Self::Padded(_)) { text.trim_end_matches(' ') } else { text };
        if text.len() <= length {
            return Ok(text);
        }
        let (kept, rest) = text.split_at(text.char_indices().nth(length).map_or(text.len(), |(at, _)| at));
        if !may_cut && rest.bytes().any(|byte| byte != b' ') {
            let name = ColumnType { data_type: DataType::Utf8, modifier: Some(self) }.sql_name();
            let error = Error::new(format!("'{}' is too long for a {name}", shorten(text, 40))).of(SqlState::TooLong);
            return Err(error.help("declare the column longer, or as VARCHAR without a length"));
        }
        Ok(if matches!(self, Self::Padded(_)) { kept.trim_end_matches(' ') } else { kept })
    }
}
