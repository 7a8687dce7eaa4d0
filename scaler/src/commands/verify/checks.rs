//! The checks, in their order.

use std::{
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{Event, Node, Pod, Service};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, LogParams, Patch, PatchParams, PostParams},
};
use muster_shared::{cloud_controller::Pending, errors::describe, k3s, keys, resources::Machine, values::Period};
use serde_json::json;

use super::{
    diagnosis,
    pods::{self, State, Targets},
    server::Request,
    services::Published,
    steps::{Look, Step, Steps},
};

/// The kubelet repeats a failed pull after ten seconds, and at its next look at the pod.
const PULL_PATIENCE: Duration = Duration::from_secs(30);
/// The kubelet's tunnel to the servers is up within seconds of its start.
const LOGS_PATIENCE: Period = Period::minutes(1);

pub struct Checks<'a> {
    namespace: &'a str,
    pod_image: &'a str,
    client: Client,
    pods: Api<Pod>,
    created: Vec<String>,
    /// The new node, as it was last seen.
    node: Option<Node>,
}

impl<'a> Checks<'a> {
    pub fn new(client: &Client, namespace: &'a str, pod_image: &'a str) -> Self {
        let pods = Api::namespaced(client.clone(), namespace);
        Self { namespace, pod_image, client: client.clone(), pods, created: Vec::new(), node: None }
    }

    pub fn node(&self) -> Option<&Node> {
        self.node.as_ref()
    }

    pub async fn run(&mut self, steps: &mut Steps, request: &mut Request) -> Result<()> {
        // What can fail without a server comes first, and costs nothing.
        steps.begin(Step::OtherNode);
        let nodes = Api::<Node>::all(self.client.clone());
        let own_nodes = nodes.list(&ListParams::default()).await.context("cannot list Nodes")?.items;
        let other = other_node(&own_nodes)
            .context("no node is Ready and uncordoned: a pod on the new one needs another to talk to")?;
        let (peer, peer_address) = self.serve_on(steps, &other.name_any()).await?;
        let targets = Targets {
            peer: peer_address,
            api_server: self.api_server().await?,
            cluster_domain: k3s::cluster_domain(&own_nodes),
        };
        let before = Published::read(&self.client).await?;

        let machine = request.order(steps).await?;
        self.delete_with(&peer, &machine).await;
        let name = self.node.insert(request.join(steps).await?).name_any();

        steps.begin(Step::ImagePull);
        let checker = self.create(pods::checker(&name, self.pod_image, &targets)?).await?;
        let remedy = diagnosis::no_image_on_new_node(&machine);
        self.await_start(steps, &checker, &remedy).await?;
        steps.passed(&format!("{name} pulled {}", self.pod_image));

        // flannel has published its address by the time that a pod runs.
        let node = nodes.get(&name).await.context("cannot read the new Node")?;
        self.node = Some(node.clone());
        // The scheduler had no say in the pod, and a route is refused only some time after the Node is Ready.
        if let Some(pending) = Pending::of(&node) {
            steps.begin(Step::Join);
            bail!(pending.explain());
        }
        let outcomes = [
            self.check_network(steps, &checker, &node, other).await,
            self.check_logs(steps, &checker).await,
            self.check_services(steps, &before, &node).await,
        ];
        outcomes.into_iter().collect()
    }

    async fn create(&mut self, pod: Pod) -> Result<String> {
        let created = self.pods.create(&PostParams::default(), &pod).await.with_context(|| {
            format!("cannot create a pod in namespace {}; --namespace names another", self.namespace)
        })?;
        self.created.push(created.name_any());
        Ok(created.name_any())
    }

    async fn serve_on(&mut self, steps: &mut Steps, node: &str) -> Result<(String, IpAddr)> {
        let name = self.create(pods::peer(node, self.pod_image)?).await?;
        let remedy = "give --pod-image a busybox image that the cluster can pull";
        self.await_start(steps, &name, remedy).await?;
        let serving = async || {
            let pod = self.pods.get(&name).await?;
            Ok(match (pods::state(&pod, pods::PEER), pods::address(&pod)) {
                (State::Failed(cause), _) => Look::Failed(format!("pod {name} ended ({cause}): {remedy}")),
                (State::Running, Some(address)) => Look::Done(address),
                _ => Look::Waiting(format!("pod {name} has no address yet")),
            })
        };
        let address = steps.wait("see `kubectl describe pod`", serving).await?;
        steps.passed(&format!("a pod serves on {node}"));
        Ok((name, address))
    }

    async fn await_start(&self, steps: &mut Steps, name: &str, if_no_image: &str) -> Result<()> {
        let (image, mut failing_since) = (self.pod_image, None);
        let started = async || {
            let pod = self.pods.get(name).await?;
            let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
            let states: Vec<_> = containers.map(|container| pods::state(&pod, &container.name)).collect();
            if let Some(State::NoImage(cause)) = states.iter().find(|state| matches!(state, State::NoImage(_))) {
                if failing_since.get_or_insert_with(Instant::now).elapsed() < PULL_PATIENCE {
                    return Ok(Look::Waiting("the pull has failed, and is tried again".into()));
                }
                return Ok(Look::Failed(format!("{image} cannot be pulled ({cause}): {if_no_image}")));
            }
            if states.contains(&State::Starting) {
                return Ok(Look::Waiting(self.last_warning(name).await.unwrap_or("starting a pod".into())));
            }
            Ok(Look::Done(()))
        };
        steps.wait("check that the node's CNI runs, and that it reaches the registry", started).await
    }

    /// Only events say why a pod gets no sandbox.
    async fn last_warning(&self, pod: &str) -> Option<String> {
        let warnings = ListParams::default().fields(&format!("involvedObject.name={pod},type=Warning"));
        let events = Api::<Event>::namespaced(self.client.clone(), self.namespace).list(&warnings).await;
        events.ok()?.items.pop()?.message
    }

    async fn api_server(&self) -> Result<SocketAddr> {
        let service = Api::<Service>::namespaced(self.client.clone(), "default").get("kubernetes").await;
        let spec = service.context("cannot read the Service default/kubernetes")?.spec.unwrap_or_default();
        let ip: Option<IpAddr> = spec.cluster_ip.and_then(|ip| ip.parse().ok());
        let port = spec.ports.and_then(|ports| ports.first()?.port.try_into().ok());
        ip.zip(port).map(SocketAddr::from).context("the Service default/kubernetes has no address")
    }

    /// Has Kubernetes delete the pod with the Machine, in case this command is killed. Without that it merely ends.
    async fn delete_with(&self, pod: &str, machine: &Machine) {
        let patch = json!({"metadata": {"ownerReferences": [machine.owner_ref(&())]}});
        let _ = self.pods.patch_metadata(pod, &PatchParams::default(), &Patch::Merge(patch)).await;
    }

    /// Shows all three outcomes, and returns the first failure, of which the others are likely to be effects.
    async fn check_network(&self, steps: &mut Steps, pod: &str, node: &Node, other: &Node) -> Result<()> {
        let pod_network = diagnosis::no_pod_network(node, other);
        let reached = format!("it reached the pod on {}", other.name_any());
        let first = match diagnosis::wrong_interface(node, other) {
            Some(cause) => {
                steps.begin(Step::PodNetwork);
                show(steps, Err(anyhow!(cause)))
            }
            None => self.check(steps, pod, (Step::PodNetwork, pods::POD_NETWORK), &reached, &pod_network).await,
        };

        let remedy = if first.is_err() { diagnosis::FOLLOWS_FROM_POD_NETWORK } else { diagnosis::NO_DNS };
        let resolved = "it resolved the API server's name";
        let second = self.check(steps, pod, (Step::ClusterDns, pods::CLUSTER_DNS), resolved, remedy).await;

        let connected = "it connected to the Service default/kubernetes";
        let third = self.check(steps, pod, (Step::ApiServer, pods::API_SERVER), connected, diagnosis::NO_API).await;
        first.and(second).and(third)
    }

    async fn check(
        &self,
        steps: &mut Steps,
        pod: &str,
        (step, container): (Step, &str),
        success: &str,
        diagnosis: &str,
    ) -> Result<()> {
        steps.begin(step);
        let ended = async || {
            Ok(match pods::state(&self.pods.get(pod).await?, container) {
                State::Succeeded => Look::Done(()),
                State::Failed(output) | State::NoImage(output) => Look::Failed(format!("{diagnosis} ({output})")),
                State::Starting | State::Running => Look::Waiting("trying".into()),
            })
        };
        let outcome = steps.wait(diagnosis, ended).await;
        show(steps, outcome.map(|()| success.into()))
    }

    async fn check_logs(&self, steps: &mut Steps, pod: &str) -> Result<()> {
        steps.begin(Step::Logs);
        let options = LogParams { container: Some(pods::LOGS.into()), ..LogParams::default() };
        let read = async || {
            let log = self.pods.logs(pod, &options).await.map_err(|error| anyhow!(describe(&error.into())))?;
            Ok(if log.contains(pods::GREETING) { Look::Done(()) } else { Look::Waiting("the log is empty".into()) })
        };
        let outcome = steps.wait_at_most(LOGS_PATIENCE, diagnosis::NO_LOGS, read).await;
        show(steps, outcome.map(|()| "the API server read the pod's log".into()))
    }

    async fn check_services(&self, steps: &mut Steps, before: &Published, node: &Node) -> Result<()> {
        steps.begin(Step::Services);
        let outcome = async {
            if let Some(service) = before.taken_over_by(node) {
                bail!("{service}: {}", diagnosis::LONE_EXTERNAL_IP);
            }
            let losses = before.losses(&Published::read(&self.client).await?);
            ensure!(losses.is_empty(), "{}: {}", losses.join("; "), diagnosis::CHANGED_SERVICES);
            Ok("no Service's addresses changed".into())
        };
        let outcome = outcome.await;
        show(steps, outcome)
    }

    /// One that is missed ends by itself.
    pub async fn delete_pods(&self) {
        for name in &self.created {
            let _ = self.pods.delete(name, &DeleteParams::default()).await;
        }
    }
}

fn show(steps: &mut Steps, outcome: Result<String>) -> Result<()> {
    match &outcome {
        Ok(detail) => steps.passed(detail),
        Err(error) => steps.failed(error),
    }
    outcome.map(drop)
}

/// One of the cluster's own nodes if possible, since two of Muster's could agree with each other and with no other.
fn other_node(nodes: &[Node]) -> Option<&Node> {
    let usable = nodes.iter().filter(|node| is_in_service(&muster_model::Node::new(node)));
    usable.min_by_key(|node| (node.labels().contains_key(keys::POOL), !node.labels().contains_key(keys::CONTROL_PLANE)))
}

fn is_in_service(node: &muster_model::Node) -> bool {
    node.takes_pods() && !node.cordoned && !node.has_taint(keys::VERIFYING)
}
