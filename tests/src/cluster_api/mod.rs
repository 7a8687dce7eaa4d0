//! Cluster API on the lab. Its one cluster manages itself, unless a second lab is the management cluster.
//!
//! Its controllers are the real ones if `MUSTER_LAB_CLUSTER_API` names a folder that `tests/cluster_api/build.sh` has
//! made, and a stand-in otherwise. The infrastructure provider is the lab's own either way.

mod definitions;
mod infrastructure;
mod real;
mod stand_in;

use std::path::PathBuf;

use anyhow::Result;
use muster_cluster_api::manifest::{self, CLUSTER, Version};
use muster_cluster_api::{DEPLOYMENT_NAME, DEPLOYMENTS, INFRASTRUCTURE, MACHINES, NAMESPACE};
use serde_json::{Value, json};

use crate::json::Json;
use crate::k3s::addresses::FLANNEL_ADDRESS;
use crate::process::Task;
use crate::{CONTROL_PLANE, CloudController, Lab, Options};

const RIGHTS: &str = include_str!("../../../packaging/manifests/cluster-api.yaml");

pub struct ClusterApi {
    // Dropped before the lab that they talk to.
    _tasks: [Task; 2],
    /// The workload cluster.
    pub lab: Lab,
    separate_management: Option<Lab>,
    pub version: Version,
}

impl ClusterApi {
    /// With a scaler that has no Hetzner token, and the shipped rights. Real controllers decide the version themselves.
    pub async fn start(version: Version) -> Self {
        let cluster = Self::try_start(Lab::options(), version).await.unwrap();
        cluster.give_rights().await;
        cluster.lab.scaler.start().await.unwrap();
        cluster
    }

    /// The scaler has yet to be started, and has no rights in the namespace.
    pub async fn try_start(options: Options, version: Version) -> Result<Self> {
        Self::install(without_hetzner(options).start().await, None, version).await
    }

    /// The same, but the scaler will have a Hetzner token too.
    pub async fn beside_hetzner(version: Version) -> Result<Self> {
        let options = Lab::options().cloud_controller(CloudController::None).without_scaler();
        Self::install(options.start().await, None, version).await
    }

    /// Two clusters, in which nothing of Muster is installed.
    pub async fn with_management_cluster(version: Version) -> Result<Self> {
        let start = async || without_hetzner(Lab::options().bare()).start().await;
        Self::install(start().await, Some(start().await), version).await
    }

    async fn install(lab: Lab, separate_management: Option<Lab>, version: Version) -> Result<Self> {
        let management = separate_management.as_ref().unwrap_or(&lab);
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
        management.try_apply(&namespace.to_string()).await?;
        definitions::install(management, definitions::of_infrastructure()).await?;
        let workload = &lab.cluster.admin;
        let (controllers, version) = match std::env::var_os("MUSTER_LAB_CLUSTER_API") {
            Some(folder) => real::start(management, &PathBuf::from(folder)).await?,
            None => (stand_in::start(management, workload.clone(), version).await?, version),
        };
        let provider = Task::spawn(infrastructure::run(management.cluster.admin.clone(), workload.clone()));
        let cluster = Self { _tasks: [controllers, provider], lab, separate_management, version };
        cluster.found().await?;
        Ok(cluster)
    }

    pub fn management(&self) -> &Lab {
        self.separate_management.as_ref().unwrap_or(&self.lab)
    }

    pub async fn give_rights(&self) {
        self.management().apply(&RIGHTS.replace("cluster-api-namespace", NAMESPACE)).await;
    }

    /// Cluster API follows no Node until the control plane has one.
    async fn found(&self) -> Result<()> {
        let (lab, version) = (self.management(), self.version);
        let kubeconfig = std::fs::read_to_string(self.lab.cluster.admin_kubeconfig())?;
        for (name, value) in
            [(format!("{CLUSTER}-kubeconfig"), kubeconfig), ("bootstrap".into(), "#cloud-config".into())]
        {
            let metadata =
                json!({"name": name, "namespace": NAMESPACE, "labels": {"cluster.x-k8s.io/cluster-name": CLUSTER}});
            let secret =
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"value": value}});
            lab.cluster.admin.create(&secret).await?;
        }
        let id = format!("lab://{CONTROL_PLANE}");
        let metadata = json!({"annotations": {FLANNEL_ADDRESS: "203.0.113.1"}});
        self.lab.patch("nodes", CONTROL_PLANE, json!({"metadata": metadata, "spec": {"providerID": id}})).await;
        let endpoint = json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 6443}});
        let spec = version.machine_spec(version.reference("LabMachine", CONTROL_PLANE));
        let mut machine = version.object("Machine", CONTROL_PLANE, spec);
        machine["metadata"]["labels"] = json!({"cluster.x-k8s.io/control-plane": ""});
        for (plural, kind, name, spec) in [
            ("labclusters/status", "LabCluster", CLUSTER, endpoint),
            ("labmachines/status", "LabMachine", CONTROL_PLANE, json!({"providerID": id})),
        ] {
            lab.cluster.admin.create(&manifest::object(INFRASTRUCTURE, kind, name, spec)).await?;
            lab.patch(plural, &format!("{NAMESPACE}/{name}"), infrastructure::provisioned()).await;
        }
        lab.cluster.admin.create(&version.cluster()).await?;
        lab.cluster.admin.create(&machine).await?;
        lab.eventually("Cluster API has found the control plane's Node", async || {
            lab.list(MACHINES).await.iter().any(|machine| machine["status"]["nodeRef"].is_object())
        })
        .await;
        Ok(())
    }

    /// With no replicas, and a template of its name.
    pub async fn add(&self, name: &str, cores: u32) {
        self.add_with(name, cores, &json!({})).await;
    }

    /// `spec` has further fields for its LabMachines.
    pub async fn add_with(&self, name: &str, cores: u32, spec: &Value) {
        let mut template = manifest::template(name, cores);
        template["spec"]["template"]["spec"] = spec.clone();
        template["spec"]["template"]["spec"]["cores"] = cores.into();
        for object in [template, self.version.deployment(name, cores)] {
            self.management().cluster.admin.create(&object).await.unwrap();
        }
    }

    pub async fn patch(&self, deployment: &str, patch: Value) -> Value {
        self.management().patch(DEPLOYMENTS, &format!("{NAMESPACE}/{deployment}"), patch).await
    }

    pub async fn replicas(&self, deployment: &str) -> u64 {
        let object = self.management().get(DEPLOYMENTS, &format!("{NAMESPACE}/{deployment}")).await.unwrap();
        object["spec"]["replicas"].as_u64().unwrap()
    }

    /// Cluster API's, in the order of their names.
    pub async fn machines(&self, deployment: &str) -> Vec<Value> {
        self.management().list(&format!("{MACHINES}?labelSelector={DEPLOYMENT_NAME}={deployment}")).await
    }

    /// The names of its Nodes, in the order of its Machines, once it has exactly `count` and Muster has each as Ready.
    pub async fn scaled(&self, deployment: &str, count: usize) -> Vec<String> {
        let look = async || {
            let (machines, mut own) = (self.machines(deployment).await, self.lab.list("machines").await);
            own.retain(|machine| machine["spec"]["server"]["serverType"] == deployment);
            let serves = |it: &Value| it["spec"]["readyAt"].is_string() && it["spec"]["removal"].is_null();
            let node = |machine: &Value| machine["status"]["nodeRef"]["name"].as_str().map(String::from);
            let nodes: Vec<_> = machines.iter().filter(|it| !it.is_deleting()).filter_map(node).collect();
            let counts = [self.replicas(deployment).await as usize, machines.len(), nodes.len(), own.len()];
            (counts == [count; 4] && own.iter().all(serves)).then_some(nodes)
        };
        self.lab.eventually(&format!("{deployment} has {count} Ready machines"), look).await
    }

    /// How many counts the scaler has written.
    pub fn counts_written(&self) -> usize {
        let audit = self.management().cluster.audit();
        audit.iter().filter(|write| write.resource == "machinedeployments/scale" && write.succeeded()).count()
    }
}

fn without_hetzner(options: Options) -> Options {
    let options = options.cloud_controller(CloudController::None).without_scaler();
    options.scaler_env("HCLOUD_TOKEN", "").scaler_env("MUSTER_CLUSTER_NAME", "")
}

/// A pool of up to 10 machines that returns idle ones at once. `deployments` is the inside of its list.
pub fn pool(name: &str, deployments: &str, spec: &str) -> String {
    let provider = format!("clusterAPI: {{namespace: {NAMESPACE}, machineDeployments: [{deployments}]}}");
    crate::manifest::pool(name, &format!("{{hetzner: null, {provider}, {spec}}}"))
}
