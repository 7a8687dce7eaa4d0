//! What keeps a machine, however much its removal would save.

use super::{
    fit::TenantId,
    inventory::Asset,
    inventory::Holding,
    reasons::{KeepReason, Why, clock, counted},
    scene::Scene,
};
use crate::snapshot::{Consent, Keeper, Pod};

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

/// The disruptions that each budget still allows, as one plan uses them up.
#[derive(Clone)]
pub struct Disruptions(Vec<u32>);

impl Disruptions {
    pub fn allowed(scene: &Scene) -> Self {
        Self(scene.cluster.budgets.values().map(|budget| budget.allowed).collect())
    }

    /// What is left once these pods have been evicted.
    pub fn after(&self, scene: &Scene, pods: &[TenantId]) -> Result<Self, Why<KeepReason>> {
        let mut left = self.clone();
        for tenant in pods.iter().map(|&pod| &scene.tenants[pod]).filter(|tenant| tenant.pod.stops_by.is_none()) {
            let mut covering =
                scene.cluster.budgets.iter().enumerate().filter(|(_, (_, budget))| budget.covers(tenant.pod));
            let Some((index, (name, budget))) = covering.next() else { continue };
            let detail = if let Some((_, (other, _))) = covering.next() {
                format!("{name} and {other} both cover {}, and Kubernetes evicts no such pod", tenant.name)
            } else if is_free_to_go(tenant.pod, budget.frees_unready) {
                continue;
            } else if let Some(fewer) = left.0[index].checked_sub(1) {
                left.0[index] = fewer;
                continue;
            } else if budget.allowed == 0 {
                format!("{name} allows no disruption, and covers {}", tenant.name)
            } else {
                format!(
                    "{name} allows {}, and {} would be one more",
                    counted(budget.allowed as usize, "disruption"),
                    tenant.name
                )
            };
            return Err(KeepReason::DisruptionBudget.because(detail));
        }
        Ok(left)
    }

    /// Counts evictions that are under way, whether or not the budgets allow them.
    pub fn commit(&mut self, scene: &Scene, pods: &[TenantId]) {
        for pod in pods {
            if let Ok(left) = self.after(scene, std::slice::from_ref(pod)) {
                *self = left;
            }
        }
    }
}

fn is_free_to_go(pod: &Pod, budget_frees_unready: bool) -> bool {
    budget_frees_unready && !pod.ready
}
