//! Reasons to stay that need no look at a machine's pods.

use crate::{
    inventory::{Asset, Holding},
    lifecycle, outdated, protections,
    reasons::{KeepReason, Why, clock},
    scene::Scene,
};

/// Starts or ends the times that are left to tools which reboot or upgrade nodes.
pub fn note_maintenance(scene: &Scene, asset: &mut Asset) {
    let is_cordoned = asset.is_bought() && asset.node.is_some_and(|node| node.cordoned && node.cordon_cause.is_none());
    let is_behind = outdated::version_lag(scene, asset).is_some();
    for (since, runs) in [(&mut asset.spec.cordoned_since, is_cordoned), (&mut asset.spec.behind_since, is_behind)] {
        if runs {
            since.get_or_insert_with(|| scene.stamp());
        } else {
            *since = None;
        }
    }
}

/// `awaited` is its successor, while that is not Ready.
pub fn reason_to_stay(scene: &Scene, asset: &Asset, awaited: Option<&str>) -> Option<Why<KeepReason>> {
    let (name, pool) = (asset.name, &asset.spec.pool);
    let Some(purchase) = &asset.spec.server else {
        return Some(KeepReason::Joined.because("Muster did not buy it, and never removes it"));
    };
    let why = match (scene.staleness(), asset.holding) {
        (Some(cause), _) => KeepReason::ViewIncomplete.because(format!("nothing is deleted while {cause}")),
        (_, Holding::Unconfirmed) => KeepReason::ViewIncomplete.because("its server is missing from Hetzner's listing"),
        (_, Holding::Disowned(server)) => KeepReason::NotOurs.because(format!(
            "the labels of server {} no longer name this cluster and this Machine: restore them, or remove its label muster.k3s/cluster and delete the Machine to let the server be",
            server.id
        )),
        (_, Holding::Gone(_)) => KeepReason::ServerNotVisible
            .because("Hetzner does not show its server, but its node, or another that is not shown, has lately been alive: check that the token is for the right project"),
        _ if asset.pool.is_none() => {
            KeepReason::PoolMissing.because(format!("there is no pool {pool}: create it, or run `kubectl delete machine {name}`"))
        }
        _ if !asset.has_joined() => KeepReason::Starting.because(format!("it is joining: {}", lifecycle::last_word(asset.machine))),
        _ if asset.is_rebooting(scene) => KeepReason::Rebooting.because("it is shutting down, and has five minutes to come back"),
        _ => return protections::shield(scene, asset).or_else(|| in_service(scene, asset, awaited, &purchase.replaces)),
    };
    Some(why)
}

fn in_service(scene: &Scene, asset: &Asset, awaited: Option<&str>, replaces: &[String]) -> Option<Why<KeepReason>> {
    let awaits_pods = asset.spec.server.as_ref().is_some_and(|purchase| !purchase.pods.is_empty());
    Some(if let Some(member) = &asset.spec.member {
        KeepReason::Member.because(format!("it is the member {member} of pool {}", asset.spec.pool))
    } else if asset.spec.ready_at.is_none() && asset.is_warming(scene) {
        KeepReason::Starting.because("its Node is not yet Ready and free of startup taints")
    } else if asset.node.is_none() {
        KeepReason::NotReady.because("its Node has been deleted")
    } else if !asset.is_ready() && (asset.spec.ready_at.is_some() || !scene.is_alive(asset.name)) {
        // One that is alive but was never Ready is of no use to anyone, and goes like any idle machine.
        KeepReason::NotReady.because("its Node is not Ready")
    } else if let Some(why) = cordoned_by_another(scene, asset) {
        why
    } else if awaits_pods {
        KeepReason::WaitingPods.because("pods that it was bought for are still waiting")
    } else if !replaces.is_empty() {
        KeepReason::Replacement.because(format!("it takes the place of {}", replaces.join(", ")))
    } else {
        KeepReason::AwaitingReplacement.because(format!("it is drained once {} is Ready", awaited?))
    })
}

/// Such a node looks idle, and whoever cordoned it may hold a lock until it is back: kured then reboots no other.
fn cordoned_by_another(scene: &Scene, asset: &Asset) -> Option<Why<KeepReason>> {
    let until = scene.settings.cordon_patience.after(asset.spec.cordoned_since.as_ref()?.0);
    if scene.has_passed(until) {
        return None;
    }
    Some(KeepReason::Cordoned.because(format!(
        "somebody else has cordoned it, perhaps to reboot or upgrade it, so it is left alone until {}",
        clock(until)
    )))
}
