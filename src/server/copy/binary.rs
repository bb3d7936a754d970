//! Finds the fields in COPY's binary format.

use bytes::Buf;

use super::fields::Fields;
use super::{SIGNATURE, TRAILER, malformed};
use crate::common::error::Result;

/// A reader must know these flags, and none of them is in use.
const CRITICAL_FLAGS: u32 = 0xffff_0000;

#[derive(Default)]
enum Part {
    #[default]
    Header,
    Rows,
    PastTrailer,
}

#[derive(Default)]
pub(super) struct BinaryReader {
    part: Part,
    rows: u64,
}

impl BinaryReader {
    /// The number of the row that it is reading.
    pub(super) fn place(&self) -> u64 {
        self.rows + 1
    }

    /// Takes the header, a row or the trailer from the start of `input`, and tells how long that is, unless more must
    /// come first.
    pub(super) fn read(
        &mut self,
        input: &[u8],
        is_all: bool,
        width: usize,
        fields: &mut Fields,
    ) -> Result<Option<usize>> {
        let taken = match self.part {
            Part::Header => self.header(input)?,
            Part::Rows => self.row(input, width, fields)?,
            Part::PastTrailer if input.is_empty() => None,
            Part::PastTrailer => return Err(malformed("there is data after the trailer")),
        };
        match self.part {
            Part::Header if is_all => Err(malformed("the data ends before its header does")),
            _ if is_all && taken.is_none() && !input.is_empty() => Err(malformed("the data ends within a row")),
            _ => Ok(taken),
        }
    }

    fn header(&mut self, input: &[u8]) -> Result<Option<usize>> {
        let Some((signature, mut rest)) = input.split_at_checked(SIGNATURE.len()) else { return Ok(None) };
        if signature != SIGNATURE {
            return Err(malformed("the data does not begin as COPY's binary format does"));
        }
        let (Ok(flags), Ok(extension)) = (rest.try_get_u32(), rest.try_get_i32()) else { return Ok(None) };
        let extension = usize::try_from(extension).ok().filter(|_| flags & CRITICAL_FLAGS == 0);
        let extension = extension.ok_or_else(|| malformed("the header has unknown flags, or a length below zero"))?;
        if rest.len() < extension {
            return Ok(None);
        }
        self.part = Part::Rows;
        Ok(Some(input.len() - rest.len() + extension))
    }

    fn row(&mut self, input: &[u8], width: usize, fields: &mut Fields) -> Result<Option<usize>> {
        let mut rest = input;
        match rest.try_get_i16() {
            Err(_) => return Ok(None),
            Ok(TRAILER) => {
                self.part = Part::PastTrailer;
                return Ok(Some(input.len() - rest.len()));
            }
            Ok(count) if usize::try_from(count) == Ok(width) => {}
            Ok(count) => return Err(malformed(format!("the row has {count} fields, and must have {width}"))),
        }
        // The row is copied as it is once it is whole, so its fields can be noted where they will then be.
        let (start, earlier) = (fields.bytes.len(), fields.spans.len());
        while fields.spans.len() < earlier + width {
            let length = rest.try_get_i32().ok();
            let at = start + input.len() - rest.len();
            match length {
                Some(-1) => fields.spans.push(None),
                Some(..-1) => return Err(malformed("a field's length is below zero")),
                Some(length) if rest.len() >= length as usize => {
                    fields.spans.push(Some(at..at + length as usize));
                    rest.advance(length as usize);
                }
                _ => {
                    fields.spans.truncate(earlier);
                    return Ok(None);
                }
            }
        }
        let length = input.len() - rest.len();
        fields.bytes.extend_from_slice(&input[..length]);
        self.rows += 1;
        fields.places.push(self.rows);
        Ok(Some(length))
    }
}
