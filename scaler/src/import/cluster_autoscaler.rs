//! Cluster Autoscaler's flags and variables for Hetzner.

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Container;
use muster_shared::{
    resources::ScaleDown,
    values::{Count, NameOrId, Share},
};
use serde_json::{Map, Value};

use super::{
    draft::{Draft, Import, Size},
    fields::Fields,
    variables::Variables,
};

/// These say how the process runs, not how it scales.
const PLUMBING: [&str; 7] =
    ["cloud-provider", "v", "stderrthreshold", "logtostderr", "namespace", "address", "kubeconfig"];
const SHARED: [&str; 8] = [
    "HCLOUD_IMAGE",
    "HCLOUD_NETWORK",
    "HCLOUD_FIREWALL",
    "HCLOUD_SSH_KEY",
    "HCLOUD_PUBLIC_IPV4",
    "HCLOUD_PUBLIC_IPV6",
    "HCLOUD_CLOUD_INIT",
    "HCLOUD_SERVER_CREATION_TIMEOUT",
];
const NO_CLOUD_INIT: &str = "not carried over: cloud-init, which holds the join token. The agent installs k3s; put any \
                             other step in a NodeProfile, and any --node-label or --node-taint in the pool";

pub fn import(variables: &Variables) -> Result<Import> {
    let mut import = Import::default();
    let (groups, others): (Vec<_>, Vec<_>) =
        flags(variables.container).into_iter().partition(|(name, _)| name == "--nodes");
    ensure!(!groups.is_empty(), "it has no --nodes flag, so it names no pool");
    let mut flags = Fields::new("", others.into_iter().map(|(name, value)| (name, Value::from(value))).collect())?;
    let provider = flags.text("--cloud-provider")?;
    ensure!(provider.is_none_or(|it| it.eq_ignore_ascii_case("hetzner")), "its --cloud-provider is not hetzner");
    PLUMBING.iter().for_each(|name| flags.ignore(&[&format!("--{name}")]));
    let scale_down = scale_down(&mut flags)?;

    let mut shared = Map::new();
    for name in SHARED {
        match variables.get(name) {
            Ok(value) => shared.extend(value.map(|value| (name.into(), value.into()))),
            Err(error) => import.note(format!("{error:#}")),
        }
    }
    for (store, _) in variables.whole().filter(|(store, _)| !variables.stores.contains_key(store)) {
        import.note(format!("cannot read what envFrom sets: {}", store.missing()));
    }
    let mut shared = Fields::new("", shared.into())?;
    let json = variables.cluster_config()?.map(|json| serde_json::from_slice::<Value>(&json)).transpose();
    let json = json.map_err(|error| anyhow!("the cluster config is not JSON, at line {}", error.line()))?;
    // The older variable counts only without a cluster config.
    let old_image = shared.text("HCLOUD_IMAGE")?.filter(|_| json.is_none());
    let mut config = Fields::new("", json.unwrap_or_default())?;
    let (images, subnet) = (config.take("imagesForArch"), config.text("defaultSubnetIPRange")?);
    let mut configs = config.section("nodeConfigs")?;
    let (network, firewall) = (shared.text("HCLOUD_NETWORK")?, shared.text("HCLOUD_FIREWALL")?);
    let (ipv4, ipv6) = (shared.switch("HCLOUD_PUBLIC_IPV4")?, shared.switch("HCLOUD_PUBLIC_IPV6")?);
    let ssh_key = shared.text("HCLOUD_SSH_KEY")?;
    if shared.take("HCLOUD_CLOUD_INIT").is_some() {
        import.note(NO_CLOUD_INIT);
    }

    for (number, (_, group)) in (1..).zip(groups) {
        let mut draft =
            draft(&group).with_context(|| format!("--nodes flag {number} is not min:max:type:location:name"))?;
        let mut own = configs.section(&draft.name)?;
        let is_arm = draft.hetzner.server_types.iter().any(|server_type| server_type.starts_with("cax"));
        let arch = if is_arm { "arm64" } else { "amd64" };
        let for_all = Fields::new("imagesForArch", images.clone().unwrap_or_default())?.text(arch)?;
        let (hetzner, node) = (&mut draft.hetzner, &mut draft.spec.node);
        hetzner.image = own.section("imagesForArch")?.text(arch)?.or(for_all).or(old_image.clone()).map(NameOrId);
        hetzner.network = network.clone().map(NameOrId);
        hetzner.subnet = own.text("subnetIPRange")?.or(subnet.clone());
        hetzner.ssh_keys = ssh_key.clone().map(|key| vec![NameOrId(key)]);
        let firewalls = firewall.iter().cloned().chain(own.texts("firewalls")?.into_iter().flatten());
        hetzner.firewalls = Some(firewalls.map(NameOrId).collect::<Vec<_>>()).filter(|all| !all.is_empty());
        (hetzner.public_ipv4, hetzner.public_ipv6) = (ipv4.filter(|on| !on), ipv6.filter(|on| !on));
        hetzner.labels = own.labels("serverLabels")?;
        hetzner.spread = own.text("placementGroup")?.is_some();
        (node.labels, node.taints) = (own.labels("labels")?, own.taints("taints")?);
        draft.spec.scale_down = scale_down;
        if hetzner.spread {
            import.note(format!("pool {} gets placement groups of its own, in place of the named one", draft.name));
        }
        if own.take("cloudInit").is_some() {
            import.note(NO_CLOUD_INIT);
        }
        import.left_out(own.rest());
        import.add(draft)?;
    }
    import.left_out([configs.rest(), config.rest(), shared.rest(), flags.rest()].concat());
    Ok(import)
}

fn draft(group: &str) -> Option<Draft> {
    let [min, max, server_type, location, name] = group.trim().splitn(5, ':').collect::<Vec<_>>().try_into().ok()?;
    let size = Size::Autoscaled { min: min.parse().ok()?, max: max.parse().ok()?, group: name.into() };
    [server_type, location, name].iter().all(|it| !it.is_empty()).then(|| Draft::new(name, size, server_type, location))
}

fn scale_down(flags: &mut Fields) -> Result<ScaleDown> {
    let mut rules = ScaleDown::default();
    if let Some(text) = flags.text("--scale-down-unneeded-time")? {
        let period = text.parse().ok().filter(|period: &muster_shared::values::Period| period.0.subsec_nanos() == 0);
        rules.idle_for = period.context("--scale-down-unneeded-time is not a duration such as 10m")?;
    }
    if flags.switch("--scale-down-enabled")? == Some(false) {
        rules.max_at_once = Share::Machines(Count(0));
    }
    Ok(rules)
}

/// Each flag with its value, whether `=` or a space is between them, and also within a shell's `-c`.
fn flags(container: &Container) -> Vec<(String, String)> {
    let arguments = container.command.iter().chain(&container.args).flatten();
    let mut words = arguments.flat_map(|it| shlex::split(it).unwrap_or_else(|| vec![it.clone()])).peekable();
    let mut flags = Vec::new();
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--") else { continue };
        flags.push(match flag.split_once('=') {
            Some((name, value)) => (format!("--{name}"), value.into()),
            None => (word.clone(), words.next_if(|next| !next.starts_with('-')).unwrap_or_else(|| "true".into())),
        });
    }
    flags
}
