//! A container for each run, on a Docker Engine or on Podman.

mod engine;
mod images;
mod terminal;

use std::{
    collections::BTreeMap,
    io,
    path::{Component, Path},
};

use async_trait::async_trait;
use bollard::{API_DEFAULT_VERSION, errors::Error};
use terret_protocol::{Isolation, Refusal};
use tokio::sync::Mutex;

use self::engine::DockerEngine;
use crate::{
    Files, Isolator, Place, Site,
    container::{self, Container, DEADLINE, explain},
};

/// The Docker isolator.
pub struct Docker {
    variables: BTreeMap<&'static str, String>,
    /// By address.
    connections: Mutex<BTreeMap<String, Connection>>,
}

#[derive(Clone)]
struct Connection {
    client: bollard::Docker,
    /// As whom a container's files are the user's own.
    user: String,
}

impl Docker {
    /// `variable` looks up `DOCKER_HOST` and the others by which the `docker` command finds its engine.
    pub fn new<'a>(variable: impl Fn(&str) -> Option<&'a str>) -> Self {
        let names = ["DOCKER_HOST", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "XDG_RUNTIME_DIR", "HOME"];
        let value = |name| Some((name, variable(name).filter(|value| !value.is_empty())?.to_owned()));
        Self { variables: names.into_iter().filter_map(value).collect(), connections: Mutex::default() }
    }

    fn default_host(&self) -> String {
        let within = |name: &str, path: &str| Some(format!("{}/{path}", self.variables.get(name)?));
        let usual = "/var/run/docker.sock";
        let sockets = [
            Some(usual.to_owned()),
            within("XDG_RUNTIME_DIR", "docker.sock"),
            within("HOME", ".docker/run/docker.sock"),
            within("XDG_RUNTIME_DIR", "podman/podman.sock"),
        ];
        self.variables.get("DOCKER_HOST").cloned().unwrap_or_else(|| {
            let found = sockets.into_iter().flatten().find(|socket| Path::new(socket).exists());
            format!("unix://{}", found.as_deref().unwrap_or(usual))
        })
    }

    fn client(&self, host: &str) -> Result<bollard::Docker, Error> {
        let seconds = DEADLINE.as_secs();
        match host.split_once("://") {
            Some(("unix", _)) => bollard::Docker::connect_with_unix(host, seconds, API_DEFAULT_VERSION),
            Some(("tcp", _)) if self.variables.contains_key("DOCKER_TLS_VERIFY") => {
                let default = format!("{}/.docker", self.variables.get("HOME").map_or("", String::as_str));
                let folder = Path::new(self.variables.get("DOCKER_CERT_PATH").unwrap_or(&default));
                let [key, certificate, authority] = ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
                bollard::Docker::connect_with_ssl(host, &key, &certificate, &authority, seconds, API_DEFAULT_VERSION)
            }
            Some(("tcp", _)) => bollard::Docker::connect_with_http(host, seconds, API_DEFAULT_VERSION),
            _ => Err(io::Error::other("the address must begin with unix:// or tcp://").into()),
        }
    }

    async fn connection(&self, host: Option<String>) -> io::Result<Connection> {
        let (host, mut connections) = (host.unwrap_or_else(|| self.default_host()), self.connections.lock().await);
        if let Some(connection) = connections.get(&host) {
            return Ok(connection.clone());
        }
        let greet = async {
            let client = self.client(&host)?.negotiate_version().await?;
            Ok((client.info().await?.security_options, client))
        };
        let (options, client) = greet.await.map_err(|error| {
            let cause = failure(error);
            io::Error::other(format!("no Docker engine answers at {host} ({cause}); start one, or set DOCKER_HOST"))
        })?;
        // A rootless engine gives the user's own id to the container's root.
        let is_rootless = options.iter().flatten().any(|option| option.contains("rootless"));
        let own = format!("{}:{}", rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        let connection = Connection { client, user: if is_rootless { "0:0".into() } else { own } };
        Ok(connections.entry(host).or_insert(connection).clone())
    }
}

#[async_trait]
impl Isolator for Docker {
    fn files(&self) -> Files {
        Files::Mounted
    }

    fn check(&self, isolation: &mut Isolation) -> Result<(), Refusal> {
        let Isolation::Docker(settings) = isolation else { return Ok(()) };
        container::check(&settings.image, &settings.resources)?;
        // Another process may have another default, and would take the container for gone.
        settings.host.get_or_insert_with(|| self.default_host());
        for mount in &mut settings.mounts {
            let refuse = |path: &Path, fault: &dyn std::fmt::Display| {
                Refusal::new("isolation.mounts", format!("{}: {fault}", path.display()))
            };
            mount.host_path = mount.host_path.canonicalize().map_err(|error| refuse(&mount.host_path, &error))?;
            let inside = &mount.container_path;
            if !inside.has_root()
                || inside.parent().is_none()
                || inside.components().any(|part| part == Component::ParentDir)
            {
                return Err(refuse(inside, &"a path in the container must be absolute, below / and without `..`"));
            }
        }
        Ok(())
    }

    async fn enter(&self, site: &Site) -> io::Result<Box<dyn Place>> {
        let Isolation::Docker(settings) = &site.isolation else { return Err(io::ErrorKind::InvalidInput.into()) };
        let engine = DockerEngine::new(self.connection(settings.host.clone()).await?, settings, site);
        Ok(Box::new(Container::new(engine, site)))
    }

    async fn clean_up(&self, site: &Site) -> io::Result<()> {
        self.enter(site).await?.leave().await
    }
}

fn failure(error: Error) -> io::Error {
    match error {
        Error::DockerResponseServerError { status_code: 404, message } => {
            io::Error::new(io::ErrorKind::NotFound, message)
        }
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            io::Error::other(message)
        }
        other => io::Error::other(explain(&other)),
    }
}

/// `None` for something that the engine does not have.
fn found<T>(answer: Result<T, Error>) -> io::Result<Option<T>> {
    match answer.map_err(failure) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        answer => answer.map(Some),
    }
}
