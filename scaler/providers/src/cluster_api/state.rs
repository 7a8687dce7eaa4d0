use std::collections::{BTreeMap, BTreeSet};

use kube::Client;
use muster_model::Cluster;
use serde::{Deserialize, Serialize};

use super::{
    api::{Management, unreadable},
    deployment::Deployment,
    history::DeploymentHistory,
    objects::Namespace,
};

/// All that is known of the management cluster. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub namespaces: BTreeMap<String, Namespace>,
    /// By MachineDeployment, as `namespace/name`.
    #[serde(rename = "experience")]
    pub(super) history: BTreeMap<String, DeploymentHistory>,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Origin {
    /// The scaler's report, which may be a little behind the Machines.
    #[default]
    Report,
    Api,
    /// They need not hold everything.
    Files,
}

impl State {
    pub fn is_empty(&self) -> bool {
        self.namespaces.is_empty()
    }

    /// Reads a namespace once. What only the scaler can know is kept from its report.
    pub async fn read(&mut self, client: &Client, namespace: &str) {
        let read = async { Management::discover(client.clone(), Some(namespace)).await?.read().await };
        match (read.await, self.namespaces.get(namespace)) {
            (Ok(objects), reported) => {
                let forbidden = reported.map(|reported| reported.forbidden.clone()).unwrap_or_default();
                self.namespaces.insert(namespace.into(), Namespace { forbidden, ..objects });
                self.origin = Origin::Api;
            }
            (Err(error), _) => {
                self.namespaces.entry(namespace.into()).or_default().stale = Some(unreadable(namespace, &error));
            }
        }
    }

    /// Without what belongs to MachineDeployments that no pool or Machine names.
    pub(super) fn cut_down(&self, cluster: &Cluster) -> Self {
        let in_use = deployments_in_use(cluster);
        let mut state = self.clone();
        for (name, objects) in &mut state.namespaces {
            let is_used = |deployment: &str| in_use.contains(&(name.as_str(), deployment));
            objects.deployments.retain(|deployment, _| is_used(deployment));
            objects.sets.retain(|_, set| set.deployment.as_deref().is_some_and(is_used));
            objects.machines.retain(|_, machine| machine.deployment.as_deref().is_some_and(is_used));
        }
        state
    }

    pub(super) fn deployment<'a>(&'a self, namespace: &str, name: &str) -> Option<Deployment<'a>> {
        let (namespace, objects) = self.namespaces.get_key_value(namespace)?;
        Deployment::find(objects, namespace, name)
    }
}

/// The namespace and name of each that a pool lists, or that a Machine belongs to.
pub(super) fn deployments_in_use(cluster: &Cluster) -> BTreeSet<(&str, &str)> {
    let mut in_use = BTreeSet::new();
    for settings in cluster.pools.values().filter_map(|pool| pool.spec.cluster_api.as_ref()) {
        in_use.extend(settings.machine_deployments.iter().map(|it| (settings.namespace.as_str(), it.name.as_str())));
    }
    for purchase in cluster.machines.values().filter_map(|machine| machine.spec.server.as_ref()) {
        in_use.extend(purchase.cluster_api.iter().map(|it| (it.namespace.as_str(), purchase.server_type.as_str())));
    }
    in_use
}

pub fn namespaces_in_use(cluster: &Cluster) -> BTreeSet<&str> {
    deployments_in_use(cluster).into_iter().map(|(namespace, _)| namespace).collect()
}
