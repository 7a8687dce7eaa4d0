//! A machine's way from its order to its deletion. Each pass finds where it stands, and names the next steps,
//! so it makes no difference when the scaler was last stopped.

mod joining;
mod marks;
mod ordering;
mod removal;
mod verdicts;

pub use joining::last_word;
use kube::ResourceExt;
pub use marks::{TO_BE_DELETED, settings_edit, wanted_settings};
use muster_shared::keys;
pub use ordering::{ORDER_SETTLES, withdraw_hopeless_orders};
pub use removal::EVICTION_INTERVAL;

use super::{
    inventory::{Asset, Holding, Inventory},
    market::Market,
    plan::{Keep, Plan, Remove, Step},
    reasons::Why,
    scene::Scene,
};

/// Notes how far each machine has come, and which must go.
pub fn pass_verdicts(scene: &Scene, inventory: &mut Inventory) {
    inventory.assets.iter_mut().for_each(|asset| joining::note_progress(scene, asset));
    for id in 0..inventory.assets.len() {
        verdicts::judge(scene, inventory, id);
    }
}

pub fn write_steps(scene: &Scene, market: &Market, inventory: &mut Inventory, plan: &mut Plan) {
    let mut orders = ordering::Desk::new(scene);
    for asset in &mut inventory.assets {
        let steps = steps_for(scene, market, asset, &mut orders);
        if !steps.is_empty() {
            plan.steps.insert(asset.name.into(), steps);
        }
        let machine = asset.name.to_owned();
        match (asset.removal_reason(), asset.kept.take()) {
            (Some(reason), _) => {
                let detail = asset.removal_detail.take().unwrap_or_default();
                plan.remove.push(Remove { machine, why: Why { reason, detail } });
            }
            (None, Some(why)) => plan.keep.push(Keep { machine, why }),
            (None, None) => {}
        }
    }
}

fn steps_for(scene: &Scene, market: &Market, asset: &mut Asset, orders: &mut ordering::Desk) -> Vec<Step> {
    let mut steps = Vec::new();
    if matches!(asset.holding, Holding::Withdrawn) {
        return vec![Step::RevokeTickets, Step::DeleteMachine];
    }
    if (asset.has_joined() || asset.is_drained()) && !asset.spec.tickets.is_empty() {
        asset.spec.tickets.clear();
        steps.push(Step::RevokeTickets);
    }
    // The spec lists what has been applied, so it is saved after the Node has been edited.
    if let Some(node) = asset.node {
        steps.extend(Some(marks::settings_edit(asset, node)).filter(|edit| !edit.is_empty()).map(Step::EditNode));
        asset.spec.node = marks::wanted_settings(asset);
    }
    let (before_saving, mut after_saving) = removal::advance(scene, asset);
    steps.extend(before_saving);
    let is_held = asset.machine.finalizers().iter().any(|finalizer| finalizer == keys::FINALIZER);
    if asset.spec != asset.machine.spec || !(is_held || asset.machine.metadata.deletion_timestamp.is_some()) {
        steps.push(Step::Save(Box::new(asset.spec.clone())));
    }
    steps.extend(asset.node.into_iter().flat_map(|node| marks::removal_steps(asset, node)));
    steps.append(&mut after_saving);
    steps.extend(orders.order_for(market, asset).map(|order| Step::Order(Box::new(order))));
    steps
}
