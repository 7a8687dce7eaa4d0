//! The writes. Each reads afresh, and writes a count only under the version of the MachineDeployment that it read.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams, Patch, PatchParams},
};
use muster_shared::errors::{describe, refused_with};
use serde_json::json;
use tracing::{info, warn};

use super::{
    api::Management,
    deployment::{self, Deployment},
    history::Outcome,
    keys,
    matching::server_id,
    objects::{Kind, Machine, MachineDeployment, Namespace},
};

/// The MachineSet's controller learns of the mark and of the count by different watches, and must see the mark first.
const MARK_TAKES_HOLD: Duration = Duration::from_secs(1);

/// For all of one MachineDeployment's unsent orders.
#[derive(Clone, Debug)]
pub struct Raise {
    pub(super) generation: i64,
    pub(super) to: u32,
}

/// The machine that is to go.
pub struct Target {
    pub name: String,
    pub id: i64,
    pub has_joined: bool,
}

pub struct Request {
    pub management: Management,
    pub namespace: String,
    pub deployment: String,
    pub now: Timestamp,
}

/// One MachineDeployment, as it was a moment ago.
struct Reading {
    objects: Namespace,
    deployment: DynamicObject,
    machines: Vec<DynamicObject>,
}

impl Request {
    pub async fn raise(self, raise: Raise) -> Outcome {
        let outcome = async {
            let object = self.read_deployment().await?;
            let current = MachineDeployment::new(&json!(object));
            // Every write of a count makes a new generation, so this one has not been written already.
            let is_allowed = current.bounds().is_ok_and(|(_, max)| max.is_none_or(|max| raise.to <= max));
            if current.generation != raise.generation || current.is_paused || !is_allowed {
                return Ok(Outcome::Conflict { has_marked: false });
            }
            self.scale(&object, raise.to).await
        };
        self.conclude(outcome.await)
    }

    pub async fn remove(self, target: Target) -> Outcome {
        let outcome = async {
            let before = self.read().await?;
            if self.may_mark_in_pause(&before, &target) {
                self.annotate(&before, &target.name, Some(deployment::mark(self.now))).await?;
                info!("marked Cluster API's Machine {}, since the count was lowered before the pause", target.name);
                return Ok(Outcome::Marked);
            }
            if self.count_without(&before, &target).is_none() {
                return Ok(Outcome::Conflict { has_marked: false });
            }
            self.annotate(&before, &target.name, Some(deployment::mark(self.now))).await?;
            tokio::time::sleep(MARK_TAKES_HOLD).await;
            let after = self.read().await?;
            let is_marked = after.objects.machines.get(&target.name).is_some_and(|it| it.marked_at().is_some());
            match self.count_without(&after, &target).filter(|_| is_marked) {
                Some(count) => self.scale(&after.deployment, count).await,
                None => Ok(Outcome::Conflict { has_marked: true }),
            }
        };
        self.conclude(outcome.await)
    }

    pub async fn unmark(self) -> Outcome {
        let outcome = async {
            let reading = self.read().await?;
            let deployment = Deployment::find(&reading.objects, &self.namespace, &self.deployment);
            if let Some(machine) = deployment.and_then(|deployment| deployment.stale_mark(self.now)) {
                self.annotate(&reading, &machine.name, None).await?;
                info!("took the mark off Cluster API's Machine {}, since the count was not lowered", machine.name);
            }
            Ok(Outcome::Unmarked)
        };
        self.conclude(outcome.await)
    }

    /// `None` unless that count would take this machine and no other.
    fn count_without(&self, reading: &Reading, target: &Target) -> Option<u32> {
        let (deployment, machine) = self.find(reading, target)?;
        match deployment.objection(machine, target.has_joined) {
            None => deployment.object.replicas.checked_sub(1),
            Some(_) => None,
        }
    }

    fn may_mark_in_pause(&self, reading: &Reading, target: &Target) -> bool {
        let found = self.find(reading, target);
        found.is_some_and(|(deployment, machine)| deployment.may_mark_in_pause(machine, target.has_joined))
    }

    fn find<'a>(&'a self, reading: &'a Reading, target: &Target) -> Option<(Deployment<'a>, &'a Machine)> {
        let deployment = Deployment::find(&reading.objects, &self.namespace, &self.deployment)?;
        let machine = deployment.live().find(|it| it.name == target.name && server_id(it) == target.id)?;
        Some((deployment, machine))
    }

    async fn read_deployment(&self) -> Result<DynamicObject> {
        self.management.of(Kind::MachineDeployment).get(&self.deployment).await.context("cannot read it")
    }

    /// The MachineDeployment comes first, so that whatever changes its spec meanwhile fails the write.
    async fn read(&self) -> Result<Reading> {
        let mut objects = Namespace::default();
        let deployment = self.read_deployment().await?;
        objects.apply(Kind::MachineDeployment, &json!(deployment));
        let name = deployment.data["spec"]["clusterName"].as_str().unwrap_or_default();
        let cluster = self.management.of(Kind::Cluster).get(name).await.context("cannot read its Cluster")?;
        objects.apply(Kind::Cluster, &json!(cluster));

        let own = ListParams::default().labels(&format!("{}={}", keys::DEPLOYMENT_NAME, self.deployment));
        for set in self.management.list(Kind::MachineSet, &own).await? {
            objects.apply(Kind::MachineSet, &json!(set));
        }
        let machines = self.management.list(Kind::Machine, &own).await?;
        for machine in &machines {
            objects.apply(Kind::Machine, &json!(machine));
        }
        Ok(Reading { objects, deployment, machines })
    }

    async fn annotate(&self, reading: &Reading, name: &str, mark: Option<String>) -> Result<()> {
        let version = reading.machines.iter().find(|it| it.name_any() == name).and_then(ResourceExt::resource_version);
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": {keys::DELETE_MACHINE: mark}}});
        let patched =
            self.management.of(Kind::Machine).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await;
        patched.map(drop).with_context(|| format!("cannot annotate its Machine {name}"))
    }

    async fn scale(&self, object: &DynamicObject, to: u32) -> Result<Outcome> {
        let MachineDeployment { replicas: from, generation, .. } = MachineDeployment::new(&json!(object));
        let patch = json!({"metadata": {"resourceVersion": object.resource_version()}, "spec": {"replicas": to}});
        let deployments = self.management.of(Kind::MachineDeployment);
        let scaled = deployments.patch_scale(&self.deployment, &PatchParams::default(), &Patch::Merge(patch)).await;
        scaled.context("cannot change its count")?;
        info!("scaled MachineDeployment {}/{} from {from} to {to}", self.namespace, self.deployment);
        Ok(Outcome::Scaled { from, to, generation: generation.saturating_add(1) })
    }

    fn conclude(&self, outcome: Result<Outcome>) -> Outcome {
        outcome.unwrap_or_else(|error| {
            let code = refused_with(&error);
            if code == Some(409) {
                return Outcome::Conflict { has_marked: true };
            }
            let advice = if code == Some(403) { ": check the Role muster:cluster-api" } else { "" };
            let error =
                format!("MachineDeployment {}/{}: {}{advice}", self.namespace, self.deployment, describe(&error));
            warn!("{error}");
            Outcome::Failed { error, is_refusal: matches!(code, Some(400 | 403 | 422)) }
        })
    }
}
