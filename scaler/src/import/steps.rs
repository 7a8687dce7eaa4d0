//! Packages, commands and files for a profile.

use anyhow::{Context, Result, ensure};
use muster_shared::resources::ProfileFile;
use serde_json::Value;

use super::{
    cloud_init,
    fields::{self, Fields},
    notes::Notes,
    secrets,
};

/// Programs of MicroOS and Leap Micro. On Debian and Ubuntu they would fail, and so hold up the join.
const OF_OTHER_SYSTEMS: [&str; 8] =
    ["transactional-update", "zypper", "rpm", "restorecon", "semanage", "semodule", "setsebool", "nmcli"];

pub fn installation(packages: &[String]) -> Result<Option<String>> {
    let names = packages.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
    let words = shlex::try_join(names).context("the name of a package has a NUL in it")?;
    Ok((!words.is_empty())
        .then(|| format!("apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y -- {words}")))
}

/// Each is a line for a shell or, as cloud-init also has it, a list of words.
pub fn read_commands(fields: &mut Fields, key: &str) -> Result<Option<Vec<String>>> {
    let Some(items) = fields.items(key)? else { return Ok(None) };
    let mut commands = Vec::new();
    for (path, item) in items {
        commands.push(match item {
            Value::Array(words) => {
                let words = words.into_iter().map(|word| fields::as_text(&path, word)).collect::<Result<Vec<_>>>()?;
                shlex::try_join(words.iter().map(String::as_str)).context(path)?
            }
            line => fields::as_text(&path, line)?,
        });
    }
    Ok(Some(commands))
}

/// Those that a profile can have. Commands depend on each other, so but for a reboot it is all of them or none.
pub fn usable_commands(notes: &mut Notes, setting: &str, mut commands: Vec<String>) -> Vec<String> {
    commands.retain(|command| !command.trim().is_empty());
    if commands.iter().any(|command| secrets::may_be_in(command)) {
        notes.left_out(setting, secrets::INSTEAD);
        return Vec::new();
    }
    if commands.iter().flat_map(|command| simple_commands(command)).any(|words| needs_other_system(&words)) {
        notes
            .left_out(setting, "They use programs of another system. Write them for Debian or Ubuntu in a NodeProfile");
        return Vec::new();
    }
    // The agent repeats a command that was cut short, so the server would restart for ever.
    let count = commands.len();
    commands.retain(|command| !simple_commands(command).any(|words| restarts(&words)));
    if commands.len() < count {
        notes.left_out(format!("each command with a reboot in {setting}"), "New servers join without it");
    }
    if !commands.is_empty() {
        notes.add(
            "read the NodeProfiles' commands: `sh -e` runs them, and one in beforeJoin that fails holds up the join",
        );
    }
    commands
}

/// The words of each, from the program's name on.
fn simple_commands(script: &str) -> impl Iterator<Item = Vec<&str>> {
    script.split(['\n', ';', '&', '|', '(', ')']).map(|command| {
        let words =
            command.split_whitespace().skip_while(|word| ["sudo", "then", "else", "do", "nohup"].contains(word));
        words.map(|word| word.rsplit('/').next().unwrap_or(word)).collect()
    })
}

fn needs_other_system(words: &[&str]) -> bool {
    words.first().is_some_and(|program| OF_OTHER_SYSTEMS.contains(program))
}

fn restarts(words: &[&str]) -> bool {
    matches!(words, ["reboot" | "shutdown", ..] | ["systemctl", "reboot", ..])
}

/// From entries of cloud-init's `write_files`.
pub fn read_files(notes: &mut Notes, fields: &mut Fields, key: &str) -> Result<Vec<ProfileFile>> {
    let mut files = Vec::new();
    for mut entry in fields.sections(key)? {
        let (setting, path) = (entry.path_of("content"), entry.required("path")?);
        ensure!(path.starts_with('/'), "{} does not begin with /", entry.path_of("path"));
        let content = cloud_init::content_of(&mut entry)?;
        if secrets::may_be_in(&content) {
            notes.left_out(setting, secrets::INSTEAD);
            continue;
        }
        if entry.switch("append")? == Some(true) {
            notes.left_out(setting, "A NodeProfile writes whole files, so nothing is appended: use beforeJoin");
            continue;
        }
        let mode = entry.text("permissions")?;
        let is_octal = |mode: &String| {
            u32::from_str_radix(mode, 8).is_ok_and(|bits| bits <= 0o777) && (3..=4).contains(&mode.len())
        };
        ensure!(mode.as_ref().is_none_or(is_octal), "{} is not a mode such as \"0644\"", entry.path_of("permissions"));
        if entry.text("owner")?.is_some_and(|owner| !["root", "root:root"].contains(&owner.as_str())) {
            notes.left_out(entry.path_of("owner"), "The file belongs to root");
        }
        notes.all_left_out(entry.rest(), &[]);
        files.push(ProfileFile { path, content: Some(content), content_from: None, mode });
    }
    Ok(files)
}
