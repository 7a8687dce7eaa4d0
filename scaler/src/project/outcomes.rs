//! What the answer to an order or a deletion means for the next plan.

use jiff::Timestamp;
use muster_shared::{keys, values::Period};

use super::Tracker;
use crate::{
    hetzner::{Cause, Created, Fault},
    planner::Order,
    snapshot::{Absence, Call, Cluster, Hold, HoldCause, Project, Server, Snapshot},
};

const SOLD_OUT_FOR: Period = Period::minutes(5);
const REFUSED_FOR: Period = Period::minutes(5);
/// Five attempts an hour, unless the token changes.
const BAD_TOKEN_FOR: Period = Period::minutes(12);
/// The request budget refills by one a second.
const RATE_LIMITED_FOR: Period = Period::seconds(30);
const BUSY_FOR: Period = Period::seconds(3);

/// How a request about one Machine's server ended.
#[derive(Debug)]
pub enum Outcome {
    /// `is_first` says that no earlier attempt could still make a server.
    Ordered {
        order: Box<Order>,
        is_first: bool,
        result: Result<Created, Fault>,
    },
    Deleted(i64),
    /// The server as it was last read, or `None` if Hetzner does not know it.
    Seen(i64, Option<Server>),
    Failed(Fault),
}

impl Tracker {
    pub fn note(&mut self, snapshot: &mut Snapshot, machine: &str, outcome: Outcome, now: Timestamp) {
        let Some(project) = &mut snapshot.cloud.project else { return };
        let rest = |period: Period| Some(Call::Resting { until: period.after(now) });
        let call = match outcome {
            Outcome::Ordered { result: Ok(Created { server, actions }), .. } => {
                self.actions.extend(actions.into_iter().map(|action| (action, server.id)));
                self.stirred_at = Some(now);
                project.token_in_doubt = false;
                project.servers.entry(server.id).or_insert(server);
                None
            }
            Outcome::Ordered { order, is_first, result: Err(fault) } => {
                let made_none = is_first && !matches!(fault.cause, Cause::Unknown | Cause::NameTaken);
                note_refusal(project, &snapshot.cluster, &order, fault, now);
                Some(if made_none { Call::Refused } else { Call::Unknown { since: now, missing_at: None } })
            }
            Outcome::Deleted(id) => {
                project.servers.remove(&id);
                project.absent.insert(id, Absence::DeletedByUs);
                project.holds.retain(|_, hold| hold.cause != HoldCause::Quota);
                None
            }
            Outcome::Seen(id, Some(server)) => {
                project.servers.insert(id, server);
                rest(BUSY_FOR)
            }
            Outcome::Seen(id, None) => {
                project.servers.remove(&id);
                project.absent.insert(id, Absence::NotFound);
                None
            }
            Outcome::Failed(fault) => rest(match fault.cause {
                Cause::Token => BAD_TOKEN_FOR,
                Cause::RateLimit | Cause::Rejected => RATE_LIMITED_FOR,
                _ => BUSY_FOR,
            }),
        };
        match call {
            Some(call) => project.calls.insert(machine.into(), call),
            None => project.calls.remove(machine),
        };
    }
}

fn note_refusal(project: &mut Project, cluster: &Cluster, order: &Order, fault: Fault, now: Timestamp) {
    let (cause, period) = match fault.cause {
        Cause::Unknown | Cause::NameTaken => return,
        Cause::SoldOut => {
            project.sold_out.insert((order.server_type.clone(), order.location.clone()), SOLD_OUT_FOR.after(now));
            return;
        }
        Cause::Quota => (HoldCause::Quota, REFUSED_FOR),
        Cause::Token => (HoldCause::Token, BAD_TOKEN_FOR),
        Cause::RateLimit => (HoldCause::RateLimit, RATE_LIMITED_FOR),
        Cause::Busy => (HoldCause::Rejected, BUSY_FOR),
        Cause::NotFound | Cause::Rejected => {
            // The image or a key may have been replaced since it was looked up.
            project.lookups.clear();
            (HoldCause::Rejected, REFUSED_FOR)
        }
    };
    project.token_in_doubt = cause == HoldCause::Token;
    let concerns_all = matches!(cause, HoldCause::Token | HoldCause::RateLimit);
    for (name, pool) in
        cluster.pools.iter().filter(|(name, _)| concerns_all || order.labels.get(keys::POOL) == Some(name))
    {
        let hold = Hold {
            cause,
            detail: fault.detail.clone(),
            until: period.after(now),
            generation: pool.metadata.generation,
        };
        project.holds.insert(name.clone(), hold);
    }
}
