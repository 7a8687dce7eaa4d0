//! Cluster Autoscaler's flags and variables for Hetzner.

use anyhow::{Context, Result, anyhow, ensure};
use muster_shared::{resources::HetznerSettings, values::NameOrId};
use serde_json::{Map, Value};

use super::{
    Import, cloud_init,
    draft::{Draft, Size},
    fields::Fields,
    flags,
    notes::Notes,
    scale_down::{self, ScaleDownFlags},
    variables::Variables,
};

/// These are read apart, or not at all.
const NOT_SETTINGS: [&str; 3] = ["HCLOUD_TOKEN", "HCLOUD_CLUSTER_CONFIG", "HCLOUD_CLUSTER_CONFIG_FILE"];
const SCALERS_DEFAULT: &str = "Until then the pools take the scaler's default";

/// What holds for every node group, unless its entry in `nodeConfigs` says otherwise.
struct Shared {
    hetzner: HetznerSettings,
    images: Value,
    cloud_init: Option<String>,
    scale_down: ScaleDownFlags,
}

pub fn import(variables: &Variables) -> Result<Import> {
    let mut import = Import::default();
    let notes = &mut import.notes;
    let (groups, scale_down) = read_flags(notes, variables)?;
    let mut environment = environment(notes, variables)?;
    let json = variables.cluster_config()?.map(|json| serde_json::from_slice::<Value>(&json)).transpose();
    let json = json.map_err(|error| anyhow!("the cluster config is not JSON, at line {}", error.line()))?;

    let mut image = environment.text("HCLOUD_IMAGE")?;
    if json.is_some() && image.take().is_some() {
        notes.left_out("HCLOUD_IMAGE", "The cluster config's imagesForArch counts, as it does for Cluster Autoscaler");
    }
    let mut config = Fields::new("", json.unwrap_or_default())?;
    let hetzner = HetznerSettings {
        image: image.map(NameOrId),
        network: environment.text("HCLOUD_NETWORK")?.map(NameOrId),
        subnet: config.text("defaultSubnetIPRange")?,
        firewalls: environment.text("HCLOUD_FIREWALL")?.map(|firewall| vec![NameOrId(firewall)]),
        ssh_keys: environment.text("HCLOUD_SSH_KEY")?.map(|key| vec![NameOrId(key)]),
        public_ipv4: environment.boolean("HCLOUD_PUBLIC_IPV4")?.filter(|on| !on),
        public_ipv6: environment.boolean("HCLOUD_PUBLIC_IPV6")?.filter(|on| !on),
        ..HetznerSettings::default()
    };
    if hetzner.network.is_none() {
        notes.add("no HCLOUD_NETWORK was found, so the pools take the scaler's default. `network: \"\"` attaches none");
    }
    if let Some(key) = hetzner.ssh_keys.iter().flatten().find(|key| key.id().is_some()) {
        notes.add(format!(
            "HCLOUD_SSH_KEY is the id {key}, which changes when Terraform replaces the key: put its name in sshKeys"
        ));
    }
    let images = config.take("imagesForArch").unwrap_or_default();
    let shared = Shared { hetzner, images, cloud_init: environment.text("HCLOUD_CLOUD_INIT")?, scale_down };
    let mut configs = config.section("nodeConfigs")?;

    for (number, group) in (1..).zip(groups) {
        let mut draft = draft(&group, &shared.hetzner)
            .with_context(|| format!("--nodes flag {number} is not min:max:type:location:name"))?;
        let own = configs.section(&draft.name)?;
        configure(&mut import.notes, &mut draft, &shared, own)?;
        import.add(draft)?;
    }
    for unused in configs.unread() {
        import.notes.left_out(unused, "No --nodes flag has that name, so no pool is made from it");
    }
    import.notes.all_left_out([config.unread(), environment.unread()].concat(), scale_down::UNSUPPORTED);
    Ok(import)
}

/// The values of `--nodes`, and what the other flags say.
fn read_flags(notes: &mut Notes, variables: &Variables) -> Result<(Vec<String>, ScaleDownFlags)> {
    let arguments = variables.container.command.iter().chain(&variables.container.args).flatten();
    let arguments = arguments.map(|argument| variables.expand(argument)).collect::<Result<Vec<_>>>()?;
    let (mut groups, mut others) = (Vec::new(), Vec::new());
    for (name, value) in flags::parse(&arguments) {
        match name.as_str() {
            "nodes" => groups.push(value),
            "cloud-provider" => ensure!(value.eq_ignore_ascii_case("hetzner"), "its --cloud-provider is not hetzner"),
            _ => others.push((name, value)),
        }
    }
    ensure!(
        !groups.is_empty(),
        "it has no --nodes flag, so it names no pool: there is nothing to migrate, and it may keep running"
    );
    Ok((groups, ScaleDownFlags::from_flags(notes, others)?))
}

fn environment(notes: &mut Notes, variables: &Variables) -> Result<Fields> {
    let mut values = Map::new();
    for name in variables.names() {
        if !name.starts_with("HCLOUD_") || NOT_SETTINGS.contains(&name.as_str()) {
            continue;
        }
        match variables.get(&name) {
            Ok(value) => values.extend(value.map(|value| (name, value.into()))),
            Err(error) => notes.add(format!("{error:#}. {SCALERS_DEFAULT}")),
        }
    }
    for (store, _) in variables.env_from().filter(|(store, _)| !variables.stores.contains_key(store)) {
        notes.add(format!("cannot read what envFrom sets: {}. {SCALERS_DEFAULT}", store.missing()));
    }
    Fields::new("", values.into())
}

fn draft(group: &str, hetzner: &HetznerSettings) -> Option<Draft> {
    let [min, max, server_type, location, name] = group.trim().splitn(5, ':').collect::<Vec<_>>().try_into().ok()?;
    if [server_type, location, name].contains(&"") {
        return None;
    }
    let size = Size::Autoscaled { min: min.parse().ok()?, max: max.parse().ok()?, group: name.into() };
    let mut draft = Draft { hetzner: hetzner.clone(), ..Draft::new(name, size) };
    draft.set_offer(server_type, &[location.into()]);
    Some(draft)
}

/// `own` is the group's entry in `nodeConfigs`.
fn configure(notes: &mut Notes, draft: &mut Draft, shared: &Shared, mut own: Fields) -> Result<()> {
    shared.scale_down.apply_to(&mut draft.spec);
    let hetzner = &mut draft.hetzner;
    let is_arm = hetzner.server_types.iter().any(|server_type| server_type.starts_with("cax"));
    let arch = if is_arm { "arm64" } else { "amd64" };
    let for_all = Fields::new("imagesForArch", shared.images.clone())?.text(arch)?;
    if let Some(image) = own.section("imagesForArch")?.text(arch)?.or(for_all) {
        hetzner.image = Some(NameOrId(image));
    } else if hetzner.image.is_none() {
        notes.add(format!("no image was found for {arch}, so those pools take the scaler's default"));
    }
    if let Some(subnet) = own.text("subnetIPRange")? {
        hetzner.subnet = Some(subnet);
    }
    for firewall in own.texts("firewalls")?.into_iter().flatten().map(NameOrId) {
        let firewalls = hetzner.firewalls.get_or_insert_default();
        if !firewalls.contains(&firewall) {
            firewalls.push(firewall);
        }
    }
    hetzner.labels = own.labels("serverLabels")?;
    hetzner.spread = own.text("placementGroup")?.is_some();
    if hetzner.spread {
        notes.add(format!("pool {} gets placement groups of its own, in place of the named one", draft.name));
    }

    if hetzner.image.as_ref().is_some_and(|image| image.0.contains("microos") || image.0.contains("leapmicro")) {
        cloud_init::drop_snapshot(notes, draft);
    }
    if let Some(user_data) = own.verbatim("cloudInit")?.as_ref().or(shared.cloud_init.as_ref()) {
        cloud_init::add(notes, draft, user_data);
    }
    draft.add_to_node(&own.labels("labels")?, &own.taints("taints")?);
    notes.all_left_out(own.unread(), &[]);
    Ok(())
}
