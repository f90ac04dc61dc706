//! What a Pod's status means for its run.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};

use super::manifest::{AGENT, FILES};

const HOPELESS: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CreateContainerError"];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum State {
    /// With what it waits for, if that is more than the usual start.
    Pending(Option<String>),
    /// The node lacks an image that must not be pulled.
    LacksImage,
    Running,
    OutOfMemory,
    Ended(String),
}

pub(super) fn state(pod: Option<&Pod>) -> State {
    let Some(pod) = pod else { return State::Ended("something outside Terret deleted the Pod".into()) };
    let status = pod.status.clone().unwrap_or_default();
    let condition = |kind: &str, value: &str| {
        let is_it = |condition: &&PodCondition| condition.type_ == kind && condition.status == value;
        status.conditions.iter().flatten().find(is_it).map(|found| said(&found.reason, &found.message))
    };
    let agent = container(pod, AGENT).and_then(|agent| agent.state.clone()).unwrap_or_default();
    if let Some(why) = condition("DisruptionTarget", "True") {
        return State::Ended(format!("the Pod was evicted ({why})"));
    }
    if status.reason.is_some() {
        return State::Ended(format!("the cluster ended the Pod ({})", said(&status.reason, &status.message)));
    }
    if pod.metadata.deletion_timestamp.is_some() {
        return state(None);
    }
    match (agent.terminated, agent.waiting) {
        (Some(end), _) if end.reason.as_deref() == Some("OOMKilled") => State::OutOfMemory,
        // The keeper's input has ended.
        (Some(end), _) if end.exit_code == 0 => State::Ended("the connection to the Pod dropped".into()),
        (Some(end), _) => State::Ended(format!(
            "the Pod's container exited with status {} ({})",
            end.exit_code,
            said(&end.reason, &end.message)
        )),
        (_, Some(wait)) => match wait.reason.as_deref().unwrap_or_default() {
            "ErrImageNeverPull" => State::LacksImage,
            reason if HOPELESS.contains(&reason) => {
                State::Ended(format!("the Pod's image is unusable ({})", said(&wait.reason, &wait.message)))
            }
            _ => State::Pending(wait.message.is_some().then(|| said(&wait.reason, &wait.message))),
        },
        _ if agent.running.is_some() && has_files(pod) => State::Running,
        _ => State::Pending(condition("PodScheduled", "False")),
    }
}

/// Whether the work can still be fetched.
pub(super) fn has_files(pod: &Pod) -> bool {
    container(pod, FILES).and_then(|files| files.state.as_ref()?.running.as_ref()).is_some()
}

fn container<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|container| container.name == name)
}

fn said(reason: &Option<String>, message: &Option<String>) -> String {
    reason.iter().chain(message).map(|text| text.trim()).collect::<Vec<_>>().join(": ")
}
