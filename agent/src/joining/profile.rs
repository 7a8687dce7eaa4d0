//! The NodeProfile's files, registries and extra k3s configuration.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use muster_shared::resources::{DEFAULT_PROFILE, NodeProfile, NodeProfileSpec, ProfileFile, Registries, SecretName};
use serde_json::json;

use crate::{
    cluster::Cluster,
    error::Refusal,
    host::Host,
    k3s::{self, Config},
    managed_files,
};

pub async fn fetch(cluster: &Cluster, name: &str) -> Result<NodeProfileSpec> {
    let found = cluster.api::<NodeProfile>().get_opt(name).await;
    let spec = match found.with_context(|| format!("reading NodeProfile {name}"))? {
        Some(profile) => profile.spec,
        None if name == DEFAULT_PROFILE => NodeProfileSpec::default(),
        None => bail!(Refusal(format!("there is no NodeProfile {name}: create it, or change the pool's node.profile"))),
    };
    if let Some(fault) = spec.fault() {
        bail!(Refusal(format!("NodeProfile {name}: {fault}")));
    }
    Ok(spec)
}

pub async fn apply(host: &Host, cluster: &Cluster, profile: &NodeProfileSpec) -> Result<()> {
    for file in &profile.files {
        write_file(host, cluster, file).await?;
    }
    let mut config = profile.k3s_config.clone();
    for (_, arguments) in config.iter_mut().filter(|(key, _)| key.trim_end_matches('+') == "kubelet-arg") {
        *arguments = k3s::entries(arguments).into_iter().map(with_value).collect();
    }
    if let Some(registries) = &profile.registries {
        let text = k3s::to_yaml(&registries_config(cluster, registries).await?);
        managed_files::write(host, k3s::REGISTRIES, text.as_bytes(), 0o600)?;
        config.insert("private-registry".into(), k3s::REGISTRIES.into());
    }
    if config.is_empty() {
        return host.remove(k3s::PROFILE_DROP_IN);
    }
    managed_files::write(host, k3s::PROFILE_DROP_IN, k3s::to_yaml(&config).as_bytes(), 0o644).map(drop)
}

/// k3s drops the argument that follows one without a value. Only a file of settings may be given in two entries.
fn with_value(argument: String) -> String {
    let is_of_a_file =
        argument.starts_with('/') || ["config", "config-dir"].contains(&argument.trim_start_matches('-'));
    if is_of_a_file || argument.contains('=') { argument } else { format!("{argument}=true") }
}

async fn write_file(host: &Host, cluster: &Cluster, file: &ProfileFile) -> Result<()> {
    let path = &file.path;
    let (bytes, default_mode) = match &file.content_from {
        Some(source) => (secret_value(cluster, &source.secret, &source.key).await?, 0o600),
        None => (file.content.clone().unwrap_or_default().into_bytes(), 0o644),
    };
    let mode = match &file.mode {
        Some(octal) => u32::from_str_radix(octal, 8).with_context(|| format!("the mode of {path} is not octal"))?,
        None => default_mode,
    };
    let is_theirs = path.starts_with(&format!("{}/", k3s::CONFIG_FOLDER)) && !managed_files::is_managed(host, path)?;
    if is_theirs && host.read(path)?.is_some_and(|present| present != bytes) {
        bail!(Refusal(format!(
            "the profile would replace this machine's own {path}: remove that file, or use the profile's k3sConfig or registries"
        )));
    }
    managed_files::write(host, path, &bytes, mode).map(drop)
}

async fn registries_config(cluster: &Cluster, registries: &Registries) -> Result<Config> {
    let mut configs = serde_json::Map::new();
    for (registry, config) in &registries.configs {
        let mut entry = serde_json::Map::new();
        if let Some(tls) = &config.tls {
            entry.insert("tls".into(), json!(tls));
        }
        if let Some(secret) = &config.auth_from {
            let username = secret_line(cluster, secret, "username").await?;
            let password = secret_line(cluster, secret, "password").await?;
            entry.insert("auth".into(), json!({"username": username, "password": password}));
        }
        configs.insert(registry.clone(), entry.into());
    }
    Ok(Config::from([("mirrors".into(), json!(registries.mirrors)), ("configs".into(), configs.into())]))
}

/// A Secret made from a file usually ends in a newline that is no part of the password.
async fn secret_line(cluster: &Cluster, secret: &SecretName, key: &str) -> Result<String> {
    let bytes = secret_value(cluster, secret, key).await?;
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).to_owned())
}

async fn secret_value(cluster: &Cluster, SecretName { namespace, name }: &SecretName, key: &str) -> Result<Vec<u8>> {
    let secret = Api::<Secret>::namespaced(cluster.client.clone(), namespace).get(name).await.with_context(|| {
        format!("reading Secret {namespace}/{name}, which the group system:bootstrappers:muster:<pool> must be allowed to get")
    })?;
    let value = secret.data.unwrap_or_default().remove(key);
    Ok(value.with_context(|| format!("Secret {namespace}/{name} has no key {key}"))?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_gets_a_value_and_a_file_in_two_entries_does_not() {
        let given = ["serialize-image-pulls", "max-pods=50", "--config", "/etc/kubelet.yaml"];
        let expected = ["serialize-image-pulls=true", "max-pods=50", "--config", "/etc/kubelet.yaml"];
        assert_eq!(given.map(|argument| with_value(argument.into())), expected);
    }
}
