//! A profile as the text and skill folders that a model reads.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::json;
use terret_protocol::{Profile, Refusal, Skill, document::without_bom, limits};

use crate::{Capability, Content, Job, job::is_identifier};

pub(crate) fn check(profile: &Profile) -> Result<(), Refusal> {
    check_skills_size("project.skills", profile.skills.len() + profile.skill_dirs.len(), 0)?;
    let mut ids = BTreeSet::new();
    let inline = profile.skills.iter().map(|skill| ("project.skills", skill.id.clone()));
    for (field, id) in inline.chain(profile.skill_dirs.iter().map(|dir| ("project.skill_dirs", folder_name(dir)))) {
        if !is_identifier(&id) {
            return Err(Refusal::new(field, format!("{id:?} cannot name a skill")).hint(format!(
                "use up to {} letters, digits, `-` and `_`, and do not begin with `-`",
                limits::IDENTIFIER_BYTES
            )));
        }
        if !ids.insert(id.clone()) {
            return Err(Refusal::new(field, format!("two skills are called `{id}`")));
        }
    }
    if profile.policy.max_tokens_per_call == Some(0) {
        return Err(Refusal::new("project.policy.max_tokens_per_call", "it must be at least 1"));
    }
    profile.skill_dirs.iter().try_for_each(|dir| read_skill(dir).map(drop))
}

pub(crate) fn folder_name(dir: &Path) -> String {
    dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn read_skill(dir: &Path) -> Result<String, Refusal> {
    let path = dir.join("SKILL.md");
    let refuse = |error| Refusal::new("project.skill_dirs", format!("cannot read {}: {error}", path.display()));
    let text = crate::repository::read_text(&path, limits::PROMPT_BYTES).map_err(refuse)?;
    Ok(without_bom(&text).replace("\r\n", "\n"))
}

/// Persona and memory.
pub(crate) fn standing_text(profile: &Profile) -> String {
    let mut parts = Vec::new();
    if let Some(persona) = &profile.persona {
        let mut text = format!("# Persona\n\n{}", persona.identity);
        if !persona.salient_traits.is_empty() {
            text += &format!("\n\nTraits: {}", persona.salient_traits.join("; "));
        }
        text.extend(persona.style_tone.iter().map(|tone| format!("\n\nTone: {tone}")));
        parts.push(text);
    }
    parts.extend(profile.project_memory.iter().map(|memory| format!("# Project memory\n\n{memory}")));
    paragraphs(parts)
}

/// All that Terret adds to the vendor's own instructions.
pub(crate) fn instructions(job: &Job) -> Result<String, Refusal> {
    let profile = &job.request.project;
    let mut parts = vec![
        crate::repository::unseen_instructions(job)?,
        standing_text(profile),
        job.request.system.clone().unwrap_or_default(),
    ];
    if !job.can(Capability::Skills) {
        let mut skills: Vec<&Skill> = profile.skills.iter().collect();
        skills.sort_by_key(|skill| Reverse(skill.priority));
        parts.extend(skills.into_iter().map(|skill| format!("# Skill: {}\n\n{}", description(skill), body(skill))));
        for dir in &profile.skill_dirs {
            let copy = job.view.inside(&job.private_dir.join(INLINED_SKILLS).join(folder_name(dir)));
            let files = if job.view.is_contained() { &copy } else { dir };
            let heading = format!("# Skill: {} (its files are in {})", folder_name(dir), files.display());
            parts.push(format!("{heading}\n\n{}", read_skill(dir)?));
        }
    }
    let text = paragraphs(parts);
    if text.len() as u64 > limits::PROMPT_BYTES {
        let message = format!("the instructions have {} bytes, and the limit is {}", text.len(), limits::PROMPT_BYTES);
        return Err(Refusal::new("project", message));
    }
    Ok(text)
}

/// The private folder in which a container has the files of skills that are inlined.
pub(crate) const INLINED_SKILLS: &str = "inlined-skills";

pub(crate) fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join("\n\n")
}

pub(crate) fn has_skills(profile: &Profile) -> bool {
    !profile.skills.is_empty() || !profile.skill_dirs.is_empty()
}

/// The profile's skills, with paths that begin with each skill's folder.
pub(crate) fn skill_files(profile: &Profile) -> Result<Vec<(PathBuf, Content)>, Refusal> {
    let (mut files, mut bytes) = (Vec::new(), 0_u64);
    for skill in &profile.skills {
        // A JSON string is a YAML string, whatever it holds.
        let header = format!("---\nname: {}\ndescription: {}\n---", json!(skill.id), json!(description(skill)));
        files.push((Path::new(&skill.id).join("SKILL.md"), Content::Text(format!("{header}\n\n{}\n", body(skill)))));
    }
    for dir in &profile.skill_dirs {
        let folder = PathBuf::from(folder_name(dir));
        files.push((folder.join("SKILL.md"), Content::Text(read_skill(dir)?)));
        let walk = walkdir::WalkDir::new(dir).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.file_name() != ".git") {
            let entry = entry.map_err(|error| Refusal::new("project.skill_dirs", error.to_string()))?;
            let inside = entry.path().strip_prefix(dir).unwrap_or(entry.path());
            if entry.file_type().is_file() && inside != Path::new("SKILL.md") {
                files.push((folder.join(inside), Content::Copy(entry.path().to_owned())));
            }
            bytes += entry.metadata().ok().filter(walkdir::Metadata::is_file).map_or(0, |file| file.len());
            check_skills_size("project.skill_dirs", files.len(), bytes)?;
        }
    }
    Ok(files)
}

fn check_skills_size(field: &str, files: usize, bytes: u64) -> Result<(), Refusal> {
    let measures = [(files as u64, limits::SKILL_FILES, "files"), (bytes, limits::SKILL_BYTES, "bytes")];
    let excess = measures.into_iter().find(|(size, limit, _)| size > limit);
    excess.map_or(Ok(()), |(_, limit, unit)| {
        Err(Refusal::new(field, format!("the skills hold more than {limit} {unit}")))
    })
}

fn description(skill: &Skill) -> String {
    match skill.keywords.as_slice() {
        [] => skill.name.clone(),
        keywords => format!("{}. Use it for: {}", skill.name, keywords.join(", ")),
    }
}

fn body(skill: &Skill) -> String {
    match skill.tools.as_slice() {
        [] => skill.instruction_fragment.clone(),
        tools => format!("{}\n\nTools to use: {}", skill.instruction_fragment, tools.join(", ")),
    }
}
