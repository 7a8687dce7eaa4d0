//! The steps of a removal: taint, drain, wait for volumes, then delete the server, the Node and the Machine.

use muster_shared::{
    resources::{MachineState, Removal, RemovalReason, Stage},
    values::Period,
};

use super::{TO_BE_DELETED, act_on};
use crate::{
    inventory::{Asset, Holding},
    plan::{Act, Step},
    reasons::counted,
    scene::Scene,
    snapshot::{Absence, Node, Power, Server},
};

/// Time for the scheduler to see the taint, and for the scaler to see what it placed before that.
const TAINT_TAKES_HOLD: Period = Period::seconds(2);
/// The scaler drains by itself if the agent has not begun by then, and helps after `AGENT_FINISHES`.
const AGENT_BEGINS: Period = Period::seconds(10);
const AGENT_FINISHES: Period = Period::seconds(60);
pub const EVICTION_INTERVAL: Period = Period::seconds(2);

/// Returns the steps to take before the spec is saved, and those after.
pub fn advance(scene: &Scene, asset: &mut Asset) -> (Vec<Step>, Vec<Step>) {
    // A server without a Node counts as drained, but may still join and be given pods.
    if matches!(asset.holding, Holding::Held(_)) && asset.node.is_some() && asset.machine.spec.joined_at.is_none() {
        asset.spec.removal.iter_mut().for_each(|removal| removal.drained_at = None);
    }
    let Some(removal) = asset.spec.removal.clone() else { return Default::default() };
    let (mut before, mut after) = (Vec::new(), Vec::new());
    let node = asset.node.filter(|_| !asset.is_disowned());
    let progress = if let Some(cause) = scene.staleness().filter(|_| asset.is_bought()) {
        format!("nothing is deleted while {cause}")
    } else if removal.drained_at.is_some() {
        dispose(scene, asset, &removal, &mut after)
    } else if let Some(node) = node.filter(|_| !has_vanished(scene, asset)) {
        drain(scene, asset, node, &removal, &mut before, &mut after)
    } else {
        finish_drain(scene, asset);
        String::new()
    };
    let parts = [asset.removal_detail.take().unwrap_or_default(), progress];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    asset.removal_detail = Some(if parts.is_empty() { "it is being removed".into() } else { parts.join("; ") });
    (before, after)
}

fn has_vanished(scene: &Scene, asset: &Asset) -> bool {
    let has_left = asset.removal_reason() == Some(RemovalReason::Left);
    has_left || (matches!(asset.holding, Holding::Gone(_)) && !scene.is_alive(asset.name))
}

fn finish_drain(scene: &Scene, asset: &mut Asset) {
    // The agent would empty a node that is to be left as it is.
    if !asset.is_disowned() {
        asset.spec.state = MachineState::Draining;
    }
    asset.spec.removal.iter_mut().for_each(|removal| removal.drained_at = Some(scene.stamp()));
}

fn drain(
    scene: &Scene,
    asset: &mut Asset,
    node: &Node,
    removal: &Removal,
    before: &mut Vec<Step>,
    after: &mut Vec<Step>,
) -> String {
    if !(node.has_taint(TO_BE_DELETED) && scene.has_lasted(TAINT_TAKES_HOLD, &removal.since)) {
        return String::new();
    }
    let was_told = std::mem::replace(&mut asset.spec.state, MachineState::Draining) == MachineState::Draining;
    let remaining = scene.leavers(asset.name).count();
    if was_told && remaining == 0 && node.cordoned {
        before.push(Step::ConfirmEmpty);
        finish_drain(scene, asset);
        return String::new();
    }
    let has_begun = matches!(asset.machine.stage(), Some(Stage::Draining | Stage::Drained));
    if !scene.is_alive(asset.name)
        || scene.has_lasted(if has_begun { AGENT_FINISHES } else { AGENT_BEGINS }, &removal.since)
    {
        after.push(Step::Evict);
        scene.look_again_in(EVICTION_INTERVAL);
    }
    if remaining == 0 { String::new() } else { format!("it is draining, with {} to go", counted(remaining, "pod")) }
}

fn dispose(scene: &Scene, asset: &mut Asset, removal: &Removal, steps: &mut Vec<Step>) -> String {
    let delete_node = asset.node.map(|_| Step::DeleteNode);
    match asset.holding {
        Holding::Held(server) => return return_server(scene, asset, server, removal, steps),
        // A token for another project gets the same 404.
        Holding::Gone(Absence::NotFound) if asset.node.is_some() && scene.is_alive(asset.name) => {
            return "Hetzner does not show its server, but its node has lately been alive".into();
        }
        Holding::Gone(_) | Holding::Joined => steps.extend(delete_node.into_iter().chain([Step::DeleteMachine])),
        Holding::Disowned(server) => {
            steps.push(Step::DeleteMachine);
            return format!("server {} and its Node stay, since its labels no longer name this Machine", server.id);
        }
        Holding::Ordering(_) => return "it is not yet known whether its order made a server".into(),
        Holding::Unconfirmed => return "it is not yet known whether it still has a server".into(),
        Holding::Assumed | Holding::Withdrawn => {}
    }
    String::new()
}

fn return_server(
    scene: &Scene,
    asset: &mut Asset,
    server: &Server,
    removal: &Removal,
    steps: &mut Vec<Step>,
) -> String {
    if server.delete_protected {
        return format!(
            "its server has delete protection: hcloud server disable-protection {} delete rebuild",
            server.id
        );
    }
    // A DaemonSet's volume stays attached for as long as the server runs.
    let daemons =
        scene.residents(asset.name).iter().map(|&pod| scene.tenants[pod].pod).filter(|pod| pod.stops_by.is_none());
    let in_use: Vec<_> = daemons
        .flat_map(|pod| &pod.claims)
        .filter_map(|claim| scene.cluster.claims.get(claim)?.volume.as_ref())
        .collect();
    let attachments =
        scene.cluster.attachments.values().filter(|attachment| asset.node.is_some() && attachment.node == asset.name);
    let attached = attachments
        .filter(|attachment| !attachment.volume.as_ref().is_some_and(|volume| in_use.contains(&volume)))
        .count();
    let has_waited =
        || removal.drained_at.as_ref().is_some_and(|since| scene.has_lasted(scene.settings.detach_timeout, since));
    if attached > 0 && !has_waited() {
        return format!("{} must detach first", counted(attached, "volume"));
    }
    // Deleting the Node releases its volumes by force, which is safe only once nothing can write to them.
    if attached > 0 && server.power != Power::Off {
        asset.spec.removal.iter_mut().for_each(|removal| removal.power_off = true);
        steps.extend(act_on(scene, asset, Act::PowerOff));
        return format!("{} did not detach in time, so it is powered off first", counted(attached, "volume"));
    }
    let even_if_off = removal.power_off || removal.reason == RemovalReason::Requested || !asset.has_joined();
    steps.extend(act_on(scene, asset, Act::Delete { even_if_off }));
    String::new()
}
