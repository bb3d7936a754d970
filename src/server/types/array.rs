//! The binary format of arrays of one dimension: a header, and then each element after its length.

use bytes::{Buf, BufMut, BytesMut};
use pgwire::api::Type;

pub(super) fn write_header(length: usize, has_nulls: bool, element: &Type, out: &mut BytesMut) {
    out.put_u32(u32::from(length > 0));
    out.put_u32(has_nulls.into());
    out.put_u32(element.oid());
    if length > 0 {
        out.put_u32(length as u32);
        out.put_u32(1);
    }
}

/// Each element's bytes, or `None` for NULL. Gives nothing for what is malformed.
pub(super) fn read<'a>(mut bytes: &'a [u8], element: &Type) -> Option<Vec<Option<&'a [u8]>>> {
    let mut next = || bytes.try_get_u32().ok();
    let (dimensions, _has_nulls, oid) = (next()?, next()?, next()?);
    let (length, _first_index) = match dimensions {
        0 => (0, 1),
        1 if oid == element.oid() => (next()?, next()?),
        _ => return None,
    };
    let element = |_| match usize::try_from(bytes.try_get_i32().ok()?) {
        Ok(length) => Some(Some(bytes.split_off(..length)?)),
        Err(_) => Some(None),
    };
    (0..length).map(element).collect::<Option<_>>().filter(|_| bytes.is_empty())
}
