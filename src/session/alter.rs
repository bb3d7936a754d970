//! Sets what a materialized view or a sink does with errors, in CREATE and in ALTER.

use super::Session;
use crate::catalog::{ErrorOptions, OnError};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::connector::check_dead_letter;
use crate::coordinator::locks::Mode;
use crate::sql::{Alter, Definition, Kind};

impl Session {
    /// What a CREATE says.
    pub(super) fn on_error_of(&self, definition: &Definition) -> Result<OnError> {
        let options = match definition {
            Definition::MaterializedView { options, .. } => ErrorOptions::parse(options, "a materialized view")?,
            Definition::Sink { options, .. } => ErrorOptions::among(options)?,
            _ => return Ok(OnError::default()),
        };
        self.apply_error_options(&options, OnError::default())
    }

    fn apply_error_options(&self, options: &ErrorOptions, earlier: OnError) -> Result<OnError> {
        let on_error = options.applied_to(earlier, &self.base, &self.file_access)?;
        if let Some(path) = on_error.dead_letter.as_ref().filter(|_| options.names_file()) {
            self.check_policy(|policy| policy.check_writing_file(path))?;
            check_dead_letter(&on_error)?;
        }
        Ok(on_error)
    }

    pub(super) fn alter(&mut self, Alter { kind, name, if_exists, options }: &Alter) -> Result<String> {
        if self.in_transaction() {
            let error = Error::unsupported("ALTER in a transaction");
            return Err(error.help("what it lets a sink write could not be rolled back; COMMIT or ROLLBACK first"));
        }
        let name = &self.likely_key(*kind, name);
        if *kind == Kind::Source {
            return self.resume_source(name, *if_exists);
        }
        self.check_policy(|policy| policy.check_variables(options.iter().map(|(_, value)| value)))?;
        let options = ErrorOptions::parse(options, "ALTER")?;
        let defining = self.coordinator.defining.lock(self.id, Mode::Exclusive.on([&name.text]), &self.watcher)?;
        if *if_exists && self.coordinator.registry.lock().find(&name.text).is_none() {
            return Ok(format!("there is no {kind} {name}"));
        }
        let entry = self.entry(name)?;
        let found = entry.relation.kind;
        let is_named = found == *kind || (*kind, found) == (Kind::View, Kind::MaterializedView);
        let Some(query) = entry.query.as_ref().filter(|_| is_named) else {
            let wanted = if *kind == Kind::Sink { Kind::Sink } else { Kind::MaterializedView };
            return Err(Error::new(format!("`{name}` is a {found}, not a {wanted}"))
                .of(SqlState::WrongKind)
                .at(name.span));
        };
        let on_error = self.apply_error_options(&options, query.on_error())?;
        // Saved first, so that no checkpoint has output which only the new options allow.
        if let Some(checkpointer) = &self.coordinator.checkpointer {
            let earlier = query.on_error();
            let mut saved = Ok(());
            if earlier.skips && !on_error.skips {
                // What it has skipped must be in a checkpoint, or a crash would bring those errors back.
                query.set_on_error(on_error.clone());
                saved = checkpointer.save_state(query, &|| self.watcher.tick(query).is_err());
            }
            saved
                .and_then(|()| checkpointer.save_on_error(query, &on_error))
                .inspect_err(|_| query.set_on_error(earlier))?;
        }
        query.set_on_error(on_error);
        drop(defining);
        self.watcher.wait(query, |_| self.coordinator.check_open().is_err() || query.revise_output())?;
        self.note_seen(self.coordinator.runtime.clock.lock().epoch);
        Ok(format!("altered {found} {name}"))
    }
}
