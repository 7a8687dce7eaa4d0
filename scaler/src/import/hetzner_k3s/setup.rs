//! Packages and commands. The file may give them for all pools, and a pool in their place.

use anyhow::Result;

use crate::import::{
    commands,
    draft::{Draft, Size},
    fields::Fields,
    notes::Notes,
};

/// Until 2.3.1. Static servers ran these before k3s was installed, and autoscaled ones afterwards.
const POST_CREATE: &str = "post_create_commands";
const AFTER: &str = "additional_post_k3s_commands";
const COMMANDS: [&str; 3] = [POST_CREATE, "additional_pre_k3s_commands", AFTER];

#[derive(Clone, Default)]
pub struct Setup {
    packages: Vec<String>,
    /// One list for each of [`COMMANDS`].
    commands: [Vec<String>; 3],
}

impl Setup {
    pub fn overridden_by(mut self, fields: &mut Fields) -> Result<Self> {
        if let Some(packages) = fields.texts("additional_packages")? {
            self.packages = packages;
        }
        for (key, commands) in COMMANDS.into_iter().zip(&mut self.commands) {
            if let Some(own) = commands::read(fields, key)? {
                *commands = own;
            }
        }
        Ok(self)
    }

    /// `self` is what the file gives for all pools.
    pub fn add_to(&self, notes: &mut Notes, draft: &mut Draft, pool: &mut Fields) -> Result<()> {
        let mut own = self.clone().overridden_by(pool)?;
        // Whatever their pool says, hetzner-k3s gives autoscaled servers what is meant for all.
        let is_autoscaled = matches!(draft.size, Size::Autoscaled { .. });
        if is_autoscaled {
            own.packages.retain(|package| !self.packages.contains(package));
            own.packages = [self.packages.clone(), own.packages].concat();
        }
        // A snapshot is given by its id, and most are of Debian or Ubuntu.
        let is_snapshot = draft.hetzner.image.as_ref().is_some_and(|image| image.id().is_some());
        let has_apt = draft.has_usual_system() || is_snapshot;
        commands::add_packages(notes, draft, &own.packages, has_apt)?;
        for ((key, list), for_all) in COMMANDS.into_iter().zip(own.commands).zip(&self.commands) {
            if is_autoscaled && !list.starts_with(for_all) {
                let name = &draft.name;
                notes.add(format!("pool {name} gets the {key} for all pools, as today's servers do, and then its own"));
                add_commands(notes, draft, key, for_all.clone())?;
            }
            add_commands(notes, draft, key, list)?;
        }
        Ok(())
    }
}

fn add_commands(notes: &mut Notes, draft: &mut Draft, key: &str, mut list: Vec<String>) -> Result<()> {
    // The agent has set such a server's route by then, and `add` would fail.
    if draft.hetzner.public_ipv4 == Some(false) {
        list.iter_mut().for_each(|line| *line = line.replace("ip route add default", "ip route replace default"));
    }
    let setting = format!("{key} of pool {}", draft.name);
    let mut list = commands::usable(notes, &setting, list)?;
    let profile = &mut draft.profile;
    if key == AFTER {
        profile.after_join.append(&mut list);
    } else if key == POST_CREATE
        && let Some(first) = list.iter().position(|command| commands::needs_k3s(command))
    {
        notes.add(format!("{setting} are in afterJoin from the first that needs k3s"));
        profile.after_join.extend(list.split_off(first));
    }
    profile.before_join.append(&mut list);
    Ok(())
}
