//! Which offers are paused after Hetzner has refused to make something, and for how long.

use jiff::Timestamp;
use muster_model::Cluster;
use muster_shared::values::Period;

use super::poller::Poller;
use crate::hetzner::{
    api::{Catalog, Cause, Fault, Order, Subject},
    project::{Pause, PauseCause, Project, Scope},
};

/// Five attempts an hour, unless the token changes.
pub(super) const BAD_TOKEN_FOR: Period = Period::minutes(12);
/// The request budget refills by one a second.
pub(super) const RATE_LIMITED_FOR: Period = Period::seconds(30);
pub(super) const FIRST_PAUSE: Period = Period::seconds(3);
pub(super) const LONGEST_PAUSE: Period = Period::minutes(5);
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

impl Poller {
    pub(super) fn pause(
        &mut self,
        project: &mut Project,
        cluster: &Cluster,
        (pool, scope): (&str, Scope),
        fault: Fault,
        now: Timestamp,
    ) {
        let (cause, until) = match fault.cause {
            Cause::NameTaken | Cause::SoldOut => return,
            Cause::Quota => (PauseCause::Quota, REFUSED_FOR.after(now)),
            Cause::Token => (PauseCause::Token, BAD_TOKEN_FOR.after(now)),
            Cause::RateLimit => (PauseCause::RateLimit, RATE_LIMITED_FOR.after(now)),
            Cause::Busy | Cause::Unknown => {
                let is_first = !self.failing_orders.contains_key(pool);
                let until = self.failing_orders.entry(pool.into()).or_default().fail(FIRST_PAUSE, LONGEST_PAUSE, now);
                // One lost answer is no outage, and its order has a pause of its own.
                if is_first && fault.cause == Cause::Unknown {
                    return;
                }
                (PauseCause::Rejected, until)
            }
            Cause::NotFound | Cause::Rejected => {
                // The image or a key may have been replaced since it was looked up.
                if fault.subject != Subject::Offer {
                    project.lookups.clear();
                }
                (PauseCause::Rejected, REFUSED_FOR.after(now))
            }
        };
        project.token_in_doubt = cause == PauseCause::Token;
        project.orders_in_doubt = cause == PauseCause::Rejected;
        let detail = match &scope {
            Scope::Offer { server_type, location } => format!("for a {server_type} in {location}, {fault}"),
            _ => fault.detail,
        };
        let concerns_all = matches!(cause, PauseCause::Token | PauseCause::RateLimit);
        for (name, paused) in cluster.pools.iter().filter(|(name, _)| concerns_all || *name == pool) {
            let pause = Pause { cause, detail: detail.clone(), until, generation: paused.metadata.generation };
            project.pauses.insert((name.clone(), scope.clone()), pause);
        }
    }
}
