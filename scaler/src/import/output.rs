//! The pools and profiles that an import has come to, and what it has to say about them.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use muster_shared::{
    keys,
    keys::NODE_GROUP,
    resources::{API_VERSION, NodePool, NodePoolSpec, NodeProfile, NodeProfileSpec},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    draft::{Draft, SYSTEMS, Size, StaticPools, host_label, is_debian_or_ubuntu},
    kubelet,
    notes::Notes,
};
use crate::files::pool_rules;

const MOST_POOLS: usize = 1000;
const MOST_FIREWALLS: usize = 5;

#[derive(Default)]
pub struct Import {
    pools: Vec<NodePool>,
    profiles: Vec<NodeProfile>,
    pub notes: Notes,
}

impl Import {
    pub fn add(&mut self, mut draft: Draft) -> Result<()> {
        ensure!(self.pools.len() < MOST_POOLS, "it has more than {MOST_POOLS} pools: import them in parts");
        let name = self.name_for(&draft)?;
        let title = format!("pool {}", draft.name);
        kubelet::distribute(&mut self.notes, &mut draft).with_context(|| title.clone())?;
        if draft.buys() {
            check_servers(&mut self.notes, &mut draft).with_context(|| title.clone())?;
        }
        let Draft { size, mut spec, hetzner, profile, .. } = draft;
        match size {
            Size::Autoscaled { min, max, group } => {
                // Cluster Autoscaler assumes this label, so pods may select it. `muster adopt` finds the pool by it.
                if keys::is_label_value(&group) {
                    spec.node.labels.insert(NODE_GROUP.into(), group);
                } else {
                    self.notes.add(format!("pool {name} has no label {NODE_GROUP}: its name is no valid value"));
                }
                if min.0 > 0 {
                    self.notes.add(format!(
                        "pool {name} buys up to its min of {} at once: adopt its servers before the scaler runs",
                        min.0
                    ));
                }
                spec = NodePoolSpec { min, max: Some(max), hetzner: Some(hetzner), ..spec };
            }
            Size::Static(count, StaticPools::Bought) => {
                spec = NodePoolSpec { min: count, max: Some(count), hetzner: Some(hetzner), ..spec };
            }
            Size::Static(_, StaticPools::Joined) => self.notes.add(format!(
                "pool {name} is static, so it buys nothing: join its servers with `muster invite`, \
                 or give --buy-static to have Muster buy new ones"
            )),
        }
        if profile != NodeProfileSpec::default() {
            spec.node.profile.clone_from(&name);
            self.profiles.push(NodeProfile::new(&name, profile));
        }
        let pool = NodePool::new(&name, spec);
        pool_rules::check(&pool).context(title)?;
        self.pools.push(pool);
        Ok(())
    }

    /// For one that needs neither a profile nor anything of Hetzner.
    pub fn add_pool(&mut self, pool: NodePool) -> Result<()> {
        let name = pool.name_any();
        ensure!(self.pools.len() < MOST_POOLS, "it has more than {MOST_POOLS} pools: import them in parts");
        ensure!(
            self.pools.iter().all(|it| it.name_any() != name),
            "two pools would be named {name}: import them in parts"
        );
        pool_rules::check(&pool).with_context(|| format!("pool {name}"))?;
        self.pools.push(pool);
        Ok(())
    }

    fn name_for(&mut self, draft: &Draft) -> Result<String> {
        let is_taken = |name: &str| self.pools.iter().any(|pool| pool.name_any() == name);
        let mut name = host_label(&draft.name);
        let mut reason = "the name becomes part of host names";
        // kube-hetzner lets a static pool have the name of an autoscaled one.
        if is_taken(&name) && matches!(draft.size, Size::Static(..)) {
            name = host_label(&format!("{name}-static"));
            reason = "another pool has its name";
        }
        ensure!(!is_taken(&name), "two pools would be named {name}: rename one");
        if name != draft.name {
            self.notes.add(format!("pool {} is named {name}, since {reason}", draft.name));
        }
        Ok(name)
    }

    /// Profiles come first, so that no pool is ever without its own.
    pub fn to_yaml(&self) -> Result<String> {
        ensure!(!self.pools.is_empty(), "it has no worker pool, so there is nothing to import");
        let profiles = self.profiles.iter().map(|it| document("NodeProfile", &it.name_any(), &it.spec));
        profiles.chain(self.pools.iter().map(|it| document("NodePool", &it.name_any(), &it.spec))).collect()
    }
}

fn check_servers(notes: &mut Notes, draft: &mut Draft) -> Result<()> {
    let (hetzner, members) = (&mut draft.hetzner, &draft.spec.members);
    let is_name = |text: &String| keys::is_host_label(text);
    let mut types = hetzner.server_types.iter().chain(members.iter().flat_map(|member| &member.server_type));
    let mut locations = hetzner.locations.iter().chain(members.iter().flat_map(|member| &member.location));
    ensure!(types.all(is_name), "its server type is not a name such as cx23: if it is a placeholder, fill it in");
    ensure!(locations.all(is_name), "its location is not a name such as fsn1: if it is a placeholder, fill it in");

    // Hetzner's firewalls filter the public interface alone.
    if hetzner.public_ipv4 == Some(false) && hetzner.public_ipv6 == Some(false) {
        hetzner.firewalls = Some(Vec::new());
        notes.add("servers without a public address get no firewall, and need a NAT route: see docs/recipes.md");
    }
    let firewalls = hetzner.firewalls.as_deref().unwrap_or_default();
    ensure!(firewalls.len() <= MOST_FIREWALLS, "it has more than the {MOST_FIREWALLS} firewalls that Hetzner allows");

    let named = [
        ("network", hetzner.network.as_slice()),
        ("image", hetzner.image.as_slice()),
        ("firewalls", firewalls),
        ("sshKeys", hetzner.ssh_keys.as_deref().unwrap_or_default()),
    ];
    for (field, names) in named {
        if names.iter().any(|name| name.0.contains(['$', '{', '<'])) {
            notes.add(format!("hetzner.{field} looks like a placeholder: nothing is bought until you fill it in"));
        }
    }
    if let Some(image) = &hetzner.image
        && !is_debian_or_ubuntu(&image.0)
    {
        notes.add(format!(
            "check what system the image {image} has, and that it starts without the other tool's cloud-init: {SYSTEMS}"
        ));
    }
    Ok(())
}

pub fn document<S: Serialize + Default>(kind: &str, name: &str, spec: &S) -> Result<String> {
    let mut spec = serde_json::to_value(spec)?;
    drop_defaults(&mut spec, &serde_json::to_value(S::default())?);
    let object = json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec});
    // A command is easier to check on one line.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: 1 << 20 };
    Ok(format!("---\n{}", serde_saphyr::to_string_with_options(&object, options)?))
}

fn drop_defaults(value: &mut Value, default: &Value) {
    if let Value::Object(fields) = value {
        fields.retain(|key, field| default.get(key) != Some(field));
        fields.iter_mut().for_each(|(key, field)| drop_defaults(field, &default[key]));
    }
}
