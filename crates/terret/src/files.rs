//! Reading the files that people write.

use std::{fs::File, io::Read, path::Path};

use terret_protocol::{Isolation, Profile, Refusal, Request, document, limits};

/// A UTF-8 file of at most [`limits::DOCUMENT_BYTES`].
pub fn read(path: &Path) -> Result<String, Refusal> {
    let file = File::open(path).map_err(|error| Refusal::new("", format!("cannot be read: {error}")));
    file.and_then(|file| read_limited(file, limits::DOCUMENT_BYTES)).map_err(|refusal| refusal.within(path.display()))
}

/// Stops reading as soon as the input is past the limit.
pub fn read_limited(source: impl Read, limit: u64) -> Result<String, Refusal> {
    let mut bytes = Vec::new();
    let read = source.take(limit + 1).read_to_end(&mut bytes);
    if read.map_err(|error| Refusal::new("", format!("cannot be read: {error}")))? as u64 > limit {
        return Err(Refusal::new("", format!("is longer than the limit of {limit} bytes")));
    }
    String::from_utf8(bytes)
        .map_err(|error| Refusal::new("", format!("is not UTF-8 text: {error}")).hint("save it as UTF-8"))
}

/// A profile in TOML or JSON. Its relative paths start from the file's own folder.
pub fn profile(path: &Path) -> Result<Profile, Refusal> {
    let mut profile: Profile = decode(path)?;
    profile.skill_dirs.iter_mut().for_each(|dir| *dir = path.with_file_name("").join(&dir));
    Ok(profile)
}

/// A request in TOML or JSON. Its relative paths start from the file's own folder.
pub fn request(path: &Path) -> Result<Request, Refusal> {
    let mut request: Request = decode(path)?;
    let workdir = Some(&mut request.workdir).filter(|dir| !dir.is_empty());
    let mounts =
        if let Some(Isolation::Docker(docker)) = &mut request.isolation { &mut docker.mounts[..] } else { &mut [] };
    let mounted = mounts.iter_mut().map(|mount| &mut mount.host_path);
    for relative in
        workdir.into_iter().chain(&mut request.rehearse).chain(&mut request.project.skill_dirs).chain(mounted)
    {
        *relative = path.with_file_name("").join(&relative);
    }
    Ok(request)
}

pub fn schema(path: &Path) -> Result<serde_json::Value, Refusal> {
    document::from_json(&read(path)?).map_err(|refusal| refusal.within(path.display()))
}

fn decode<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T, Refusal> {
    document::from_json_or_toml(&read(path)?).map_err(|refusal| refusal.within(path.display()))
}
