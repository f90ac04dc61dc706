//! A command on a pseudo-terminal of its own.

use std::io;

use async_trait::async_trait;
use pty_process::{OwnedWritePty, Size};
use tokio::io::AsyncWriteExt;

use super::unix;
use crate::{Child, Command, Exit, Keyboard, Reader};

/// The command is killed when its child is dropped.
pub(super) fn spawn(
    command: &Command,
    columns: u16,
    rows: u16,
) -> Result<(Reader, Box<dyn Keyboard>, tokio::process::Child), pty_process::Error> {
    let (program, arguments) = command.argv.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    let (terminal, other_side) = pty_process::open()?;
    terminal.resize(Size::new(rows, columns))?;
    let builder = pty_process::Command::new(program).args(arguments).env_clear().envs(&command.env);
    let child = builder.current_dir(&command.cwd).kill_on_drop(true).spawn(other_side)?;
    let (screen, keyboard) = terminal.into_split();
    Ok((Box::pin(screen), Box::new(keyboard), child))
}

#[async_trait]
impl Child for tokio::process::Child {
    async fn wait(&mut self) -> io::Result<Exit> {
        self.wait().await.map(unix::exit)
    }

    async fn terminate(&mut self) -> io::Result<()> {
        self.id().into_iter().for_each(unix::terminate_group);
        Ok(())
    }
}

#[async_trait]
impl Keyboard for OwnedWritePty {
    async fn write(&mut self, keys: &[u8]) -> io::Result<()> {
        self.write_all(keys).await
    }

    async fn resize(&mut self, columns: u16, rows: u16) -> io::Result<()> {
        OwnedWritePty::resize(self, Size::new(rows, columns)).map_err(io::Error::other)
    }
}
