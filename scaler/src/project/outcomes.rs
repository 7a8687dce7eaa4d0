//! What the answer to an order or a deletion means for the next plan.

use jiff::Timestamp;
use muster_shared::{keys, resources::Labels, values::Period};

use super::Tracker;
use crate::{
    hetzner::{Cause, Created, Fault},
    planner::{Act, GroupStep, Order},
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
    /// With the action that does it, if that takes time.
    Acted {
        id: i64,
        act: Act,
        result: Result<Option<i64>, Fault>,
    },
    /// The act no longer suited the server as it was last read. `None` if Hetzner does not know it.
    Spared(i64, Option<Server>),
    /// The server could not be read, so nothing was sent.
    Unread(Fault),
    Grouped(GroupStep, Result<(), Fault>),
}

impl Tracker {
    pub fn note(&mut self, snapshot: &mut Snapshot, machine: &str, outcome: Outcome, now: Timestamp) {
        let Some(project) = &mut snapshot.cloud.project else { return };
        let rest = |period: Period| Some(Call::Resting { until: period.after(now) });
        let call = match outcome {
            Outcome::Ordered { result: Ok(Created { server, actions }), .. } => {
                project.actions.extend(actions.into_iter().map(|action| (action, server.id)));
                self.stirred_at = Some(now);
                project.token_in_doubt = false;
                project.servers.entry(server.id).or_insert(server);
                None
            }
            Outcome::Ordered { order, is_first, result: Err(fault) } => {
                let made_none = is_first && !matches!(fault.cause, Cause::Unknown | Cause::NameTaken);
                if fault.cause == Cause::SoldOut {
                    project.sold_out.insert((order.server_type, order.location), SOLD_OUT_FOR.after(now));
                }
                self.groups_at = self.groups_at.filter(|_| fault.cause != Cause::Rejected);
                hold_pools(project, &snapshot.cluster, &order.labels, fault, now);
                Some(if made_none { Call::Refused } else { Call::Unknown { since: now, missing_at: None } })
            }
            Outcome::Acted { id, act: Act::Delete { .. }, result: Ok(_) } => {
                project.servers.remove(&id);
                project.absent.insert(id, Absence::DeletedByUs);
                project.holds.retain(|_, hold| hold.cause != HoldCause::Quota);
                self.groups_at = None;
                None
            }
            Outcome::Acted { id, act, result } => {
                let cause = result.as_ref().err().map(|fault| fault.cause);
                match (act, &result) {
                    // A reset whose answer was lost counts, since a second could hit a node that is just recovering.
                    (Act::Reset, _) if cause.is_none_or(|cause| cause == Cause::Unknown) => {
                        project.resets.insert(id, now);
                    }
                    (Act::Attach(_), Err(fault)) if fault.cause == Cause::Rejected => {
                        drop(project.failed.insert(id, fault.detail.clone()))
                    }
                    _ => {}
                }
                project.actions.extend(result.ok().flatten().map(|action| (action, id)));
                // Whatever came of it, the server may no longer be as it was listed.
                (self.listed_at, self.stirred_at) = (None, Some(now));
                cause.and_then(|cause| rest(pause_after(cause)))
            }
            Outcome::Spared(id, Some(server)) => {
                project.servers.insert(id, server);
                rest(BUSY_FOR)
            }
            Outcome::Spared(id, None) => {
                project.servers.remove(&id);
                project.absent.insert(id, Absence::NotFound);
                None
            }
            Outcome::Unread(fault) => rest(pause_after(fault.cause)),
            Outcome::Grouped(step, result) => {
                self.groups_at = None;
                let pause = result.as_ref().err().map(|fault| pause_after(fault.cause));
                if let (GroupStep::Create { labels, .. }, Err(fault)) = (step, result) {
                    hold_pools(project, &snapshot.cluster, &labels, fault, now);
                }
                pause.and_then(rest)
            }
        };
        match call {
            Some(call) => project.calls.insert(machine.into(), call),
            None => project.calls.remove(machine),
        };
    }
}

fn pause_after(cause: Cause) -> Period {
    match cause {
        Cause::Token => BAD_TOKEN_FOR,
        Cause::RateLimit | Cause::Rejected | Cause::Quota => RATE_LIMITED_FOR,
        _ => BUSY_FOR,
    }
}

/// `labels` are those of what could not be made, and name its pool.
fn hold_pools(project: &mut Project, cluster: &Cluster, labels: &Labels, fault: Fault, now: Timestamp) {
    let (cause, period) = match fault.cause {
        Cause::Unknown | Cause::NameTaken | Cause::SoldOut => return,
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
    for (name, pool) in cluster.pools.iter().filter(|(name, _)| concerns_all || labels.get(keys::POOL) == Some(name)) {
        let hold = Hold {
            cause,
            detail: fault.detail.clone(),
            until: period.after(now),
            generation: pool.metadata.generation,
        };
        project.holds.insert(name.clone(), hold);
    }
}
