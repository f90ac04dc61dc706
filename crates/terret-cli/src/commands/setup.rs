//! The commands about vendors and configuration.

use std::{
    io::{Write, stdout},
    path::Path,
};

use schemars::{generate::SchemaSettings, schema_for};
use terret::{Harness, VendorInfo, files, vendors::Capability, wire_name};

use crate::{
    args::{Listing, ProjectArgs, Shape},
    failure::Failure,
    render::{one_line, print_json, print_line, print_table, printable, say},
};

pub async fn vendors(harness: &Harness, format: Listing) -> Result<(), Failure> {
    let vendors = harness.vendors().await?;
    if format.is_json() {
        return Ok(print_json(&vendors)?);
    }
    let enforced = [
        (Capability::Access, "access"),
        (Capability::Trust, "trust"),
        (Capability::AllowedTools, "tools"),
        (Capability::Ask, "approvals"),
        (Capability::Usage, "tokens"),
        (Capability::Turns, "turns"),
        (Capability::Cost, "cost"),
    ];
    let row = |vendor: &VendorInfo| {
        let can: Vec<&str> =
            enforced.iter().filter(|(needed, _)| vendor.capabilities.contains(needed)).map(|(_, word)| *word).collect();
        let levels = if vendor.capabilities.contains(&Capability::Access) {
            ""
        } else {
            " (no access levels: its command decides)"
        };
        let installed = match &vendor.version {
            _ if !vendor.installed => "no".into(),
            Some(version) => one_line(version, 24),
            None => "yes".into(),
        };
        let can = std::iter::once("time").chain(can).collect::<Vec<_>>().join(", ");
        vec![vendor.name.clone(), installed, vendor.tested_version.clone().unwrap_or("-".into()), can + levels]
    };
    let heading = ["VENDOR", "INSTALLED", "TESTED WITH", "ENFORCES"].map(String::from).to_vec();
    print_table(&std::iter::once(heading).chain(vendors.iter().map(row)).collect::<Vec<_>>())?;
    let missing: Vec<&VendorInfo> = vendors.iter().filter(|vendor| !vendor.installed).collect();
    if !missing.is_empty() {
        print_line("\nTo install:")?;
    }
    for vendor in missing {
        let how = vendor.install.clone().unwrap_or_else(|| format!("put `{}` on PATH", vendor.program.display()));
        print_line(format!("  {:<12} {}", vendor.name, printable(&how)))?;
    }
    Ok(())
}

/// Opening the harness has already refused whatever is wrong.
pub fn check(harness: &Harness) -> Result<(), Failure> {
    let Some(file) = harness.config_file() else {
        return Ok(print_line("There is no configuration file, so the built-in vendors are as they ship.")?);
    };
    let names = harness.catalog().configured();
    for name in &names {
        let definition = harness.catalog().get(name)?;
        let missing =
            harness.program(&definition).is_none().then(|| format!("`{}` is not installed", definition.program_name()));
        for warning in definition.warnings().into_iter().map(str::to_owned).chain(missing) {
            say(printable(&format!("warning: vendors.{name}: {warning}")));
        }
    }
    let vendors = if names.is_empty() { "none".into() } else { names.join(", ") };
    Ok(print_line(printable(&format!("{} is valid. Its vendors: {vendors}.", file.display())))?)
}

pub fn import(file: &Path) -> Result<(), Failure> {
    let imported =
        terret::vendors::import::import(&files::read(file)?).map_err(|refusal| refusal.within(file.display()))?;
    imported.notes.iter().for_each(|note| say(format!("note: {}", printable(note))));
    if imported.vendors.is_empty() {
        return Err(terret::Refusal::new(file.display().to_string(), "nothing in it can be carried over").into());
    }
    Ok(stdout().write_all(imported.to_toml()?.as_bytes())?)
}

pub fn project(harness: &Harness, args: &ProjectArgs) -> Result<(), Failure> {
    let projected = harness.project(&args.vendor, &files::profile(&args.profile)?, &args.directory, args.dry_run)?;
    if args.format.is_json() {
        return Ok(print_json(&projected)?);
    }
    let rows = projected.changes.iter().map(|(path, change)| format!("{:<8} {}", wire_name(change), path.display()));
    rows.into_iter().try_for_each(|row| print_line(printable(&row)))?;
    projected.notes.iter().for_each(|note| say(format!("note: {note}")));
    match (projected.changes.is_empty(), args.dry_run) {
        (true, _) => say("Everything is up to date."),
        (false, true) => say("Nothing was written."),
        (false, false) => {}
    }
    Ok(())
}

pub fn schema(shape: Shape) -> Result<(), Failure> {
    let as_written = SchemaSettings::default().for_serialize().into_generator();
    Ok(print_json(&match shape {
        Shape::Config => schema_for!(terret::Config),
        Shape::Profile => schema_for!(terret::Profile),
        Shape::Request => schema_for!(terret::Request),
        Shape::Event => as_written.into_root_schema_for::<terret::Event>(),
        Shape::Result => as_written.into_root_schema_for::<terret::RunResult>(),
    })?)
}
