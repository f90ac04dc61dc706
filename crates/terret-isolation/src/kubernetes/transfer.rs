//! Copies shares into a Pod and back, as tar streams.

use std::{ffi::OsStr, fs, io, os::unix::ffi::OsStrExt, path::Path};

use tokio_util::io::SyncIoBridge;

use crate::{
    Command, Share,
    container::{Engine, PIPE_BYTES, Side, explain, output, shell},
};

const UNPACK: &str = "tar -xof - -C /; status=$?; cat > /dev/null; [ $status = 0 ]";
/// A git directory that the agent cannot reach. Its index describes the files as this machine has them.
const OWN_GIT: &str = r#"cd "$1" && export GIT_DIR=/tmp/sent GIT_WORK_TREE="$1" GIT_CONFIG_GLOBAL=/dev/null"#;
const NOTE_SENT: &str = r#"git init --quiet && git ls-files -z --others | git update-index -z --add --info-only --stdin &&
oldest=$(git ls-files --debug | sed -n 's/^  mtime: \([0-9]*\):.*/\1/p' | sort -n | head -n 1) &&
touch -d "@${oldest:-0}" /tmp/oldest"#;
/// `find` runs this before it enters a folder.
const OPEN_UP: &str = r"find . -mindepth 1 \( -type d ! -perm -u+rx -o -type f ! -perm -u+r \) -exec chmod u+rX {} \;";
const LIST_DELETED: &str = "git diff-files -z --name-only --diff-filter=D > /tmp/deleted && cat /tmp/deleted";
/// Ignored files come too if the agent tracks them, or if their time may be that of a deleted one that was moved.
/// Several archives may result, since not every tar reads a list whose names may hold anything.
const PACK_CHANGED: &str = r#"those() { xargs -0 -r sh -c "for file; do if $1; then printf '%s\0' \"\$file\"; fi; done" sh; }
{ git diff-files -z --name-only --diff-filter=d && git ls-files -z --others --exclude-standard &&
  if [ -f .git/index ]; then
    GIT_INDEX_FILE=.git/index git ls-files -z --cached --ignored --exclude-standard | those '[ -f "$file" ]'
  fi &&
  if [ -s /tmp/deleted ]; then
    git ls-files -z --others --ignored --exclude-standard |
      those '[ -f "$file" ] && ! [ "$file" -ot /tmp/oldest ] && ! [ "$file" -nt /tmp/arrived ]'
  fi
} > /tmp/changed && sort -zu -o /tmp/changed /tmp/changed && xargs -0 -r tar -cf - -- < /tmp/changed"#;
const NOTE_RETURNED: &str = "git update-index -z --force-remove --stdin < /tmp/deleted &&
git update-index -z --add --replace --info-only --stdin < /tmp/changed";
/// Until this is there, what a Pod holds is only part of what was sent, and must not come back.
const ARRIVED: &str = "/tmp/arrived";

/// Sends all the shares to a Pod that has had none.
pub(super) async fn fill(engine: &dyn Engine, shares: Vec<Share>) -> io::Result<()> {
    let tree = shares.iter().find(|share| share.is_work_tree).map(|share| share.inside.to_string_lossy());
    let note = if tree.is_some() { format!("{OWN_GIT} && {NOTE_SENT}") } else { ":".into() };
    let command = shell(&format!("{UNPACK} && {note} && : > {ARRIVED}"), &[tree.as_deref().unwrap_or_default()]);
    feed(engine, &command, shares).await
}

pub(super) async fn send(engine: &dyn Engine, shares: Vec<Share>) -> io::Result<()> {
    feed(engine, &shell(UNPACK, &[]), shares).await
}

async fn feed(engine: &dyn Engine, command: &Command, shares: Vec<Share>) -> io::Result<()> {
    let (stdin, _, ending) = engine.exec(Side::Apart, command).await?.into_pipes();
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

/// The share changes only once all that is new has arrived. Of a work tree, only what has changed is fetched.
pub(super) async fn bring_back(engine: &dyn Engine, share: &Share) -> io::Result<()> {
    let in_share = |script: &str| shell(&format!("{OWN_GIT} && {script}"), &[&share.inside.to_string_lossy()]);
    let (deleted, pack) = if share.is_work_tree {
        let deleted = output(engine, Side::Apart, &in_share(&format!("{OPEN_UP} && {LIST_DELETED}"))).await?;
        (Some(deleted), in_share(&format!("{{ {PACK_CHANGED}; }}")))
    } else {
        (None, in_share(&format!("{OPEN_UP} && tar -cf - .")))
    };
    let (_, stdout, ending) = engine.exec(Side::Apart, &pack).await?.into_pipes();
    let scratch = tempfile::tempdir_in(share.host.with_file_name(""))?;
    let (new, reader, is_work_tree) = (scratch.path().join("new"), SyncIoBridge::new(stdout), share.is_work_tree);
    let unpacking = tokio::task::spawn_blocking(move || unpack(reader, &new, is_work_tree));
    let (ended, unpacked) = (ending.await, unpacking.await?);
    ended.and(unpacked.map_err(|error| io::Error::other(explain(&error))))?;

    let (new, host) = (scratch.path().join("new"), share.host.clone());
    let Some(deleted) = deleted else {
        return fs::rename(&host, scratch.path().join("old")).and_then(|()| fs::rename(new, host));
    };
    tokio::task::spawn_blocking(move || delete(&host, &deleted).and_then(|()| merge(&new, &host))).await??;
    output(engine, Side::Apart, &in_share(NOTE_RETURNED)).await.map(drop)
}

fn delete(tree: &Path, names: &[u8]) -> io::Result<()> {
    let root = tree.canonicalize()?;
    for name in names.split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let path = root.join(OsStr::from_bytes(name));
        let is_within =
            |parent: &Path| parent.starts_with(&root) && parent.canonicalize().is_ok_and(|real| real == parent);
        if path.parent().is_some_and(is_within) && path.symlink_metadata().is_ok_and(|file| !file.is_dir()) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// It enters only real folders, so no link leads it elsewhere.
fn merge(from: &Path, into: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = into.join(entry.file_name());
        match (target.symlink_metadata().map(|old| old.is_dir()), entry.file_type()?.is_dir()) {
            (Ok(true), true) => merge(&entry.path(), &target)?,
            (Ok(true), false) => fs::remove_dir_all(&target).and_then(|()| fs::rename(entry.path(), &target))?,
            (Ok(false), true) => fs::remove_file(&target).and_then(|()| fs::rename(entry.path(), &target))?,
            _ => fs::rename(entry.path(), &target)?,
        }
    }
    Ok(())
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
