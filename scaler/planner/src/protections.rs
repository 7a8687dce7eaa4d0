//! What keeps a machine, however much its removal would save.

use super::{
    fit::TenantId,
    inventory::Asset,
    inventory::Holding,
    reasons::{KeepReason, Why, clock},
    scene::Scene,
};
use crate::snapshot::{Consent, Keeper};

/// What only `kubectl delete machine` overrides. Data may be lost with such a machine, or a person wants it as it is.
pub fn shield(scene: &Scene, asset: &Asset) -> Option<Why<KeepReason>> {
    let name = asset.name;
    // A new server passes through `off`, and one that stays there has never run.
    if asset.is_powered_off() && (asset.has_joined() || asset.machine.stage().is_some()) {
        let detail =
            format!("somebody powered it off; it is billed all the same, until `kubectl delete machine {name}`");
        return Some(KeepReason::PoweredOff.because(detail));
    }
    if matches!(asset.holding, Holding::Held(server) if server.delete_protected) {
        return Some(KeepReason::Protected.because("its server has delete protection at Hetzner"));
    }
    if let Some(annotation) = asset.node.and_then(|node| node.protected_by) {
        return Some(KeepReason::Protected.because(format!("its Node has the annotation {annotation}")));
    }
    let volume = scene.local_volume(name).filter(|_| asset.has_joined())?;
    Some(KeepReason::LocalVolumes.because(format!("the data of volume {volume} is on its own disk")))
}

/// The first pod that is not moved to save money.
pub fn pinned_by(scene: &Scene, pods: &[TenantId]) -> Option<Why<KeepReason>> {
    pods.iter().map(|&pod| &scene.tenants[pod]).filter(|tenant| tenant.pod.stops_by.is_none()).find_map(|tenant| {
        let name = tenant.name;
        match (tenant.pod.consent, tenant.pod.keeper) {
            (Consent::Refused { annotation, until }, _) if !until.is_some_and(|end| scene.has_passed(end)) => {
                let until = until.map(|end| format!(" until {}", clock(end))).unwrap_or_default();
                Some(
                    KeepReason::DoNotDisrupt
                        .because(format!("{name} is protected by the annotation {annotation}{until}")),
                )
            }
            (Consent::Given, _) => None,
            _ if tenant.pod.is_expendable() => None,
            (_, Keeper::Nobody) => {
                Some(KeepReason::NoController.because(format!("{name} has no controller to bring it back")))
            }
            (_, Keeper::Job) => {
                Some(KeepReason::RunningJob.because(format!("{name} belongs to a Job, and is left to finish")))
            }
            _ => None,
        }
    })
}
