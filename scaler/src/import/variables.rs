//! What Cluster Autoscaler's container finds in its environment, wherever that is kept.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Container, EnvVar, Secret, Volume};

/// A Secret or ConfigMap in the Deployment's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    Secret(String),
    ConfigMap(String),
}

pub type Contents = BTreeMap<String, String>;

pub fn of_secret(secret: Secret) -> Contents {
    let data = secret.data.into_iter().flatten().map(|(key, bytes)| (key, String::from_utf8_lossy(&bytes.0).into()));
    data.chain(secret.string_data.into_iter().flatten()).collect()
}

pub fn of_config_map(map: ConfigMap) -> Contents {
    map.data.unwrap_or_default()
}

pub struct Variables<'d> {
    pub container: &'d Container,
    pub volumes: &'d [Volume],
    pub stores: BTreeMap<Store, Contents>,
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Secret(name) => write!(f, "Secret {name}"),
            Self::ConfigMap(name) => write!(f, "ConfigMap {name}"),
        }
    }
}

impl Store {
    pub fn missing(&self) -> anyhow::Error {
        anyhow!("it is in the {self}, which is not at hand: add that with -f, or import from the live cluster")
    }
}

impl Variables<'_> {
    /// Every store that the container draws on, but for one that only gives it the token.
    pub fn sources(&self) -> Vec<Store> {
        let variables = self.container.env.iter().flatten().filter(|variable| variable.name != "HCLOUD_TOKEN");
        let keyed = variables.filter_map(|variable| Some(self.reference(&variable.name)?.0));
        keyed.chain(self.env_from().map(|(store, _)| store)).chain(self.volumes.iter().filter_map(store_of)).collect()
    }

    /// Those of `envFrom`, with their prefixes.
    pub fn env_from(&self) -> impl DoubleEndedIterator<Item = (Store, &str)> {
        self.container.env_from.iter().flatten().filter_map(|source| {
            let secret = source.secret_ref.as_ref().map(|it| Store::Secret(it.name.clone()));
            let store = secret.or_else(|| Some(Store::ConfigMap(source.config_map_ref.as_ref()?.name.clone())))?;
            Some((store, source.prefix.as_deref().unwrap_or_default()))
        })
    }

    fn reference(&self, name: &str) -> Option<(Store, &str)> {
        let source = self.own(name)?.value_from.as_ref()?;
        if let Some(secret) = &source.secret_key_ref {
            return Some((Store::Secret(secret.name.clone()), &secret.key));
        }
        let map = source.config_map_key_ref.as_ref()?;
        Some((Store::ConfigMap(map.name.clone()), &map.key))
    }

    fn own(&self, name: &str) -> Option<&EnvVar> {
        self.container.env.iter().flatten().rfind(|variable| variable.name == name)
    }

    fn entry(&self, store: &Store, key: &str) -> Result<Option<String>> {
        Ok(self.stores.get(store).ok_or_else(|| store.missing())?.get(key).cloned())
    }

    pub fn get(&self, name: &str) -> Result<Option<String>> {
        let own = self.own(name);
        let value = match (self.reference(name), own) {
            (Some((store, key)), _) => {
                let value = self.entry(&store, key).with_context(|| format!("cannot read {name}"))?;
                let is_fine = value.is_some() || own.is_some_and(is_optional);
                ensure!(is_fine, "cannot read {name}: the {store} has no key {key}");
                value
            }
            (None, Some(variable)) => variable.value.clone(),
            (None, None) => (self.env_from().rev())
                .find_map(|(store, prefix)| self.stores.get(&store)?.get(name.strip_prefix(prefix)?).cloned()),
        };
        Ok(value.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    pub fn names(&self) -> BTreeSet<String> {
        let mut names: BTreeSet<_> = self.container.env.iter().flatten().map(|it| it.name.clone()).collect();
        for (store, prefix) in self.env_from() {
            names.extend(self.stores.get(&store).into_iter().flatten().map(|(key, _)| format!("{prefix}{key}")));
        }
        names
    }

    /// With each `$(NAME)` replaced, as the kubelet does it in a container's command.
    pub fn expand(&self, argument: &str) -> Result<String> {
        let mut expanded = argument.to_owned();
        for name in argument.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)) {
            if name != "HCLOUD_TOKEN"
                && let Some(value) = self.get(name)?
            {
                expanded = expanded.replacen(&format!("$({name})"), &value, 1);
            }
        }
        Ok(expanded)
    }

    /// The JSON of `HCLOUD_CLUSTER_CONFIG`, or else of the file that `HCLOUD_CLUSTER_CONFIG_FILE` names.
    pub fn cluster_config(&self) -> Result<Option<Vec<u8>>> {
        if let Some(encoded) = self.get("HCLOUD_CLUSTER_CONFIG")? {
            let decoded = BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>());
            return decoded.map(Some).map_err(|_| anyhow!("HCLOUD_CLUSTER_CONFIG is not base64"));
        }
        let Some(path) = self.get("HCLOUD_CLUSTER_CONFIG_FILE")? else { return Ok(None) };
        let text = self.mounted(Path::new(&path)).context("no Secret or ConfigMap is mounted there");
        let text = text.and_then(|(store, key)| self.entry(&store, &key)?.context("its volume has no such file"));
        Ok(Some(text.context("cannot read HCLOUD_CLUSTER_CONFIG_FILE")?.into_bytes()))
    }

    fn mounted(&self, path: &Path) -> Option<(Store, String)> {
        let mounts = self.container.volume_mounts.iter().flatten().filter(|mount| path.starts_with(&mount.mount_path));
        let mount = mounts.max_by_key(|mount| mount.mount_path.len())?;
        let volume = self.volumes.iter().find(|volume| volume.name == mount.name)?;
        let file = mount.sub_path.as_deref().or(path.strip_prefix(&mount.mount_path).ok()?.to_str())?;
        let items =
            volume.secret.iter().flat_map(|it| &it.items).chain(volume.config_map.iter().flat_map(|it| &it.items));
        let key = items.flatten().find(|item| item.path == file).map_or(file, |item| &item.key);
        Some((store_of(volume)?, key.into()))
    }
}

fn store_of(volume: &Volume) -> Option<Store> {
    let secret = volume.secret.as_ref().and_then(|it| it.secret_name.clone()).map(Store::Secret);
    secret.or_else(|| Some(Store::ConfigMap(volume.config_map.as_ref()?.name.clone())))
}

fn is_optional(variable: &EnvVar) -> bool {
    let Some(source) = &variable.value_from else { return false };
    let of_secret = source.secret_key_ref.as_ref().and_then(|it| it.optional);
    of_secret.or(source.config_map_key_ref.as_ref().and_then(|it| it.optional)) == Some(true)
}
