//! All that the checker may know. The scaler's own words are in it only to be searched for secrets and panics.

use serde_json::Value;

use super::names::FOREIGN;
use crate::cluster::Write;
use crate::hetzner::{Call, Server};
use crate::host::CONSOLE;
use crate::{CONTROL_PLANE, Lab};

#[derive(Clone, Copy)]
pub struct Limits {
    pub pool: &'static str,
    pub max: usize,
    pub budget: f64,
}

#[derive(Clone, Default)]
pub struct Record {
    pub limits: Vec<Limits>,
    /// Every server that there has ever been.
    pub servers: Vec<Server>,
    pub ledger: Vec<Call>,
    pub audit: Vec<Write>,
    /// The scaler's panics, and its exits other than by the run's own `kill -9`.
    pub crashes: Vec<String>,
    pub secrets: Vec<String>,
    /// Logs, events and statuses, each with where it is from.
    pub published: Vec<(String, String)>,
    pub deployments: Vec<Value>,
    pub pods: Vec<Value>,
    pub nodes: Vec<Value>,
    pub machines: Vec<Value>,
}

pub fn is_foreign(name: &str) -> bool {
    name == CONTROL_PLANE || name.starts_with(FOREIGN)
}

impl Record {
    pub async fn take(lab: &Lab, limits: &[Limits]) -> Self {
        let (servers, ledger, mut secrets) = lab.hetzner.with(|project| {
            let servers: Vec<_> = project.deleted.iter().chain(project.servers.values()).cloned().collect();
            (servers, project.ledger.clone(), [vec![project.token.clone()], project.root_passwords.clone()].concat())
        });
        secrets.extend(ledger.iter().filter_map(ticket_secret));
        // Read after the ledger, so that it has all that led to a deletion there.
        let audit = lab.cluster.audit();

        let mut published = vec![("the scaler's log".to_owned(), lab.scaler.log())];
        for host in lab.fleet.hosts() {
            published.push((format!("the logs of {}", host.name), host.log(CONSOLE) + &host.log("muster-agent")));
        }
        for plural in ["events", "nodepools"] {
            published.push((plural.to_owned(), Value::from(lab.list(plural).await).to_string()));
        }
        published.push(("a Machine or Node".to_owned(), audit.iter().map(|write| write.body.to_string()).collect()));

        let (deployments, pods) = (lab.list("deployments").await, lab.list("pods").await);
        let (nodes, machines) = (lab.list("nodes").await, lab.list("machines").await);
        Self {
            limits: limits.to_vec(),
            servers,
            ledger,
            audit,
            crashes: lab.scaler.crashes(),
            secrets,
            published,
            deployments,
            pods,
            nodes,
            machines,
        }
    }
}

/// What follows the dot in the `K10<hash>::<id>.<secret>` of an order's user data.
fn ticket_secret(order: &Call) -> Option<String> {
    let (_, credentials) = order.body["user_data"].as_str()?.split_once("::")?;
    Some(credentials.split_once('.')?.1.get(..16)?.to_owned())
}
