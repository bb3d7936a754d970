//! A path in a form that can be saved as JSON.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A path as text, or as bytes if it is not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SavedPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl Default for SavedPath {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl SavedPath {
    /// Relative, if it is inside `base`.
    pub fn new(path: &Path, base: &Path) -> Self {
        let path = path.strip_prefix(base).unwrap_or(path).as_os_str();
        path.to_str().map_or_else(|| Self::Bytes(path.as_encoded_bytes().to_vec()), |text| Self::Text(text.to_owned()))
    }

    pub fn resolve(&self, base: &Path) -> PathBuf {
        match self {
            Self::Text(text) => base.join(text),
            Self::Bytes(bytes) => base.join(OsString::from_vec(bytes.clone())),
        }
    }
}
