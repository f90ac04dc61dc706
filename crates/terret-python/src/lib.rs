//! `terret._native`: the library's calls, with JSON text in and out. `python/terret` gives them their Python shape.

mod call;
mod error;
mod harness;
mod run;
mod runtime;
mod session;

use std::{ffi::OsString, io::Write};

use pyo3::prelude::*;

/// Runs the `terret` command, and returns its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| {
        let status = terret_cli::main(arguments);
        // Only a Rust program flushes this buffer as it exits.
        let _ = std::io::stdout().flush();
        status
    })
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("BATCH_TASKS", terret::limits::BATCH_TASKS)?;
    module.add("JSON_NESTING", terret::limits::JSON_NESTING)?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(runtime::shut_down, module)?)?;
    module.add_class::<call::Call>()?;
    module.add_class::<call::Inbox>()?;
    module.add_class::<harness::Harness>()?;
    module.add_class::<run::Events>()?;
    module.add_class::<run::Run>()?;
    module.add_class::<session::Session>()
}

/// A panic elsewhere leaves these values whole, so a poisoned lock is used as it is.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn json(value: impl serde::Serialize) -> terret::Result<String> {
    Ok(serde_json::to_string(&value)?)
}
