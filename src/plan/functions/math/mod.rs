//! PLACEHOLDER

use super::overload::Overload;

pub(super) fn overloads() -> Vec<Overload> {
    Vec::new()
}
