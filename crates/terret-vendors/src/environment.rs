//! The variables that a CLI gets.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::PathBuf,
    sync::Arc,
};

/// Inherited variables, which many runs share, and one run's changes to them.
#[derive(Clone, Default)]
pub struct Environment {
    inherited: Arc<BTreeMap<OsString, OsString>>,
    changes: BTreeMap<String, Option<String>>,
}

impl Environment {
    pub fn new(inherited: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>) -> Self {
        let inherited = inherited.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { inherited: Arc::new(inherited), changes: BTreeMap::new() }
    }

    pub fn is_name(name: &str) -> bool {
        !name.is_empty() && !name.contains(['=', '\0'])
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        match self.changes.get(name) {
            Some(changed) => changed.as_deref(),
            None => self.inherited.get(OsStr::new(name))?.to_str(),
        }
    }

    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.changes.insert(name.into(), Some(value.into()));
    }

    pub fn remove(&mut self, name: &str) {
        if self.inherited.contains_key(OsStr::new(name)) {
            self.changes.insert(name.to_owned(), None);
        } else {
            self.changes.remove(name);
        }
    }

    /// The variables that were set or, with `None`, removed.
    pub fn changes(&self) -> &BTreeMap<String, Option<String>> {
        &self.changes
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        let kept = self
            .inherited
            .iter()
            .filter(|(name, _)| !name.to_str().is_some_and(|name| self.changes.contains_key(name)));
        let set = self.changes.iter().filter_map(|(name, value)| Some((name.as_ref(), value.as_ref()?.as_ref())));
        kept.map(|(name, value)| (name.as_os_str(), value.as_os_str())).chain(set)
    }

    /// No shell reads a definition, and a folder called `~` is never what was meant.
    pub fn expand_home(&self, path: &str) -> String {
        path.strip_prefix("~/")
            .map_or_else(|| path.to_owned(), |rest| self.home().join(rest).to_string_lossy().into_owned())
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.get("HOME").unwrap_or("/").into()
    }
}

impl std::fmt::Debug for Environment {
    /// Names only, since values may be secrets.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.iter().map(|(name, _)| name)).finish()
    }
}
