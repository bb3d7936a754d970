//! Reads arrays and rows from text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, StringArray, StringBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields};

use super::is_space;
use crate::common::error::{Error, Explained, Result};
use crate::repr::cast::{bad_text, cast};
use crate::repr::types::{self, sql_name};

pub fn from_text(texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
    match to {
        DataType::List(_) => arrays(texts, to),
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            types::cast(&arrays(texts, &DataType::List(item.clone()))?, to)
        }
        DataType::Struct(fields) => rows(texts, fields, to),
        _ => Err(Error::unsupported(format!("making {} of text", sql_name(to)))),
    }
}

/// Why a text is no array.
enum Fault {
    Syntax,
    Ragged,
    Dimensions,
    LowerBound,
}

impl Fault {
    fn explain(self, text: &str, to: &DataType) -> Error {
        match self {
            Self::Syntax => bad_text(text, to).help("write an array as '{a,\"b c\",NULL}'"),
            Self::Ragged => bad_text(text, to).help("its lengths must agree with each other, and with any bounds"),
            Self::Dimensions => bad_text(text, to).help("the type needs one [] for each level of braces"),
            Self::LowerBound => Error::unsupported("an array whose first subscript is not 1"),
        }
    }
}

/// Gathers the arrays of a column.
struct ArrayReader {
    /// For each dimension, the outermost first, the lengths of its lists.
    lengths: Vec<Vec<usize>>,
    /// For each dimension, the length that it has in the array that is being read.
    shape: Vec<Option<usize>>,
    items: StringBuilder,
    item: String,
}

fn arrays(texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
    let mut fields: Vec<&FieldRef> = Vec::new();
    let mut item_type = to;
    while let DataType::List(field) = item_type {
        fields.push(field);
        item_type = field.data_type();
    }
    let mut reader = ArrayReader {
        lengths: vec![Vec::new(); fields.len()],
        shape: vec![None; fields.len()],
        items: StringBuilder::new(),
        item: String::new(),
    };
    for text in texts {
        match text {
            Some(text) => reader.array(text).map_err(|fault| fault.explain(text, to))?,
            None => reader.lengths[0].push(0),
        }
    }
    let mut values = cast(&(Arc::new(reader.items.finish()) as ArrayRef), item_type)?;
    for (depth, (field, lengths)) in fields.into_iter().zip(reader.lengths).enumerate().rev() {
        let nulls = texts.nulls().filter(|_| depth == 0).cloned();
        let lists = ListArray::try_new(field.clone(), OffsetBuffer::from_lengths(lengths), values, nulls);
        values = Arc::new(lists.explained()?);
    }
    Ok(values)
}

/// Passes over white space, and then over `expected` if that comes next.
fn skip(rest: &mut &str, expected: char) -> bool {
    *rest = rest.trim_start_matches(is_space);
    rest.strip_prefix(expected).map(|after| *rest = after).is_some()
}

impl ArrayReader {
    fn array(&mut self, mut rest: &str) -> Result<(), Fault> {
        self.shape.fill(None);
        // Bounds, as in `[1:2]={a,b}`.
        let mut bounded = 0;
        while skip(&mut rest, '[') {
            let bounds;
            (bounds, rest) = rest.split_once(']').ok_or(Fault::Syntax)?;
            let (lower, upper) = bounds.split_once(':').unwrap_or(("1", bounds));
            if lower.parse::<i32>().map_err(|_| Fault::Syntax)? != 1 {
                return Err(Fault::LowerBound);
            }
            let length = upper.parse().ok().filter(|&length| length > 0).ok_or(Fault::Syntax)?;
            *self.shape.get_mut(bounded).ok_or(Fault::Dimensions)? = Some(length);
            bounded += 1;
        }
        if bounded > 0 && !skip(&mut rest, '=') || !skip(&mut rest, '{') {
            return Err(Fault::Syntax);
        }
        self.list(&mut rest, 0)?;
        if rest.chars().all(is_space) { Ok(()) } else { Err(Fault::Syntax) }
    }

    /// Reads what follows an opening brace.
    fn list(&mut self, rest: &mut &str, depth: usize) -> Result<(), Fault> {
        let is_innermost = depth + 1 == self.shape.len();
        let mut length = 0;
        let mut is_closed = depth == 0 && skip(rest, '}');
        while !is_closed {
            match (skip(rest, '{'), is_innermost) {
                (false, true) => self.item(rest).ok_or(Fault::Syntax)?,
                (true, false) => self.list(rest, depth + 1)?,
                _ => return Err(Fault::Dimensions),
            }
            length += 1;
            is_closed = skip(rest, '}');
            if !is_closed && !skip(rest, ',') {
                return Err(Fault::Syntax);
            }
        }
        self.lengths[depth].push(length);
        if *self.shape[depth].get_or_insert(length) == length { Ok(()) } else { Err(Fault::Ragged) }
    }

    fn item(&mut self, rest: &mut &str) -> Option<()> {
        let is_quoted = skip(rest, '"');
        let mut characters = rest.chars();
        // Up to here the item is quoted or escaped: it is not trimmed, and is not the word NULL.
        let mut literal = 0;
        self.item.clear();
        loop {
            *rest = characters.as_str();
            match characters.next()? {
                '\\' => {
                    self.item.push(characters.next()?);
                    literal = self.item.len();
                }
                '"' if is_quoted => {
                    *rest = characters.as_str();
                    self.items.append_value(&self.item);
                    return Some(());
                }
                ',' | '}' if !is_quoted => break,
                '"' | '{' if !is_quoted => return None,
                other => self.item.push(other),
            }
        }
        let item = &self.item[..self.item.trim_end_matches(is_space).len().max(literal)];
        self.items.append_option((literal > 0 || !item.eq_ignore_ascii_case("null")).then_some(item));
        (!item.is_empty()).then_some(())
    }
}

fn rows(texts: &StringArray, fields: &Fields, to: &DataType) -> Result<ArrayRef> {
    let mut columns: Vec<StringBuilder> = fields.iter().map(|_| StringBuilder::with_capacity(texts.len(), 0)).collect();
    for text in texts {
        match text {
            Some(text) => row(text, &mut columns)
                .ok_or_else(|| bad_text(text, to).help("write a row as '(a,\"b c\")', with nothing for a NULL"))?,
            None => columns.iter_mut().for_each(StringBuilder::append_null),
        }
    }
    let columns = columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef);
    let columns = columns.zip(fields).map(|(column, field)| cast(&column, field.data_type())).collect::<Result<_>>()?;
    let structs = StructArray::try_new_with_length(fields.clone(), columns, texts.nulls().cloned(), texts.len());
    Ok(Arc::new(structs.explained()?))
}

fn row(text: &str, columns: &mut [StringBuilder]) -> Option<()> {
    let mut characters = text.trim_start_matches(is_space).strip_prefix('(')?.chars().peekable();
    let mut field = String::new();
    for (at, column) in columns.iter_mut().enumerate() {
        if at > 0 {
            characters.next_if_eq(&',')?;
        }
        let mut is_null = true;
        let mut is_quoted = false;
        field.clear();
        while let Some(character) = characters.next_if(|next| is_quoted || !matches!(next, ',' | ')')) {
            is_null = false;
            match character {
                '\\' => field.push(characters.next()?),
                '"' if is_quoted && characters.next_if_eq(&'"').is_some() => field.push('"'),
                '"' => is_quoted = !is_quoted,
                other => field.push(other),
            }
        }
        column.append_option((!is_null).then_some(&field));
    }
    (characters.next()? == ')' && characters.all(is_space)).then_some(())
}
