//! Packages and commands for a profile.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{
    draft::Draft,
    fields::{self, Fields},
    notes::Notes,
    secrets,
};

/// Programs of MicroOS and Leap Micro. On Debian and Ubuntu they would fail, and so hold up the join.
const OF_OTHER_SYSTEMS: [&str; 9] =
    ["transactional-update", "zypper", "rpm", "restorecon", "semanage", "semodule", "setsebool", "nmcli", "trust"];
const TRUSTED_ON_SUSE: &str = "/etc/pki/trust/";
/// These change the shell itself.
const LASTING: [&str; 6] = ["export", "cd", "source", ".", "set", "umask"];
const ENDS_OF_BLOCKS: [&str; 3] = ["fi", "done", "esac"];
/// Debian's `sh` has none of these.
const OF_BASH: [&str; 6] = ["source ", "[[ ", "pipefail", "<(", "<<<", "&>"];
const OF_K3S: [&str; 4] = ["k3s", "k3s-agent", "k3s-agent.service", "crictl"];

pub fn add_packages(notes: &mut Notes, draft: &mut Draft, packages: &[String], has_apt: bool) -> Result<()> {
    if has_apt {
        draft.profile.before_join.extend(install_packages(packages)?);
    } else if !packages.is_empty() {
        let setting = format!("the packages of pool {}", draft.name);
        notes.left_out(setting, "They may be another system's: install them in a NodeProfile");
    }
    Ok(())
}

pub fn install_packages(packages: &[String]) -> Result<Option<String>> {
    let names = packages.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
    let words = shlex::try_join(names).context("the name of a package has a NUL in it")?;
    let command = format!("apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y -- {words}");
    Ok(if words.is_empty() { None } else { Some(command) })
}

/// Each is a line for a shell or, as cloud-init also has it, a list of words.
pub fn read(fields: &mut Fields, key: &str) -> Result<Option<Vec<String>>> {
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
pub fn usable(notes: &mut Notes, setting: &str, mut commands: Vec<String>) -> Result<Vec<String>> {
    commands.retain(|command| !command.trim().is_empty());
    if commands.iter().any(|command| secrets::may_be_in(command)) {
        notes.left_out(setting, secrets::INSTEAD);
        return Ok(Vec::new());
    }
    if commands.iter().any(|command| needs_other_system(command)) {
        notes.left_out(
            setting,
            "They use programs or folders of another system. Write them for Debian or Ubuntu in a NodeProfile",
        );
        return Ok(Vec::new());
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
    let script = commands.join("\n");
    let needs_bash = OF_BASH.iter().any(|sign| script.contains(sign));
    if !needs_bash && !share_a_shell(&commands) {
        return Ok(commands);
    }
    if commands.len() > 1 {
        notes.add(format!("{setting} became one script, so see that it can be run again after a failure"));
    }
    Ok(vec![if needs_bash {
        shlex::try_join(["bash", "-e", "-c", &script]).context(setting.to_owned())?
    } else {
        script
    }])
}

/// The other tools run a list as one script, whereas the agent starts a new `sh` for each command.
fn share_a_shell(commands: &[String]) -> bool {
    commands.iter().enumerate().any(|(index, command)| {
        let later = &commands[index + 1..];
        let is_used_later = |name: &str| {
            later.iter().any(|other| other.contains(&format!("${name}")) || other.contains(&format!("${{{name}")))
        };
        let lasts = |program: &str| match program.split_once('=') {
            Some((variable, _)) => is_used_later(variable),
            None => LASTING.contains(&program) && !later.is_empty(),
        };
        command.split_whitespace().next().is_some_and(|word| ENDS_OF_BLOCKS.contains(&word))
            || simple_commands(command).any(|words| words.first().is_some_and(|program| lasts(program)))
    })
}

/// Whether it runs one of its programs, or its service.
pub fn needs_k3s(command: &str) -> bool {
    simple_commands(command).any(|words| match &words[..] {
        ["systemctl", arguments @ ..] => arguments.iter().any(|argument| OF_K3S.contains(argument)),
        [program, _, ..] => OF_K3S.contains(program),
        _ => false,
    })
}

/// The words of each, from the program's name on.
fn simple_commands(script: &str) -> impl Iterator<Item = Vec<&str>> {
    script.split(['\n', ';', '&', '|', '(', ')']).map(|command| {
        let words =
            command.split_whitespace().skip_while(|word| ["sudo", "then", "else", "do", "nohup"].contains(word));
        words.map(|word| if word.contains('=') { word } else { word.rsplit('/').next().unwrap_or(word) }).collect()
    })
}

fn needs_other_system(command: &str) -> bool {
    let is_of_another = |words: Vec<&str>| words.first().is_some_and(|program| OF_OTHER_SYSTEMS.contains(program));
    command.contains(TRUSTED_ON_SUSE) || simple_commands(command).any(is_of_another)
}

fn restarts(words: &[&str]) -> bool {
    matches!(words, ["reboot" | "shutdown", ..] | ["systemctl", "reboot", ..])
}
