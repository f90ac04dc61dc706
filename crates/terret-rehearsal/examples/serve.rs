//! Serves a script for a CLI that is started by hand: `serve SCRIPT [REQUEST_LOG]`.
//!
//! Prints the URL, and on Ctrl-C the ledger. Relative paths in the script resolve against the current directory.

use std::{env, error::Error, fs};

use terret_rehearsal::{Options, Script, Server};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args_os().skip(1);
    let script = Script::parse(&fs::read_to_string(arguments.next().ok_or("usage: serve SCRIPT [REQUEST_LOG]")?)?)?;
    let options =
        Options { workdir: env::current_dir()?, position: 0, port: 0, request_log: arguments.next().map(Into::into) };
    let server = Server::start(script, options).await?;
    println!("{}", server.url());
    tokio::signal::ctrl_c().await?;
    eprintln!("{:?}", server.ledger());
    Ok(())
}
