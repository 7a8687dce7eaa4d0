//! The cluster configuration of hetzner-k3s.

use anyhow::{Context, Result};
use muster_shared::{
    resources::HetznerSettings,
    values::{Count, NameOrId},
};
use serde_json::Value;

use super::{
    draft::{Draft, Import, Size, StaticPools},
    fields::Fields,
};

/// What concerns the control plane or the tool itself. New machines take the version of the cluster's servers.
const NOT_OF_WORKERS: [&str; 15] = [
    "hetzner_token",
    "kubeconfig_path",
    "config_format_version",
    "k3s_version",
    "k3s_upgrade_concurrency",
    "masters_pool",
    "schedule_workloads_on_masters",
    "datastore",
    "protect_against_deletion",
    "create_load_balancer_for_the_kubernetes_api",
    "api_server_hostname",
    "kube_api_server_args",
    "kube_scheduler_args",
    "kube_controller_manager_args",
    "kube_cloud_controller_manager_args",
];

/// Steps that the file may give for all pools, and a pool in their place.
#[derive(Clone, Default)]
struct Steps {
    packages: Vec<String>,
    before: Vec<String>,
    after: Vec<String>,
}

impl Steps {
    fn overridden_by(self, fields: &mut Fields) -> Result<Self> {
        Ok(Self {
            packages: fields.texts("additional_packages")?.unwrap_or(self.packages),
            before: fields.texts("additional_pre_k3s_commands")?.unwrap_or(self.before),
            after: fields.texts("additional_post_k3s_commands")?.unwrap_or(self.after),
        })
    }
}

pub fn import(document: Value, statics: StaticPools) -> Result<Import> {
    let (mut import, mut file) = (Import::default(), Fields::new("", document)?);
    let cluster = file.required("cluster_name").context("it is not a hetzner-k3s configuration")?;
    let shared = networking(&mut import, file.section("networking")?, &cluster)?;
    let (image, autoscaling_image) = (file.text("image")?, file.text("autoscaling_image")?);
    let steps = Steps::default().overridden_by(&mut file)?;
    let arguments = [("kubelet-arg", file.texts("kubelet_args")?), ("kube-proxy-arg", file.texts("kube_proxy_args")?)];

    for mut pool in file.sections("worker_node_pools")? {
        let (name, server_type) = (pool.required("name")?, pool.required("instance_type")?);
        let (mut autoscaling, count) = (pool.section("autoscaling")?, pool.count("instance_count")?);
        let is_prefixed = pool.switch("include_cluster_name_as_prefix")?.unwrap_or(true);
        let (size, image) = if server_type.eq_ignore_ascii_case("external") {
            (Size::Static(Count(0), StaticPools::Joined), None)
        } else if autoscaling.switch("enabled")? == Some(true) {
            let group = if is_prefixed { format!("{cluster}-{name}") } else { name.clone() };
            let max = autoscaling.count("max_instances")?;
            let max = max.with_context(|| format!("{} is missing", autoscaling.path_of("max_instances")))?;
            let min = autoscaling.count("min_instances")?.unwrap_or_default();
            (Size::Autoscaled { min, max, group }, autoscaling_image.clone().or(image.clone()))
        } else {
            (Size::Static(count.unwrap_or(Count(1)), statics), pool.text("image")?.or(image.clone()))
        };
        let mut draft = Draft::new(&name, size, &server_type, &pool.text("location")?.unwrap_or("fsn1".into()));
        let HetznerSettings { server_types, locations, .. } = draft.hetzner;
        draft.hetzner = HetznerSettings { server_types, locations, image: image.map(NameOrId), ..shared.clone() };
        (draft.spec.node.labels, draft.spec.node.taints) = (pool.labels("labels")?, pool.taints("taints")?);
        let Steps { packages, before, after } = steps.clone().overridden_by(&mut pool)?;
        let before = import.without_secrets(&format!("additional_pre_k3s_commands of pool {name}"), before);
        draft.profile.before_join = installation(&packages)?.into_iter().chain(before).collect();
        draft.profile.after_join =
            import.without_secrets(&format!("additional_post_k3s_commands of pool {name}"), after);
        for (key, list) in &arguments {
            import.set_k3s_arguments(&mut draft, key, list.clone().unwrap_or_default());
        }
        import.left_out(pool.rest());
        import.add(draft)?;
    }
    file.ignore(&NOT_OF_WORKERS);
    import.left_out(file.rest());
    Ok(import)
}

fn installation(packages: &[String]) -> Result<Option<String>> {
    let words = shlex::try_join(packages.iter().map(String::as_str)).context("additional_packages")?;
    Ok((!packages.is_empty())
        .then(|| format!("apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y -- {words}")))
}

/// hetzner-k3s names the network and the firewall after the cluster.
fn networking(import: &mut Import, mut all: Fields, cluster: &str) -> Result<HetznerSettings> {
    let (mut public, mut private) = (all.section("public_network")?, all.section("private_network")?);
    let network = private.text("existing_network_name")?.unwrap_or(cluster.into());
    let has_local_firewall = public.switch("use_local_firewall")? == Some(true);
    if has_local_firewall {
        import
            .note("not carried over: the local firewall. Give the pools one at Hetzner, or set it up in a NodeProfile");
    }
    let settings = HetznerSettings {
        network: Some(NameOrId(if private.switch("enabled")? == Some(false) { String::new() } else { network })),
        firewalls: (!has_local_firewall).then(|| vec![NameOrId(cluster.into())]),
        ssh_keys: all.section("ssh")?.text("existing_ssh_key_name")?.map(|key| vec![NameOrId(key)]),
        public_ipv4: public.switch("ipv4")?.filter(|on| !on),
        public_ipv6: public.switch("ipv6")?.filter(|on| !on),
        ..HetznerSettings::default()
    };
    all.ignore(&["allowed_networks", "cluster_cidr", "service_cidr", "cluster_dns", "cluster_domain"]);
    import.left_out(all.rest());
    Ok(settings)
}
