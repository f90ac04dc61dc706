use std::{io, path::Path};

use terret_protocol::Refusal;

/// Why a call failed. A run that fails is not an error: its result says how it ended.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input was turned away, and nothing was started or changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    NotFound(String),
    /// The run is not in a state to do that.
    #[error("{0}")]
    Conflict(String),
    /// Too much is waiting already.
    #[error("{0}")]
    Busy(String),
    #[error("the store failed: {0}")]
    Store(String),
    #[error("{0}")]
    Io(String),
}

impl Error {
    /// For `map_err`, so that a message names what was being done, and to what.
    pub(crate) fn at<'a>(action: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Self + 'a {
        move |error| Self::Io(format!("cannot {action} {}: {error}", path.display()))
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Store(error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Store(format!("a record cannot be decoded: {error}"))
    }
}
