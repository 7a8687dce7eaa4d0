//! What a removal has to take care of: volumes, a Deployment's only replica, delete protection and a joined machine.

use fastrand::Rng;
use muster_shared::keys;

use crate::{clock::seconds, history, host::Ailment, json::Json, manifest, simulation::Simulation};

pub const JOINED: &str = "own";
const LONE_REPLICAS: &str = "shop-1";
/// The apps that mount it.
const WITH_VOLUME: [&str; 3] = ["web", "db", "api"];

/// Before any of the apps has a pod.
pub fn set_up(sim: &Simulation, random: &mut Rng) {
    manifest::shared_volume("data").into_iter().for_each(|object| sim.apply(object));
    let volume = "{name: data, persistentVolumeClaim: {claimName: data}}";
    for set in sim.list("replicasets").iter().filter(|set| WITH_VOLUME.contains(&set.name())) {
        sim.patch("replicasets", set.name(), &format!("spec: {{template: {{spec: {{volumes: [{volume}]}}}}}}"));
    }
    let in_pool = format!("spec: {{nodeSelector: {{{}: a}}}}", keys::POOL);
    let [deployment, replica_set] = manifest::lone_deployment("shop", "100m", &in_pool);
    if random.bool() {
        sim.apply(manifest::budget(LONE_REPLICAS, "minAvailable: 1"));
    }
    sim.apply(deployment);
    sim.apply(replica_set);
    if random.bool() {
        sim.join_machine(JOINED, "a");
    }
}

pub fn mishap(sim: &Simulation, random: &mut Rng) {
    let victim = random.choice(sim.servers()).map(|server| server.name);
    let has_host = victim.as_ref().is_some_and(|name| sim.world.lock().host(name).is_some());
    let has_joined_machine = sim.get("machines", JOINED).is_some_and(|it| it["spec"]["joinedAt"].is_string());
    match (random.u8(..24), victim) {
        (0..5, Some(name)) if has_host => {
            history::note(format!("mishap: {name} unmounts no more volumes"));
            sim.host(&name, |host| host.unmounts_volumes = false);
        }
        (5, Some(name)) => {
            history::note(format!("person: protects {name} from deletion"));
            sim.cloud(|project| project.named(&name).is_protected = true);
        }
        (6 | 7, _) => lift_protections(sim),
        (8..11, _) => {
            let resource = random.choice(["volumeattachments", "replicasets", "deployments"]).unwrap();
            sim.lag(resource, seconds(random.choice([0, 1, 3, 10, 30]).unwrap()));
        }
        (11, _) if has_joined_machine => sim.afflict(JOINED, Ailment::Hung),
        (12, _) if has_joined_machine => sim.delete("machines", JOINED),
        _ => {}
    }
}

/// A server that a person has protected, and has not asked to remove, rightly stays without a warning.
pub fn tidy_up(sim: &Simulation) {
    for server in sim.servers() {
        if sim.get("machines", &server.name).is_none_or(|machine| !machine.is_deleting()) {
            sim.cloud(|project| project.named(&server.name).is_protected = false);
        }
    }
}

/// Does what a warning asks for, once the lone replica's budget holds a removal that cannot be called off.
pub fn unblock_drain(sim: &Simulation) {
    let is_blocked = |node: &str| sim.events(node).iter().any(|event| event.reason == "DrainBlocked");
    let has_budget = sim.get("poddisruptionbudgets", LONE_REPLICAS).is_some();
    if has_budget && sim.pods(LONE_REPLICAS).iter().any(|pod| is_blocked(pod.node())) {
        sim.delete("poddisruptionbudgets", LONE_REPLICAS);
    }
}

pub fn lift_protections(sim: &Simulation) {
    sim.cloud(|project| project.servers.values_mut().for_each(|server| server.is_protected = false));
}
