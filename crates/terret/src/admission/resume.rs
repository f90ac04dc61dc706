//! What a run takes over from the run that it continues.

use terret_isolation::Files;
use terret_protocol::{Access, Refusal, Request, is_default};

use crate::{
    Error, Result,
    harness::Shared,
    mask::MASK,
    store::{Carry, Stored},
};

pub(super) struct Earlier {
    pub carry: Carry,
    pub instructions_changed: bool,
    /// The name of its isolator.
    pub isolation: Option<String>,
}

/// Fills in what the request leaves open.
pub(super) fn inherit(shared: &Shared, request: &mut Request) -> Result<Earlier> {
    if let Some(name) = request.resume.clone() {
        if request.resume_session.is_some() {
            return Err(Refusal::new("resume_session", "`resume` already names the conversation").into());
        }
        let earlier = shared.store.find(&name).map_err(|error| match error {
            Error::NotFound(message) => Refusal::new("resume", message).hint("`terret runs` lists them").into(),
            other => other,
        })?;
        take_over(request, &earlier, shared.store.request(earlier.key)?)?;
    }
    // The conversation may have gone on since the run that was named.
    let latest =
        request.resume_session.as_ref().map(|session| shared.store.latest_in_session(request.vendor.as_str(), session));
    let Some(latest) = latest.transpose()?.flatten() else {
        return Ok(Earlier { carry: Carry::default(), instructions_changed: true, isolation: None });
    };
    let before = shared.store.request(latest.key)?;
    match (&latest.carry.rehearsed, &request.rehearse) {
        (Some(_), None) => request.rehearse = before.rehearse,
        (None, Some(_)) => {
            let refusal = Refusal::new("rehearse", "a rehearsal's throwaway home does not hold a real conversation");
            return Err(refusal.hint("start a new rehearsal, or resume without one").into());
        }
        _ => {}
    }
    let instructions_changed = (&before.system, &before.project) != (&request.system, &request.project);
    let mut carry = latest.carry;
    carry.worktree.take_if(|_| !request.workdir.canonicalize().is_ok_and(|dir| dir == before.workdir));
    if carry.worktree.as_ref().is_some_and(|worktree| !worktree.exists(&shared.home)) {
        let refusal = Refusal::new("resume", "the conversation's worktree is gone");
        return Err(refusal.hint("apply its patch, and start a new run").into());
    }
    // What git ignores does not come back from a copy, so each copy is set up again.
    if shared.isolators.get(&latest.isolation).is_some_and(|isolator| isolator.files() == Files::Copied) {
        fill(&mut request.setup, before.setup);
    } else if carry.worktree.is_some() && request.setup.is_some() {
        return Err(Refusal::new("setup", "the conversation's worktree is set up already").into());
    }
    request.worktree |= carry.worktree.is_some();
    // The container's `.git` is that of the first run's directory.
    if carry.contained.is_some() && !request.workdir.canonicalize().is_ok_and(|dir| dir == before.workdir) {
        let refusal = Refusal::new("workdir", "a conversation in containers stays in its directory");
        return Err(refusal.hint("leave it out, or start a new run").into());
    }
    Ok(Earlier { carry, instructions_changed, isolation: Some(latest.isolation) })
}

fn take_over(request: &mut Request, earlier: &Stored, before: Request) -> Result<(), Refusal> {
    let (id, vendor) = (&earlier.result.run_id, before.vendor.as_str());
    if !request.vendor.as_str().is_empty() && request.vendor.as_str() != vendor {
        return Err(Refusal::new("vendor", format!("run {} is a conversation with {vendor}", id.short())));
    }
    request.resume = Some(id.0.clone());
    request.resume_session = Some(earlier.result.vendor_session_id.clone().ok_or_else(|| {
        Refusal::new("resume", format!("run {} has no conversation that {vendor} could continue", id.short()))
    })?);
    let inherited = [
        ("project", is_default(&request.project).then(|| serde_json::json!(before.project))),
        ("isolation", request.isolation.is_none().then(|| serde_json::json!(before.isolation))),
        ("system", request.system.is_none().then(|| serde_json::json!(before.system))),
    ];
    if let Some((field, _)) =
        inherited.iter().find(|(_, value)| value.as_ref().is_some_and(|value| value.to_string().contains(MASK)))
    {
        return Err(Refusal::new(*field, format!("that of run {} held a secret, which was not stored", id.short()))
            .hint("give it again; a secret that is written as ${NAME} can be inherited"));
    }
    // Approvals do not outlast a request for less.
    let is_lowered = request.access == Some(Access::ReadOnly) && before.access != request.access;
    if !is_lowered && request.allowed_tools.is_empty() && request.project.policy.allowed_tools.is_empty() {
        fill(&mut request.allow, before.allow);
    }
    fill(&mut request.vendor, before.vendor);
    let directory = before.workdir.clone();
    fill(&mut request.workdir, before.workdir);
    fill(&mut request.isolation, before.isolation);
    fill(&mut request.project, before.project);
    fill(&mut request.system, before.system);
    fill(&mut request.access, before.access);
    fill(&mut request.allowed_tools, before.allowed_tools);
    fill(&mut request.model, before.model);
    fill(&mut request.effort, before.effort);
    // Trust was given to one directory.
    if request.workdir.canonicalize().is_ok_and(|dir| dir == directory) {
        fill(&mut request.trust, before.trust);
    }
    Ok(())
}

fn fill<T: Default + PartialEq>(field: &mut T, earlier: T) {
    if is_default(field) {
        *field = earlier;
    }
}
