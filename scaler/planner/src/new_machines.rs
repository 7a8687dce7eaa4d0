//! Gives each server that is to be bought its name and its Machine.

use foldhash::HashSet;
use muster_model::{Create, CreateReason, Snapshot};
use muster_shared::resources::{MachineSpec, PrivateNetwork, Purchase};

use crate::{
    offers::{PoolOffer, render_name},
    scale_up::NewServer,
    verification,
};

/// No vowels, so that no word is spelt by chance.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;

pub fn random_suffix(random: &mut fastrand::Rng) -> String {
    (0..SUFFIX_LENGTH).map(|_| char::from(ALPHABET[random.usize(..ALPHABET.len())])).collect()
}

pub fn write(snapshot: &Snapshot, servers: &[NewServer], seed: u64) -> Vec<Create> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut drawn = HashSet::default();
    let mut creates = Vec::new();
    for server in servers {
        let offer = server.offer;
        let member = offer.member.map(|member| member.name.clone());
        let mut name = member.clone().unwrap_or_else(|| draw_name(snapshot, offer, &mut random));
        while is_taken(snapshot, &name) || !drawn.insert(name.clone()) {
            name = draw_name(snapshot, offer, &mut random);
        }
        let pods: Vec<String> = server.pods.iter().map(|&pod| snapshot.pods[pod].name.into()).collect();
        creates.push(Create {
            pool: offer.pool_name.into(),
            server_type: offer.template.server_type.clone(),
            location: offer.template.location.clone(),
            monthly_cost: offer.price,
            reason: server.reason,
            replaces: server.replaces.clone(),
            spec: machine_spec(snapshot, server, pods.clone()),
            pods,
            member,
            name,
        });
    }
    creates
}

fn draw_name(snapshot: &Snapshot, offer: &PoolOffer, random: &mut fastrand::Rng) -> String {
    let suffix = random_suffix(random);
    match offer.member {
        Some(member) => format!("{}-{suffix}", member.name),
        None => render_name(snapshot, &offer.catalog.name_template, offer.pool_name, offer.template, &suffix),
    }
}

fn is_taken(snapshot: &Snapshot, name: &str) -> bool {
    let cluster = snapshot.cluster;
    cluster.has_machine(name) || cluster.nodes.contains_key(name) || snapshot.cloud.taken_names.contains(name)
}

fn machine_spec(snapshot: &Snapshot, server: &NewServer, pods: Vec<String>) -> MachineSpec {
    let offer = server.offer;
    let mut spec = MachineSpec {
        pool: offer.pool_name.into(),
        member: offer.member.map(|member| member.name.clone()),
        server: Some(Purchase {
            server_type: offer.template.server_type.clone(),
            location: offer.template.location.clone(),
            monthly_cost: offer.price,
            replaces: server.replaces.clone(),
            pods,
            profile_hash: Some(snapshot.profile_hash(&offer.pool.spec.node.profile).into()),
            ..Purchase::default()
        }),
        node: offer.node_settings(),
        private_network: offer.catalog.has_private_network.then(PrivateNetwork::default),
        addresses: offer.catalog.addresses,
        cloud_controller: Some(snapshot.control_plane.cloud_controller),
        cluster_version: snapshot.control_plane.version.clone(),
        ..MachineSpec::default()
    };
    if server.reason == CreateReason::Verification {
        verification::mark(offer.pool, &mut spec);
    }
    spec
}
