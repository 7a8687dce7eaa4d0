//! The entries of `autoscaler_nodepools` and `agent_nodepools`.

use anyhow::Result;
use muster_shared::{
    resources::{Member, Taint, TaintEffect},
    values::{Count, NameOrId},
};

use super::{
    UNSUPPORTED,
    cluster::{Cluster, DEFAULT_NETWORK, GO_WITHOUT, NO_ARGUMENTS, public_addresses},
    version::Kind,
};
use crate::import::{
    cloud_init::CILIUM_TAINT,
    commands,
    draft::{Draft, Size, StaticPools, host_label},
    fields::Fields,
    k3s, kubelet,
    notes::Notes,
    write_files,
};

pub fn autoscaled_pool(notes: &mut Notes, cluster: &Cluster, mut pool: Fields) -> Result<Option<Draft>> {
    let (min, max) = (pool.count("min_nodes")?.unwrap_or_default(), pool.required_count("max_nodes")?);
    if is_placeholder(notes, &pool, max) {
        return Ok(None);
    }
    let name = pool.required("name")?;
    let size = Size::Autoscaled { min, max, group: format!("{}{name}", cluster.prefix) };
    let mut draft = draft(notes, cluster, &mut pool, Draft::new(&name, size), Kind::Autoscaled)?;
    draft.add_to_node(&cluster.autoscaler.labels, &cluster.autoscaler.taints);
    draft.hetzner.labels = pool.labels("server_labels")?;
    turn_off(&mut draft, cluster.autoscaler.addresses);
    cluster.autoscaler.scale_down.apply_to(&mut draft.spec);
    notes.all_left_out(pool.unread(), UNSUPPORTED);
    Ok(Some(draft))
}

pub fn static_pool(
    notes: &mut Notes,
    cluster: &Cluster,
    mut pool: Fields,
    statics: StaticPools,
) -> Result<Option<Draft>> {
    let (nodes, count) = (pool.section("nodes")?, pool.count("count"));
    let count = match (nodes.keys().len(), statics) {
        // A pool that buys nothing has no use for the number.
        (0, StaticPools::Joined) => count.unwrap_or(Some(Count(1))).unwrap_or_default(),
        (0, StaticPools::Bought) => count?.unwrap_or_default(),
        (named, _) => Count(named.try_into()?),
    };
    if is_placeholder(notes, &pool, count) {
        return Ok(None);
    }
    let name = pool.required("name")?;
    let mut draft = draft(notes, cluster, &mut pool, Draft::new(&name, Size::Static(count, statics)), Kind::Static)?;
    if draft.buys() {
        draft.hetzner.labels = pool.labels("hcloud_labels")?;
        turn_off(&mut draft, public_addresses(&mut pool, "")?);
        draft.hetzner.spread = cluster.has_placement_groups;
        draft.spec.members = members(notes, &name, nodes)?;
    } else {
        let of_servers = ["hcloud_labels", "disable_ipv4", "disable_ipv6", "enable_public_ipv4", "enable_public_ipv6"];
        pool.ignore(&of_servers);
        for path in nodes.unread() {
            let instead =
                "Give a node's labels and taints to `muster invite`. With --buy-static each node becomes a member";
            notes.left_out(path, instead);
        }
    }

    let files = write_files::read(notes, &mut pool, "extra_write_files");
    draft.profile.files.extend(notes.unless_computed(files, GO_WITHOUT)?.unwrap_or_default());
    let commands = notes.unless_computed(commands::read(&mut pool, "extra_runcmd"), GO_WITHOUT)?;
    let commands = commands::usable(notes, &pool.path_of("extra_runcmd"), commands.flatten().unwrap_or_default())?;
    // These are part of cloud-init, which has ended when the module runs any other command.
    draft.profile.before_join.splice(..0, commands);
    notes.all_left_out(pool.unread(), UNSUPPORTED);
    Ok(Some(draft))
}

/// Files that want autoscaled pools alone often have a static one that is left blank.
fn is_placeholder(notes: &mut Notes, pool: &Fields, most: Count) -> bool {
    let blank = ["name", "server_type", "location"].into_iter().find(|key| pool.is_blank(key));
    match blank {
        Some(key) if most == Count(0) => {
            notes.add(format!("skipped a placeholder pool: it has no server, and {} is empty", pool.path_of(key)));
            true
        }
        _ => false,
    }
}

fn turn_off(draft: &mut Draft, [ipv4, ipv6]: [Option<bool>; 2]) {
    draft.hetzner.public_ipv4 = draft.hetzner.public_ipv4.or(ipv4);
    draft.hetzner.public_ipv6 = draft.hetzner.public_ipv6.or(ipv6);
}

/// Adds what both kinds of pool have.
fn draft(notes: &mut Notes, cluster: &Cluster, pool: &mut Fields, mut draft: Draft, kind: Kind) -> Result<Draft> {
    draft.hetzner = cluster.hetzner.clone();
    draft.profile = cluster.profile.clone();
    if draft.buys() {
        draft.set_offer(&pool.required("server_type")?, &[pool.required("location")?]);
        draft.hetzner.subnet = pool.text("subnet_ip_range")?;
        if let Some(subnet) = &draft.hetzner.subnet {
            notes.add(format!(
                "pool {} buys into the subnet {subnet}, which must outlast the module's own pool: \
                 if that pool makes it, keep the entry and give it no nodes",
                draft.name
            ));
        }
        match notes.unless_computed(own_network(pool), DEFAULT_NETWORK)? {
            Some(Some(id)) => draft.hetzner.network = Some(NameOrId(id)),
            Some(None) => {}
            None => draft.hetzner.network = None,
        }
    } else {
        pool.ignore(&["server_type", "location", "subnet_ip_range", "network_id", "network_scope"]);
    }
    draft.add_to_node(&cluster.labels, &[]);
    draft.add_to_node(&pool.labels("labels")?, &pool.taints("taints")?);
    if cluster.has_cilium {
        let taint = Taint { key: CILIUM_TAINT.into(), value: String::new(), effect: TaintEffect::NoExecute };
        draft.spec.node.startup_taints.push(taint);
    }

    let own = notes.unless_computed(pool.texts("kubelet_args"), NO_ARGUMENTS)?;
    let is_given = !matches!(own, Some(None));
    if matches!(own, Some(Some(_))) {
        // The list takes the place of the module's default, even if it reserves nothing.
        draft.spec.node.reserved = kubelet::NOTHING_RESERVED;
    }
    let own = own.flatten().unwrap_or_default();
    let of_kind = if kind == Kind::Static { &cluster.agent_kubelet_args } else { &cluster.autoscaler.kubelet_args };
    let shared = [cluster.global_kubelet_args.as_slice(), of_kind].concat();
    draft.kubelet = if cluster.version.pool_has_last_word() { [shared, own].concat() } else { [own, shared].concat() };
    for (setting, config) in &cluster.k3s_configs {
        k3s::add_config(notes, &mut draft, Fields::new(*setting, config.clone())?)?;
    }
    if let Some((setting, text)) = &cluster.kubelet_config {
        kubelet::add_config_file(notes, &mut draft, setting, text)?;
    }
    if !is_given {
        add_default_reservations(notes, cluster, &mut draft, kind);
    }
    Ok(draft)
}

/// They fill in for what the file does not say, and never replace what it does.
fn add_default_reservations(notes: &mut Notes, cluster: &Cluster, draft: &mut Draft, kind: Kind) {
    for default in cluster.version.default_kubelet_args(kind) {
        let (name, _) = kubelet::name_and_value(default);
        // Where the default overrides it, a cluster works with a mistake in it.
        let counts = |amounts: &str| kubelet::has_valid_amounts(amounts) || !cluster.version.pool_has_last_word();
        let mut given = draft.kubelet.iter().map(|argument| kubelet::name_and_value(argument));
        if !given.any(|(own, amounts)| own == name && counts(amounts)) {
            draft.kubelet.push((*default).into());
        } else if cluster.version.pool_has_last_word() || cluster.kubelet_config.is_some() {
            notes.add(format!(
                "node.reserved counts the {name} that the file gives. Today's nodes may have another, since \
                 kube-hetzner lets the default of a pool's kubelet_args override it"
            ));
        }
    }
}

fn own_network(pool: &mut Fields) -> Result<Option<String>> {
    if pool.text("network_scope")?.as_deref() == Some("primary") {
        pool.ignore(&["network_id"]);
    }
    Ok(pool.text("network_id")?.filter(|id| id != "0"))
}

fn members(notes: &mut Notes, pool: &str, mut nodes: Fields) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    for key in nodes.keys() {
        let mut node = nodes.section(&key)?;
        members.push(Member {
            name: host_label(&format!("{pool}-{key}")),
            labels: node.labels("labels")?,
            taints: node.taints("taints")?,
            server_type: node.non_empty_text("server_type")?.map(|name| name.to_lowercase()),
            location: node.non_empty_text("location")?.map(|name| name.to_lowercase()),
        });
        for path in node.unread() {
            notes.left_out(
                path,
                "A member has its own type, location, labels and taints, and is otherwise like its pool",
            );
        }
    }
    Ok(members)
}
