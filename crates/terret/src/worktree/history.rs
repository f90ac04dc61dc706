//! A repository that shows another's branches and history, and shares nothing with it that can be written.

use std::path::Path;

use terret_vendors::Environment;

use super::git::{Git, write};
use crate::{Result, home::create_private_dir};

/// Makes it in `tree`, with no index. It borrows `objects`.
pub(crate) async fn copy_history(env: &Environment, source: &Git, tree: &Path, objects: &Path) -> Result<Git> {
    let (own, dot_git) = (Git::at(env, tree), tree.join(".git"));
    let format = format!("--object-format={}", source.text(&["rev-parse", "--show-object-format"]).await?);
    own.bytes(&["-c", "init.defaultRefFormat=files", "init", "--quiet", "--template=", &format]).await?;
    write(&dot_git.join("objects/info/alternates"), format!("{}\n", objects.display()))?;
    let refs = ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes"];
    write(&dot_git.join("packed-refs"), source.bytes(&refs).await?)?;
    write(&dot_git.join("HEAD"), source.head().await? + "\n")?;
    create_private_dir(&dot_git.join("info"))?;
    for name in ["shallow", "info/attributes"] {
        let _ = std::fs::copy(source.path_of(name).await?, dot_git.join(name));
    }
    let config_home = env.get("XDG_CONFIG_HOME").filter(|path| !path.is_empty()).unwrap_or("~/.config");
    let everywhere = source.text(&["config", "--type=path", "core.excludesFile"]).await;
    let everywhere = everywhere.unwrap_or_else(|_| env.expand_home(&format!("{config_home}/git/ignore")));
    let ignored =
        [everywhere.into(), source.path_of("info/exclude").await?].map(|path| std::fs::read(path).unwrap_or_default());
    write(&dot_git.join("info/exclude"), ignored.join(&b'\n'))?;
    // Terret reads a copy of its index, which must be whole.
    own.bytes(&["config", "core.splitIndex", "false"]).await?;
    // From every scope, since a container has none of the user's own files.
    let settings = ["config", "--includes", "--null", "--get-regexp", r"^(user\.|filter\.|core\.(autocrlf|eol)$)"];
    for (key, value) in
        source.text(&settings).await.unwrap_or_default().split('\0').filter_map(|entry| entry.split_once('\n'))
    {
        own.bytes(&["config", key, value]).await?;
    }
    Ok(own)
}
