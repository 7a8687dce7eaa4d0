//! What the module's arguments say for all pools.

use anyhow::{Result, ensure};
use muster_shared::{
    keys,
    resources::{HetznerSettings, Labels, NodeProfileSpec, Registries, Taint},
    values::NameOrId,
};
use serde_json::Value;

use super::version::Version;
use crate::import::{
    cloud_init::NO_UPGRADE_PLAN,
    commands,
    fields::{self, Fields, KNOWN_PARTS},
    flags, k3s,
    notes::Notes,
    registries,
    scale_down::ScaleDownFlags,
};

pub const DEFAULT_NETWORK: &str = "Until then the pools take the scaler's default network, which is the k3s server's";
pub const NO_ARGUMENTS: &str = "Until then new nodes go without, and node.reserved may be too low";
pub const GO_WITHOUT: &str = "Until then new nodes go without";
const MIRRORED_BY_DEFAULT: [&str; 4] = ["docker.io", "registry.k8s.io", "ghcr.io", "quay.io"];

pub struct Cluster {
    pub version: Version,
    /// What begins Cluster Autoscaler's names for the pools.
    pub prefix: String,
    pub hetzner: HetznerSettings,
    pub has_placement_groups: bool,
    pub has_cilium: bool,
    pub labels: Labels,
    pub profile: NodeProfileSpec,
    /// Settings of k3s, each under its argument's name. The later override the earlier.
    pub k3s_configs: Vec<(&'static str, Value)>,
    pub kubelet_config: Option<(&'static str, String)>,
    pub global_kubelet_args: Vec<String>,
    pub agent_kubelet_args: Vec<String>,
    pub autoscaler: Autoscaler,
}

/// For autoscaled pools alone.
pub struct Autoscaler {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub addresses: [Option<bool>; 2],
    pub kubelet_args: Vec<String>,
    pub scale_down: ScaleDownFlags,
}

impl Cluster {
    pub fn read(notes: &mut Notes, module: &mut Fields) -> Result<Self> {
        let distribution = module.text("kubernetes_distribution")?;
        ensure!(
            distribution.is_none_or(|it| it == "k3s"),
            "kubernetes_distribution is not k3s, and Muster joins no other"
        );
        let version = Version::read(notes, module)?;
        let name = module.non_empty_text("cluster_name")?.unwrap_or("k3s".into());
        let is_prefixed = module.boolean("use_cluster_name_in_node_name")?.unwrap_or(true);

        let mut labels = Labels::new();
        if is_on(notes, module, "exclude_agents_from_external_load_balancers")? {
            labels.insert(keys::NO_LOAD_BALANCERS.into(), "true".into());
        }
        let key = module.spelling(&["automatically_upgrade_kubernetes", "automatically_upgrade_k3s"]);
        if !matches!(module.boolean(key), Ok(Some(false))) {
            notes.left_out("the label k3s_upgrade", NO_UPGRADE_PLAN);
        }
        let cni = notes.unless_computed(module.text("cni_plugin"), "Until then the pools have no startupTaints")?;
        let spread = notes.unless_computed(module.boolean("enable_placement_groups"), "Until then they are used")?;
        let key = module.spelling(&["kubelet_config", "k3s_kubelet_config"]);
        let kubelet_config = notes.unless_computed(module.verbatim(key), NO_ARGUMENTS)?.flatten();
        Ok(Self {
            version,
            prefix: if is_prefixed { format!("{name}-") } else { String::new() },
            hetzner: hetzner(notes, module, &name)?,
            has_placement_groups: spread.flatten() != Some(false) && !is_on(notes, module, "placement_group_disable")?,
            has_cilium: cni.flatten().as_deref() == Some("cilium"),
            labels,
            profile: profile(notes, module)?,
            k3s_configs: k3s_configs(notes, module)?,
            kubelet_config: kubelet_config.map(|text| (key, text)),
            global_kubelet_args: kubelet_args(notes, module, &["global_kubelet_args", "k3s_global_kubelet_args"])?,
            agent_kubelet_args: kubelet_args(notes, module, &["agent_kubelet_args", "k3s_agent_kubelet_args"])?,
            autoscaler: autoscaler(notes, module, version)?,
        })
    }
}

fn is_on(notes: &mut Notes, module: &mut Fields, key: &str) -> Result<bool> {
    Ok(notes.unless_computed(module.boolean(key), "Until then it counts as false")?.flatten() == Some(true))
}

fn kubelet_args(notes: &mut Notes, module: &mut Fields, names: &[&str]) -> Result<Vec<String>> {
    let key = module.spelling(names);
    Ok(notes.unless_computed(module.texts(key), NO_ARGUMENTS)?.flatten().unwrap_or_default())
}

fn autoscaler(notes: &mut Notes, module: &mut Fields, version: Version) -> Result<Autoscaler> {
    let instead = "They may forbid scale-down, so until then it is off: the pools have scaleDown.maxAtOnce: 0";
    let scale_down = match notes.unless_computed(module.texts("cluster_autoscaler_extra_args"), instead)? {
        Some(arguments) => ScaleDownFlags::from_flags(notes, flags::parse(&arguments.unwrap_or_default()))?,
        None => ScaleDownFlags::off(),
    };
    let (mut labels, mut taints) = (module.labels("autoscaler_labels")?, module.taints("autoscaler_taints")?);
    // `muster adopt` would put them on running nodes, whose pods a taint can evict.
    if version.has_cluster_config() && !(labels.is_empty() && taints.is_empty()) {
        let instead = "Since kube-hetzner 2.9.0 they do not reach the nodes: add those that you want to the pools";
        notes.left_out("autoscaler_labels and autoscaler_taints", instead);
        (labels, taints) = Default::default();
    }
    Ok(Autoscaler {
        labels,
        taints,
        addresses: public_addresses(module, "autoscaler_")?,
        kubelet_args: kubelet_args(notes, module, &["autoscaler_kubelet_args", "k3s_autoscaler_kubelet_args"])?,
        scale_down,
    })
}

/// `Some(false)` for an address that is turned off. Version 2 of the module says `disable`, and version 3 `enable`.
pub fn public_addresses(fields: &mut Fields, prefix: &str) -> Result<[Option<bool>; 2]> {
    let mut read = |family: &str| {
        let disabled = fields.boolean(&format!("{prefix}disable_{family}"))?;
        let enabled = fields.boolean(&format!("{prefix}enable_public_{family}"))?;
        let is_off = disabled == Some(true) || enabled == Some(false);
        anyhow::Ok(if is_off { Some(false) } else { None })
    };
    Ok([read("ipv4")?, read("ipv6")?])
}

/// The module names its own network and firewall after the cluster. Others are usually given as other resources' ids.
fn hetzner(notes: &mut Notes, module: &mut Fields, cluster: &str) -> Result<HetznerSettings> {
    let mut settings = HetznerSettings::default();
    if let Some(existing) = notes.unless_computed(existing_network(module), DEFAULT_NETWORK)? {
        settings.network = Some(NameOrId(existing.unwrap_or(cluster.into())));
    }
    let instead = "Until then the pools have the cluster's firewall alone";
    let extra = notes.unless_computed(module.texts("extra_firewall_ids"), instead)?.flatten().unwrap_or_default();
    settings.firewalls = Some([cluster.to_owned()].into_iter().chain(extra).map(NameOrId).collect());
    let key = notes
        .unless_computed(module.text("hcloud_ssh_key_id"), "Until then the pools take the scaler's default key")?;
    settings.ssh_keys = key.flatten().map(|key| vec![NameOrId(key)]);

    if module.has("nat_router") {
        // This refuses a value that Terraform might yet find to be null.
        module.section("nat_router")?;
        settings.public_ipv4 = Some(false);
        settings.public_ipv6 = Some(false);
        notes.add("with nat_router the servers have no public address. The router itself stays with Terraform");
    }
    if !matches!(module.text("ssh_port").as_ref().map(Option::as_deref), Ok(None | Some("22"))) {
        notes.left_out("ssh_port", "New servers listen on port 22, which the cluster's firewall may not admit");
    }
    Ok(settings)
}

fn existing_network(module: &mut Fields) -> Result<Option<String>> {
    if module.has("existing_network") {
        return module.section("existing_network")?.required("id").map(Some);
    }
    Ok(module.texts("existing_network_id")?.into_iter().flatten().next())
}

fn profile(notes: &mut Notes, module: &mut Fields) -> Result<NodeProfileSpec> {
    let mut profile = NodeProfileSpec::default();
    // The module's snapshots have these built in.
    let has_longhorn = is_on(notes, module, "enable_longhorn")?;
    let has_iscsi = is_on(notes, module, "enable_iscsid")? || has_longhorn;
    let has_smb = is_on(notes, module, "enable_csi_driver_smb")?;
    let needed = [
        ("open-iscsi", has_iscsi),
        ("nfs-common", has_longhorn),
        ("cryptsetup", has_longhorn),
        ("cifs-utils", has_smb),
    ];
    let packages: Vec<_> =
        needed.into_iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| name.to_owned()).collect();
    profile.before_join.extend(commands::install_packages(&packages)?);
    if has_iscsi {
        profile.before_join.push("systemctl enable --now iscsid".into());
    }
    if has_longhorn {
        // Ubuntu runs it, and it takes Longhorn's devices for its own, so that they cannot be mounted.
        profile.before_join.push("systemctl disable --now multipathd.socket multipathd || true".into());
        notes.add(
            "Longhorn needs kubernetesClusterAutoscalerEnabled to let nodes go, and kube-hetzner sets it only while \
             it has autoscaler_nodepools: put it in Longhorn's values",
        );
    } else {
        notes.left_out(
            "the iSCSI and NFS clients of kube-hetzner's snapshots",
            "If your volumes need them, install open-iscsi and nfs-common in a NodeProfile",
        );
    }

    // The module runs both before it starts k3s.
    for key in ["preinstall_exec", "postinstall_exec"] {
        let commands = notes.unless_computed(commands::read(module, key), GO_WITHOUT)?;
        profile.before_join.extend(commands::usable(notes, key, commands.flatten().unwrap_or_default())?);
    }
    let key = module.spelling(&["prefer_bundled_bin", "k3s_prefer_bundled_bin"]);
    if is_on(notes, module, key)? {
        profile.k3s_config.insert("prefer-bundled-bin".into(), true.into());
    }

    let mut registries = read_registries(notes, module)?;
    let embedded = add_embedded_mirror(module, &mut registries, &mut profile);
    notes.unless_computed(embedded, "Until then new nodes take no part in that mirror")?;
    profile.registries = registries::unless_empty(registries);
    Ok(profile)
}

fn read_registries(notes: &mut Notes, module: &mut Fields) -> Result<Registries> {
    let key = module.spelling(&["registries_config", "k3s_registries"]);
    let value = module.take(key).unwrap_or_default();
    // Often the password alone comes from a variable.
    if let Some(text) = value.get(KNOWN_PARTS).and_then(Value::as_str)
        && let Ok(registries) = registries::read(notes, key, text)
    {
        return Ok(registries);
    }
    match notes.unless_computed(fields::as_text(key, value), registries::PULLS_DIRECTLY)? {
        Some(text) => registries::read(notes, key, &text),
        None => Ok(Registries::default()),
    }
}

fn add_embedded_mirror(module: &mut Fields, registries: &mut Registries, profile: &mut NodeProfileSpec) -> Result<()> {
    let mut mirror = module.section("embedded_registry_mirror")?;
    if mirror.boolean("enabled")? != Some(true) {
        return Ok(());
    }
    let is_only_source = mirror.boolean("disable_default_endpoint")? == Some(true);
    for host in mirror.texts("registries")?.unwrap_or(MIRRORED_BY_DEFAULT.map(String::from).into()) {
        registries.mirrors.entry(host).or_default();
    }
    if is_only_source {
        profile.k3s_config.insert("disable-default-registry-endpoint".into(), true.into());
    }
    Ok(())
}

fn k3s_configs(notes: &mut Notes, module: &mut Fields) -> Result<Vec<(&'static str, Value)>> {
    let mut configs = Vec::new();
    let key = "agent_nodes_custom_config";
    let custom = module.take(key).unwrap_or_default();
    if notes.unless_computed(Fields::new(key, custom.clone()), NO_ARGUMENTS)?.is_some() {
        configs.push((key, custom));
    }
    let key = module.spelling(&["agent_exec_args", "k3s_exec_agent_args"]);
    if let Some(command_line) = notes.unless_computed(module.text(key), NO_ARGUMENTS)?.flatten() {
        configs.push((key, k3s::config_of_flags(&command_line)));
    }
    Ok(configs)
}
