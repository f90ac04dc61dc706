//! Definitions, launches and dialects, tested with no process.

mod antigravity;
mod by_hand;
mod definitions;
mod framing;
mod import;
mod meaning;
mod output;
mod replay;
mod scenarios;
mod streams;
mod support;
mod templates;
