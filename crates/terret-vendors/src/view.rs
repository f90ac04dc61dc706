//! Where a CLI in a container finds this machine's files.

use std::path::{Path, PathBuf};

/// The default is a CLI on this machine, which sees every file at its own path.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// Each path of this machine with its path inside. Of two with the same path, the later counts.
    shares: Option<Vec<(PathBuf, PathBuf)>>,
}

impl View {
    pub fn of_container(shares: impl IntoIterator<Item = (PathBuf, PathBuf)>) -> Self {
        Self { shares: Some(shares.into_iter().collect()) }
    }

    pub fn is_contained(&self) -> bool {
        self.shares.is_some()
    }

    pub(crate) fn shows(&self, path: &Path) -> bool {
        self.shares.as_ref().is_none_or(|shares| shares.iter().any(|(host, _)| path.starts_with(host)))
    }

    /// What the CLI calls a path of this machine.
    pub fn inside(&self, path: &Path) -> PathBuf {
        moved(path, self.shares.iter().flatten().map(|(host, inside)| (host, inside)))
            .unwrap_or_else(|| path.to_owned())
    }

    /// Where on this machine the CLI's path is. One that only its image has leads nowhere.
    pub(crate) fn outside(&self, path: &Path) -> PathBuf {
        let Some(shares) = &self.shares else { return path.to_owned() };
        moved(path, shares.iter().map(|(host, inside)| (inside, host))).unwrap_or_else(|| "/dev/null".into())
    }

    /// Whether Terret may read this file for the CLI. A link must not fetch what the container was not given.
    pub(crate) fn may_read(&self, path: &Path) -> bool {
        !self.is_contained() || !self.shows(path) || path.canonicalize().is_ok_and(|target| self.shows(&target))
    }
}

fn moved<'a>(path: &Path, pairs: impl Iterator<Item = (&'a PathBuf, &'a PathBuf)>) -> Option<PathBuf> {
    let (from, to) = pairs.filter(|(from, _)| path.starts_with(from)).max_by_key(|(from, _)| from.iter().count())?;
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
}
