//! One run's Pod.

use std::{
    io,
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{
    Api, Client,
    api::{AttachParams, DeleteParams, PostParams},
    core::Request,
};
use terret_protocol::{Kubernetes, limits};
use tokio::task::JoinSet;

use super::{
    call, exec,
    manifest::{self, AGENT, FILES},
    status::{self, State},
    transfer,
};
use crate::{
    Command, Exit, Progress, Site, Writer,
    container::{self, Creation, Engine, Exec, Side},
    local::lock,
};

const LOOK_AGAIN: Duration = Duration::from_millis(200);
const NOTICEABLE: Duration = Duration::from_secs(3);
/// For a Pod's status to show what its commands have already felt.
const STATUS_LAG: Duration = Duration::from_secs(10);
/// For a cluster that has stopped answering to come back, before work is given up.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct PodEngine {
    client: Client,
    pods: Api<Pod>,
    secrets: Api<Secret>,
    namespace: String,
    name: String,
    settings: Kubernetes,
    site: Site,
    creation: Creation,
    /// The keeper's input, and the task that keeps its connection. However this process ends, the agent then stops.
    lifeline: Mutex<Option<(Writer, JoinSet<io::Result<()>>)>>,
    /// This process began to make the Pod, and no file has reached it.
    is_empty: AtomicBool,
    /// It has the only copy of some work, so it is left to its deadline.
    holds_work: AtomicBool,
}

impl PodEngine {
    pub fn new(client: Client, settings: &Kubernetes, site: &Site) -> Self {
        let namespace = settings.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
        Self {
            pods: Api::namespaced(client.clone(), &namespace),
            secrets: Api::namespaced(client.clone(), &namespace),
            client,
            namespace,
            name: container::name(&site.run_id),
            settings: settings.clone(),
            site: site.clone(),
            creation: Creation::default(),
            lifeline: Mutex::default(),
            is_empty: false.into(),
            holds_work: false.into(),
        }
    }

    pub async fn pod(&self) -> io::Result<Option<Pod>> {
        call(self.pods.get_opt(&self.name)).await
    }

    async fn state(&self) -> io::Result<State> {
        Ok(status::state(self.pod().await?.as_ref()))
    }

    async fn create(&self, image: &str) -> io::Result<()> {
        let pod = serde_json::from_value(manifest::pod(image, &self.settings, &self.site))?;
        let (pods, secrets, site) = (self.pods.clone(), self.secrets.clone(), self.site.clone());
        let create = async move {
            let uid = call(pods.create(&PostParams::default(), &pod)).await?.metadata.uid.unwrap_or_default();
            if !site.credentials.is_empty() {
                let secret = serde_json::from_value(manifest::secret(&site, &uid))?;
                call(secrets.create(&PostParams::default(), &secret)).await?;
            }
            Ok(())
        };
        let created: io::Result<()> = self.creation.run(create).await?;
        created.map_err(|error| io::Error::other(format!("the Pod cannot be made in {}: {error}", self.namespace)))
    }

    async fn await_start(&self, image: &str, progress: Progress<'_>) -> io::Result<()> {
        let limit = Duration::from_secs(self.settings.start_timeout.unwrap_or(limits::POD_START_SECONDS));
        let (began, mut waits_for) = (Instant::now(), None);
        while began.elapsed() < limit {
            match patiently(|| self.state()).await? {
                State::Running => return Ok(()),
                State::Pending(why) if why == waits_for => {}
                State::Pending(why) => {
                    why.iter().for_each(|why| progress(format!("The Pod is pending ({why})")));
                    waits_for = why;
                }
                State::LacksImage => {
                    let how = container::how_to_build(image, &self.site);
                    return Err(io::Error::other(format!(
                        "the node has no image {image}; {how}, and load it into the cluster, or push it to a registry and name it there"
                    )));
                }
                State::OutOfMemory => return Err(io::Error::other("the Pod has too little memory to start")),
                State::Ended(why) => return Err(io::Error::other(why)),
            }
            tokio::time::sleep((began.elapsed() / 20).clamp(LOOK_AGAIN / 2, 10 * LOOK_AGAIN)).await;
        }
        let why = waits_for.unwrap_or("its image may still be on its way".into());
        Err(io::Error::other(format!("the Pod was still pending after {} ({why})", humantime::format_duration(limit))))
    }

    fn requests(&self) -> Request {
        Request::new(self.pods.resource_url())
    }

    async fn delete_secret(&self) -> io::Result<()> {
        unless_gone(call(self.secrets.delete(&self.name, &DeleteParams::default())).await)
    }

    /// A transfer that was cut off looks like any other failure, so each gets a second try.
    async fn fetch_work_twice(&self) -> io::Result<()> {
        if self.fetch_work().await.is_ok() { Ok(()) } else { self.fetch_work().await }
    }

    async fn fetch_work(&self) -> io::Result<()> {
        if transfer::has_arrived(self).await? {
            for share in self.site.shares.iter().filter(|share| !share.read_only) {
                transfer::bring_back(self, share).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Engine for PodEngine {
    async fn open(&self, progress: Progress<'_>) -> io::Result<()> {
        self.is_empty.store(true, Relaxed);
        let image = container::image(&self.settings.image, &self.site)?;
        self.create(image).await?;
        self.await_start(image, progress).await?;
        // The container has its variables now.
        self.delete_secret().await?;
        let attach = self.requests().attach(&self.name, &channels(AGENT)).map_err(io::Error::other)?;
        let (stdin, _, ending) = exec::pipes(call(self.client.connect(attach)).await?, String::new())?.into_pipes();
        *lock(&self.lifeline) = Some((stdin, JoinSet::from_iter([ending])));
        let mut sending = std::pin::pin!(transfer::fill(self, self.site.shares.clone()));
        let sent = match tokio::time::timeout(NOTICEABLE, &mut sending).await {
            Ok(sent) => sent,
            Err(_) => {
                progress("The files are being copied into the Pod.".into());
                sending.await
            }
        };
        sent.map_err(|error| io::Error::other(format!("the files cannot be sent to the Pod: {error}")))?;
        self.is_empty.store(false, Relaxed);
        Ok(())
    }

    async fn is_open(&self) -> io::Result<bool> {
        Ok(self.state().await? == State::Running)
    }

    async fn exec(&self, side: Side, command: &Command) -> io::Result<Exec> {
        let channels = channels(if side == Side::Agent { AGENT } else { FILES });
        let request = self.requests().exec(&self.name, exec::LAUNCHER, &channels).map_err(io::Error::other)?;
        exec::pipes(call(self.client.connect(request)).await?, exec::first_line(command, &self.site.credentials))
    }

    async fn fate(&self, symptom: io::Error) -> io::Result<Exit> {
        let (began, mut last) = (Instant::now(), symptom);
        while began.elapsed() < STATUS_LAG {
            match self.state().await {
                Ok(State::OutOfMemory) => return Ok(Exit::OutOfMemory),
                Ok(State::Ended(why)) => return Err(io::Error::other(why)),
                Ok(_) => {}
                Err(error) => last = error,
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Err(io::Error::other(format!("the connection to the Pod dropped: {last}")))
    }

    async fn send(&self, host: &Path) -> io::Result<()> {
        transfer::send(self, self.site.shares.iter().filter(|share| share.host == host).cloned().collect()).await
    }

    async fn bring_back(&self) -> io::Result<()> {
        if self.is_empty.load(Relaxed) {
            return Ok(());
        }
        let Err(error) = patiently(|| self.fetch_work_twice()).await else { return Ok(()) };
        if self.pod().await.is_ok_and(|pod| !pod.as_ref().is_some_and(status::has_files)) {
            return Err(io::Error::other("the Pod has gone, and any work in it"));
        }
        self.holds_work.store(true, Relaxed);
        let tree = self.site.shares.iter().find(|share| share.is_work_tree).map(|share| share.inside.display());
        Err(io::Error::other(format!(
            "{error}; until the Pod's deadline, `kubectl cp -c {FILES} {}/{}:{} FOLDER` fetches the work",
            self.namespace,
            self.name,
            tree.map(|tree| tree.to_string()).unwrap_or_default()
        )))
    }

    async fn remove(&self) -> io::Result<()> {
        self.creation.settled().await;
        lock(&self.lifeline).take();
        if self.holds_work.load(Relaxed) {
            return Ok(());
        }
        let at_once = DeleteParams::default().grace_period(0);
        let (pod, secret) = tokio::join!(call(self.pods.delete(&self.name, &at_once)), self.delete_secret());
        unless_gone(pod).and(secret)
    }
}

fn channels(container: &str) -> AttachParams {
    AttachParams::default().container(container).stdin(true)
}

fn unless_gone<T>(deleted: io::Result<T>) -> io::Result<()> {
    deleted.map(drop).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Tries again for as long as it is worth waiting for the cluster.
async fn patiently<T, F: Future<Output = io::Result<T>>>(attempt: impl Fn() -> F) -> io::Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(error) if error.kind() == io::ErrorKind::NotConnected && began.elapsed() < PATIENCE => {
                tokio::time::sleep(5 * LOOK_AGAIN).await;
            }
            outcome => return outcome,
        }
    }
}
