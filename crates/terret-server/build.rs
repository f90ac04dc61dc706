//! Builds the web interface, and lists its files for `page.rs`. A packed crate carries them ready-made in `bundle`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

const SOURCES: [&str; 6] =
    ["package.json", "package-lock.json", "index.html", "tsconfig.json", "vite.config.ts", "src"];

fn main() {
    if let Err(error) = embed() {
        println!("cargo::error=the web interface cannot be built: {error}");
    }
}

fn embed() -> Fallible<()> {
    let (own, out) = (PathBuf::from(env::var("CARGO_MANIFEST_DIR")?), PathBuf::from(env::var("OUT_DIR")?));
    let is_packed = own.join("Cargo.toml.orig").exists() || !own.join("../../ui").exists();
    let bundle = if is_packed { own.join("bundle") } else { build(&own.join("../../ui"), &out.join("ui"))? };
    let entry = |path: &PathBuf| format!("({:?}, include_bytes!({:?})),", path, bundle.join(path));
    let entries: String = files(&bundle, "".as_ref())?.iter().map(entry).collect();
    Ok(fs::write(out.join("files.rs"), format!("&[{entries}]"))?)
}

/// In a copy, since a build must not write to its sources.
fn build(ui: &Path, copy: &Path) -> Fallible<PathBuf> {
    let _ = fs::remove_dir_all(copy.join("src"));
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", ui.join(source).display());
        for file in files(ui, source.as_ref())? {
            fs::create_dir_all(copy.join(&file).with_file_name(""))?;
            fs::copy(ui.join(&file), copy.join(&file))?;
        }
    }
    let (lock, installed) = (fs::read(copy.join("package-lock.json"))?, copy.join("node_modules/installed"));
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        npm(copy, &["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"])?;
        fs::write(installed, lock)?;
    }
    npm(copy, &["run", "build"])?;
    Ok(copy.join("dist"))
}

/// The files at or below `path`, relative to `root`.
fn files(root: &Path, path: &Path) -> Fallible<Vec<PathBuf>> {
    if root.join(path).is_file() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(root.join(path)).map_err(|error| format!("{}: {error}", root.join(path).display()))?;
    let mut all =
        entries.map(|entry| files(root, &path.join(entry?.file_name()))).collect::<Fallible<Vec<_>>>()?.concat();
    all.sort();
    Ok(all)
}

fn npm(directory: &Path, arguments: &[&str]) -> Fallible<()> {
    let status = Command::new("npm").args(arguments).current_dir(directory).stdout(std::io::stderr()).status();
    match status.map_err(|error| format!("it needs Node.js 26 or later, with npm on PATH: {error}"))? {
        status if status.success() => Ok(()),
        status => Err(format!("`npm {}` failed in {} ({status})", arguments.join(" "), directory.display()).into()),
    }
}
