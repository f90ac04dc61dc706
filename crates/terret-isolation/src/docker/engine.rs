//! One run's container.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use bollard::{
    container::{AttachContainerResults, LogOutput},
    exec::{StartExecOptions, StartExecResults},
    models::{ContainerCreateBody, ExecConfig, HostConfig, HostConfigLogConfig, Mount, MountType},
    query_parameters::{AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions},
};
use futures_util::{StreamExt, stream};
use tokio::io::AsyncWriteExt;

use super::{Connection, failure, found, images, terminal};
use crate::{
    Command, Exit, Progress, Share, Site, Terminal,
    container::{self, Chunk, Creation, Engine, Exec, KEEPER, RUN_LABEL, Side, in_time},
    local::lock,
};

/// A user that no image gives anything, and that the agent's user cannot signal.
const APART: &str = "65533:65533";
/// The engine's own keys for leaving a terminal are ones that the CLIs use.
const DETACH_KEYS: &str = "ctrl-^,ctrl-],ctrl-^,ctrl-],ctrl-_";
const LOOK_AGAIN: Duration = Duration::from_millis(10);

pub(super) struct DockerEngine {
    pub client: bollard::Docker,
    user: String,
    name: String,
    settings: terret_protocol::Docker,
    site: Site,
    creation: Creation,
    /// The keeper's input. However this process ends, the engine then stops and removes the container.
    lifeline: Mutex<Option<AttachContainerResults>>,
}

impl DockerEngine {
    pub fn new(Connection { client, user }: Connection, settings: &terret_protocol::Docker, site: &Site) -> Self {
        let (name, settings, site) = (container::name(&site.run_id), settings.clone(), site.clone());
        Self { client, user, name, settings, site, creation: Creation::default(), lifeline: Mutex::default() }
    }

    fn specification(&self, image: &str) -> ContainerCreateBody {
        let (resources, lasting) = (self.settings.resources, self.site.lasting);
        let memory = resources.memory_mib.map(|mib| i64::from(mib) << 20);
        let mount = |share: &Share| Mount {
            typ: Some(MountType::BIND),
            source: Some(share.host.to_string_lossy().into_owned()),
            target: Some(share.inside.to_string_lossy().into_owned()),
            read_only: Some(share.read_only),
            ..Mount::default()
        };
        let host_config = HostConfig {
            mounts: Some(self.site.shares.iter().map(mount).collect()),
            network_mode: Some(self.settings.network.clone().unwrap_or("bridge".into())),
            cap_drop: Some(vec!["ALL".into()]),
            security_opt: Some(vec!["no-new-privileges".into()]),
            memory,
            // Equal values leave no swap, which would let it pass the limit.
            memory_swap: memory,
            nano_cpus: resources.cpus.map(|cpus| (cpus * 1e9) as i64),
            pids_limit: resources.processes.map(i64::from),
            auto_remove: Some(true),
            init: Some(false),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            ..HostConfig::default()
        };
        ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(vec!["/bin/sh".into()]),
            cmd: Some(
                ["-c", KEEPER, "terret-keeper", if lasting { "lasting" } else { "owned" }].map(String::from).into(),
            ),
            user: Some(self.user.clone()),
            working_dir: Some("/".into()),
            labels: Some([(RUN_LABEL.to_owned(), self.site.run_id.0.clone())].into()),
            open_stdin: Some(!lasting),
            stdin_once: Some(!lasting),
            attach_stdin: Some(!lasting),
            host_config: Some(host_config),
            ..ContainerCreateBody::default()
        }
    }

    async fn create(&self, image: &str) -> io::Result<()> {
        let options = CreateContainerOptions { name: Some(self.name.clone()), ..CreateContainerOptions::default() };
        let (client, specification) = (self.client.clone(), self.specification(image));
        let created = self.creation.run(async move { client.create_container(Some(options), specification).await });
        // An engine that cannot enforce a limit only warns.
        let warnings = created.await?.map_err(failure)?.warnings;
        let ignored = warnings.into_iter().find(|warning| warning.contains("discarded"));
        ignored.map_or(Ok(()), |warning| Err(io::Error::other(warning)))
    }

    /// Returns its id, its input and its output.
    pub async fn start(
        &self,
        side: Side,
        command: &Command,
        tty: bool,
    ) -> io::Result<(String, AttachContainerResults)> {
        let variable = |(name, value): (&std::ffi::OsString, &std::ffi::OsString)| {
            format!("{}={}", name.display(), value.display())
        };
        let config = ExecConfig {
            cmd: Some(command.argv.clone()),
            env: Some(command.env.iter().map(variable).collect()),
            working_dir: Some(command.cwd.to_string_lossy().into_owned()),
            user: Some(if side == Side::Apart { APART.into() } else { self.user.clone() }),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            tty: Some(tty),
            detach_keys: Some(DETACH_KEYS.into()),
            ..ExecConfig::default()
        };
        let id = self.client.create_exec(&self.name, config).await.map_err(failure)?.id;
        let options = StartExecOptions { tty, detach: false, output_capacity: Some(container::PIPE_BYTES) };
        match self.client.start_exec(&id, Some(options)).await.map_err(failure)? {
            StartExecResults::Attached { output, input } => Ok((id, AttachContainerResults { output, input })),
            StartExecResults::Detached => Err(io::Error::other("the engine gave the command no pipes")),
        }
    }
}

/// The status is recorded a moment after the output has ended.
pub(super) async fn status_of(client: &bollard::Docker, exec: &str) -> io::Result<i32> {
    for _ in 0..500 {
        let inspected = client.inspect_exec(exec).await.map_err(failure)?;
        if let (Some(false), Some(status)) = (inspected.running, inspected.exit_code) {
            return Ok(status as i32);
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
    Err(io::Error::other("the engine closed the output of a command that is still running"))
}

#[async_trait]
impl Engine for DockerEngine {
    async fn open(&self, progress: Progress<'_>) -> io::Result<()> {
        let image = container::image(&self.settings.image, &self.site)?;
        images::ensure(&self.client, image, &self.site, progress).await?;
        let start = async {
            self.create(image).await?;
            if !self.site.lasting {
                let options = AttachContainerOptions { stream: true, stdin: true, stdout: true, ..Default::default() };
                let attached = self.client.attach_container(&self.name, Some(options)).await.map_err(failure)?;
                *lock(&self.lifeline) = Some(attached);
            }
            self.client.start_container(&self.name, None).await.map(drop).map_err(failure)
        };
        start.await.map_err(|error| io::Error::other(format!("the container cannot start: {error}")))
    }

    async fn is_open(&self) -> io::Result<bool> {
        let inspected = found(self.client.inspect_container(&self.name, None).await)?;
        Ok(inspected.and_then(|container| container.state?.running).unwrap_or(false))
    }

    async fn exec(&self, side: Side, command: &Command) -> io::Result<Exec> {
        let (id, AttachContainerResults { output, mut input }) = self.start(side, command, false).await?;
        let (stdin, mut to_send) = tokio::io::duplex(container::PIPE_BYTES);
        // Only a shutdown tells the engine that the input has ended, and dropping the connection's half makes none.
        tokio::spawn(async move {
            tokio::io::copy(&mut to_send, &mut input).await?;
            input.shutdown().await
        });
        let chunks = output.filter_map(async |piece| match piece {
            Ok(LogOutput::StdErr { message }) => Some(Ok(Chunk::Stderr(message))),
            Ok(other) => Some(Ok(Chunk::Stdout(other.into_bytes()))),
            // A connection that is closed with input unread is reset. The status says whether the command had ended.
            Err(_) => None,
        });
        let client = self.client.clone();
        let status = stream::once(async move { status_of(&client, &id).await.map(Chunk::Status) });
        Ok(Exec { stdin: Box::pin(stdin), output: chunks.chain(status).boxed() })
    }

    async fn fate(&self, symptom: io::Error) -> io::Result<Exit> {
        // The engine learns of the container's end a moment after its commands have gone.
        for _ in 0..20 {
            match self.is_open().await {
                Ok(true) => tokio::time::sleep(10 * LOOK_AGAIN).await,
                Ok(false) => return Err(io::Error::other("something outside Terret stopped the container")),
                Err(error) => return Err(io::Error::other(format!("the Docker engine no longer answers: {error}"))),
            }
        }
        Err(io::Error::other(format!("the container failed: {symptom}")))
    }

    async fn remove(&self) -> io::Result<()> {
        self.creation.settled().await;
        let options = RemoveContainerOptions { force: true, v: true, ..RemoveContainerOptions::default() };
        let Err(error) = found(self.client.remove_container(&self.name, Some(options)).await) else { return Ok(()) };
        // The engine may be removing it already.
        let gone = async {
            while found(self.client.inspect_container(&self.name, None).await)?.is_some() {
                tokio::time::sleep(LOOK_AGAIN).await;
            }
            Ok(())
        };
        in_time(gone).await.map_err(|_| error)
    }

    async fn terminal(self: Arc<Self>, command: &Command, columns: u16, rows: u16) -> io::Result<Terminal> {
        terminal::spawn(self, command, columns, rows).await
    }
}
