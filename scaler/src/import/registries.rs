//! k3s's `registries.yaml` as a profile's `registries`, without the logins.

use anyhow::{Context, Result};
use muster_shared::resources::{Registries, RegistryConfig, RegistryMirror, RegistryTls};

use super::{
    fields::{COMPUTED, Fields},
    notes::Notes,
    secrets, yaml,
};

pub const PULLS_DIRECTLY: &str =
    "New nodes pull from the registries themselves, until their NodeProfile has registries";
const NO_LOGIN: &str = "New nodes pull without that login until you put it in a Secret, and name that in the \
                        NodeProfile's registries.configs.*.authFrom: see docs/profiles.md";

/// `text` may have [`COMPUTED`] in place of what only Terraform knows.
pub fn read(notes: &mut Notes, setting: &str, text: &str) -> Result<Registries> {
    let mut file = Fields::new(setting, yaml::document(text).with_context(|| setting.to_owned())?)?;
    let (mut mirrors, mut configs) = (file.section("mirrors")?, file.section("configs")?);
    let mut registries = Registries::default();
    for host in mirrors.keys() {
        let (path, mut fields) = (mirrors.path_of(&host), mirrors.section(&host)?);
        let mirror = RegistryMirror { endpoint: fields.one_or_more("endpoint")?, rewrite: fields.labels("rewrite")? };
        let whole = format!("{host} {}", serde_json::to_string(&mirror)?);
        if whole.contains(COMPUTED) {
            notes.left_out(format!("{path}, which is worked out by Terraform"), PULLS_DIRECTLY);
        } else if secrets::has_url_with_login(&whole) {
            notes.left_out(format!("{path}, which has a login in its URL"), PULLS_DIRECTLY);
        } else {
            registries.mirrors.insert(host, mirror);
        }
        notes.all_left_out(fields.unread(), &[]);
    }
    for host in configs.keys() {
        let mut fields = configs.section(&host)?;
        if fields.take("auth").is_some() {
            notes.left_out(fields.path_of("auth"), NO_LOGIN);
        }
        let tls = tls(notes, fields.section("tls")?)?;
        if format!("{host} {}", serde_json::to_string(&tls)?).contains(COMPUTED) {
            notes.left_out(configs.path_of(&host), "Terraform works it out, so new nodes go without");
        } else if tls != RegistryTls::default() {
            registries.configs.insert(host, RegistryConfig { auth_from: None, tls: Some(tls) });
        }
        notes.all_left_out(fields.unread(), &[]);
    }
    if file.take("auths").is_some() {
        notes.left_out(file.path_of("auths"), NO_LOGIN);
    }
    notes.all_left_out(file.unread(), &[]);
    Ok(registries)
}

/// For a profile, which is better without an empty section: that would hide the machine's own file.
pub fn unless_empty(registries: Registries) -> Option<Registries> {
    if registries == Registries::default() { None } else { Some(registries) }
}

fn tls(notes: &mut Notes, mut fields: Fields) -> Result<RegistryTls> {
    let tls = RegistryTls {
        ca_file: fields.text("ca_file")?,
        cert_file: fields.text("cert_file")?,
        key_file: fields.text("key_file")?,
        insecure_skip_verify: fields.boolean("insecure_skip_verify")?,
    };
    if tls.ca_file.is_some() || tls.cert_file.is_some() || tls.key_file.is_some() {
        notes.add(
            "a registry's tls names files: pulls from it fail unless the NodeProfile's files or commands write them",
        );
    }
    notes.all_left_out(fields.unread(), &[]);
    Ok(tls)
}
