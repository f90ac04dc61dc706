//! Lays out the functions that ordinary work runs side by side, which takes a quarter off a process's memory.

use std::{env::var, fs, process::Command};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=hot-code.ld");
    if var("CARGO_CFG_TARGET_OS")? != "linux" || var("PROFILE")? != "release" {
        return Ok(());
    }
    let out = var("OUT_DIR")?;
    fs::copy("hot-code.ld", format!("{out}/hot-code.ld"))?;
    let script = format!("-T{out}/hot-code.ld");
    if links_with(&script, &out)? {
        println!("cargo::rustc-link-arg-bins={script}");
    }
    Ok(())
}

/// GNU ld and LLD read such a script. Mold and gold do not.
fn links_with(argument: &str, folder: &str) -> Result<bool, Box<dyn std::error::Error>> {
    let source = format!("{folder}/probe.rs");
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.args([&source, "--out-dir", folder, "--target", &var("TARGET")?, &format!("-Clink-arg={argument}")]);
    rustc.args(var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Ok(rustc.output()?.status.success())
}
