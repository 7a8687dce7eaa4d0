//! The pools and profiles that an import has come to, and what it has to say about them.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use muster_shared::{
    keys,
    resources::{API_VERSION, HetznerSettings, NodePool, NodePoolSpec, NodeProfile, NodeProfileSpec},
    values::Count,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::NODE_GROUP;
use crate::files::pool_rules;

const MOST_POOLS: usize = 1000;
/// Where a command or an argument has one of these, a secret may be next to it.
const SECRET_WORDS: [&str; 10] =
    ["token", "secret", "passw", "bearer", "authkey", "auth-key", "auth_key", "apikey", "api_key", "private key"];
/// Hetzner's tokens have 64 letters and digits, and k3s's secrets 32.
const SHORTEST_SECRET: usize = 32;

pub const SYSTEMS: &str = "the agent is known to work on Debian 12 on amd64. It is written for Debian and Ubuntu, \
                           and has not been run on MicroOS, Leap Micro or any other system";

/// What becomes of a pool whose servers another tool has made, and still owns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StaticPools {
    Joined,
    Bought,
}

#[derive(Default)]
pub struct Import {
    pools: Vec<NodePool>,
    profiles: Vec<NodeProfile>,
    pub notes: Vec<String>,
}

/// One pool of the other tool's.
pub struct Draft {
    pub name: String,
    pub size: Size,
    /// Without `min`, `max` and `hetzner`.
    pub spec: NodePoolSpec,
    pub hetzner: HetznerSettings,
    pub profile: NodeProfileSpec,
}

pub enum Size {
    /// `group` is Cluster Autoscaler's name for it.
    Autoscaled {
        min: Count,
        max: Count,
        group: String,
    },
    Static(Count, StaticPools),
}

impl Draft {
    pub fn new(name: &str, size: Size, server_type: &str, location: &str) -> Self {
        let hetzner = HetznerSettings {
            server_types: vec![server_type.to_lowercase()],
            locations: vec![location.to_lowercase()],
            ..HetznerSettings::default()
        };
        Self { name: name.into(), size, spec: NodePoolSpec::default(), hetzner, profile: NodeProfileSpec::default() }
    }
}

impl Import {
    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn left_out(&mut self, paths: Vec<String>) {
        if !paths.is_empty() {
            self.note(format!("not carried over: {}", paths.join(", ")));
        }
    }

    /// Every ticket can read a profile. Commands depend on each other, so it is all of them or none.
    pub fn without_secrets(&mut self, what: &str, lines: Vec<String>) -> Vec<String> {
        if !lines.iter().any(|line| may_hold_secret(line)) {
            return lines;
        }
        self.note(format!("not carried over: {what}, which may hold a secret; docs/profiles.md says where those go"));
        Vec::new()
    }

    pub fn set_k3s_arguments(&mut self, draft: &mut Draft, key: &str, arguments: Vec<String>) {
        let arguments = self.without_secrets(&format!("the {key} list of pool {}", draft.name), arguments);
        if !arguments.is_empty() {
            draft.profile.k3s_config.insert(format!("{key}+"), arguments.into());
        }
    }

    pub fn add(&mut self, Draft { name: own_name, size, mut spec, hetzner, profile }: Draft) -> Result<()> {
        ensure!(self.pools.len() < MOST_POOLS, "it has more than {MOST_POOLS} pools: import them in parts");
        let name = host_label(&own_name);
        ensure!(self.pools.iter().all(|pool| pool.name_any() != name), "two pools would be named {name}: rename one");
        if name != own_name {
            self.note(format!("pool {own_name} is named {name}, since the name becomes part of host names"));
        }
        match size {
            Size::Autoscaled { min, max, group } => {
                // Cluster Autoscaler assumes this label, so pods may select it. `muster adopt` finds the pool by it.
                spec.node.labels.extend(keys::is_label_value(&group).then(|| (NODE_GROUP.into(), group)));
                if min.0 > 0 {
                    self.note(format!(
                        "pool {name} buys up to its min of {} at once: adopt its servers before the scaler runs",
                        min.0
                    ));
                }
                (spec.min, spec.max, spec.hetzner) = (min, Some(max), Some(hetzner));
            }
            Size::Static(count, StaticPools::Bought) => {
                (spec.min, spec.max, spec.hetzner) = (count, Some(count), Some(hetzner));
            }
            Size::Static(..) => self.note(format!(
                "pool {name} is static, so it buys nothing: join its servers with `muster invite`, \
                 or give --buy-static to have Muster buy new ones"
            )),
        }
        if let Some(image) = spec.hetzner.as_ref().and_then(|hetzner| hetzner.image.as_ref())
            && !["debian-", "ubuntu-"].iter().any(|system| image.0.starts_with(system))
        {
            self.note(format!("check what system the image {image} has: {SYSTEMS}"));
        }
        if profile != NodeProfileSpec::default() {
            spec.node.profile.clone_from(&name);
            self.profiles.push(NodeProfile::new(&name, profile));
        }
        let pool = NodePool::new(&name, spec);
        pool_rules::check(&pool).with_context(|| format!("pool {own_name}"))?;
        self.pools.push(pool);
        Ok(())
    }

    /// Profiles come first, so that no pool is ever without its own.
    pub fn to_yaml(&self) -> Result<String> {
        ensure!(!self.pools.is_empty(), "it has no worker pool");
        let profiles = self.profiles.iter().map(|it| document("NodeProfile", &it.name_any(), &it.spec));
        profiles.chain(self.pools.iter().map(|it| document("NodePool", &it.name_any(), &it.spec))).collect()
    }
}

fn document<S: Serialize + Default>(kind: &str, name: &str, spec: &S) -> Result<String> {
    let mut spec = serde_json::to_value(spec)?;
    drop_defaults(&mut spec, &serde_json::to_value(S::default())?);
    let object = json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec});
    Ok(format!("---\n{}", serde_saphyr::to_string(&object)?))
}

fn drop_defaults(value: &mut Value, default: &Value) {
    if let Value::Object(fields) = value {
        fields.retain(|key, field| default.get(key) != Some(field));
        fields.iter_mut().for_each(|(key, field)| drop_defaults(field, &default[key]));
    }
}

fn host_label(name: &str) -> String {
    let plain = name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    plain.take(pool_rules::LONGEST_NAME).collect::<String>().trim_matches('-').into()
}

fn may_hold_secret(line: &str) -> bool {
    let line = line.to_lowercase();
    let has_login = |url: &str| url.split(['/', ' ']).next().is_some_and(|authority| authority.contains('@'));
    SECRET_WORDS.iter().any(|word| line.contains(word))
        || line.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word.len() >= SHORTEST_SECRET)
        || line.split("://").skip(1).any(has_login)
}
