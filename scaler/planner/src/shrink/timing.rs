//! When a machine that could go does go.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_shared::{resources::NodePool, values::Period};

use crate::{
    inventory::Asset,
    reasons::{KeepReason, Why, clock},
    scene::Scene,
};

const HOUR: u64 = 3600;
/// How long the window for a removal stays open.
const WINDOW: u64 = 7 * 60;

/// What has to fit into the rest of the paid hour.
#[derive(Clone, Copy)]
pub enum Lead {
    Removal,
    /// Its successor has to boot first.
    Replacement,
}

/// Why it does not go yet, given that it could have gone from `since` on.
pub fn wait(scene: &Scene, pool: &NodePool, asset: &Asset, since: &Time, lead: Lead) -> Option<Why<KeepReason>> {
    let rules = pool.spec.scale_down;
    let since = scene.watched(since);
    let (state, fate) = match lead {
        Lead::Removal => ("been unneeded", "go"),
        Lead::Replacement => ("been larger or dearer than its pods need", "be replaced"),
    };
    let due = rules.idle_for.after(since);
    if !scene.has_passed(due) {
        let detail = format!("it has {state} since {}, and may {fate} after {}", clock(since), rules.idle_for);
        return Some(KeepReason::NotIdleLongEnough.because(detail));
    }
    let moment = next_window(asset.bought_at(scene), scene.now, lead).min(Period::seconds(HOUR).after(due));
    let detail = || {
        format!("it has {state} since {}, but its hour is paid for: it will {fate} at {}", clock(since), clock(moment))
    };
    (rules.use_paid_hour && !scene.has_passed(moment)).then(|| KeepReason::PaidHour.because(detail()))
}

/// When the window that is open now, or else the next, opens. Hetzner bills each started hour.
fn next_window(bought: Timestamp, now: Timestamp, lead: Lead) -> Timestamp {
    let opens = match lead {
        Lead::Removal => 50 * 60,
        Lead::Replacement => 45 * 60,
    };
    let age = Period::between(bought, now).0.as_secs();
    let hour = age / HOUR + u64::from(age % HOUR >= opens + WINDOW);
    Period::seconds(hour * HOUR + opens).after(bought)
}
