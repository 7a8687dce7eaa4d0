//! Gives each server that is to be bought its name and its Machine.

use foldhash::HashSet;
use muster_shared::resources::{MachineSpec, PrivateNetwork, Purchase};

use super::{
    addresses,
    growth::{Basket, Wish},
    plan::{Create, CreateReason, Plan},
    scene::Scene,
    snapshot::Recipe,
    verification,
};

/// No vowels, so that no word is spelt by chance.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;

pub fn random_suffix(random: &mut fastrand::Rng) -> String {
    (0..SUFFIX_LENGTH).map(|_| char::from(ALPHABET[random.usize(..ALPHABET.len())])).collect()
}

pub fn render(scene: &Scene, template: &str, pool: &str, server_type: &str, location: &str, suffix: &str) -> String {
    let cluster = scene.settings.cluster_name.as_deref().unwrap_or("cluster");
    let fields = [
        ("{cluster}", cluster),
        ("{pool}", pool),
        ("{type}", server_type),
        ("{location}", location),
        ("{suffix}", suffix),
    ];
    fields.iter().fold(template.into(), |name, (field, value)| name.replace(field, value))
}

pub fn write_orders(scene: &Scene, basket: &Basket, plan: &mut Plan) {
    let mut random = fastrand::Rng::with_seed(scene.snapshot.seed);
    let mut drawn = HashSet::default();
    for wish in &basket.wishes {
        let (offer, member) = (wish.offer, wish.offer.member.map(|member| member.name.clone()));
        let Some(recipe) = offer.pool.spec.hetzner.as_ref().map(|hetzner| scene.settings.recipe(hetzner)) else {
            continue;
        };
        let template = member.as_ref().map_or(recipe.name_template.into(), |member| format!("{member}-{{suffix}}"));
        let draw = || {
            let suffix = random_suffix(&mut random);
            render(scene, &template, offer.pool_name, &offer.server_type.name, &offer.location, &suffix)
        };
        let mut names = member.iter().cloned().chain(std::iter::repeat_with(draw));
        let Some(name) = names.find(|name| !is_taken(scene, name) && drawn.insert(name.clone())) else { continue };
        let pods: Vec<String> = wish.pods.iter().map(|&pod| scene.tenants[pod].name.into()).collect();
        plan.create.push(Create {
            pool: offer.pool_name.into(),
            server_type: offer.server_type.name.clone(),
            location: offer.location.clone(),
            monthly_cost: offer.price,
            reason: wish.reason,
            replaces: wish.replaces.clone(),
            spec: machine_spec(scene, wish, pods.clone(), &recipe),
            pods,
            member,
            name,
        });
    }
}

fn is_taken(scene: &Scene, name: &str) -> bool {
    let cluster = scene.cluster;
    cluster.machines.contains_key(name)
        || cluster.nodes.contains_key(name)
        || cluster.unreadable.contains_key(&("Machine".into(), name.into()))
        || scene.project.is_some_and(|project| project.taken_names.contains(name))
}

fn machine_spec(scene: &Scene, wish: &Wish, pods: Vec<String>, recipe: &Recipe) -> MachineSpec {
    let offer = wish.offer;
    let mut spec = MachineSpec {
        pool: offer.pool_name.into(),
        member: offer.member.map(|member| member.name.clone()),
        server: Some(Purchase {
            server_type: offer.server_type.name.clone(),
            location: offer.location.clone(),
            monthly_cost: offer.price,
            replaces: wish.replaces.clone(),
            pods,
            profile_hash: Some(scene.profile_hash(&offer.pool.spec.node.profile).into()),
            ..Purchase::default()
        }),
        node: offer.node_settings(),
        private_network: recipe.network.map(|_| PrivateNetwork::default()),
        // A pool for which this fails has no offer on sale.
        addresses: addresses::choose(scene, offer.pool, recipe).unwrap_or_default(),
        cloud_controller: Some(scene.control_plane.cloud_controller),
        cluster_version: scene.control_plane.version.clone(),
        ..MachineSpec::default()
    };
    if wish.reason == CreateReason::Verification {
        verification::mark(offer.pool, &mut spec);
    }
    spec
}
