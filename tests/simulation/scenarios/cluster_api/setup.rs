//! Beginnings and probes that these scenarios share.

use muster_cluster_api::{DELETE_MACHINE, DEPLOYMENTS, MACHINES};
use muster_simulation::{Json, Simulation, api::Request, manifest};

use crate::setup::place;

pub const BOTH: &str = "{name: small, monthlyCost: 24}, {name: large, monthlyCost: 72}";
pub const PROMPT: &str = "scaleDown: {idleFor: 1m, usePaidHour: false, maxAtOnce: 100%}";

pub fn start(deployments: &str, changes: &str) -> Simulation {
    let sim = Simulation::start();
    sim.add_machine_deployment("small", 2);
    sim.add_machine_deployment("large", 8);
    sim.apply(manifest::cluster_api_pool("workers", deployments, &format!("{PROMPT}, {changes}")));
    sim
}

/// Two nodes of `small`, which the pool's min holds. The one that a MachineSet would choose is busy.
pub fn busy_and_idle() -> (Simulation, String, String) {
    let sim = start("{name: small}", "min: 2");
    sim.scaled::<2>("small");
    let [busy, idle] = [0, 1].map(|it| sim.machines_of("small")[it]["status"]["nodeRef"]["name"].text().to_owned());
    place(&sim, "resident", &busy, None, "");
    (sim, busy, idle)
}

pub fn annotate(sim: &Simulation, deployment: &str, annotations: &str) {
    sim.patch(DEPLOYMENTS, &format!("prod/{deployment}"), &format!("metadata: {{annotations: {{{annotations}}}}}"));
}

pub fn is_scale(request: &Request) -> bool {
    request.subresource.as_deref() == Some("scale")
}

pub fn has_mark(sim: &Simulation) -> bool {
    sim.list(MACHINES).iter().any(|machine| machine.annotation(DELETE_MACHINE).is_some())
}
