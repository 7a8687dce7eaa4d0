//! One machine's steps.

use anyhow::{Context, Result, anyhow, ensure};
use kube::{Client, ResourceExt};
use muster_model::{Act, NamedPod, Snapshot, Step, TO_BE_DELETED, hold_taint};
use muster_providers::PreparedOrder;
use muster_shared::{drain, keys, resources::Machine};
use secrecy::SecretString;
use tokio::sync::OnceCell;

use super::{
    lone_replicas::{Ownership, relabel},
    objects::{self, Conflict},
    steering::{Steered, Steering, steer},
    tickets::{self, Joining},
};
use crate::cluster;

pub struct MachineSteps<'a, R> {
    pub client: &'a Client,
    pub joining: &'a Joining,
    /// Read once for all orders of a pass.
    pub ca_bundle: &'a OnceCell<Vec<u8>>,
    pub snapshot: &'a Snapshot<'a>,
    pub steering: &'a Steering,
    /// As it was last written.
    pub machine: Machine,
    pub may_evict: bool,
    /// Of the last round of evictions, in this pass or an earlier one.
    pub eviction_refusal: Option<String>,
    /// `None` if the provider wants an order to wait.
    pub order: Option<PreparedOrder<R>>,
    /// What is to be asked of the provider afterwards.
    pub request: Option<Request<R>>,
    pub steered: Option<Steered>,
}

pub enum Request<R> {
    /// With the user data.
    Order(R, Option<SecretString>),
    Act(i64, Act),
}

impl<'a, R> MachineSteps<'a, R> {
    /// Stops at the first that fails.
    pub async fn take_all(mut self, steps: &[Step]) -> (Self, Result<()>) {
        let name = self.machine.name().to_owned();
        for step in steps {
            if let Err(error) = self.take(&name, step).await {
                return (self, Err(error.context(format!("machine {name}"))));
            }
        }
        (self, Ok(()))
    }

    async fn take(&mut self, name: &str, step: &Step) -> Result<()> {
        let (client, snapshot) = (self.client, self.snapshot);
        let node = &self.machine.node_name().to_owned();
        let node_uid = || snapshot.cluster.nodes.get(node).map(|node| node.uid.as_str()).ok_or(Conflict);
        match step {
            Step::Save(spec) => {
                self.machine = objects::save(client, &self.machine, spec).await.context("cannot save it")?
            }
            Step::Order => self.order().await?,
            Step::RevokeTickets => tickets::revoke(client, &self.machine).await?,
            Step::EditNode(edit) => {
                objects::edit_node(client, node, node_uid()?, edit).await.context("cannot edit its Node")?
            }
            Step::Steer { pods, then_hold } => self.steer(name, pods, *then_hold).await?,
            Step::Cordon(cause) => drain::cordon(client, node, *cause).await.context("cannot cordon it")?,
            Step::TakeOverDrain => {
                let mut machine = self.machine.clone();
                machine.annotations_mut().insert(keys::DRAIN_TAKEN_OVER_AT.into(), snapshot.now.to_string());
                self.machine =
                    objects::save(client, &machine, &machine.spec).await.context("cannot take its drain over")?
            }
            Step::ReleasePod(pod) => {
                let pod = self.pod(pod)?;
                if let Err(error) = relabel(client, pod, Ownership::Released).await {
                    self.steered.get_or_insert_with(|| Steered::nothing(name)).note_failed_release(pod, error);
                }
            }
            Step::RestorePod(pod) => relabel(client, self.pod(pod)?, Ownership::Restored).await?,
            Step::Evict { .. } | Step::EvictPod(_) if !self.may_evict => {}
            Step::EvictPod(key) => {
                let NamedPod { pod, .. } = self.pod(key)?;
                let (namespace, name) = key.split_once('/').ok_or(Conflict)?;
                let refusal = drain::evict(client, namespace.into(), name.into(), Some(pod.uid.clone())).await?;
                refusal.map_or(Ok(()), |cause| Err(anyhow!("cannot evict a pod that it has released, {cause}")))?;
            }
            Step::Evict { not_yet } => {
                let began = self.machine.spec.removal.as_ref().ok_or(Conflict)?.since.0;
                let round = drain::evict_step(client, node, began, snapshot.now, not_yet).await;
                self.eviction_refusal = match &round {
                    Ok(progress) => progress.blocked_by.clone(),
                    Err(kube::Error::Api(status)) => Some(status.message.clone()),
                    Err(_) => None,
                };
                round.context("cannot evict its pods")?;
            }
            Step::Uncordon(cause) => drain::uncordon(client, node, *cause).await.context("cannot uncordon it")?,
            Step::ConfirmTainted => {
                let is_tainted = objects::node_has_taint(client, node, TO_BE_DELETED).await;
                ensure!(is_tainted.context("cannot read its Node")?, Conflict);
            }
            Step::ConfirmEmpty { except } => {
                let remaining =
                    drain::remaining_pods(client, node, snapshot.now).await.context("cannot list its pods")?;
                ensure!(remaining.iter().all(|pod| pod.uid().is_some_and(|uid| except.contains(&uid))), Conflict);
            }
            Step::ConfirmNoNode => {
                ensure!(!objects::node_exists(client, node).await.context("cannot look for its Node")?, Conflict)
            }
            Step::Act(server, act) => self.request = Some(Request::Act(*server, act.clone())),
            Step::DeleteNode => {
                objects::delete_node(client, node, node_uid()?).await.context("cannot delete its Node")?
            }
            Step::DeleteMachine => {
                objects::delete_machine(client, &self.machine).await.context("cannot delete its Machine")?
            }
        }
        Ok(())
    }

    fn pod(&self, name: &str) -> Result<NamedPod<'a>, Conflict> {
        self.snapshot.pod_id(name).map(|id| self.snapshot.pods[id]).ok_or(Conflict)
    }

    /// A node is held only once its pods can land there without the scaler.
    async fn steer(&mut self, name: &str, pods: &[String], then_hold: bool) -> Result<()> {
        let mut pods: Vec<_> = pods.iter().filter_map(|pod| self.pod(pod).ok()).collect();
        pods.retain(|&pod| !self.steering.was_given(pod, name));
        let steered = self.steered.insert(steer(self.client, name, pods).await);
        if then_hold && steered.error.is_none() {
            let mut spec = self.machine.spec.clone();
            spec.node.startup_taints.push(hold_taint(name));
            self.machine = objects::save(self.client, &self.machine, &spec).await.context("cannot note its hold")?;
        }
        Ok(())
    }

    /// The ticket's id is saved on the Machine first. From then on it shows that an order may have been sent.
    async fn order(&mut self) -> Result<()> {
        let Some(order) = self.order.take() else { return Ok(()) };
        let mut spec = self.machine.spec.clone();
        if let Some(purchase) = &mut spec.server {
            purchase.image = order.image;
            purchase.placement_group = order.placement_group;
            purchase.to_attach = order.to_attach;
            if let Some(own) = &mut purchase.cluster_api {
                own.raised_to = order.raised_to;
            }
        }
        let minted = match order.boot {
            Some(boot) => {
                let ca_bundle = self.ca_bundle.get_or_try_init(|| cluster::ca_bundle(self.client)).await?;
                Some(self.joining.mint(ca_bundle, self.snapshot, self.machine.name(), boot)?)
            }
            None => None,
        };
        spec.tickets.extend(minted.as_ref().map(|(ticket, _)| ticket.id().to_owned()));
        self.machine = objects::save(self.client, &self.machine, &spec).await.context("cannot note its order")?;
        if let Some((ticket, _)) = &minted {
            self.joining.store(self.client, ticket, &self.machine, self.snapshot.now).await?;
        }
        self.request = Some(Request::Order(order.request, minted.map(|(_, user_data)| user_data)));
        Ok(())
    }
}
