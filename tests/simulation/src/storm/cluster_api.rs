//! MachineDeployments, and what people and health checks do to them.

use fastrand::Rng;
use muster_cluster_api::{DEPLOYMENTS, MACHINES, PAUSED, SETS};

use crate::{api::Break, clock::seconds, host::Ailment, json::Json, simulation::Simulation};

/// Those of pool `c`, with their cores.
const MACHINE_DEPLOYMENTS: [(&str, u32); 2] = [("small", 2), ("large", 8)];

pub fn set_up(sim: &Simulation) {
    MACHINE_DEPLOYMENTS.into_iter().for_each(|(name, cores)| sim.add_machine_deployment(name, cores));
}

pub fn mishap(sim: &Simulation, random: &mut Rng) {
    let (deployment, _) = random.choice(MACHINE_DEPLOYMENTS).unwrap();
    let victim = random.choice(sim.machines_of(deployment));
    let node = victim.as_ref().and_then(|machine| machine["status"]["nodeRef"]["name"].as_str());
    let node = node.filter(|name| sim.world.lock().host(name).is_some());
    match (random.u8(..24), &victim, node) {
        (0..7, ..) => sim.scale("api", random.usize(0..11) * random.usize(0..2)),
        (7, ..) => sim.roll_out(deployment),
        // As a health check would.
        (8, Some(machine), _) => sim.delete(MACHINES, &machine.key()),
        (9, ..) => sim.set_replicas(deployment, (sim.replicas(deployment) + random.u64(0..3)).saturating_sub(1)),
        (10, ..) => set_paused(sim, deployment, random.bool()),
        (11, _, Some(node)) => sim.afflict(node, Ailment::Hung),
        (12..15, ..) => {
            let lag = random.choice([0, 1, 3, 10, 30]).unwrap();
            sim.lag(random.choice([DEPLOYMENTS, SETS, MACHINES]).unwrap(), seconds(lag));
        }
        (15, ..) => sim.break_watches(random.choice([DEPLOYMENTS, SETS, MACHINES]), Break::Expired),
        _ => {}
    }
}

pub fn resume_all(sim: &Simulation) {
    MACHINE_DEPLOYMENTS.into_iter().for_each(|(name, _)| set_paused(sim, name, false));
}

fn set_paused(sim: &Simulation, deployment: &str, is_paused: bool) {
    let value = if is_paused { "''" } else { "null" };
    sim.patch(DEPLOYMENTS, &format!("prod/{deployment}"), &format!("metadata: {{annotations: {{{PAUSED}: {value}}}}}"));
}
