//! Walks one value in Avro's binary encoding, in time and depth that its length bounds.

use super::bad_avro;
use super::schema::{Schema, Type, TypeId};
use crate::common::error::{Error, Result};

const MAX_DEPTH: usize = 200;
/// A null or an empty record takes no bytes, so a few bytes can claim any number of them.
const FREE_STEPS: usize = 1 << 16;
const STEPS_PER_BYTE: usize = 16;

pub struct Datum<'a> {
    pub(super) schema: &'a Schema,
    /// What has not been read.
    pub rest: &'a [u8],
    length: usize,
    steps: usize,
    depth: usize,
}

#[cold]
fn cut_short() -> Error {
    bad_avro("a value is cut short")
}

/// Takes a zigzag varint off the front.
#[inline]
pub fn take_long(bytes: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0;
    for (at, &byte) in bytes.iter().take(10).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * at);
        if byte < 0x80 {
            *bytes = &bytes[at + 1..];
            return (at < 9 || byte < 2).then_some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

impl<'a> Datum<'a> {
    /// The value that `bytes` start with.
    pub fn new(schema: &'a Schema, bytes: &'a [u8]) -> Self {
        Self { schema, rest: bytes, length: bytes.len(), steps: 0, depth: 0 }
    }

    /// Passes over all of it.
    pub fn pass(&mut self) -> Result<()> {
        self.skip(self.schema.root)
    }

    /// It is an error if anything has not been read.
    pub fn end(&self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(bad_avro("there are more bytes than the schema describes")) }
    }

    #[inline]
    pub(super) fn long(&mut self) -> Result<i64> {
        take_long(&mut self.rest).ok_or_else(cut_short)
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.rest.split_first_chunk().ok_or_else(cut_short)?;
        self.rest = rest;
        Ok(*first)
    }

    /// Of a fixed size, or else after their length.
    #[inline]
    pub(super) fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8]> {
        let size = match size {
            Some(size) => size,
            None => usize::try_from(self.long()?).map_err(|_| bad_avro("a length is negative"))?,
        };
        self.rest.split_off(..size).ok_or_else(cut_short)
    }

    pub(super) fn boolean(&mut self) -> Result<bool> {
        match self.array()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(bad_avro("a boolean is neither 0 nor 1")),
        }
    }

    /// One of a union's branches, or of an enum's symbols.
    #[inline]
    pub(super) fn choose<'b, T>(&mut self, choices: &'b [T]) -> Result<&'b T> {
        let chosen = usize::try_from(self.long()?).ok().and_then(|at| choices.get(at));
        chosen.ok_or_else(|| bad_avro("a union or an enum has no such member"))
    }

    /// The type that the next value has, which for a union is one of its branches.
    #[inline]
    pub(super) fn branch(&mut self, id: TypeId) -> Result<TypeId> {
        match &self.schema[id] {
            Type::Union(branches) => self.choose(branches).copied(),
            _ => Ok(id),
        }
    }

    /// Reads the fields of a record, or an item of an array or a map.
    pub(super) fn within<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.steps += 1;
        if self.steps > FREE_STEPS + STEPS_PER_BYTE * (self.length - self.rest.len()) {
            return Err(bad_avro("there are too many empty values"));
        }
        if self.depth == MAX_DEPTH {
            return Err(bad_avro(format!("a value is nested more than {MAX_DEPTH} levels deep")));
        }
        self.depth += 1;
        let outcome = read(self);
        self.depth -= 1;
        outcome
    }

    /// Calls `read` for each item of an array or a map.
    pub(super) fn items(&mut self, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            // A negative count is followed by the size of its items.
            if count < 0 && self.long()? < 0 {
                return Err(bad_avro("a length is negative"));
            }
            for _ in 0..count.unsigned_abs() {
                self.within(&mut read)?;
            }
        }
    }

    pub(super) fn skip(&mut self, id: TypeId) -> Result<()> {
        match &self.schema[id] {
            Type::Null => Ok(()),
            Type::Boolean => self.boolean().map(drop),
            Type::Integer(_) | Type::Enum(_) => self.long().map(drop),
            Type::Float => self.array::<4>().map(drop),
            Type::Double => self.array::<8>().map(drop),
            Type::Bytes(_, size) => self.bytes(*size).map(drop),
            Type::Array(item) => self.items(|datum| datum.skip(*item)),
            Type::Map(value) => self.items(|datum| datum.bytes(None).and_then(|_| datum.skip(*value))),
            Type::Union(branches) => {
                let branch = *self.choose(branches)?;
                self.skip(branch)
            }
            Type::Record(fields) => self.within(|datum| fields.iter().try_for_each(|field| datum.skip(field.kind))),
        }
    }
}
