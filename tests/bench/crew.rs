//! Nodes for servers that never boot. Hundreds of agents would leave no CPU for what is being measured.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use muster_lab::hetzner::{Server, Status};
use muster_lab::host::Hardware;
use muster_lab::kubelet::Kubelet;
use muster_lab::process::Task;
use muster_lab::{Json, Lab, NodeSpec, manifest};
use serde_json::{Value, json};

const HEARTBEAT: Duration = Duration::from_secs(10);
/// Beyond a hundred nodes, each renews its Lease less often.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Crew {
    names: Arc<Mutex<Vec<String>>>,
    _heartbeats: Task,
    /// `None` where pods are bound, and never started.
    kubelets: Option<Mutex<Vec<Task>>>,
}

impl Crew {
    pub fn new(lab: &Lab) -> Self {
        let (names, admin) = (Arc::<Mutex<Vec<String>>>::default(), lab.cluster.admin.clone());
        let shared = Arc::clone(&names);
        let heartbeats = Task::spawn(async move {
            for turn in 0.. {
                let names = shared.lock().unwrap().clone();
                if let Some(name) = names.get(turn % names.len().max(1)) {
                    let renewal = json!({"spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}});
                    let _ = admin.patch("leases", &format!("kube-node-lease/{name}"), &renewal).await;
                }
                tokio::time::sleep((HEARTBEAT / names.len().max(1) as u32).max(SHORTEST_PAUSE)).await;
            }
        });
        Self { names, _heartbeats: heartbeats, kubelets: None }
    }

    /// Its nodes start and stop their pods too.
    pub fn running_pods(lab: &Lab) -> Self {
        Self { kubelets: Some(Mutex::default()), ..Self::new(lab) }
    }

    pub fn names(&self) -> Vec<String> {
        self.names.lock().unwrap().clone()
    }

    /// Gives every running server a Ready Node, and says how many have one.
    pub async fn enlist(&self, lab: &Lab) -> Result<usize> {
        let (known, mut servers) = (self.names(), lab.servers());
        servers.retain(|server| server.status == Status::Running && !known.contains(&server.name));
        stream::iter(&servers).map(Ok).try_for_each_concurrent(8, |server| self.register(lab, server)).await?;
        Ok(known.len() + servers.len())
    }

    async fn register(&self, lab: &Lab, server: &Server) -> Result<()> {
        let (admin, name) = (&lab.cluster.admin, &server.name);
        let hardware = lab.hetzner.with(|it| Hardware::of(server, it.catalog.server_type(&server.server_type)));
        let mut node = NodeSpec::new(name, &hardware)
            .provider_id(&format!("hcloud://{}", server.id))
            .label("node.kubernetes.io/instance-type", &server.server_type)
            .label("topology.kubernetes.io/region", server.location.name)
            .label("topology.kubernetes.io/zone", server.location.zone);
        // What a pool reserves by default.
        node.allocatable["cpu"] = json!(format!("{}m", hardware.cores * 1000 - 100));
        node.allocatable["memory"] = json!(format!("{}Ki", hardware.memory_kib - 256 * 1024));
        let mut taints = Value::Null;
        if let Some(mut machine) = admin.get("machines", name).await? {
            manifest::merge(&mut node.labels, machine["spec"]["node"]["labels"].take());
            taints = machine["spec"]["node"]["startupTaints"].take();
            for taint in taints.items() {
                node = node.taint(taint["key"].text(), taint["value"].text(), taint["effect"].text());
            }
            let capacity = json!({
                "cpu": node.capacity["cpu"], "memory": node.capacity["memory"],
                "ephemeralStorage": node.capacity["ephemeral-storage"], "pods": 110,
            });
            let status = json!({"stage": "Ready", "since": muster_lab::json::now(), "capacity": capacity});
            admin.patch("machines/status", name, &json!({"status": status})).await?;
        }
        let kubelet = Kubelet::register(admin.clone(), node).await?;
        if let Some(kubelets) = &self.kubelets {
            kubelets.lock().unwrap().push(Task::spawn(kubelet.run()));
        }
        // The controller manager, which would lift the not-ready taint, may have been stopped.
        admin.patch("nodes", name, &json!({"spec": {"taints": taints}})).await?;
        let patience = json!({"spec": {"leaseDurationSeconds": 300}});
        admin.patch("leases", &format!("kube-node-lease/{name}"), &patience).await?;
        self.names.lock().unwrap().push(name.clone());
        Ok(())
    }
}
