//! The messages of the `pgoutput` plug-in, in version 1 of its protocol, which sends only committed transactions.

use bytes::Buf;
use serde::{Deserialize, Serialize};

use super::walsender::{Lsn, unexpected};
use crate::common::error::Result;

/// Tells a transaction from one that has its place in another history of the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Where its commit record starts.
    pub lsn: Lsn,
    time: i64,
    pub(super) xid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// A TOASTed value that an update has left as it was, and that is not sent.
    Unchanged,
    Text(&'a [u8]),
}

pub type Tuple<'a> = Vec<Cell<'a>>;

#[derive(Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub type_oid: u32,
    /// Whether an old row has its value.
    pub is_identity: bool,
}

#[derive(Debug, PartialEq)]
pub enum Message<'a> {
    Begin(Stamp),
    /// With the end of its commit record.
    Commit(Lsn),
    /// The columns that the later changes of a table have.
    Relation(u32, Vec<Column>),
    /// An update has no old row if it leaves the key alone.
    Change {
        table: u32,
        is_insert: bool,
        old: Option<Tuple<'a>>,
        new: Option<Tuple<'a>>,
    },
    Truncate(Vec<u32>),
    /// Origins and the names of types.
    Other,
}

impl<'a> Message<'a> {
    pub fn parse(mut data: &'a [u8]) -> Result<Self> {
        Self::read(&mut data).ok_or_else(unexpected)
    }

    fn read(data: &mut &'a [u8]) -> Option<Self> {
        Some(match data.try_get_u8().ok()? {
            b'B' => Self::Begin(Stamp {
                lsn: Lsn(data.try_get_u64().ok()?),
                time: data.try_get_i64().ok()?,
                xid: data.try_get_u32().ok()?,
            }),
            b'C' => {
                let _flags_and_start = data.split_off(..9)?;
                Self::Commit(Lsn(data.try_get_u64().ok()?))
            }
            b'R' => {
                let table = data.try_get_u32().ok()?;
                let _schema_name_and_identity = (text(data)?, text(data)?, data.try_get_u8().ok()?);
                Self::Relation(table, (0..data.try_get_u16().ok()?).map(|_| column(data)).collect::<Option<_>>()?)
            }
            tag @ (b'I' | b'U' | b'D') => {
                let table = data.try_get_u32().ok()?;
                let (mut old, mut new) = (None, None);
                while let Ok(side) = data.try_get_u8() {
                    *(if side == b'N' { &mut new } else { &mut old }) = Some(tuple(data)?);
                }
                Self::Change { table, is_insert: tag == b'I', old, new }
            }
            b'T' => {
                let count = data.try_get_u32().ok()?;
                let _options = data.try_get_u8().ok()?;
                Self::Truncate((0..count).map(|_| data.try_get_u32().ok()).collect::<Option<_>>()?)
            }
            b'O' | b'Y' => Self::Other,
            _ => return None,
        })
    }
}

fn text(data: &mut &[u8]) -> Option<String> {
    let end = memchr::memchr(0, data)?;
    Some(String::from_utf8_lossy(&data.split_off(..=end)?[..end]).into_owned())
}

fn column(data: &mut &[u8]) -> Option<Column> {
    let is_identity = data.try_get_u8().ok()? & 1 == 1;
    let column = Column { name: text(data)?, type_oid: data.try_get_u32().ok()?, is_identity };
    data.try_get_i32().ok().map(|_modifier| column)
}

fn tuple<'a>(data: &mut &'a [u8]) -> Option<Tuple<'a>> {
    let count = data.try_get_u16().ok()?;
    let mut cells = Vec::with_capacity(count.into());
    for _ in 0..count {
        cells.push(match data.try_get_u8().ok()? {
            b'n' => Cell::Null,
            b'u' => Cell::Unchanged,
            b't' => {
                let length = data.try_get_u32().ok()? as usize;
                Cell::Text(data.split_off(..length)?)
            }
            _ => return None,
        });
    }
    Some(cells)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_is_read_whole_and_refused_if_it_is_cut_inside_a_row() {
        let update = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x0222u";
        let (old, new) = (vec![Cell::Text(b"1"), Cell::Null], vec![Cell::Text(b"22"), Cell::Unchanged]);
        let expected = Message::Change { table: 7, is_insert: false, old: Some(old), new: Some(new) };
        assert_eq!(Message::parse(update).unwrap(), expected);
        assert!((16..update.len()).all(|end| Message::parse(&update[..end]).is_err()));
    }
}
