//! A command on a terminal in a container.

use std::{io, sync::Arc};

use async_trait::async_trait;
use bollard::{container::AttachContainerResults, exec::ResizeExecOptions};
use futures_util::StreamExt;
use tokio::{io::AsyncWriteExt, runtime::Handle, sync::watch};

use super::{
    engine::{DockerEngine, status_of},
    failure,
};
use crate::{
    Child, Command, Exit, Keyboard, Terminal, Writer,
    container::{PIPE_BYTES, Side, output, shell},
};

/// The engine can size a terminal only after its command has begun to draw. It also cannot end a command, so the
/// command notes its id.
const START: &str = r#"echo $$ > "$1"; stty cols "$2" rows "$3"; shift 3; exec "$@""#;
const HANG_UP: &str = r#"read -r id < "$1" && rm "$1" && kill -HUP "$id""#;

pub(super) async fn spawn(
    engine: Arc<DockerEngine>,
    command: &Command,
    columns: u16,
    rows: u16,
) -> io::Result<Terminal> {
    let id_file = format!("/dev/shm/terret-terminal-{}", uuid::Uuid::new_v4());
    let mut wrapped = command.clone();
    wrapped.argv.splice(..0, shell(START, &[&id_file, &columns.to_string(), &rows.to_string()]).argv);
    let (exec, AttachContainerResults { mut output, input }) = engine.start(Side::Agent, &wrapped, true).await?;
    let ((mut drawn, screen), (is_drawing, ended)) = (tokio::io::duplex(PIPE_BYTES), watch::channel(()));
    tokio::spawn(async move {
        while let Some(Ok(piece)) = output.next().await
            && drawn.write_all(piece.as_ref()).await.is_ok()
        {}
        drop(is_drawing);
    });
    Ok(Terminal {
        screen: Box::pin(screen),
        keyboard: Box::new(Keys { client: engine.client.clone(), exec: exec.clone(), input }),
        child: Box::new(OnTerminal { engine, exec, id_file, ended, runtime: Handle::current() }),
    })
}

struct Keys {
    client: bollard::Docker,
    exec: String,
    input: Writer,
}

#[async_trait]
impl Keyboard for Keys {
    async fn write(&mut self, keys: &[u8]) -> io::Result<()> {
        self.input.write_all(keys).await
    }

    async fn resize(&mut self, width: u16, height: u16) -> io::Result<()> {
        self.client.resize_exec(&self.exec, ResizeExecOptions { width, height }).await.map_err(failure)
    }
}

struct OnTerminal {
    engine: Arc<DockerEngine>,
    exec: String,
    id_file: String,
    ended: watch::Receiver<()>,
    runtime: Handle,
}

impl OnTerminal {
    fn hang_up(&self) -> impl Future<Output = io::Result<()>> + use<> {
        let (engine, command) = (self.engine.clone(), shell(HANG_UP, &[&self.id_file]));
        async move { output(&*engine, Side::Agent, &command).await.map(drop) }
    }
}

#[async_trait]
impl Child for OnTerminal {
    async fn wait(&mut self) -> io::Result<Exit> {
        let _ = self.ended.changed().await;
        status_of(&self.engine.client, &self.exec).await.map(Exit::Code)
    }

    async fn terminate(&mut self) -> io::Result<()> {
        self.hang_up().await
    }
}

impl Drop for OnTerminal {
    fn drop(&mut self) {
        self.runtime.spawn(self.hang_up());
    }
}
