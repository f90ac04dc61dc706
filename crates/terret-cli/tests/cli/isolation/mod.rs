//! Real engines. A test that needs one has `on_docker`, `on_podman` or `on_kubernetes` in its name, by which
//! `scripts/test` leaves it out where there is none.

/// Makes a module for each scenario, with a test for each place.
macro_rules! everywhere {
    ($($scenario:ident),* $(,)?) => { $(everywhere!($scenario: on_local, on_docker, on_podman, on_kubernetes);)* };
    ($scenario:ident: $($place:ident),+) => {
        mod $scenario {
            $(#[test] fn $place() { super::$scenario(&stringify!($place)[3..]) })+
        }
    };
}

mod docker;
mod git;
mod kubernetes;
mod real;
mod refusals;
mod runs;
mod suite;

use std::{
    collections::BTreeSet,
    process::Command,
    sync::{LazyLock, Mutex},
};

use crate::support::*;

const SMALL: &str = "localhost/terret-test-small";
const NAMESPACE: &str = "terret-tests";

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run the tests with scripts/engines/run"))
}

fn sh(script: &str) -> String {
    Ran::from(Command::new("sh").args(["-c", script]).output().unwrap()).ok().trim().to_owned()
}

/// As the cluster's administrator.
fn kubectl(arguments: &str) -> String {
    let (config, cache) = (variable("TERRET_TEST_KUBECONFIG"), env!("CARGO_TARGET_TMPDIR"));
    sh(&format!("kubectl --kubeconfig {config} --cache-dir {cache}/kube -n {NAMESPACE} {arguments}"))
}

/// Of an account that has only the shipped role, in a namespace that admits only restricted Pods.
static KUBECONFIG: LazyLock<serde_json::Value> = LazyLock::new(|| {
    let setup = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "tester"}},
        {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "tester"},
         "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "terret"}, "subjects": [{"kind": "ServiceAccount", "name": "tester"}]},
    ]});
    kubectl(&format!("apply -f - <<'END'\n{setup}\nEND"));
    kubectl(&format!("apply -f {}/deploy/role.yaml", repository_root().display()));
    kubectl("wait --for=create serviceaccount/default");
    let mut config: serde_json::Value = serde_json::from_str(&kubectl("config view --raw --flatten -o json")).unwrap();
    config["users"][0]["user"] = serde_json::json!({"token": kubectl("create token tester --duration 4h")});
    config["contexts"][0]["context"]["namespace"] = NAMESPACE.into();
    config
});

fn docker_host(place: &str) -> Option<String> {
    if place == "podman" { Some(variable("TERRET_TEST_PODMAN")) } else { std::env::var("DOCKER_HOST").ok() }
}

/// A world that reaches the place's engine, with one commit and a vendor `sh` whose prompt is its script.
fn world_on(place: &str) -> World {
    let mut world = World::new();
    match place {
        "kubernetes" => drop(world.file("home/.kube/config", KUBECONFIG.to_string())),
        _ => world.env.extend(docker_host(place).map(|host| ("DOCKER_HOST".into(), host))),
    }
    let vendor =
        format!("argv = ['sh', '-c', '{{prompt}}']\nimage = '{SMALL}'\nkeys = ['SH_KEY']\npass_env = ['SH_URL']");
    world.configure(&format!("[vendors.sh]\n{vendor}\ninteractive = {{ argv = ['sh', '-c', '{{prompt}}'] }}"));
    world.put("notes.txt", "old\n");
    world.sh("git config --global user.name Tester; git config --global user.email tester@example.com").ok();
    world.sh("git checkout -q -b main && git add . && git commit -qm first").ok();
    world
}

fn kind(place: &str) -> &str {
    if place == "podman" { "docker" } else { place }
}

fn run_on(world: &World, place: &str, script: &str, flags: &[&str]) -> Finished {
    let finished = world.run(&[&["sh", script, "--isolation", kind(place)], flags].concat());
    assert_eq!(leftovers(place, &finished.id), "");
    finished
}

/// Starts a run, and waits until its script has got to its `sleep`. Returns the run's id too.
fn start_on(world: &World, place: &str, script: &str, flags: &[&str]) -> (Background, String, String) {
    let seconds = unique_seconds();
    let script = format!("{script}; sleep {seconds}");
    let terret = world.spawn(&[&["run", "sh", &script, "-o", "json", "--isolation", kind(place)], flags].concat());
    eventually("the script's sleep", || is_running(&seconds).then_some(()));
    (terret, world.await_run(|_| true), seconds)
}

/// The containers, or the Pods and Secrets, that carry the run's label.
fn leftovers(place: &str, run: &str) -> String {
    match place {
        "local" => String::new(),
        "kubernetes" => kubectl(&format!("get pods,secrets -l terret.run={run} -o name")),
        _ => docker(place, &format!("ps --all --quiet --filter label=terret.run={run}")),
    }
}

fn docker(place: &str, arguments: &str) -> String {
    sh(&format!("docker {} {arguments}", docker_host(place).map(|host| format!("-H {host}")).unwrap_or_default()))
}

/// Builds the vendor's shipped Dockerfile, once, and returns the image's name.
fn image_of(vendor: &str, place: &str) -> String {
    static MADE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let (image, mut made) = (format!("localhost/terret-test-{vendor}"), MADE.lock().unwrap());
    if made.insert(image.clone()) {
        let build = ["image", "build", vendor, "--base", "localhost/terret-test-base", "--tag", &image];
        assert_eq!(world_on("docker").terret(&build).ok().trim(), image);
    }
    if place == "kubernetes" && made.insert(format!("{image} in the cluster")) {
        // Flattened, which leaves out the base's package cache.
        let container = docker("docker", &format!("create {image} true"));
        sh(&format!(
            "docker export {container} | docker import --change 'ENV PATH=/usr/local/bin:/usr/bin' - {image}:flat"
        ));
        sh(&format!("docker rm {container} && docker save {image}:flat | ctr images import -"));
    }
    if place == "kubernetes" { image + ":flat" } else { image }
}
