//! What happens to load, servers, watches and the scaler in every storm.

use super::Storm;
use crate::{api::Break, clock::seconds, history, host::Ailment, json::Json, world::SCALER};

const WATCHED: [&str; 6] = ["machines", "nodes", "pods", "leases", "nodepools", "poddisruptionbudgets"];

impl Storm<'_> {
    pub(super) fn mishap(&mut self) {
        let (sim, random) = (self.sim, &mut self.random);
        let victim = random.choice(sim.servers()).map(|server| server.name);
        let joined =
            victim.clone().filter(|name| sim.get("nodes", name).is_some() && sim.world.lock().host(name).is_some());
        let machines = sim.list("machines");
        let is_staying = |name: &str| machines.iter().any(|it| it.name() == name && it["spec"]["removal"].is_null());
        let lacks_node =
            machines.iter().any(|it| it["spec"]["joinedAt"].is_string() && sim.get("nodes", it.name()).is_none());
        match (random.u8(..22), victim, joined) {
            (0..4, ..) => sim.scale("web", random.usize(0..9)),
            (4, ..) => sim.scale("db", random.usize(0..3)),
            (5, ..) => {
                let location = random.choice(["fsn1", "nbg1"]).unwrap();
                history::note(format!("mishap: only {location} is sold out"));
                sim.cloud(|project| {
                    project.stock.clear();
                    ["cx23", "cx33"].into_iter().for_each(|name| project.set_stock(name, location, 0));
                });
            }
            (6, Some(name), _) => sim.delete_server(&name),
            (7, _, Some(name)) => sim.afflict(&name, Ailment::Hung),
            (8, _, Some(name)) if is_staying(&name) => sim.switch(&name, false),
            (9, Some(name), _) => sim.delete("machines", &name),
            // Several missing Nodes would rightly wait for a person.
            (10, _, Some(name)) if name.starts_with("a-") && !lacks_node => sim.delete("nodes", &name),
            (11, ..) => sim.kill_scaler(),
            (12, _, Some(name)) => sim.afflict(&name, Ailment::RuntimeDown),
            (13 | 14, _, Some(name)) => {
                history::note(format!("mishap: the agent of {name} dies"));
                sim.host(&name, |host| host.has_agent = false);
            }
            (15..18, ..) => {
                let lag = random.choice([0, 1, 3, 10, 30]).unwrap();
                sim.lag(random.choice(WATCHED).unwrap(), seconds(lag));
            }
            (18 | 19, ..) => {
                let how = random.choice([Break::Closed, Break::ConnectionReset, Break::Expired]).unwrap();
                sim.break_watches(random.choice(WATCHED).filter(|_| random.u8(..4) > 0), how);
            }
            (20, ..) => {
                // A rolling update, whose old replica may stay as a standby.
                if random.bool() {
                    sim.terminate_all_scalers();
                }
                self.restarts += 1;
                sim.start_scaler(&format!("{SCALER}-{}", self.restarts));
            }
            _ => {}
        }
    }
}
