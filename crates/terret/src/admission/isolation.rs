//! Chooses a request's isolator, and refuses what cannot be done in its kind of place.

use std::sync::Arc;

use terret_isolation::{Files, Isolator};
use terret_protocol::{Isolation, Mode, Refusal, Request};
use terret_vendors::Definition;

use crate::{enclosure::default_image, harness::Shared};

/// `earlier` names the isolation of the conversation that the request continues.
pub(super) fn choose(
    shared: &Shared,
    request: &mut Request,
    earlier: Option<&str>,
) -> Result<Arc<dyn Isolator>, Refusal> {
    let name = request.isolation.as_ref().map_or("local", Isolation::name);
    let isolator = shared.isolators.get(name).cloned().ok_or_else(|| {
        let known: Vec<&str> = shared.isolators.keys().map(String::as_str).collect();
        Refusal::new("isolation", format!("this Terret has no `{name}` isolator"))
            .hint(format!("use one of: {}", known.join(", ")))
    })?;
    let files = isolator.files();
    if let Some(earlier) =
        earlier.filter(|earlier| shared.isolators.get(*earlier).is_some_and(|its| its.files() != files))
    {
        let refusal =
            Refusal::new("isolation", format!("the CLI keeps this conversation where it ran, which was `{earlier}`"));
        return Err(refusal.hint("resume it there, or start a new run"));
    }
    if files != Files::Same {
        check_contained(request, files)?;
    }
    // Its changes come back as a patch.
    request.worktree |= files == Files::Copied;
    request.isolation.iter_mut().try_for_each(|isolation| isolator.check(isolation))?;
    Ok(isolator)
}

fn check_contained(request: &Request, files: Files) -> Result<(), Refusal> {
    if request.delegate {
        let refusal = Refusal::new("delegate", "an agent in a container cannot start runs on this machine");
        return Err(refusal.hint("delegate from a local run, or use a batch"));
    }
    if files == Files::Copied && request.mode == Mode::Interactive {
        return Err(Refusal::new("isolation", "a terminal session cannot run in a Pod").hint("use `docker`"));
    }
    // Commands start through a shell, which would drop any other.
    let is_plain = |name: &String| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    let of_isolation = super::secrets::isolation_variables(request).map(|(name, _)| ("isolation.env", name));
    match request.env.keys().map(|name| ("env", name)).chain(of_isolation).find(|(_, name)| !is_plain(name)) {
        Some((field, name)) => Err(Refusal::new(field, format!("{name:?} cannot name a variable in a container"))),
        None => Ok(()),
    }
}

pub(super) fn check_image(request: &Request, definition: &mut Arc<Definition>) -> Result<(), Refusal> {
    let is_named = match &request.isolation {
        Some(Isolation::Docker(docker)) => docker.image.is_some(),
        Some(Isolation::Kubernetes(kubernetes)) => kubernetes.image.is_some(),
        _ => true,
    };
    let vendor = request.vendor.as_str();
    if !is_named && default_image(vendor, definition).is_none() {
        let refusal = Refusal::new("isolation.image", format!("{vendor} has no image of its own"));
        return Err(refusal.hint(format!("name one (--image), or set `image` under [vendors.{vendor}]")));
    }
    // For a built-in it says where this machine has the CLI.
    if definition.program.is_some() && definition.adapter.is_some() {
        Arc::make_mut(definition).program = None;
    }
    Ok(())
}
