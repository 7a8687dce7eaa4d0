//! Letting time pass until something holds. To show that something does not happen, advance the clock and look.

use std::time::Duration;

use serde_json::Value;

use crate::{
    clock::{self, minutes, seconds},
    json::Json,
    simulation::Simulation,
    world::CONTROL_PLANE,
};

/// A paid hour, and the default timers before and after it.
const PATIENCE: Duration = minutes(90);

/// What a condition may return.
pub trait Outcome {
    type Found;

    fn found(self) -> Option<Self::Found>;
}

impl Outcome for bool {
    type Found = ();

    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Found = T;

    fn found(self) -> Option<T> {
        self
    }
}

impl Simulation {
    pub fn until<O: Outcome>(&self, what: &str, condition: impl FnMut() -> O) -> O::Found {
        self.within(PATIENCE, what, condition)
    }

    /// Looks every second at first, and every five after two minutes.
    pub fn within<O: Outcome>(&self, patience: Duration, what: &str, mut condition: impl FnMut() -> O) -> O::Found {
        let began = clock::now();
        loop {
            if let Some(found) = condition().found() {
                return found;
            }
            let waited = clock::since(began);
            assert!(waited < patience, "not within {patience:?}: {what}");
            self.advance(seconds(if waited < minutes(2) { 1 } else { 5 }));
        }
    }

    /// The pods of `app`, once there are exactly `count` and all run.
    pub fn running(&self, app: &str, count: usize) -> Vec<Value> {
        self.until(&format!("{count} pods of {app} run"), || {
            let pods = self.pods(app);
            (pods.len() == count && pods.iter().all(|pod| pod.is_ready() && !pod.is_deleting())).then_some(pods)
        })
    }

    /// The names of a pool's machines, once it has exactly `N`, all Ready and none leaving.
    pub fn settled<const N: usize>(&self, pool: &str) -> [String; N] {
        self.until(&format!("{pool} has {N} Ready machines"), || {
            let mut machines = self.world.lock().api.store.all("machines");
            machines.retain(|machine| machine["spec"]["pool"] == pool);
            let serves = |machine: &Value| {
                let spec = &machine["spec"];
                machine["status"]["stage"] == "Ready" && spec["readyAt"].is_string() && spec["removal"].is_null()
            };
            let names: Vec<_> = machines.iter().map(|machine| machine.name().to_owned()).collect();
            names.try_into().ok().filter(|_| machines.iter().all(|machine| serves(machine)))
        })
    }

    /// Waits until this machine's server, Node and Machine are all gone.
    pub fn gone(&self, name: &str) {
        self.until(&format!("{name} is gone"), || {
            self.server(name).is_none() && self.get("nodes", name).is_none() && self.get("machines", name).is_none()
        });
    }

    pub fn nothing_left(&self) {
        self.until("no server, Node, Machine or ticket is left", || {
            self.servers().is_empty()
                && self.list("nodes").iter().all(|node| node.name() == CONTROL_PLANE)
                && self.list("machines").is_empty()
                && self.list("secrets").is_empty()
        });
    }

    /// The message of an event with this reason on an object of this name, once there is one.
    pub fn event(&self, name: &str, reason: &str) -> String {
        self.until(&format!("{name} has the event {reason}"), || {
            self.events(name).into_iter().rfind(|event| event.reason == reason).map(|event| event.message)
        })
    }

    /// The message of a pool's `Ready` condition, once it has this reason.
    pub fn pool_reports(&self, pool: &str, reason: &str) -> String {
        self.until(&format!("the pool {pool} reports {reason}"), || {
            let pool = self.pool(pool);
            pool.condition("Ready")
                .filter(|ready| ready["reason"] == reason)
                .map(|ready| ready["message"].text().into())
        })
    }
}
