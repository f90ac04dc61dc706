//! Points a real CLI at a scripted model, with a throwaway home and none of the user's keys.

use std::path::{Path, PathBuf};

use terret_isolation::{Exposure, MARKER_PREFIX, Place};
use terret_protocol::Refusal;
use terret_rehearsal::{Options, Script, Server};
use terret_vendors::{Content, Environment, Job};

use crate::{
    Error, Result, files,
    home::{Home, check_unlinked, create_private_dir, write_private_file},
    store::Rehearsed,
};

/// All that a rehearsed CLI inherits.
const KEPT: [&str; 10] = ["PATH", "LANG", "LC_ALL", "LC_CTYPE", "TERM", "TZ", "USER", "LOGNAME", "SHELL", "TMPDIR"];
const SCRIPT_COPY: &str = "script.toml";

/// A scripted model, and the way to it from a run's place.
pub(crate) struct ScriptedModel {
    pub server: Server,
    pub exposure: Exposure,
}

pub(crate) struct Rehearsal {
    script: Script,
    text: String,
    directory: PathBuf,
    pub progress: Rehearsed,
}

impl Rehearsal {
    /// With no path, it goes on in the copy that an earlier run of the conversation kept.
    pub fn load(home: &Home, path: Option<&Path>, progress: Rehearsed) -> Result<Self, Refusal> {
        let directory = home.rehearsal(&progress.first_run);
        let path = path.map_or_else(|| directory.join(SCRIPT_COPY), Path::to_owned);
        let text = files::read(&path)?;
        let script =
            Script::parse(&text).map_err(|error| Refusal::new(path.display().to_string(), error.to_string()))?;
        Ok(Self { script, text, directory, progress })
    }

    pub fn environment(&self, inherited: &Environment) -> Environment {
        let is_kept = |name: &str| KEPT.contains(&name) || name.starts_with(MARKER_PREFIX);
        let mut env = Environment::new(inherited.iter().filter(|(name, _)| name.to_str().is_some_and(is_kept)));
        env.set("HOME", self.directory.join("home").to_string_lossy());
        // Copilot unpacks itself into its cache, which would cost each rehearsal seconds and a copy of the program.
        let cache = inherited
            .get("TERRET_REHEARSAL_CACHE")
            .map_or_else(|| self.directory.with_file_name("cache"), PathBuf::from);
        env.set("XDG_CACHE_HOME", cache.to_string_lossy());
        env
    }

    /// Sets the variables that name the scripted model, and returns the files for the throwaway home.
    pub fn point(&self, job: &mut Job, url: &str) -> Vec<(PathBuf, Content)> {
        let settings = job.definition.rehearsal.clone().unwrap_or_default();
        let model = job.request.model.clone().or(settings.model).unwrap_or_default();
        let (provider, model_name) = model.split_once('/').unwrap_or(("rehearsal", &model));
        let workdir = serde_json::json!(job.workdir_inside()).to_string();
        let values = [
            ("{url}", url),
            ("{model}", &model),
            ("{provider}", provider),
            ("{model_name}", model_name),
            ("{work_dir}", &workdir),
        ];
        let fill = |text: &str| values.iter().fold(text.to_owned(), |text, (word, value)| text.replace(word, value));
        settings.env.iter().for_each(|(name, value)| job.env.set(name, fill(value)));
        let in_home =
            |(path, text): (&String, &String)| (self.directory.join("home").join(path), Content::Text(fill(text)));
        settings
            .files
            .iter()
            .chain(settings.terminal_files.iter().filter(|_| job.is_interactive()))
            .map(in_home)
            .collect()
    }

    /// Writes the script for the runs that this one starts, and returns its path.
    pub fn child_script(&self) -> Result<PathBuf> {
        let path = self.directory.join("child.toml");
        write_private_file(&path, &Content::Text(self.script.child().to_owned())).map(|()| path)
    }

    /// `workdir` and `port` are as the CLI knows them. A port of 0 takes a free one.
    pub async fn serve(
        &self,
        workdir: PathBuf,
        port: u16,
        place: &dyn Place,
        is_contained: bool,
    ) -> Result<ScriptedModel> {
        let request_log = Some(self.directory.join("requests.jsonl"));
        let own_port = if is_contained { 0 } else { port };
        let options = Options { workdir, position: self.progress.position, port: own_port, request_log };
        let serve = async {
            let server = Server::start(self.script.clone(), options).await?;
            Ok(ScriptedModel { exposure: place.expose(server.port(), port).await?, server })
        };
        serve.await.map_err(|error: std::io::Error| Error::Io(format!("cannot start the scripted model: {error}")))
    }

    pub async fn start(&self, job: &mut Job, place: &dyn Place) -> Result<ScriptedModel> {
        let home = self.directory.join("home");
        create_private_dir(&home)?;
        write_private_file(&self.directory.join(SCRIPT_COPY), &Content::Text(self.text.clone()))?;
        let model = self.serve(job.workdir_inside(), 0, place, job.view.is_contained()).await?;
        let files = self.point(job, &format!("http://127.0.0.1:{}", model.exposure.port));
        for (path, content) in &files {
            check_unlinked(&home, path)?;
            write_private_file(path, content)?;
        }
        if !files.is_empty() {
            place.send(&home).await.map_err(Error::at("send", &home))?;
        }
        Ok(model)
    }
}
