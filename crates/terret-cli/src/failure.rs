//! How a command that cannot do its job says so.

use std::io;

use console::style;
use terret::{Error, Refusal};

use crate::{
    render::{printable, say},
    status,
};

pub type Outcome = Result<u8, Failure>;

pub enum Failure {
    Library(Error),
    Output(io::Error),
}

impl Failure {
    pub fn report(self) -> u8 {
        let (message, hint, status) = match self {
            // Whoever was reading has seen enough.
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => return status::COMPLETED,
            Self::Output(error) => (format!("cannot write the output: {error}"), None, status::FAILED),
            Self::Library(Error::Refused(refusal)) => (refusal.fault(), refusal.hint, status::REFUSED),
            Self::Library(error @ Error::NotFound(_)) => (error.to_string(), None, status::REFUSED),
            Self::Library(error) => (error.to_string(), None, status::FAILED),
        };
        say(format!("{} {}", style("error:").for_stderr().red().bold(), printable(&message)));
        hint.into_iter().for_each(|hint| say(format!("{} {}", style("hint:").for_stderr().cyan(), printable(&hint))));
        status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Library(refusal.into())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}
