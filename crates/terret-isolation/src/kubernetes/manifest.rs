//! What is asked of the cluster.

use std::time::Duration;

use serde_json::{Value, json};
use terret_protocol::{Kubernetes, limits};

use crate::{
    LOCAL_IMAGE, Site,
    container::{self, KEEPER, RUN_LABEL},
};

pub(super) const AGENT: &str = "agent";
/// It shares the agent's volumes, and so still has the work when the agent's container has been killed. It ignores the
/// signal of an eviction, which leaves the grace period for fetching that.
pub(super) const FILES: &str = "files";
const USER: u32 = 1000;
/// For the work to be brought back after the time limit.
const MARGIN: Duration = Duration::from_secs(600);

fn metadata(site: &Site) -> Value {
    json!({
        "name": container::name(&site.run_id),
        "labels": {"app.kubernetes.io/managed-by": "terret", RUN_LABEL: site.run_id},
    })
}

/// It meets the `restricted` Pod Security Standard.
pub(super) fn pod(image: &str, settings: &Kubernetes, site: &Site) -> Value {
    let volume = |number: usize| format!("share-{number}");
    let container = |name: &str, script: &str| {
        let mounts = site.shares.iter().enumerate().map(|(number, share)| {
            json!({"name": volume(number), "mountPath": share.inside, "readOnly": share.read_only && name == AGENT})
        });
        json!({
            "name": name,
            "image": image,
            "imagePullPolicy": image.starts_with(LOCAL_IMAGE).then_some("Never"),
            "command": ["/bin/sh", "-c", script.replace('$', "$$")],
            "volumeMounts": mounts.collect::<Vec<_>>(),
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        })
    };
    let mut limits = json!({});
    settings.resources.cpus.into_iter().for_each(|cpus| limits["cpu"] = json!(format!("{:.0}m", cpus * 1e3)));
    settings.resources.memory_mib.into_iter().for_each(|mib| limits["memory"] = json!(format!("{mib}Mi")));
    let mut agent = container(AGENT, KEEPER);
    (agent["stdin"], agent["stdinOnce"], agent["resources"]) = (json!(true), json!(true), json!({"limits": limits}));
    if !site.credentials.is_empty() {
        agent["envFrom"] = json!([{"secretRef": {"name": container::name(&site.run_id)}}]);
    }
    let mut files = container(FILES, "while :; do sleep 3600; done");
    files["resources"] =
        json!({"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}});
    let volumes = (0..site.shares.len()).map(|number| json!({"name": volume(number), "emptyDir": {}}));
    json!({
        "metadata": metadata(site),
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": site.time_limit.map_or(limits::POD_SECONDS, |limit| (limit + MARGIN).as_secs()),
            "nodeSelector": settings.node_selector,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [agent, files],
            "volumes": volumes.collect::<Vec<_>>(),
        },
    })
}

/// The Pod owns it, so that it cannot outlive the Pod.
pub(super) fn secret(site: &Site, pod_uid: &str) -> Value {
    let mut metadata = metadata(site);
    metadata["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": pod_uid}]);
    json!({"metadata": metadata, "immutable": true, "stringData": site.credentials})
}
