//! The commands about images.

use std::io::{Write, stderr, stdout};

use clap::Subcommand;
use terret::Harness;

use crate::{
    failure::Failure,
    render::{print_line, printable},
};

#[derive(Subcommand)]
pub enum Command {
    /// Build a vendor's image on the Docker engine, and print its name
    Build {
        vendor: String,
        /// The image to start from. It needs npm, and either apt or git and tmux
        #[arg(long, value_name = "REF")]
        base: Option<String>,
        /// Its name [default: the one that runs use]
        #[arg(long, value_name = "REF")]
        tag: Option<String>,
        /// Print the Dockerfile, and build nothing
        #[arg(long, conflicts_with = "tag")]
        dry_run: bool,
    },
}

pub async fn dispatch(
    harness: &Harness,
    Command::Build { vendor, base, tag, dry_run }: Command,
) -> Result<(), Failure> {
    if dry_run {
        return Ok(stdout().write_all(harness.recipe(&vendor)?.dockerfile(base.as_deref())?.as_bytes())?);
    }
    let progress = |text: String| drop(stderr().write_all(printable(&text).as_bytes()));
    Ok(print_line(harness.build_image(&vendor, base.as_deref(), tag.as_deref(), &progress).await?)?)
}
