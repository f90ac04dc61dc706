//! What Terret launches for each coding-agent CLI, and what the CLI's bytes mean.
//!
//! A vendor is a [`Definition`]. With a [`Job`] it gives a [`Launch`] and a [`Dialect`]. This crate starts no
//! process and writes no file.

mod adapter;
mod capability;
mod catalog;
mod definition;
pub mod dialect;
mod environment;
mod framing;
mod image;
pub mod import;
mod job;
mod launch;
mod mcp;
mod profile;
pub mod project;
mod repository;
mod rule;
mod template;
mod tools;
mod transcript;
mod view;

pub use capability::Capability;
pub use catalog::{Catalog, DialectFactory};
pub use definition::{
    Definition, Interactive, McpFormat, McpNaming, McpWiring, OkFrom, OutputFormat, OutputSpec, Rehearsal, StreamMode,
};
pub use dialect::Dialect;
pub use environment::Environment;
pub use framing::{Frame, Framer};
pub use image::Recipe;
pub use job::Job;
pub use launch::{Content, Launch};
pub use mcp::{DELEGATION_SERVER, variables_in};
pub use rule::{Emit, Rule};
pub use template::{Placeholder, Template};
pub use tools::{ToolPolicy, Verdict};
pub use transcript::Transcript;
pub use view::View;
