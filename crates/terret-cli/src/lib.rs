//! The `terret` command: it parses, calls the library and renders.

mod args;
mod commands;
mod failure;
mod isolation_args;
mod render;
mod run_args;

use std::ffi::OsString;

use clap::Parser;

/// The exit statuses that scripts can rely on.
pub mod status {
    pub const COMPLETED: u8 = 0;
    pub const FAILED: u8 = 1;
    pub const REFUSED: u8 = 2;
    pub const BUDGET_EXHAUSTED: u8 = 3;
    pub const CANCELLED: u8 = 130;
}

/// Runs one command line, and returns its exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    give_back_large_blocks();
    let cli = match args::Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { status::REFUSED } else { status::COMPLETED };
        }
    };
    // Runs work on the one worker and this thread prints, so a slow reader of stdout never holds up a run.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let outcome = runtime.map_err(failure::Failure::from).and_then(|runtime| {
        let outcome = runtime.block_on(commands::dispatch(cli));
        // A read of stdin that is still waiting cannot be cancelled.
        runtime.shutdown_timeout(std::time::Duration::from_millis(500));
        outcome
    });
    outcome.unwrap_or_else(failure::Failure::report)
}

/// Left alone, glibc raises both thresholds to the largest block that it has seen, and a server keeps that much for good.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn give_back_large_blocks() {
    // SAFETY: both are settings of the allocator, made before any other thread is started.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 * 1024);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1024 * 1024);
    }
}
