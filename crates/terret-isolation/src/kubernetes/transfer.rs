//! Copies shares into a Pod and back, as tar streams.

use std::{fs, io, path::Path};

use tokio_util::io::SyncIoBridge;

use crate::{
    Share,
    container::{Engine, PIPE_BYTES, Side, output, shell},
};

/// A git directory that the agent cannot reach. Its index names the files that were sent, ignored or not.
const OWN_GIT: &str = r#"export GIT_DIR=/tmp/sent GIT_WORK_TREE="$1" GIT_CONFIG_GLOBAL=/dev/null"#;
const NOTE_FILES: &str = "git init --quiet && git add --intent-to-add --force .";
/// One archive for each group of names, since not every tar reads a list whose names may hold anything.
const PACK_FILES: &str = r#"git ls-files -z --cached --others --exclude-standard > /tmp/names &&
xargs -0 -n 1000 sh -c '
  for name do shift; if [ -e "$name" ] || [ -L "$name" ]; then set -- "$@" "./$name"; fi; done
  [ $# = 0 ] || tar -cf - "$@"' sh < /tmp/names"#;
/// Until this is there, what a Pod holds is only part of what was sent, and must not come back.
const ARRIVED: &str = "/tmp/arrived";

/// With `is_all`, these are the site's shares, and the Pod has had none before.
pub(super) async fn send(engine: &dyn Engine, shares: Vec<Share>, is_all: bool) -> io::Result<()> {
    let mut script = "tar -xof - -C /; status=$?; cat > /dev/null; [ $status = 0 ]".to_owned();
    let tree = shares.iter().find(|share| share.is_work_tree && is_all).map(|share| share.inside.to_string_lossy());
    script.extend(tree.is_some().then(|| format!(r#" && cd "$1" && {OWN_GIT} && {NOTE_FILES}"#)));
    script.extend(is_all.then(|| format!(" && : > {ARRIVED}")));
    let command = shell(&script, &[tree.as_deref().unwrap_or_default()]);
    let (stdin, _, ending) = engine.exec(Side::Apart, &command).await?.into_pipes();
    let writer = io::BufWriter::with_capacity(PIPE_BYTES, SyncIoBridge::new(stdin));
    let packing = tokio::task::spawn_blocking(move || pack(&shares, writer));
    match (ending.await, packing.await?) {
        (_, Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        (ended, _) => ended,
    }
}

fn pack(shares: &[Share], writer: impl io::Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(writer);
    archive.follow_symlinks(false);
    archive.sparse(false);
    for share in shares {
        // The volume's own directory is not the Pod's user's to change.
        for entry in fs::read_dir(&share.host)? {
            let entry = entry?;
            let name = share.inside.strip_prefix("/").unwrap_or(&share.inside).join(entry.file_name());
            match entry.file_type()? {
                _ if share.is_work_tree && entry.file_name() == ".git" => {}
                kind if kind.is_dir() => archive.append_dir_all(name, entry.path())?,
                _ => archive.append_path_with_name(entry.path(), name)?,
            }
        }
    }
    archive.into_inner()?.flush()
}

pub(super) async fn has_arrived(engine: &dyn Engine) -> io::Result<bool> {
    Ok(!output(engine, Side::Apart, &shell(&format!("[ ! -e {ARRIVED} ] || echo yes"), &[])).await?.is_empty())
}

/// The share changes only once all of its copy is here.
pub(super) async fn bring_back(engine: &dyn Engine, share: &Share) -> io::Result<()> {
    let pack = if share.is_work_tree { format!("{OWN_GIT} && {PACK_FILES}") } else { "tar -cf - .".into() };
    let command = shell(&format!(r#"cd "$1" && {pack}"#), &[&share.inside.to_string_lossy()]);
    let (_, stdout, ending) = engine.exec(Side::Apart, &command).await?.into_pipes();
    let scratch = tempfile::tempdir_in(share.host.with_file_name(""))?;
    let (new, reader, is_work_tree) = (scratch.path().join("new"), SyncIoBridge::new(stdout), share.is_work_tree);
    let unpacking = tokio::task::spawn_blocking(move || unpack(reader, &new, is_work_tree));
    let (ended, unpacked) = (ending.await, unpacking.await?);
    ended.and(unpacked)?;

    let (new, old) = (scratch.path().join("new"), scratch.path().join("old"));
    fs::rename(&share.host, &old)?;
    fs::rename(&new, &share.host)?;
    match old.join(".git") {
        own if share.is_work_tree && own.exists() => fs::rename(own, share.host.join(".git")),
        _ => Ok(()),
    }
}

/// The archive is the agent's making. The tar crate writes nothing outside the folder, by `..` or through a link.
fn unpack(reader: impl io::Read, folder: &Path, is_work_tree: bool) -> io::Result<()> {
    fs::create_dir(folder)?;
    let mut archive = tar::Archive::new(io::BufReader::with_capacity(PIPE_BYTES, reader));
    archive.set_ignore_zeros(true);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let is_gits = entry.path()?.iter().any(|part| part.eq_ignore_ascii_case(".git"));
        // A folder whose mode would keep its files out is made with the first of them.
        let is_closed = entry.header().entry_type().is_dir() && entry.header().mode()? & 0o700 != 0o700;
        if !(is_closed || (is_work_tree && is_gits)) {
            entry.unpack_in(folder)?;
        }
    }
    Ok(())
}
