//! The real CLIs, talking to a scripted model. Each scenario is written once and runs on each of them.

/// Makes a module for each scenario, with a test for each vendor.
macro_rules! on_each {
    ($($scenario:ident),* $(,)?) => { $(on_each!($scenario: claude, codex, gemini, opencode, copilot);)* };
    ($scenario:ident: $($vendor:ident),+) => {
        mod $scenario {
            $(#[test] fn $vendor() { super::$scenario(&stringify!($vendor).replace('_', "-")) })+
        }
    };
}

mod access;
mod budgets;
mod conformance;
mod control;
mod delegation;
mod profiles;

use terret::vendors::{Capability, Catalog};

/// Scenarios branch on this, so a definition that declares too much or too little fails a test.
fn can(vendor: &str, capability: Capability) -> bool {
    Catalog::new(&Default::default(), Default::default())
        .unwrap()
        .get(vendor)
        .unwrap()
        .abilities()
        .contains(&capability)
}

/// What the scripted model reports for this many replies. Two of its APIs have no count of cache writes.
fn tokens_of(vendor: &str, replies: u64) -> [u64; 4] {
    [100, 20, 30, if matches!(vendor, "gemini" | "opencode") { 0 } else { 40 }].map(|tokens| tokens * replies)
}

/// `--allow shell`, where there is such a thing.
fn shell(vendor: &str) -> &'static [&'static str] {
    if can(vendor, Capability::Allow) { &["--allow", "shell"] } else { &[] }
}
