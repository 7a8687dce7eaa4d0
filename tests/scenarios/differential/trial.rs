//! Builds what a plan says, and asks the real scheduler about each pod.
//!
//! A pod is held to its planned node by an extended resource that only this node has. Unlike a node
//! selector, that changes nothing about how topology is counted.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::join_all;
use muster_lab::api::Watch;
use muster_lab::hetzner::Catalog;
use muster_lab::host::Hardware;
use muster_lab::kubelet::Kubelet;
use muster_lab::manifest::merge;
use muster_lab::process::Task;
use muster_lab::{CONTROL_PLANE, CloudController, Json, Lab, NodeSpec, csi, manifest};
use serde_json::{Value, json};

use super::case::{Case, located, runs_on};
use super::workload::{CASE, Feature, Storage};

const COMMON: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: other}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: sandbox}, handler: kata, overhead: {podFixed: {cpu: 250m, memory: 120Mi}}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000, preemptionPolicy: Never}";

/// What the planner reads: API version, kind and plural.
const KINDS: [(&str, &str, &str); 8] = [
    ("v1", "Namespace", "namespaces"),
    ("v1", "Node", "nodes"),
    ("v1", "Pod", "pods"),
    ("v1", "PersistentVolume", "persistentvolumes"),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
    ("apps/v1", "DaemonSet", "daemonsets"),
    ("storage.k8s.io/v1", "CSINode", "csinodes"),
    ("storage.k8s.io/v1", "StorageClass", "storageclasses"),
];

pub async fn prepare(lab: &Lab) {
    lab.apply(COMMON).await;
    lab.apply(&csi::storage_class().to_string()).await;
}

/// A lab with no scaler and not even the control plane's Node.
pub async fn empty_lab() -> Lab {
    let lab = Lab::options().without_scaler().cloud_controller(CloudController::None).start().await;
    prepare(&lab).await;
    lab.stop_node(CONTROL_PLANE);
    lab.delete("nodes", CONTROL_PLANE).await;
    lab
}

pub async fn dump(lab: &Lab) -> Vec<Value> {
    let list = async |(api_version, kind, plural): (&str, &str, &str)| {
        let mut objects = lab.list(plural).await;
        objects.iter_mut().for_each(|it| merge(it, json!({"apiVersion": api_version, "kind": kind})));
        objects
    };
    join_all(KINDS.map(list)).await.concat()
}

pub fn as_text(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

/// Deletes what the cases have made of these resources.
pub async fn remove(lab: &Lab, plurals: &[&str]) {
    for plural in plurals {
        lab.cluster.admin.delete_all(&format!("{plural}?labelSelector={CASE}")).await.unwrap();
    }
}

/// Makes the case's DaemonSets, claims and volumes, and waits until those are bound.
pub async fn furnish(lab: &Lab, case: &Case) {
    let create = async |object: &Value| lab.cluster.admin.create(object).await.unwrap();
    join_all(case.daemon_sets.iter().map(create)).await;
    let provide = async |storage: &Storage| {
        let claim = create(&storage.claim).await;
        let Some(location) = storage.location else { return };
        create(&csi::volume(&claim, csi::LOCATION, location)).await;
        let is_bound =
            async || lab.get("persistentvolumeclaims", &claim.key()).await.unwrap()["status"]["phase"] == "Bound";
        lab.eventually("a claim is bound", is_bound).await;
    };
    join_all(case.storage.iter().map(provide)).await;
}

fn seat(node: &str) -> String {
    format!("lab.muster.k3s/on-{node}")
}

pub struct Trial<'a> {
    lab: &'a Lab,
    case: &'a Case,
    plan: Value,
    nodes: Vec<NodeSpec>,
    heartbeats: Vec<Task>,
    pods: Watch,
    claims: Watch,
}

impl<'a> Trial<'a> {
    /// Returns the features of the pods that were placed.
    pub async fn run(lab: &'a Lab, case: &'a Case) -> BTreeSet<Feature> {
        let watch = |plural| Watch::start(&lab.cluster.admin, &format!("{plural}?labelSelector={CASE}={}", case.seed));
        let (pods, claims) = (watch("pods"), watch("persistentvolumeclaims"));
        let mut trial = Self { lab, case, plan: Value::Null, nodes: vec![], heartbeats: vec![], pods, claims };
        trial.build_cluster().await;
        trial.make_plan().await;

        let creates = trial.plan["create"].items().iter().enumerate();
        trial.add_nodes(creates.map(|(index, create)| planned_node(case, index, create)).collect()).await;
        let placed = trial.place_as_planned().await;
        trial.offer_the_rest().await;

        trial.heartbeats.clear();
        remove(lab, &["daemonsets", "nodes", "pods", "persistentvolumeclaims", "persistentvolumes"]).await;
        let workloads = case.workloads.iter().filter(|it| it.pods.iter().any(|pod| placed.contains(&pod.key())));
        workloads.flat_map(|workload| workload.features.clone()).collect()
    }

    fn fail(&self, what: &str) -> ! {
        panic!("seed {}: {what}\nthe plan: {}", self.case.seed, self.plan)
    }

    async fn create(&self, object: &Value) {
        if let Err(error) = self.lab.cluster.admin.create(object).await {
            self.fail(&format!("{error:#}"));
        }
    }

    async fn build_cluster(&mut self) {
        furnish(self.lab, self.case).await;
        self.add_nodes(self.case.nodes.clone()).await;
        let settle = async |pod: &Value| {
            self.create(pod).await;
            if pod["status"].is_object() {
                self.lab.cluster.admin.merge_status("pods", &pod.key(), pod["status"].clone()).await.unwrap();
            }
        };
        join_all(self.case.residents.iter().map(settle)).await;
    }

    /// Returns once the scheduler may use them, and has put the DaemonSets' pods on them.
    async fn add_nodes(&mut self, nodes: Vec<NodeSpec>) {
        let register = async |mut node: NodeSpec| {
            node.capacity[seat(&node.name)] = json!("1000");
            node.allocatable[seat(&node.name)] = json!("1000");
            // Without its annotation nothing attaches volumes, which would only take time.
            node.annotations = json!({});
            let node = node.label(CASE, &self.case.seed.to_string());
            let kubelet = Kubelet::register(self.lab.cluster.admin.clone(), node).await.unwrap();
            Task::spawn(async move { kubelet.beat().await })
        };
        let heartbeats = join_all(nodes.iter().cloned().map(register)).await;
        self.heartbeats.extend(heartbeats);
        self.nodes.extend(nodes);

        let on_node = |node| self.case.daemon_sets.iter().filter(|daemon_set| runs_on(daemon_set, node)).count();
        let expected: usize = self.nodes.iter().map(on_node).sum();
        let is_daemon = |pod: &&Value| pod.label("daemon").is_some() && !pod.node().is_empty();
        self.wait("the DaemonSets' pods are placed", |pods, _| {
            pods.objects().iter().filter(is_daemon).count() == expected
        })
        .await;
        let is_open = |node: &Value| node.taint("node.kubernetes.io/not-ready").is_none();
        self.lab.eventually("the nodes are open", async || self.lab.list("nodes").await.iter().all(is_open)).await;
    }

    async fn wait(&mut self, what: &str, holds: impl Fn(&Watch, &Watch) -> bool) {
        let deadline = Instant::now() + muster_lab::patience();
        while !holds(&self.pods, &self.claims) {
            if Instant::now() > deadline {
                let waiting = self.pods.objects().into_iter().filter(|pod| pod.node().is_empty());
                let waiting: Vec<_> =
                    waiting.map(|pod| format!("{} {} {}", pod.key(), pod["spec"], pod["status"])).collect();
                self.fail(&format!("gave up waiting until {what}\n{}", waiting.join("\n")));
            }
            let changes =
                [&mut self.pods, &mut self.claims].map(|it| Box::pin(it.next(Duration::from_secs(1), |_| false)));
            futures::future::select_all(changes).await;
        }
    }

    async fn make_plan(&mut self) {
        let seed = self.case.seed.to_string();
        let mut objects = dump(self.lab).await;
        objects.retain(|object| object.label(CASE).is_none_or(|case| case == seed));
        let bystanders = [
            manifest::pod("gated", "1", "spec: {schedulingGates: [{name: example.com/quota}]}"),
            // No node has the label, but any server that is bought would.
            manifest::pod("expendable", "1", "spec: {priority: -11, nodeSelector: {generation: '1'}}"),
        ];
        objects.extend(
            [self.case.pools.clone(), self.case.pods(), muster_lab::api::documents(&bystanders.concat()).unwrap()]
                .concat(),
        );
        self.plan = self.lab.plan_for(&as_text(&objects)).await;

        for (index, create) in self.plan["create"].items().iter().enumerate() {
            let spec = &pool_of(self.case, create)["spec"];
            let placed = self.plan["placements"].items().iter().filter(|it| it["create"] == index);
            let placed: BTreeSet<_> = placed.map(|it| it["pod"].text()).collect();
            if placed != create["pods"].items().iter().map(Json::text).collect() {
                self.fail(&format!("the pods of server {index} are not those placed on it"));
            }
            if placed.is_empty() && spec["min"].is_null() && spec["spare"].is_null() {
                self.fail(&format!("server {index} is empty without cause"));
            }
        }
        let mut mentioned: Vec<_> = ["placements", "unplaceable"]
            .iter()
            .flat_map(|list| self.plan[list].items())
            .map(|it| it["pod"].text())
            .collect();
        let mut expected: Vec<_> = self
            .case
            .pods()
            .iter()
            .map(Json::key)
            .chain(["default/gated".into(), "default/expendable".into()])
            .collect();
        mentioned.sort();
        expected.sort();
        if mentioned != expected {
            self.fail("not every pod is either placed or explained, once");
        }
    }

    async fn place_as_planned(&mut self) -> BTreeSet<String> {
        let pods = self.case.pods();
        let mut placed = Vec::new();
        for placement in self.plan["placements"].items().to_vec() {
            let Some(mut pod) = pods.iter().find(|pod| placement["pod"] == pod.key()).cloned() else {
                self.fail(&format!("{} should not have a place", placement["pod"]));
            };
            let node =
                placement["node"].as_str().map_or_else(|| planned_name(self.case, &placement["create"]), str::to_owned);
            pod["spec"]["containers"][0]["resources"]["limits"][seat(&node)] = json!("1");
            self.create(&pod).await;
            let what = format!("the scheduler accepts {} on {node}", pod.key());
            self.wait(&what, |pods, claims| verdict(&pod, pods, claims) == Some(Verdict::Accepted)).await;
            placed.push(pod.key());
        }
        placed.into_iter().collect()
    }

    /// A pod that the plan gave up on must not fit anywhere, now that all the others are placed.
    async fn offer_the_rest(&mut self) {
        let given_up = |pod: &&Value| self.plan["unplaceable"].items().iter().any(|it| it["pod"] == pod.key());
        let rest: Vec<_> = self.case.workloads.iter().filter_map(|it| it.pods.iter().find(given_up).cloned()).collect();
        for pod in rest {
            self.create(&pod).await;
            self.wait(&format!("{} is tried", pod.key()), |pods, claims| verdict(&pod, pods, claims).is_some()).await;
            if verdict(&pod, &self.pods, &self.claims) == Some(Verdict::Accepted) {
                let node = self.lab.get("pods", &pod.key()).await.unwrap();
                self.fail(&format!("the scheduler found {:?} for {}: {}", node.node(), pod.key(), pod["spec"]));
            }
        }
    }
}

#[derive(PartialEq)]
enum Verdict {
    Accepted,
    Refused,
}

/// A pod with an unbound claim is accepted when its node is written on the claim. It would be bound
/// only after its volume had been made.
fn verdict(pod: &Value, pods: &Watch, claims: &Watch) -> Option<Verdict> {
    let (live, namespace) = (pods.get(&pod.key())?, pod["metadata"]["namespace"].text());
    let claim =
        |volume: &Value| claims.get(&format!("{namespace}/{}", volume["persistentVolumeClaim"]["claimName"].text()));
    let mut its_claims = pod["spec"]["volumes"].items().iter().filter_map(claim);
    let chosen = its_claims.any(|claim| claim["metadata"]["annotations"][csi::SELECTED_NODE].is_string());
    if chosen || !live.node().is_empty() {
        return Some(Verdict::Accepted);
    }
    live["status"]["conditions"].items().iter().any(|it| it["reason"] == "Unschedulable").then_some(Verdict::Refused)
}

fn pool_of<'a>(case: &'a Case, create: &Value) -> &'a Value {
    case.pools.iter().find(|pool| create["pool"] == pool.name()).unwrap()
}

fn planned_name(case: &Case, index: &Value) -> String {
    format!("s{}-new{index}", case.seed)
}

/// A node with exactly the room that the documentation says the planner assumes, so that a
/// miscount in either direction shows.
fn planned_node(case: &Case, index: usize, create: &Value) -> NodeSpec {
    let (catalog, settings) = (Catalog::default(), &pool_of(case, create)["spec"]["node"]);
    let server_type = catalog.server_type(create["serverType"].text());
    let number = |field: &str| server_type[field].as_f64().unwrap() as u64;
    let reserved = |what: &str, unit| settings["reserved"][what].text().trim_end_matches(unit).parse::<u64>().unwrap();
    let arch = if server_type["architecture"] == "arm" { "arm64" } else { "amd64" }.to_owned();

    let mut node = NodeSpec::new(&planned_name(case, &json!(index)), &Hardware { arch, ..Hardware::default() });
    node.allocatable = json!({
        "cpu": format!("{}m", number("cores") * 1000 - reserved("cpu", "m")),
        "memory": ((number("memory") << 30) * 925 / 1000 - (reserved("memory", "Mi") << 20)).to_string(),
        "ephemeral-storage": (number("disk") * 850_000_000).to_string(),
        "pods": "110",
    });
    node.capacity = node.allocatable.clone();
    node.taints = settings["taints"].items().to_vec();
    merge(&mut node.labels, settings["labels"].clone());
    located(node, create["location"].text())
        .label("muster.k3s/pool", create["pool"].text())
        .label("node.kubernetes.io/instance-type", server_type.name())
}
