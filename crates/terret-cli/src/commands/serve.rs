//! `terret serve`.

use std::{
    io::{self, IsTerminal},
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use clap::Args;
use terret::{Error, Harness};
use terret_server::{Options, Server, Token};

use super::run::{any, stop_signals};
use crate::{
    failure::Failure,
    render::{print_line, say},
};

#[derive(Args)]
#[command(after_help = "Clients send a bearer token: $TERRET_TOKEN, or else a new one, which is in the printed link.")]
pub struct ServeArgs {
    /// The port, or 0 for any free one
    #[arg(short, long, default_value_t = 7300)]
    port: u16,
    /// The address to listen on; beyond loopback, put TLS in front
    #[arg(long, value_name = "ADDRESS", default_value_t = Ipv4Addr::LOCALHOST.into())]
    bind: IpAddr,
    /// A further name by which clients reach the server, such as a proxy's
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
}

impl ServeArgs {
    pub fn on_free_port() -> Self {
        Self { port: 0, bind: Ipv4Addr::LOCALHOST.into(), allow_host: Vec::new() }
    }
}

/// The link that it prints leads to `page`.
pub async fn serve(harness: Harness, args: ServeArgs, page: &str) -> Result<(), Failure> {
    // Agents run as the same user, and could otherwise read the token from this process's environment or memory.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).map_err(io::Error::from)?;
    let chosen = std::env::var_os("TERRET_TOKEN").filter(|token| !token.is_empty());
    let chosen = chosen.map(|token| Token::new(&token.to_string_lossy())).transpose()?;
    // A service's output is a log, and whoever chose the token knows it already.
    let shows_token = chosen.is_none() || io::stdout().is_terminal();
    let token = chosen.unwrap_or_else(Token::generate);
    let options = Options { address: SocketAddr::new(args.bind, args.port), token, allowed_hosts: args.allow_host };
    let mut signals = stop_signals().map_err(|error| Error::Io(format!("cannot listen for signals: {error}")))?;

    let server = Server::bind(harness, options).await?;
    if !args.bind.is_loopback() {
        say(
            "warning: other machines can reach this server, and without TLS the token crosses the network in the clear",
        );
    }
    say(if shows_token { "Terret is listening. This link signs a browser in:" } else { "Terret is listening at:" });
    print_line(if shows_token { server.sign_in_link(page) } else { server.url() })?;

    let stopping = server.serve_until(any(&mut signals)).await;
    say("Stopping. Terminal sessions stay open.");
    tokio::select! {
        () = stopping.finish() => {}
        // The guardian ends whatever is left.
        () = any(&mut signals) => {}
    }
    Ok(())
}
