//! Pulls and builds images.

use std::{
    collections::HashMap,
    io,
    time::{Duration, Instant},
};

use bollard::query_parameters::{BuildImageOptions, CreateImageOptions, InspectImageOptions};
use futures_util::StreamExt;

use super::{Docker, failure, found};
use crate::{LOCAL_IMAGE, Progress, Site, container::how_to_build};

const REPORT_EVERY: Duration = Duration::from_secs(2);

pub(super) async fn ensure(
    client: &bollard::Docker,
    image: &str,
    site: &Site,
    progress: Progress<'_>,
) -> io::Result<()> {
    if found(client.inspect_image(image, None::<InspectImageOptions>).await)?.is_some() {
        return Ok(());
    }
    if image.starts_with(LOCAL_IMAGE) {
        return Err(io::Error::other(format!("there is no image {image}; {}", how_to_build(image, site))));
    }
    progress(format!("Pulling {image}"));
    pull(client, image, progress).await.map_err(|error| {
        io::Error::other(format!("{image} cannot be pulled: {error}; if it needs a login, run `docker pull {image}`"))
    })
}

async fn pull(client: &bollard::Docker, image: &str, progress: Progress<'_>) -> io::Result<()> {
    // Without a tag the engine would pull them all.
    let has_tag = image.rsplit('/').next().is_some_and(|last| last.contains(':'));
    let options = CreateImageOptions {
        from_image: Some(image.to_owned()),
        tag: (!has_tag).then(|| "latest".into()),
        ..CreateImageOptions::default()
    };
    let mut reports = client.create_image(Some(options), None, None);
    let (mut layers, mut reported) = (HashMap::new(), Instant::now());
    while let Some(report) = reports.next().await {
        let report = report.map_err(failure)?;
        if let (Some("Downloading"), Some(detail)) = (report.status.as_deref(), report.progress_detail) {
            layers.insert(report.id, (detail.current.unwrap_or(0), detail.total.unwrap_or(0)));
        }
        if reported.elapsed() >= REPORT_EVERY && !layers.is_empty() {
            let (have, total) = layers.values().fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
            progress(format!("Pulling {image}: {} of {} MB", have / 1_000_000, total / 1_000_000));
            reported = Instant::now();
        }
    }
    progress(format!("Pulled {image}"));
    Ok(())
}

impl Docker {
    /// Builds a Dockerfile that needs no other file. `progress` gets the build's output as it comes.
    pub async fn build(&self, tag: &str, dockerfile: &str, progress: Progress<'_>) -> io::Result<()> {
        let (mut context, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        header.set_size(dockerfile.len() as u64);
        header.set_mode(0o644);
        context.append_data(&mut header, "Dockerfile", dockerfile.as_bytes())?;
        let options = BuildImageOptions { t: Some(tag.to_owned()), rm: true, forcerm: true, ..Default::default() };
        let context = bollard::body_full(context.into_inner()?.into());
        let client = self.connection(None).await?.client;
        let mut reports = client.build_image(options, None, Some(context));
        while let Some(report) = reports.next().await {
            let report = report.map_err(failure)?;
            let pulling = report.status.filter(|_| report.progress_detail.is_none()).map(|status| status + "\n");
            report.stream.or(pulling).into_iter().for_each(progress);
        }
        Ok(())
    }
}
