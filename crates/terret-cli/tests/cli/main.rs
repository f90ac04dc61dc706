//! Drives the `terret` binary as a user does. One test binary, because each would link the whole program.

mod applying;
mod batches;
mod commands;
mod docs;
mod faults;
mod isolation;
mod limits;
mod project;
mod pruning;
mod real;
mod server;
mod sessions;
mod stores;
mod support;
mod templates;
mod terminal;
mod worktrees;
