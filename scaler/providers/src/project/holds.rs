//! Which offers are held back after Hetzner has refused to make something, and for how long.

use jiff::Timestamp;
use muster_shared::values::Period;

use super::{
    Tracker,
    outcomes::{BAD_TOKEN_FOR, FIRST_PAUSE, LONGEST_PAUSE, RATE_LIMITED_FOR},
};
use crate::{
    hetzner::{Cause, Fault, Subject},
    planner::Order,
    snapshot::{Catalog, Cluster, Hold, HoldCause, Project, Scope},
};

const REFUSED_FOR: Period = Period::minutes(5);

/// The offers that would meet the same refusal as this order.
pub fn scope_of(fault: &Fault, order: &Order, catalog: &Catalog) -> Scope {
    match (fault.subject, catalog.server_type(&order.server_type)) {
        (Subject::Pool, _) => Scope::Pool,
        (Subject::Image, _) => Scope::Arch(order.arch),
        (Subject::Cores, Some(ordered)) => {
            Scope::Cores { dedicated: ordered.has_dedicated_cores(), at_least: ordered.cores }
        }
        (Subject::Offer | Subject::Cores, _) => {
            Scope::Offer { server_type: order.server_type.clone(), location: order.location.clone() }
        }
    }
}

impl Tracker {
    pub(super) fn hold(
        &mut self,
        project: &mut Project,
        cluster: &Cluster,
        (pool, scope): (&str, Scope),
        fault: Fault,
        now: Timestamp,
    ) {
        let (cause, until) = match fault.cause {
            Cause::NameTaken | Cause::SoldOut => return,
            Cause::Quota => (HoldCause::Quota, REFUSED_FOR.after(now)),
            Cause::Token => (HoldCause::Token, BAD_TOKEN_FOR.after(now)),
            Cause::RateLimit => (HoldCause::RateLimit, RATE_LIMITED_FOR.after(now)),
            Cause::Busy | Cause::Unknown => {
                let is_first = !self.failing_orders.contains_key(pool);
                let until = self.failing_orders.entry(pool.into()).or_default().fail(FIRST_PAUSE, LONGEST_PAUSE, now);
                // One lost answer is no outage, and its order has a pause of its own.
                if is_first && fault.cause == Cause::Unknown {
                    return;
                }
                (HoldCause::Rejected, until)
            }
            Cause::NotFound | Cause::Rejected => {
                // The image or a key may have been replaced since it was looked up.
                if fault.subject != Subject::Offer {
                    project.lookups.clear();
                }
                (HoldCause::Rejected, REFUSED_FOR.after(now))
            }
        };
        project.token_in_doubt = cause == HoldCause::Token;
        project.orders_in_doubt = cause == HoldCause::Rejected;
        let detail = match &scope {
            Scope::Offer { server_type, location } => format!("for a {server_type} in {location}, {fault}"),
            _ => fault.detail,
        };
        let concerns_all = matches!(cause, HoldCause::Token | HoldCause::RateLimit);
        for (name, held) in cluster.pools.iter().filter(|(name, _)| concerns_all || *name == pool) {
            let hold = Hold { cause, detail: detail.clone(), until, generation: held.metadata.generation };
            project.holds.insert((name.clone(), scope.clone()), hold);
        }
    }
}
