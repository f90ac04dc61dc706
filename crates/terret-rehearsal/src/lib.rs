//! A scripted model server on loopback.
//!
//! A real coding-agent CLI talks to it in place of a paid model, so that the CLI's real tools run. The script
//! format is described in `docs/rehearsal.md`.

mod api;
mod delivery;
mod ledger;
mod playback;
mod reply;
mod request;
mod script;
mod server;
mod side;
mod tools;

pub use ledger::{Ledger, Tokens};
pub use script::{Script, ScriptError};
pub use server::{Options, Server};
