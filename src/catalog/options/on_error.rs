//! What a materialized view or a sink does with a row's error: the options `on_error` and `dead_letter`.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{OnError, Unused, from_base, path_of};
use crate::catalog::settings::choice;
use crate::catalog::{FileAccess, SavedPath};
use crate::common::error::{Error, Result};
use crate::sql::{Name, OptionValue};

pub(super) const KEYS: [&str; 2] = ["on_error", "dead_letter"];

/// Either may be left as it is.
pub struct ErrorOptions {
    skips: Option<bool>,
    /// An empty one is for none.
    dead_letter: Option<OptionValue>,
}

impl ErrorOptions {
    /// Any other option is refused in the name of `owner`.
    pub fn parse(written: &[(Name, OptionValue)], owner: &str) -> Result<Self> {
        let mut options = Unused::new(written)?;
        let skips = options.parse("on_error", |key, value| choice(key, value, &[("fail", false), ("skip", true)]))?;
        let dead_letter = options.take("dead_letter");
        options.refuse_the_rest(owner).map(|()| Self { skips, dead_letter })
    }

    /// Those among a sink's options.
    pub fn among(written: &[(Name, OptionValue)]) -> Result<Self> {
        let own: Vec<_> = written.iter().filter(|(key, _)| KEYS.contains(&key.text.as_str())).cloned().collect();
        Self::parse(&own, "this sink")
    }

    pub fn names_file(&self) -> bool {
        self.dead_letter.is_some()
    }

    /// A relative path is taken from `base`, and is opened with `access`.
    pub fn applied_to(&self, mut on_error: OnError, base: &Path, access: &FileAccess) -> Result<OnError> {
        on_error.skips = self.skips.unwrap_or(on_error.skips);
        match &self.dead_letter {
            None => {}
            Some(path) if path.text.is_empty() => on_error.dead_letter = None,
            Some(path) if !on_error.skips => {
                let error = Error::new("`dead_letter` keeps skipped rows, but none will be").at(path.span);
                return Err(error.help("add on_error = 'skip'"));
            }
            Some(path) => {
                on_error.dead_letter = Some(from_base(base, path_of(path)));
                on_error.access = access.clone();
            }
        }
        Ok(on_error)
    }
}

/// Its paths are relative to a base if they are inside that.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedOnError {
    skips: bool,
    dead_letter: Option<SavedPath>,
    access: FileAccess,
}

impl SavedOnError {
    pub fn new(OnError { skips, dead_letter, access }: &OnError, base: &Path) -> Self {
        let dead_letter = dead_letter.as_ref().map(|path| SavedPath::new(path, base));
        Self { skips: *skips, dead_letter, access: access.relative_to(base) }
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn resolve(&self, base: &Path) -> OnError {
        let dead_letter = self.dead_letter.as_ref().map(|path| path.resolve(base));
        OnError { skips: self.skips, dead_letter, access: self.access.under(base) }
    }
}
