//! What keeps a pool from buying. Each check saves a request that would fail, or a server that could not join.

use std::net::Ipv4Addr;

use muster_shared::{
    keys,
    resources::{DEFAULT_PROFILE, NodePool},
    values::Period,
};

use super::cloud_controller;
use crate::{
    addresses,
    inventory::Inventory,
    lessons::Memory,
    naming,
    reasons::{Obstacle, Why, clock, day},
    scene::Scene,
    snapshot::{HoldCause, Project, Recipe, Scope, ServerType, Source},
};

const JOIN_FAILURES_TOLERATED: u32 = 2;
const FIRST_JOIN_PAUSE_MINUTES: u64 = 5;
const LONGEST_JOIN_PAUSE_MINUTES: u64 = 60;

pub fn of_pool(
    scene: &Scene,
    inventory: &Inventory,
    name: &str,
    pool: &NodePool,
    recipe: &Recipe,
    memory: &Memory,
) -> Option<Why<Obstacle>> {
    if pool.metadata.deletion_timestamp.is_some() {
        return Some(Obstacle::Deleting.because("the pool is being deleted"));
    }
    if let Some(cause) = scene.staleness() {
        return Some(Obstacle::CloudViewStale.because(format!("nothing is bought or deleted while {cause}")));
    }
    if let Some(node) = inventory.unseen_alive {
        return Some(Obstacle::CloudViewStale.because(format!(
            "Hetzner shows none of the cluster's servers, yet node {node} is alive: check that the token is for the right project"
        )));
    }
    let profile = &pool.spec.node.profile;
    // Files need not hold the profiles that their pools name.
    if scene.project.is_some() && profile != DEFAULT_PROFILE && !scene.cluster.profiles.contains_key(profile) {
        let detail = format!("there is no NodeProfile {profile}: create it, or change node.profile");
        return Some(Obstacle::ProfileMissing.because(detail));
    }
    cannot_reach_server(scene, recipe)
        .or_else(|| out_of_reach(scene, pool, recipe))
        .or_else(|| cloud_controller::is_unclear(scene, pool))
        .or_else(|| addresses::choose(scene, pool, recipe).err())
        .or_else(|| cloud_controller::left_the_newest_node(scene, inventory, name))
        .or_else(|| held(scene, name, pool, |scope| *scope == Scope::Pool))
        .or_else(|| joins_failing(scene, name, memory))
}

fn cannot_reach_server(scene: &Scene, recipe: &Recipe) -> Option<Why<Obstacle>> {
    scene.project?;
    let Some(url) = scene.settings.server_url(scene.cluster) else {
        // An operator's shell need not know what the scaler was told.
        let detail = "the cluster advertises no address for its API server: give the scaler --server-url";
        return matches!(scene.snapshot.source, Source::Watches { .. })
            .then(|| Obstacle::NoServerAddress.because(detail));
    };
    let address = url.trim_start_matches("https://").split([':', '/']).next()?.parse::<Ipv4Addr>().ok()?;
    let none_is_wanted = recipe.hetzner.network.is_some() || scene.settings.network.is_some();
    (address.is_private() && recipe.network.is_none() && !none_is_wanted).then(|| {
        Obstacle::NoNetwork.because(format!(
            "the server address {address} is private, and no network is known: set hetzner.network, to \"\" if a VPN leads there"
        ))
    })
}

fn out_of_reach(scene: &Scene, pool: &NodePool, recipe: &Recipe) -> Option<Why<Obstacle>> {
    // Without a project, the scaler's default network is not known.
    let project = scene.project.filter(|_| !recipe.public_ipv4)?;
    if !recipe.public_ipv6 && recipe.network.is_none() {
        let detail = "its servers would have no address: set hetzner.network, publicIPv4 or publicIPv6";
        return Some(Obstacle::NoAddress.because(detail));
    }
    let network = recipe.network_in(project);
    let has_mirror =
        scene.cluster.profiles.get(&pool.spec.node.profile).is_some_and(|profile| !profile.spec.needs_ipv4());
    let may_have_k3s = recipe.image.id().is_some() || recipe.image.0.contains('=');
    (!network.is_some_and(|network| network.routes_out) && !has_mirror && !may_have_k3s).then(|| {
        Obstacle::NoRouteToK3s.because(
            "k3s cannot be downloaded without IPv4: set a mirror in the profile, route 0.0.0.0/0 of the network \
             to a NAT server, or use a snapshot that has k3s",
        )
    })
}

fn held(scene: &Scene, name: &str, pool: &NodePool, applies: impl Fn(&Scope) -> bool) -> Option<Why<Obstacle>> {
    for ((held_pool, scope), hold) in &scene.project?.holds {
        let is_current = held_pool == name && hold.generation == pool.metadata.generation;
        if is_current && applies(scope) && !scene.has_passed(hold.until) {
            let reason = match hold.cause {
                HoldCause::Quota => Obstacle::QuotaReached,
                HoldCause::Token => Obstacle::TokenRefused,
                HoldCause::RateLimit => Obstacle::RateLimited,
                HoldCause::Rejected => Obstacle::OrderRejected,
            };
            return Some(reason.because(format!("{}; the next try is at {}", hold.detail, clock(hold.until))));
        }
    }
    None
}

fn joins_failing(scene: &Scene, name: &str, memory: &Memory) -> Option<Why<Obstacle>> {
    let failures = memory.pools.get(name)?.join_failures.as_ref()?;
    let doublings = failures.count.checked_sub(JOIN_FAILURES_TOLERATED + 1)?.min(8);
    let until =
        Period::minutes((FIRST_JOIN_PAUSE_MINUTES << doublings).min(LONGEST_JOIN_PAUSE_MINUTES)).after(failures.at.0);
    (!scene.has_passed(until)).then(|| {
        Obstacle::JoinsFailing.because(format!(
            "{} servers in a row did not join ({}); the next try is at {}, or when the pool is edited",
            failures.count,
            failures.detail,
            clock(until)
        ))
    })
}

pub fn of_offer(
    scene: &Scene,
    pool: &str,
    recipe: &Recipe,
    server_type: &ServerType,
    location: &str,
) -> Option<Why<Obstacle>> {
    let example = naming::render(scene, recipe.name_template, pool, &server_type.name, location, "xxxxx");
    if !keys::is_host_label(&example) || !recipe.name_template.contains("{suffix}") {
        return Some(Obstacle::BadNameTemplate.because(format!(
            "the name template gives {example}: it needs {{suffix}}, and must make at most 63 lower-case letters, digits and '-'"
        )));
    }
    let arch = server_type.architecture.kubernetes_name();
    if scene.settings.agent_arches.as_ref().is_some_and(|arches| !arches.contains(&arch)) {
        return Some(
            Obstacle::NoAgent
                .because(format!("the agent for {arch} has no checksum: add {arch}=HEX to --agent-sha256")),
        );
    }
    let project = scene.project?;
    if let Some(missing) =
        recipe.lookups(server_type.architecture).iter().find(|lookup| project.found(lookup).is_none())
    {
        let detail =
            format!("the Hetzner project has no {missing}: create it, or correct the pool or the scaler's default");
        return Some(Obstacle::NotInProject.because(detail));
    }
    if let Some(subnet) = &recipe.hetzner.subnet
        && !recipe.network_in(project).is_some_and(|network| network.subnets.contains(subnet))
    {
        let detail =
            format!("its network has no subnet {subnet}: create it, or correct hetzner.network or hetzner.subnet");
        return Some(Obstacle::NotInProject.because(detail));
    }
    outside_the_zone(scene, project, recipe, location)
        .or_else(|| unfit_image(scene, project, recipe, server_type))
        .or_else(|| held(scene, pool, scene.cluster.pools.get(pool)?, |scope| scope.covers(server_type, location)))
        .or_else(|| sold_out(scene, project, server_type, location))
}

fn outside_the_zone(scene: &Scene, project: &Project, recipe: &Recipe, location: &str) -> Option<Why<Obstacle>> {
    let (network, zone) = (recipe.network_in(project)?, scene.catalog.network_zone(location)?);
    let has_subnet = match &recipe.hetzner.subnet {
        Some(range) => network.subnet_zones.get(range).is_some_and(|own| own == zone),
        None => network.subnet_zones.values().any(|own| own == zone),
    };
    (!has_subnet).then(|| {
        Obstacle::OutsideNetworkZone.because(format!(
            "{location} is in the zone {zone}, where network {} has no subnet for it: \
             take {location} out of locations, or give the pool a network in {zone}",
            network.id
        ))
    })
}

fn unfit_image(scene: &Scene, project: &Project, recipe: &Recipe, server_type: &ServerType) -> Option<Why<Obstacle>> {
    let (name, image) = (recipe.image, recipe.image_in(project, server_type.architecture)?);
    if let Some(end) = image.retires_at.filter(|end| scene.has_passed(*end)) {
        return Some(Obstacle::NotInProject.because(format!(
            "Hetzner withdrew the image {name} on {}: set hetzner.image, or the scaler's --image, to a newer one",
            day(end)
        )));
    }
    (image.disk_size > server_type.disk).then(|| {
        Obstacle::ImageTooLarge.because(format!(
            "the image {name} needs a disk of {} GB, and a {} has {}: \
             take the snapshot from a server with a smaller disk, or allow only larger serverTypes",
            image.disk_size, server_type.name, server_type.disk
        ))
    })
}

fn sold_out(scene: &Scene, project: &Project, server_type: &ServerType, location: &str) -> Option<Why<Obstacle>> {
    let until = *project.sold_out.get(&(server_type.name.clone(), location.into()))?;
    let detail = || format!("{} is sold out in {location}; the next try is at {}", server_type.name, clock(until));
    (!scene.has_passed(until)).then(|| Obstacle::SoldOut.because(detail()))
}
