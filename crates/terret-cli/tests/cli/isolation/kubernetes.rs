//! What only a cluster has.

use std::{
    net::{Shutdown, TcpListener, TcpStream},
    sync::Arc,
};

use serde_json::{Value, json};

use super::*;

const POD: &str = "kubernetes";

#[test]
fn the_pod_has_its_settings_and_no_credential_on_kubernetes() {
    let mut world = world_on(POD);
    world.env.insert("SH_KEY".into(), "the-vendors-key".into());
    let flags =
        ["--timeout", "1h", "--cpus", "0.1", "--memory", "1g", "--node-selector", "kubernetes.io/hostname=node1"];
    let (terret, id, _) = start_on(&world, POD, "true", &flags);
    let listed = kubectl(&format!("get pods,secrets -l terret.run={id} -o json"));
    let items = serde_json::from_str::<Value>(&listed).unwrap()["items"].take();
    let (spec, agent) = (&items[0]["spec"], &items[0]["spec"]["containers"][0]);
    assert!(items.as_array().unwrap().len() == 1 && !listed.contains("the-vendors-key"), "{listed}");
    assert!(agent["envFrom"][0]["secretRef"]["name"].is_string());
    assert_eq!(agent["resources"]["limits"], json!({"cpu": "100m", "memory": "1Gi"}));
    assert_eq!(
        (&spec["activeDeadlineSeconds"], &spec["nodeSelector"]),
        (&json!(4200), &json!({"kubernetes.io/hostname": "node1"}))
    );
    world.terret(&["cancel", &id]).ok();
    world.finished(terret.wait()).cancelled();
}

#[test]
fn a_pod_that_cannot_start_says_why_on_kubernetes() {
    let world = world_on(POD);
    let isolation = json!({"kind": POD, "start_timeout": 8, "node_selector": {"disk": "none"}});
    let request = world.file("request.json", json!({"isolation": isolation}).to_string());
    let pending =
        run_on(&world, POD, "true", &["--request", &request]).failed(1, "isolation", "still pending after 8s");
    assert!(pending.notes().contains("didn't match Pod's node affinity/selector"), "{pending}");
    run_on(&world, POD, "true", &["--image", "127.0.0.1:1/absent"]).failed(1, "isolation", "image is unusable");
    run_on(&world, POD, "true", &["--namespace", "default"]).failed(1, "isolation", "cannot create resource \"pods\"");

    let terret = world.spawn(&["run", "sh", "true", "-o", "json", "--isolation", POD, "--node-selector", "disk=none"]);
    let id = world.await_run(|run| run["status"] == "running");
    eventually("the Pod", || (!leftovers(POD, &id).is_empty()).then_some(()));
    world.terret(&["cancel", &id]).ok();
    world.finished(terret.wait()).cancelled();
    assert_eq!(leftovers(POD, &id), "");
}

#[test]
fn an_eviction_is_reported_and_the_work_kept_on_kubernetes() {
    let world = world_on(POD);
    let (terret, id, _) = start_on(&world, POD, "echo work > made", &[]);
    let name = leftovers(POD, &id).replace("pod/", "");
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
    kubectl(&format!("create --raw /api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction -f - <<'END'\n{eviction}\nEND"));
    let finished = world.finished(terret.wait()).failed(1, "isolation", "the Pod was evicted");
    assert_eq!(finished.result["changes"]["files"][0]["path"], "made", "{finished}");
    assert_eq!(leftovers(POD, &id), "");
}

/// Stands between Terret and the cluster. With `None` it lets no connection through.
type Connections = Arc<Mutex<Option<Vec<TcpStream>>>>;

fn proxied(world: &World) -> Connections {
    let (listener, mut config) = (TcpListener::bind("127.0.0.1:0").unwrap(), KUBECONFIG.clone());
    let own = json!(format!("https://{}", listener.local_addr().unwrap()));
    let cluster = std::mem::replace(&mut config["clusters"][0]["cluster"]["server"], own);
    world.file("home/.kube/config", config.to_string());
    let connections = Arc::new(Mutex::new(Some(Vec::new())));
    let open = connections.clone();
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let mut open = open.lock().unwrap();
            let Some(open) = open.as_mut() else { continue };
            let far = TcpStream::connect(&cluster.as_str().unwrap()["https://".len()..]).unwrap();
            for (from, to) in [(&near, &far), (&far, &near)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
            open.push(near);
        }
    });
    connections
}

#[test]
fn a_dropped_connection_stops_the_agent_and_loses_no_work_on_kubernetes() {
    for comes_back in [true, false] {
        let world = world_on(POD);
        let connections = proxied(&world);
        let (terret, id, seconds) = start_on(&world, POD, "echo work > made", &[]);
        let cut = std::mem::replace(&mut *connections.lock().unwrap(), comes_back.then(Vec::new));
        cut.into_iter().flatten().for_each(|connection| drop(connection.shutdown(Shutdown::Both)));
        let finished = world.finished(terret.wait()).failed(1, "isolation", "the connection to the Pod dropped");
        eventually("the agent to stop", || (!is_running(&seconds)).then_some(()));
        if comes_back {
            assert_eq!(
                (finished.result["changes"]["files"][0]["path"].as_str(), leftovers(POD, &id).as_str()),
                (Some("made"), "")
            );
            continue;
        }
        let notes = finished.notes();
        let fetch = notes.split('`').find_map(|words| words.strip_prefix("kubectl ")).expect(&notes);
        kubectl(&fetch.replace("FOLDER", world.root.join("fetched").to_str().unwrap()));
        assert_eq!(world.read("../fetched/made").as_deref(), Some("work\n"));
        kubectl(&format!("delete pods -l terret.run={id} --force --grace-period 0"));
    }
}

#[test]
fn twenty_pods_at_once_lose_no_event_on_kubernetes() {
    let world = world_on(POD);
    let vendor = "argv = ['sh', '-c', '{prompt}']\nrules = [{ when = { '/n' = 2001 }, emit = 'finished' }]";
    world.configure(&format!("[vendors.sh]\n{vendor}\nimage = '{SMALL}'"));
    let seconds: Vec<String> = (0..20).map(|_| unique_seconds()).collect();
    let task = |seconds: &String| {
        let prompt = format!(
            r#"seq 1000 | sed 's/.*/{{"n":&}}/'; sleep {seconds}; touch {seconds}.txt; seq 1001 2001 | sed 's/.*/{{"n":&}}/'"#
        );
        json!({"prompt": prompt}).to_string() + "\n"
    };
    let tasks = world.file("tasks.jsonl", seconds.iter().map(task).collect::<String>());
    let batch = world.spawn(&["batch", &tasks, "-j", "20", "--vendor", "sh", "--isolation", POD]);
    for seconds in &seconds {
        eventually("all Pods to work at once", || is_running(seconds).then_some(()));
    }
    for pod in kubectl("get pods -o name").lines() {
        // Only this test's sleeps have these arguments.
        let wake = format!("kill \\$(pgrep -xf 'sleep ({})')", seconds.join("|"));
        kubectl(&format!("exec {pod} -c agent -- sh -c \"{wake}\" || true"));
    }
    let results: Vec<Value> = batch.wait().ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(results.len(), 20);
    for result in results {
        let id = result["run_id"].as_str().unwrap();
        assert!(world.events(id).iter().filter_map(|event| event["payload"]["n"].as_u64()).take(2000).eq(1..=2000));
        assert_eq!(
            result["changes"]["files"][0]["path"],
            format!("{}.txt", seconds[result["line"].as_u64().unwrap() as usize - 1])
        );
        assert_eq!(leftovers(POD, id), "");
    }
}
