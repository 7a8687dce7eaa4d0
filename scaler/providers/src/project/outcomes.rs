//! What the answer to an order or a deletion means for the next plan.

use jiff::Timestamp;
use muster_shared::{keys, resources::Labels, values::Period};

use super::{Tracker, holds};
use crate::{
    hetzner::{Cause, Created, Fault},
    planner::{Act, GroupStep, Order},
    snapshot::{Absence, Call, HoldCause, Scope, Server, Snapshot},
};

const SOLD_OUT_FOR: Period = Period::minutes(5);
/// Five attempts an hour, unless the token changes.
pub(super) const BAD_TOKEN_FOR: Period = Period::minutes(12);
/// The request budget refills by one a second.
pub(super) const RATE_LIMITED_FOR: Period = Period::seconds(30);
pub(super) const FIRST_PAUSE: Period = Period::seconds(3);
pub(super) const LONGEST_PAUSE: Period = Period::minutes(5);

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
        let call = match outcome {
            Outcome::Ordered { order, result: Ok(Created { server, actions }), .. } => {
                project.actions.extend(actions.into_iter().map(|action| (action, server.id)));
                self.stirred_at = Some(now);
                self.failing_orders.remove(pool_of(&order.labels));
                (project.token_in_doubt, project.orders_in_doubt) = (false, false);
                project.servers.entry(server.id).or_insert(server);
                None
            }
            Outcome::Ordered { order, is_first, result: Err(fault) } => {
                let made_none = is_first && !matches!(fault.cause, Cause::Unknown | Cause::NameTaken);
                if fault.cause == Cause::SoldOut {
                    project
                        .sold_out
                        .insert((order.server_type.clone(), order.location.clone()), SOLD_OUT_FOR.after(now));
                }
                self.groups_at = self.groups_at.filter(|_| fault.cause != Cause::Rejected);
                let scope = holds::scope_of(&fault, &order, &snapshot.cloud.catalog);
                self.hold(project, &snapshot.cluster, (pool_of(&order.labels), scope), fault, now);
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
                cause.map(|cause| self.rest(machine, cause, now))
            }
            Outcome::Spared(id, Some(server)) => {
                project.servers.insert(id, server);
                Some(self.rest(machine, Cause::Busy, now))
            }
            Outcome::Spared(id, None) => {
                project.servers.remove(&id);
                project.absent.insert(id, Absence::NotFound);
                None
            }
            Outcome::Unread(fault) => Some(self.rest(machine, fault.cause, now)),
            Outcome::Grouped(step, result) => {
                self.groups_at = None;
                let rest = result.as_ref().err().map(|fault| self.rest(machine, fault.cause, now));
                if let (GroupStep::Create { labels, .. }, Err(fault)) = (step, result) {
                    self.hold(project, &snapshot.cluster, (pool_of(&labels), Scope::Pool), fault, now);
                }
                rest
            }
        };
        if let Some(call) = call {
            project.calls.insert(machine.into(), call);
        } else {
            project.calls.remove(machine);
            self.failing_calls.remove(machine);
        }
    }

    fn rest(&mut self, machine: &str, cause: Cause, now: Timestamp) -> Call {
        let least = match cause {
            Cause::Token => BAD_TOKEN_FOR,
            Cause::RateLimit | Cause::Rejected | Cause::Quota => RATE_LIMITED_FOR,
            _ => Period::default(),
        };
        let until = self.failing_calls.entry(machine.into()).or_default().fail(FIRST_PAUSE, LONGEST_PAUSE, now);
        Call::Resting { until: until.max(least.after(now)) }
    }
}

/// `labels` are those of what was to be made.
fn pool_of(labels: &Labels) -> &str {
    labels.get(keys::POOL).map_or("", String::as_str)
}
