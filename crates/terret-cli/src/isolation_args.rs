//! The flags that say where a run's CLI runs.

use clap::{Args, ValueEnum};
use terret::{Docker, Isolation, Kubernetes, Mount, Refusal, Resources};

const HEADING: &str = "Isolation";

#[derive(Args, Default)]
pub struct IsolationArgs {
    /// Where the CLI runs [default: local]
    #[arg(long, value_enum, value_name = "KIND", help_heading = HEADING)]
    isolation: Option<Kind>,
    /// The container's image [default: the one that `terret image build` makes]
    #[arg(long, value_name = "REF", help_heading = HEADING)]
    image: Option<String>,
    /// The most CPUs that the container may use, such as 1.5
    #[arg(long, value_name = "N", help_heading = HEADING)]
    cpus: Option<f64>,
    /// The most memory that the container may use, such as 512m or 4g
    #[arg(long, value_name = "SIZE", value_parser = mebibytes, help_heading = HEADING)]
    memory: Option<u32>,
    /// Docker: the most processes and threads
    #[arg(long, value_name = "N", help_heading = HEADING)]
    processes: Option<u32>,
    /// Docker: a further file or directory for the container
    #[arg(long, value_name = "HOST:INSIDE[:ro]", value_parser = mount, help_heading = HEADING)]
    mount: Vec<Mount>,
    /// Docker: the network, such as none or host [default: bridge]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    network: Option<String>,
    /// Kubernetes: the kubeconfig's context [default: the current one]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    context: Option<String>,
    /// Kubernetes: the namespace [default: the context's]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    namespace: Option<String>,
    /// Kubernetes: a label that the node must have
    #[arg(long, value_name = "LABEL=VALUE", value_parser = label, help_heading = HEADING)]
    node_selector: Vec<(String, String)>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Local,
    Docker,
    Kubernetes,
}

impl IsolationArgs {
    /// The flags laid over what a request file says.
    pub fn over(&self, from_file: Option<Isolation>) -> Result<Option<Isolation>, Refusal> {
        let asked = self.isolation.map(|kind| match kind {
            Kind::Local => Isolation::Local {},
            Kind::Docker => Isolation::Docker(Docker::default()),
            Kind::Kubernetes => Isolation::Kubernetes(Kubernetes::default()),
        });
        let mut isolation =
            from_file.filter(|own| asked.as_ref().is_none_or(|asked| asked.name() == own.name())).or(asked);
        self.check(isolation.as_ref().map_or("local", Isolation::name))?;
        let resources = |own: Resources| Resources {
            cpus: self.cpus.or(own.cpus),
            memory_mib: self.memory.or(own.memory_mib),
            processes: self.processes.or(own.processes),
        };
        match &mut isolation {
            Some(Isolation::Docker(docker)) => {
                (docker.image, docker.resources) =
                    (self.image.clone().or(docker.image.take()), resources(docker.resources));
                docker.network = self.network.clone().or(docker.network.take());
                docker.mounts.extend_from_slice(&self.mount);
            }
            Some(Isolation::Kubernetes(pod)) => {
                (pod.image, pod.resources) = (self.image.clone().or(pod.image.take()), resources(pod.resources));
                pod.context = self.context.clone().or(pod.context.take());
                pod.namespace = self.namespace.clone().or(pod.namespace.take());
                pod.node_selector.extend(self.node_selector.clone());
            }
            _ => {}
        }
        Ok(isolation)
    }

    fn check(&self, kind: &str) -> Result<(), Refusal> {
        let (either, docker, kubernetes): (&[_], &[_], &[_]) =
            (&["docker", "kubernetes"], &["docker"], &["kubernetes"]);
        let flags = [
            ("--image", self.image.is_some(), either),
            ("--cpus", self.cpus.is_some(), either),
            ("--memory", self.memory.is_some(), either),
            ("--processes", self.processes.is_some(), either),
            ("--mount", !self.mount.is_empty(), docker),
            ("--network", self.network.is_some(), docker),
            ("--context", self.context.is_some(), kubernetes),
            ("--namespace", self.namespace.is_some(), kubernetes),
            ("--node-selector", !self.node_selector.is_empty(), kubernetes),
        ];
        match flags.into_iter().find(|(_, is_given, kinds)| *is_given && !kinds.contains(&kind)) {
            Some((flag, _, kinds)) => Err(Refusal::new(flag, format!("it needs --isolation {}", kinds.join(" or ")))),
            None => Ok(()),
        }
    }
}

fn mebibytes(text: &str) -> Result<u32, &'static str> {
    let (number, unit) = text.split_at(text.find(|letter: char| letter.is_alphabetic()).unwrap_or(text.len()));
    let factor = match unit.to_ascii_lowercase().as_str() {
        "m" | "mb" | "mi" | "mib" => Some(1.0),
        "g" | "gb" | "gi" | "gib" => Some(1024.0),
        _ => None,
    };
    let size = number.trim().parse::<f64>().ok().zip(factor).map(|(number, factor)| number * factor);
    size.filter(|size| (0.0..=f64::from(u32::MAX)).contains(size))
        .map(|size| size as u32)
        .ok_or("write it as 512m or 4g")
}

fn mount(text: &str) -> Result<Mount, &'static str> {
    let paths = text.strip_suffix(":ro").or(text.strip_suffix(":rw")).unwrap_or(text);
    let (host, inside) = paths.rsplit_once(':').ok_or("write it as HOST:INSIDE, or HOST:INSIDE:ro")?;
    Ok(Mount { host_path: host.into(), container_path: inside.into(), read_only: text.ends_with(":ro") })
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as LABEL=VALUE")
}
