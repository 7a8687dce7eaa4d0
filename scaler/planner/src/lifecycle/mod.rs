//! A machine's way from its order to its deletion. Each pass finds where it stands, and names the next steps,
//! so it makes no difference when the scaler was last stopped.

mod groups;
mod joining;
mod marks;
mod ordering;
mod removal;
mod repair;
mod verdicts;

pub use joining::last_word;
use kube::{ResourceExt, api::ObjectMeta};
pub use marks::{TO_BE_DELETED, settings_edit, wanted_settings};
use muster_shared::keys;
pub use ordering::{may_get_another_server, withdraw_hopeless_orders};
pub use removal::EVICTION_INTERVAL;
pub use verdicts::pardon;

use super::{
    inventory::{Asset, Holding, Inventory},
    market::Market,
    plan::{Act, Keep, Plan, PoolStep, Remove, Step},
    reasons::Why,
    scene::Scene,
};
use crate::snapshot::Cluster;

/// Notes how far each machine has come, and which must go.
pub fn pass_verdicts<'a>(scene: &Scene<'a>, inventory: &mut Inventory<'a>) {
    inventory.assets.iter_mut().for_each(|asset| joining::note_progress(scene, asset));
    repair::note_health(scene, inventory);
    for id in 0..inventory.assets.len() {
        verdicts::judge(scene, inventory, id);
    }
}

pub fn write_steps(scene: &Scene, market: &Market, inventory: &mut Inventory, plan: &mut Plan) {
    let mut orders = ordering::Desk::new(scene, inventory);
    for asset in &mut inventory.assets {
        let outbreak = inventory.outbreaks.contains_key(asset.spec.pool.as_str());
        let steps = steps_for(scene, market, asset, outbreak, &mut orders);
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
    plan.group_step = orders.groups.step(scene, inventory);
}

/// When a CRD is deleted, so is every object of its kind. Nobody has asked for any server to go by that.
pub fn let_go(cluster: &Cluster) -> Plan {
    let is_deleted = |metadata: &ObjectMeta| metadata.deletion_timestamp.is_some();
    let machines = cluster.machines.iter().filter(|(_, machine)| is_deleted(&machine.metadata));
    let pools = cluster.pools.iter().filter(|(_, pool)| is_deleted(&pool.metadata));
    Plan {
        steps: machines.map(|(name, _)| (name.clone(), vec![Step::DeleteMachine])).collect(),
        pool_steps: pools.map(|(name, _)| (name.clone(), PoolStep::Release)).collect(),
        warnings: vec!["Muster's CRDs are being deleted: its servers keep running, and keep being billed".into()],
        ..Plan::default()
    }
}

fn steps_for(
    scene: &Scene,
    market: &Market,
    asset: &mut Asset,
    outbreak: bool,
    orders: &mut ordering::Desk,
) -> Vec<Step> {
    let mut steps = Vec::new();
    if matches!(asset.holding, Holding::Withdrawn) {
        return vec![Step::RevokeTickets, Step::DeleteMachine];
    }
    // While an order is open, its ticket is the only record that it was sent.
    let is_open = || matches!(asset.holding, Holding::Ordering(_)) || may_get_another_server(scene, asset.machine);
    let is_settled = asset.has_joined() || (asset.is_drained() && !is_open());
    if is_settled && !asset.spec.tickets.is_empty() {
        asset.spec.tickets.clear();
        steps.push(Step::RevokeTickets);
    } else if asset.is_drained() && matches!(asset.holding, Holding::Held(_)) && !asset.spec.tickets.is_empty() {
        // The record stays, but a server that is about to be deleted must not join.
        steps.push(Step::RevokeTickets);
    }
    // The spec lists what has been applied, so it is saved after the Node has been edited.
    if let Some(node) = asset.node {
        steps.extend(Some(marks::settings_edit(asset, node)).filter(|edit| !edit.is_empty()).map(Step::EditNode));
        asset.spec.node = marks::wanted_settings(asset);
    }
    let (before_saving, mut after_saving) = removal::advance(scene, asset);
    steps.extend(before_saving);
    after_saving.extend(orders.order_for(market, asset).map(|order| Step::Order(Box::new(order))));
    let act = joining::next_act(asset).or_else(|| repair::next_act(scene, asset, outbreak));
    after_saving.extend(act.and_then(|act| act_on(scene, asset, act)));
    let is_held = asset.machine.finalizers().iter().any(|finalizer| finalizer == keys::FINALIZER);
    if asset.spec != asset.machine.spec || !(is_held || asset.machine.metadata.deletion_timestamp.is_some()) {
        steps.push(Step::Save(Box::new(asset.spec.clone())));
    }
    steps.extend(asset.node.into_iter().flat_map(|node| marks::removal_steps(asset, node)));
    steps.append(&mut after_saving);
    steps
}

/// The step for an act on the machine's server, unless it has to wait.
fn act_on(scene: &Scene, asset: &Asset, act: Act) -> Option<Step> {
    let (project, id) = (scene.project.filter(|project| project.stale.is_none())?, asset.server_id()?);
    // An action that hangs must not keep a server from being deleted.
    let waits_for_actions = project.is_working_on(id) && !matches!(act, Act::Delete { .. });
    (!waits_for_actions && !scene.has_open_call(asset.name)).then_some(Step::Act(id, act))
}
