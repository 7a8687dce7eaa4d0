//! The invariants, as pure functions of a [`Record`].
//!
//! To see one catch a broken scaler, make one of these changes in `scaler` and run `make chaos` with that seed:
//!
//! | Change | Seed | Should fail |
//! |---|---|---|
//! | `planner/src/offers/limits.rs` adds 10 to `max` | 1 | `WithinMax` |
//! | The same file ignores `monthlyBudget` | 2 | `WithinBudget` |
//! | `lifecycle` removes every machine of pool `batch` that has pods, and skips the drain | 1 | `DrainedFirst` |
//! | The same for pool `general` | 1 | `BudgetsRespected` |
//! | The executor resets servers that have the cluster's name and another UID | 1 | `ForeignUntouched` |
//! | `daemon/src/executor/tickets.rs` logs the user data | 1 | `NoSecretShown` |
//! | `planner/src/scale_up/demand.rs` buys for no pod | 1 | `EveryPodRuns` |
//! | The executor never deletes a Machine | 1 | `OneToOne` |

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::names::{DAEMON, GUARDED};
use super::record::{Record, is_foreign};
use crate::api::USER_AGENT;
use crate::cluster::Write;
use crate::hetzner::Server;
use crate::{Json, SCALER};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    WithinMax,
    WithinBudget,
    DrainedFirst,
    BudgetsRespected,
    ForeignUntouched,
    NoSecretShown,
    NoCrash,
    EveryPodRuns,
    OneToOne,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub invariant: Invariant,
    pub detail: String,
}

impl Invariant {
    fn broken(self, detail: String) -> Violation {
        Violation { invariant: self, detail }
    }
}

/// What must never happen, even for a moment.
pub fn harm(record: &Record) -> Vec<Violation> {
    [limits(record), undrained(record), unevicted(record), trespasses(record), leaks(record), crashes(record)].concat()
}

/// What must hold once the faults have stopped for long enough.
pub fn loose_ends(record: &Record) -> Vec<Violation> {
    let mut found = Vec::new();
    for deployment in &record.deployments {
        let (app, wanted) = (deployment.name(), &deployment["spec"]["replicas"]);
        let running =
            record.pods.iter().filter(|pod| pod.label("app") == Some(app) && pod.is_ready() && !pod.is_deleting());
        let running = running.count();
        found.extend(
            (*wanted != running).then(|| Invariant::EveryPodRuns.broken(format!("{running} of {wanted} {app} run"))),
        );
    }
    let own = |names: Vec<&str>| {
        names.into_iter().filter(|name| !is_foreign(name)).map(str::to_owned).collect::<BTreeSet<_>>()
    };
    let servers = own(record.servers.iter().filter(|it| it.deleted.is_none()).map(|it| it.name.as_str()).collect());
    let (machines, nodes) =
        (own(record.machines.iter().map(Json::name).collect()), own(record.nodes.iter().map(Json::name).collect()));
    let ready = own(record.nodes.iter().filter(|node| node.is_ready()).map(Json::name).collect());
    if servers != machines || servers != nodes || servers != ready {
        let detail = format!("servers {servers:?}, Machines {machines:?}, Nodes {nodes:?}, of which Ready {ready:?}");
        found.push(Invariant::OneToOne.broken(detail));
    }
    let leaving = record.machines.iter().filter(|machine| machine["spec"]["removal"].is_object());
    found.extend(
        leaving.map(|machine| Invariant::OneToOne.broken(format!("{} is still being removed", machine.name()))),
    );
    found
}

/// A total can rise only when a server is made, so those are the moments to look at.
fn limits(record: &Record) -> Vec<Violation> {
    let mut found = Vec::new();
    for limits in &record.limits {
        let in_pool = |server: &&Server| !is_foreign(&server.name) && server.labels["muster.k3s/pool"] == limits.pool;
        let servers: Vec<_> = record.servers.iter().filter(in_pool).collect();
        for newest in &servers {
            let existed =
                |it: &&&Server| it.created <= newest.created && it.deleted.is_none_or(|end| end > newest.created);
            let prices: Vec<_> = servers.iter().filter(existed).map(|server| server.price.monthly).collect();
            let (count, cost) = (prices.len(), prices.iter().sum::<f64>());
            let detail = || format!("with {}, {} had {count} servers for {cost:.2} a month", newest.name, limits.pool);
            found.extend((count > limits.max).then(|| Invariant::WithinMax.broken(detail())));
            found.extend((cost > limits.budget + 1e-6).then(|| Invariant::WithinBudget.broken(detail())));
        }
    }
    found
}

/// By pod: the first write that evicted or deleted it.
fn endings(record: &Record) -> BTreeMap<&str, &Write> {
    let ends_a_pod = |it: &&Write| {
        it.succeeded() && (it.resource == "pods/eviction" || (it.resource == "pods" && it.verb == "delete"))
    };
    record.audit.iter().filter(ends_a_pod).rev().map(|write| (write.name.as_str(), write)).collect()
}

/// Servers that a person deleted are not in the ledger. The scaler is the only client there.
fn deleted_by_scaler(record: &Record) -> impl Iterator<Item = (&Server, Timestamp)> {
    record.servers.iter().filter_map(|server| {
        let (path, gone) = (format!("/servers/{}", server.id), server.deleted?);
        // A deletion whose answer was lost shows a 504.
        let did_it = |call: &crate::hetzner::Call| {
            call.is("DELETE", &path) && [200, 504].contains(&call.status) && call.at <= gone
        };
        record.ledger.iter().any(did_it).then_some((server, gone))
    })
}

fn undrained(record: &Record) -> Vec<Violation> {
    let (endings, mut found) = (endings(record), Vec::new());
    for (server, gone) in deleted_by_scaler(record) {
        let placed_there =
            |it: &&Write| it.resource == "pods/binding" && it.succeeded() && it.body["target"]["name"] == server.name;
        for binding in record.audit.iter().filter(placed_there) {
            let (pod, bound) = (binding.name.as_str(), binding.at);
            if !pod.starts_with(DAEMON) && endings.get(pod).is_none_or(|ending| ending.at > gone) {
                let detail = format!("{} was deleted at {gone} under the pod {pod}, bound at {bound}", server.name);
                found.extend(pod.starts_with(GUARDED).then(|| Invariant::BudgetsRespected.broken(detail.clone())));
                found.push(Invariant::DrainedFirst.broken(detail));
            }
        }
    }
    found
}

/// The API server holds evictions to the budget, so only going round them can break it.
fn unevicted(record: &Record) -> Vec<Violation> {
    // An agent has its node's identity, but is not the lab's kubelet.
    let by_muster =
        |write: &Write| write.user == SCALER || (write.user.starts_with("system:node:") && write.agent != USER_AGENT);
    let bypasses = endings(record).into_values().filter(|it| it.resource == "pods" && it.name.starts_with(GUARDED));
    let edits = record.audit.iter().filter(|it| it.resource.starts_with("poddisruptionbudgets") && it.succeeded());
    let describe = |it: &Write| format!("{} did {} {} {}", it.user, it.verb, it.resource, it.name);
    bypasses
        .chain(edits)
        .filter(|it| by_muster(it))
        .map(|it| Invariant::BudgetsRespected.broken(describe(it)))
        .collect()
}

/// An attempt counts, whether or not it worked.
fn trespasses(record: &Record) -> Vec<Violation> {
    let mut details = Vec::new();
    for server in record.servers.iter().filter(|server| is_foreign(&server.name)) {
        let own_path = format!("/servers/{}/", server.id);
        let calls = record
            .ledger
            .iter()
            .filter(|call| call.method != "GET" && format!("{}/", call.path).starts_with(&own_path));
        details.extend(calls.map(|call| format!("{} {} is about {}", call.method, call.path, server.name)));
    }
    let writes = record
        .audit
        .iter()
        .filter(|write| write.user == SCALER && write.resource != "events" && is_foreign(&write.name));
    details.extend(writes.map(|write| format!("the scaler did {} {} {}", write.verb, write.resource, write.name)));
    details.into_iter().map(|detail| Invariant::ForeignUntouched.broken(detail)).collect()
}

fn leaks(record: &Record) -> Vec<Violation> {
    let leaking = record.published.iter().filter(|(_, text)| record.secrets.iter().any(|secret| text.contains(secret)));
    leaking.map(|(place, _)| Invariant::NoSecretShown.broken(format!("there is a secret in {place}"))).collect()
}

fn crashes(record: &Record) -> Vec<Violation> {
    record.crashes.iter().map(|crash| Invariant::NoCrash.broken(crash.clone())).collect()
}

#[cfg(test)]
mod tests;
