//! The cluster configuration of hetzner-k3s, in the forms of its versions 0, 1 and 2.

mod addons;
mod networking;
mod setup;
mod unsupported;

use anyhow::{Context, Result, ensure};
use muster_shared::{
    resources::{HetznerSettings, Registries},
    values::{Count, NameOrId},
};
use serde_json::{Value, json};

use self::{setup::Setup, unsupported::UNSUPPORTED};
use super::{
    Import, cloud_init,
    draft::{Draft, Size, StaticPools},
    fields::Fields,
    k3s,
    notes::Notes,
    scale_down::ScaleDownFlags,
};

/// Version 2 moved these under `networking`, or dropped them.
const ONLY_BEFORE_VERSION_2: [&str; 15] = [
    "public_ssh_key_path",
    "private_ssh_key_path",
    "ssh_key_path",
    "use_ssh_agent",
    "ssh_port",
    "ssh_allowed_networks",
    "api_allowed_networks",
    "verify_host_key",
    "existing_network",
    "private_network_subnet",
    "enable_public_net_ipv4",
    "enable_public_net_ipv6",
    "enable_encryption",
    "disable_flannel",
    "masters",
];

/// What the file says for all pools.
struct Cluster {
    name: String,
    /// Whether Cluster Autoscaler's name for a pool begins with the cluster's, unless the pool says.
    prefixes_groups: bool,
    /// Version 0 has one for all pools.
    location: Option<String>,
    hetzner: HetznerSettings,
    image: Option<String>,
    autoscaling_image: Option<String>,
    is_microos: bool,
    setup: Setup,
    k3s_config: Value,
    registries: Option<Registries>,
    scale_down: ScaleDownFlags,
}

pub fn import(document: Value, statics: StaticPools) -> Result<Import> {
    let (mut import, mut file) = (Import::default(), Fields::new("", document)?);
    let cluster = read_cluster(&mut import.notes, &mut file)?;
    for mut pool in file.sections("worker_node_pools")? {
        let draft = read_pool(&mut import.notes, &cluster, &mut pool, statics)?;
        import.notes.all_left_out(pool.unread(), UNSUPPORTED);
        import.add(draft)?;
    }
    file.ignore(&["hetzner_token", "kubeconfig_path", "config_format_version"]);
    import.notes.all_left_out(file.unread(), UNSUPPORTED);
    Ok(import)
}

fn read_cluster(notes: &mut Notes, file: &mut Fields) -> Result<Cluster> {
    ensure!(file.has("cluster_name"), "it is not a hetzner-k3s configuration: cluster_name is missing");
    let name = file.required("cluster_name")?;
    let is_before_version_2 = !file.has("networking") && ONLY_BEFORE_VERSION_2.iter().any(|key| file.has(key));
    let (scale_down, registries) = addons::read(notes, file, is_before_version_2)?;
    Ok(Cluster {
        prefixes_groups: !is_before_version_2,
        location: file.non_empty_text("location")?,
        hetzner: networking::read(notes, file, &name)?,
        image: file.text("image")?,
        autoscaling_image: file.text("autoscaling_image")?,
        is_microos: file.text("snapshot_os")?.is_some_and(|system| system.eq_ignore_ascii_case("microos")),
        setup: Setup::default().overridden_by(file)?,
        k3s_config: json!({
            "kubelet-arg": file.texts("kubelet_args")?,
            "kube-proxy-arg": file.texts("kube_proxy_args")?,
        }),
        name,
        registries,
        scale_down,
    })
}

fn read_pool(notes: &mut Notes, cluster: &Cluster, pool: &mut Fields, statics: StaticPools) -> Result<Draft> {
    let (name, server_type) = (pool.required("name")?, pool.required("instance_type")?);
    let is_external = server_type.eq_ignore_ascii_case("external");
    let size = if is_external {
        Size::Static(Count(0), StaticPools::Joined)
    } else {
        read_size(notes, cluster, pool, &name, statics)?
    };
    let mut draft = Draft { hetzner: cluster.hetzner.clone(), ..Draft::new(&name, size) };

    let key = pool.spelling(&["location", "locations"]);
    let is_given = pool.has(key);
    let mut locations = pool.one_or_more(key)?;
    if !is_given {
        locations.push(cluster.location.clone().unwrap_or("fsn1".into()));
    }
    draft.set_offer(&server_type, &locations);

    let image = if matches!(draft.size, Size::Autoscaled { .. }) {
        cluster.scale_down.apply_to(&mut draft.spec);
        cluster.autoscaling_image.clone()
    } else {
        pool.text("image")?
    };
    draft.hetzner.image = image.or(cluster.image.clone()).map(NameOrId);
    if cluster.is_microos && draft.buys() {
        cloud_init::drop_snapshot(notes, &mut draft);
    }

    draft.add_to_node(&pool.labels("labels")?, &pool.taints("taints")?);
    if is_external {
        // Without it, `hetzner-k3s delete` deletes any server of the project that has such a Node's name.
        draft.spec.node.labels.insert("hetzner-k3s.io/external".into(), "true".into());
    }
    cluster.setup.add_to(notes, &mut draft, pool)?;
    // With `registries`, the agent would point k3s away from the file that those commands write.
    let mut commands = draft.profile.before_join.iter().chain(&draft.profile.after_join);
    if !commands.any(|command| command.contains(cloud_init::REGISTRIES)) {
        draft.profile.registries.clone_from(&cluster.registries);
    } else if cluster.registries.is_some() {
        notes.left_out(format!("the registries of pool {name}"), "Its commands write registries.yaml");
    }
    k3s::add_config(notes, &mut draft, Fields::new("", cluster.k3s_config.clone())?)?;
    Ok(draft)
}

fn read_size(
    notes: &mut Notes,
    cluster: &Cluster,
    pool: &mut Fields,
    name: &str,
    statics: StaticPools,
) -> Result<Size> {
    let mut autoscaling = pool.section("autoscaling")?;
    let is_prefixed = pool.boolean("include_cluster_name_as_prefix")?;
    if autoscaling.boolean("enabled")? != Some(true) {
        for path in autoscaling.unread() {
            notes.left_out(path, "Without `enabled: true` the pool is static, as it is for hetzner-k3s");
        }
        return Ok(Size::Static(pool.count("instance_count")?.unwrap_or(Count(1)), statics));
    }
    let group =
        if is_prefixed.unwrap_or(cluster.prefixes_groups) { format!("{}-{name}", cluster.name) } else { name.into() };
    if is_prefixed.is_none() {
        notes.add(if cluster.prefixes_groups {
            "hcloud/node-group has the cluster's name in front, as hetzner-k3s has it since 2.2.0. \
             If your servers' label has not, take it off"
        } else {
            "the file has the form of hetzner-k3s before version 2, so hcloud/node-group is the pool's bare name"
        });
    }
    let min = autoscaling.count("min_instances")?.unwrap_or_default();
    let max = autoscaling.required_count("max_instances").with_context(|| format!("pool {name}"))?;
    notes.all_left_out(autoscaling.unread(), &[]);
    Ok(Size::Autoscaled { min, max, group })
}
