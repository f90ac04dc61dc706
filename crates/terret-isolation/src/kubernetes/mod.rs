//! A Pod for each run. The cluster chooses the node.

mod engine;
mod exec;
mod manifest;
mod status;
mod transfer;

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use terret_protocol::{Isolation, Refusal, limits};
use tokio::sync::Mutex;

use self::engine::PodEngine;
use crate::{
    Files, Isolator, Place, Site,
    container::{self, Container, Engine, explain},
};

/// The Kubernetes isolator.
pub struct Kubernetes {
    kubeconfigs: Vec<PathBuf>,
    /// Terret itself runs in a Pod, whose service account serves where there is no kubeconfig.
    is_in_cluster: bool,
    /// By context. Making one can run a login program.
    clients: Mutex<HashMap<Option<String>, Client>>,
}

impl Kubernetes {
    /// `variable` looks up `KUBECONFIG` and the others by which `kubectl` finds its cluster.
    pub fn new<'a>(variable: impl Fn(&str) -> Option<&'a str>) -> Self {
        let kubeconfigs = match variable("KUBECONFIG").filter(|paths| !paths.is_empty()) {
            Some(paths) => std::env::split_paths(paths).collect(),
            None => vec![Path::new(variable("HOME").unwrap_or("/")).join(".kube/config")],
        };
        Self { kubeconfigs, is_in_cluster: variable("KUBERNETES_SERVICE_HOST").is_some(), clients: Mutex::default() }
    }

    fn kubeconfig(&self) -> Result<Option<Kubeconfig>, KubeconfigError> {
        let mut files = self.kubeconfigs.iter().filter(|path| path.is_file()).map(Kubeconfig::read_from);
        files.next().map(|first| files.try_fold(first?, |merged, next| merged.merge(next?))).transpose()
    }

    async fn engine(&self, site: &Site) -> io::Result<PodEngine> {
        let Isolation::Kubernetes(settings) = &site.isolation else { return Err(io::ErrorKind::InvalidInput.into()) };
        let client = self.client(&settings.context).await;
        let client =
            client.map_err(|error| io::Error::other(format!("the kubeconfig is unusable: {}", explain(&*error))))?;
        Ok(PodEngine::new(client, settings, site))
    }

    async fn client(&self, context: &Option<String>) -> Result<Client, Box<dyn std::error::Error + Send + Sync>> {
        let mut clients = self.clients.lock().await;
        if let Some(client) = clients.get(context) {
            return Ok(client.clone());
        }
        let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
        let config = match self.kubeconfig()? {
            Some(kubeconfig) => Config::from_custom_kubeconfig(kubeconfig, &options).await?,
            None => Config::incluster()?,
        };
        let client = Client::try_from(config)?;
        clients.insert(context.clone(), client.clone());
        Ok(client)
    }
}

#[async_trait]
impl Isolator for Kubernetes {
    fn files(&self) -> Files {
        Files::Copied
    }

    fn check(&self, isolation: &mut Isolation) -> Result<(), Refusal> {
        let Isolation::Kubernetes(settings) = isolation else { return Ok(()) };
        container::check(&settings.image, &settings.resources)?;
        if settings.resources.processes.is_some() {
            let refusal = Refusal::new("isolation.resources.processes", "a Pod cannot ask for such a limit");
            return Err(refusal.hint("the kubelet's `podPidsLimit` sets one for a node"));
        }
        if settings.start_timeout.is_some_and(|seconds| !(1..=limits::LONGEST_SECONDS).contains(&seconds)) {
            let message = format!("it must be 1 to {} seconds", limits::LONGEST_SECONDS);
            return Err(Refusal::new("isolation.start_timeout", message));
        }
        let is_label = |name: &String| {
            let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
            (1..=63).contains(&name.len()) && name.bytes().all(is_plain)
        };
        if !settings.namespace.iter().all(is_label) {
            return Err(Refusal::new("isolation.namespace", "it takes 1 to 63 small letters, digits and `-`"));
        }
        let Some(kubeconfig) = self.kubeconfig().map_err(|error| Refusal::new("KUBECONFIG", explain(&error)))? else {
            let paths: Vec<String> = self.kubeconfigs.iter().map(|path| path.display().to_string()).collect();
            let refusal = Refusal::new("isolation", format!("there is no kubeconfig at {}", paths.join(" or ")));
            return if self.is_in_cluster { Ok(()) } else { Err(refusal.hint("set KUBECONFIG")) };
        };
        // The current context may be another by the time that the run is cleaned up or resumed.
        let name = settings.context.take().or(kubeconfig.current_context).unwrap_or_default();
        let context = kubeconfig.contexts.iter().find(|context| context.name == name).ok_or_else(|| {
            Refusal::new("isolation.context", format!("the kubeconfig has no context `{name}`"))
                .suggest(&name, kubeconfig.contexts.iter().map(|context| context.name.as_str()))
        })?;
        settings.namespace = settings.namespace.take().or_else(|| context.context.as_ref()?.namespace.clone());
        settings.context = Some(name);
        Ok(())
    }

    async fn enter(&self, site: &Site) -> io::Result<Box<dyn Place>> {
        Ok(Box::new(Container::new(self.engine(site).await?, site)))
    }

    async fn clean_up(&self, site: &Site) -> io::Result<()> {
        let engine = self.engine(site).await?;
        // A run that died in the queue had none.
        if engine.pod().await?.is_none() {
            return Ok(());
        }
        engine.bring_back().await.and(engine.remove().await)
    }
}

/// One call of the cluster's API. Something that it does not have is `NotFound`, and no answer is `NotConnected`.
async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> io::Result<T> {
    let failure = |error| match error {
        kube::Error::Api(status) if status.code == 404 => io::Error::new(io::ErrorKind::NotFound, status.message),
        kube::Error::Api(status) => io::Error::other(status.message),
        kube::Error::UpgradeConnection(refusal) => io::Error::other(refusal.to_string()),
        other => {
            io::Error::new(io::ErrorKind::NotConnected, format!("the cluster does not answer: {}", explain(&other)))
        }
    };
    container::in_time(async { request.await.map_err(failure) }).await
}
