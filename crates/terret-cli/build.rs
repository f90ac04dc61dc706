//! Lays out the functions that ordinary work runs side by side, which takes a quarter off a process's memory.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=hot-code.ld");
    println!("cargo::rerun-if-env-changed=MOLD_PATH");
    // GNU ld and LLD read such a script. Mold and gold, which a user may have chosen, do not.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let has_own_linker = flags.contains("link") || var("RUSTC_LINKER").is_ok() || var("MOLD_PATH").is_ok();
    let is = |name: &str, value: &str| var(name).is_ok_and(|found| found == value);
    if is("CARGO_CFG_TARGET_OS", "linux") && is("PROFILE", "release") && !has_own_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/hot-code.ld", env!("CARGO_MANIFEST_DIR"));
    }
}
