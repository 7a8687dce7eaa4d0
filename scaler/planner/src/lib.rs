//! Every decision, as a pure function of a snapshot and the time.
//!
//! ```text
//! inventory ─▶ verdicts ─▶ layout ─▶ growth ─▶ shrink ─▶ lifecycle
//! what there   what must   which pod  what to   what may   the next steps
//! is           go          is where   buy       go         for each machine
//! ```
//!
//! The stages note their decisions in each machine's intended spec, which `lifecycle` turns into steps.

mod addresses;
mod budgets;
mod checkup;
mod fit;
mod growth;
mod inventory;
mod layout;
mod lessons;
mod lifecycle;
mod market;
mod naming;
mod orphans;
mod outdated;
mod packing;
mod pools;
mod protections;
mod scene;
mod shrink;
mod template;
mod verification;

pub use checkup::{Checkup, checkup};
use jiff::Timestamp;
pub use lifecycle::{EVICTION_INTERVAL, last_word};
pub use muster_model as snapshot;
use muster_model as plan;
use muster_model as reasons;
pub use muster_model::*;
pub use naming::random_suffix;
pub use orphans::machine_of_running;
pub use template::node_settings;
pub use verification::{Quote, VERIFICATION_LASTS, quotes};

use self::{fit::Tenants, inventory::Inventory, layout::Layout, market::Market, scene::Scene};

pub fn plan(snapshot: &Snapshot, now: Timestamp) -> Plan {
    if snapshot.cluster.uninstalling {
        return lifecycle::let_go(&snapshot.cluster);
    }
    let tenants = Tenants::new(&snapshot.cluster);
    let scene = Scene::new(snapshot, &tenants, now);
    let mut inventory = Inventory::take(&scene);
    lifecycle::pass_verdicts(&scene, &mut inventory);
    let mut memory = lessons::recall(&scene, &inventory);
    let market = Market::survey(&scene, &inventory, &memory);
    lifecycle::pardon(&scene, &market, &mut inventory);
    lifecycle::withdraw_hopeless_orders(&scene, &market, &mut inventory);

    let mut layout = Layout::new(&scene, &inventory, &memory);
    lessons::learn(&scene, &mut inventory, &mut layout, &mut memory);
    let layout = growth::reopen(&scene, &mut inventory, &memory, layout);

    let mut plan = Plan::default();
    let mut basket = growth::grow(&scene, &market, &inventory, &layout, &mut plan);
    shrink::shrink(&scene, &market, &mut inventory, &layout, &mut basket);
    verification::add_wishes(&scene, &market, &inventory, &mut basket, &mut plan);

    naming::write_orders(&scene, &basket, &mut plan);
    lifecycle::write_steps(&scene, &market, &mut inventory, &mut plan);
    orphans::write_claims(&scene, &inventory, &mut plan);
    pools::write_reports(&scene, &market, &inventory, memory, &mut plan);
    plan.next_look = scene.alarm();
    plan
}
