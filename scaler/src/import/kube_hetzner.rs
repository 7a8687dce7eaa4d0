//! The `kube.tf` of the kube-hetzner Terraform module.

use anyhow::{Context, Result};
use muster_shared::{
    resources::{Taint, TaintEffect},
    values::{Count, NameOrId},
};

use super::{
    draft::{Draft, Import, SYSTEMS, Size, StaticPools},
    fields::Fields,
    terraform,
};

const AUTOSCALED: &str = "autoscaler_nodepools";
const STATIC: &str = "agent_nodepools";
/// What concerns the control plane or Terraform itself.
const NOT_OF_WORKERS: [&str; 8] = [
    "source",
    "version",
    "providers",
    "hcloud_token",
    "ssh_private_key",
    "ssh_public_key",
    "network_region",
    "control_plane_nodepools",
];

pub fn import(text: &str, statics: StaticPools) -> Result<Import> {
    let mut import = Import::default();
    let mut module = Fields::new("", terraform::module_arguments(text, &[AUTOSCALED, STATIC])?)?;
    import.note(format!("the pools take the scaler's default image in place of kube-hetzner's snapshots: {SYSTEMS}"));
    let cluster = module.text("cluster_name")?.unwrap_or("k3s".into());
    let is_prefixed = module.switch("use_cluster_name_in_node_name")?.unwrap_or(true);
    // These two usually name other resources. The module names its own network and firewall after the cluster.
    let network = match module.texts("existing_network_id") {
        Ok(ids) => Some(ids.and_then(|ids| ids.into_iter().next()).unwrap_or(cluster.clone())),
        Err(error) => {
            import.note(format!("not carried over: {error}"));
            None
        }
    };
    let ssh_key = module.text("hcloud_ssh_key_id").unwrap_or_else(|error| {
        import.note(format!("not carried over: {error}"));
        None
    });
    let cilium = (module.text("cni_plugin")?.as_deref() == Some("cilium")).then(|| Taint {
        key: "node.cilium.io/agent-not-ready".into(),
        value: String::new(),
        effect: TaintEffect::NoExecute,
    });
    let (labels, taints) = (module.labels("autoscaler_labels")?, module.taints("autoscaler_taints")?);
    let addresses = public_addresses(&mut module, "autoscaler_")?;

    let mut drafts = Vec::new();
    for mut pool in module.sections(AUTOSCALED)? {
        let name = pool.required("name")?;
        let group = if is_prefixed { format!("{cluster}-{name}") } else { name.clone() };
        let max = pool.count("max_nodes")?.with_context(|| format!("{} is missing", pool.path_of("max_nodes")))?;
        let size = Size::Autoscaled { min: pool.count("min_nodes")?.unwrap_or_default(), max, group };
        let mut draft = draft(&mut import, &mut pool, &name, size)?;
        draft.spec.node = draft.spec.node.with(&labels, &taints);
        draft.hetzner.labels = pool.labels("server_labels")?;
        [draft.hetzner.public_ipv4, draft.hetzner.public_ipv6] = addresses;
        drafts.push((draft, pool));
    }
    for mut pool in module.sections(STATIC)? {
        let name = pool.required("name")?;
        let nodes = pool.take("nodes").map(|nodes| Fields::new(pool.path_of("nodes"), nodes)).transpose()?;
        let count = pool.count("count")?.unwrap_or_default();
        let count = nodes.as_ref().map_or(count, |nodes| Count(nodes.size().try_into().unwrap_or(u32::MAX)));
        import.left_out(nodes.map(Fields::rest).unwrap_or_default());
        let mut draft = draft(&mut import, &mut pool, &name, Size::Static(count, statics))?;
        draft.hetzner.labels = pool.labels("hcloud_labels")?;
        [draft.hetzner.public_ipv4, draft.hetzner.public_ipv6] = public_addresses(&mut pool, "")?;
        drafts.push((draft, pool));
    }
    for (mut draft, pool) in drafts {
        draft.hetzner.network = network.clone().map(NameOrId);
        draft.hetzner.firewalls = Some(vec![NameOrId(cluster.clone())]);
        draft.hetzner.ssh_keys = ssh_key.clone().map(|key| vec![NameOrId(key)]);
        draft.spec.node.startup_taints.extend(cilium.clone());
        import.left_out(pool.rest());
        import.add(draft)?;
    }
    module.ignore(&NOT_OF_WORKERS);
    import.left_out(module.rest());
    Ok(import)
}

/// What both kinds of pool have.
fn draft(import: &mut Import, pool: &mut Fields, name: &str, size: Size) -> Result<Draft> {
    let mut draft = Draft::new(name, size, &pool.required("server_type")?, &pool.required("location")?);
    (draft.spec.node.labels, draft.spec.node.taints) = (pool.labels("labels")?, pool.taints("taints")?);
    draft.hetzner.subnet = pool.text("subnet_ip_range")?;
    draft.hetzner.spread = pool.take("placement_group").is_some();
    import.set_k3s_arguments(&mut draft, "kubelet-arg", pool.texts("kubelet_args")?.unwrap_or_default());
    Ok(draft)
}

/// `Some(false)` for an address that is turned off. Version 2 of the module says `disable`, and version 3 `enable`.
fn public_addresses(fields: &mut Fields, prefix: &str) -> Result<[Option<bool>; 2]> {
    let mut read = |family: &str| {
        let disabled = fields.switch(&format!("{prefix}disable_{family}"))?;
        let enabled = fields.switch(&format!("{prefix}enable_public_{family}"))?;
        anyhow::Ok((disabled == Some(true) || enabled == Some(false)).then_some(false))
    };
    Ok([read("ipv4")?, read("ipv6")?])
}
