//! How a lab is put together.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::json;
use tokio::sync::Semaphore;

use super::{CONTROL_PLANE, Lab, NETWORK};
use crate::api::{Api, Refusal, documents};
use crate::binaries::built;
use crate::cluster::{CloudController, Cluster, RealK3s, Setup};
use crate::controllers::commands;
use crate::fleet::{BAKED, Fleet};
use crate::hetzner::Hetzner;
use crate::host::Hardware;
use crate::installer::Like;
use crate::kubelet::NodeSpec;
use crate::mirror::Mirror;
use crate::net::{Port, offline_guard};
use crate::process::{Scratch, Task, write};
use crate::scaler::Scaler;

const MANIFESTS: [&str; 3] = [
    include_str!("../../../packaging/manifests/crds.yaml"),
    include_str!("../../../packaging/manifests/rbac.yaml"),
    include_str!("../../../packaging/manifests/policies.yaml"),
];

/// How many labs one process runs at once. More would starve each other's heartbeats.
static SEATS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(seats()));

fn seats() -> usize {
    std::thread::available_parallelism().map_or(2, |cores| 2 * cores.get()).min(8)
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    cloud_controller: CloudController,
    like: Option<Like>,
    lifelike: bool,
    real_cloud_controller: Option<PathBuf>,
    without_scaler: bool,
    bare: bool,
    crowded: bool,
    baked_image: bool,
    product: Option<PathBuf>,
    addresses: Vec<String>,
    /// Zero, the default, means one.
    servers: usize,
    environment: Vec<(String, String)>,
}

impl Lab {
    /// A lab with Hetzner's cloud controller and a scaler that is ready.
    pub async fn start() -> Self {
        Self::options().start().await
    }

    pub fn options() -> Options {
        Options::default()
    }
}

impl Options {
    pub fn cloud_controller(self, cloud_controller: CloudController) -> Self {
        Self { cloud_controller, ..self }
    }

    /// Builds the cluster as an installer leaves it. The scaler is then told no network, and has to find it.
    pub fn like(self, like: Like) -> Self {
        Self {
            like: Some(like),
            cloud_controller: like.setup().cloud_controller,
            servers: like.servers(),
            ..self.lifelike()
        }
    }

    /// After [`Self::like`], runs this binary of Hetzner's cloud controller in place of the stand-in.
    pub fn real_cloud_controller(self, binary: &Path) -> Self {
        Self { real_cloud_controller: Some(binary.to_owned()), cloud_controller: CloudController::None, ..self }
    }

    /// Adds what a person would miss, and most scenarios do not: volumes, logs, and the outcomes of a few commands.
    pub fn lifelike(self) -> Self {
        Self { lifelike: true, ..self }
    }

    /// Leaves it to the test to start the scaler.
    pub fn without_scaler(self) -> Self {
        Self { without_scaler: true, ..self }
    }

    /// Installs nothing of Muster, and leaves that to the chart.
    pub fn bare(self) -> Self {
        Self { bare: true, without_scaler: true, ..self }
    }

    /// For dozens of machines, which need the CPU that other labs would use.
    pub fn crowded(self) -> Self {
        Self { crowded: true, ..self }
    }

    /// Makes the default image an x86 snapshot that has the agent, which saves a download a server.
    pub fn baked_image(self) -> Self {
        Self { baked_image: true, ..self }
    }

    /// Has the scaler list its servers every second, for scenarios that change them behind its back.
    pub fn listing_often(self) -> Self {
        self.scaler_env("MUSTER_LIST_INTERVAL", "1s")
    }

    /// Takes `muster` and `muster-agent` from this folder, and not from beside the running program.
    pub fn product_from(self, folder: &Path) -> Self {
        Self { product: Some(folder.to_owned()), ..self }
    }

    /// Runs this many k3s server addresses, and not one, in front of the one API server.
    pub fn servers(self, servers: usize) -> Self {
        Self { servers, ..self }
    }

    /// Adds a name or address to the certificate of the k3s server address.
    pub fn reachable_as(mut self, address: &str) -> Self {
        self.addresses.push(address.to_owned());
        self
    }

    /// Sets one of the scaler's variables, such as `MUSTER_SSH_KEYS`. An empty value removes it.
    pub fn scaler_env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    /// For a scenario, which then fails at its end if the scaler has ever panicked or ended unasked.
    pub async fn start(self) -> Lab {
        let mut lab = self.try_start().await.unwrap_or_else(|error| panic!("the lab did not start: {error:#}"));
        lab.is_scenario = true;
        lab
    }

    pub async fn try_start(self) -> Result<Lab> {
        // Not every seat, for which it would wait with an idle machine until the longest scenario has ended.
        let seat = SEATS.acquire_many(if self.crowded { seats() as u32 / 2 } else { 1 }).await?;
        let (scratch, closed_port) = (Scratch::new()?, Port::reserve()?);
        let folder = scratch.path();
        let product = |name| self.product.as_ref().map_or_else(|| built(name), |folder| Ok(folder.join(name)));
        let (muster, agent) = (pin(&product("muster")?, folder)?, pin(&product("muster-agent")?, folder)?);
        let lab = pin(&built("muster-lab")?, folder)?;

        let mirror = Mirror::start(&agent, &lab).await?;
        let (hetzner, signals) = Hetzner::start().await?;
        let plain = Setup { has_tunnel: self.lifelike, ..Setup::new(self.cloud_controller) };
        let setup = Setup { real_k3s: RealK3s::from_environment()?, ..self.like.map_or(plain, Like::setup) };
        let cluster = Cluster::start(&folder.join("cluster"), setup, &self.addresses).await?;
        if let Some(k3s) = cluster.real_k3s() {
            mirror.publish_k3s(&k3s.version);
        }
        for server in 1..self.servers {
            cluster.front.start_server(server).await?;
        }
        if self.bare {
            std::os::unix::fs::symlink(crate::binaries::helm()?, folder.join("helm"))?;
        } else {
            install_manifests(&cluster.admin).await?;
        }

        let guard = offline_guard(&closed_port);
        let mut on_machines = [guard.clone(), vec![("MUSTER_K3S_MIRROR".to_owned(), mirror.k3s_url())]].concat();
        if self.like.is_some_and(|like| !like.has_csi_driver()) {
            on_machines.push((crate::k3s::WITHOUT_CSI.to_owned(), "1".to_owned()));
        }
        let fleet = Arc::new(Fleet::new(&folder.join("machines"), &lab, &agent, on_machines)?);
        let tasks = vec![
            Task::spawn(Arc::clone(&fleet).follow(hetzner.clone(), signals)),
            self.cloud_controller.run(&cluster.admin, &hetzner),
        ];
        let scaler = Scaler::new(muster, folder.join("scaler.log"), guard.into_iter().collect());
        let mut lab = Lab {
            scaler,
            fleet,
            hetzner,
            mirror,
            cluster,
            kubelets: Default::default(),
            own: Vec::new(),
            is_bare: self.bare,
            is_scenario: false,
            tasks,
            closed_port,
            scratch,
            _seat: seat,
        };
        self.add_own_nodes(&mut lab).await?;
        self.configure_scaler(&lab).await?;
        if !self.without_scaler {
            lab.scaler.start().await?;
        }
        Ok(lab)
    }

    async fn add_own_nodes(&self, lab: &mut Lab) -> Result<()> {
        let admin = lab.cluster.admin.clone();
        if let Some(like) = self.like {
            let (own, tasks) = like.install(lab, self.real_cloud_controller.as_deref()).await?;
            lab.own = own;
            lab.tasks.extend(tasks);
        } else {
            let node = self.control_plane(&lab.hetzner);
            lab.try_add_node(NodeSpec { version: lab.cluster.k3s_version().to_owned(), ..node }).await?;
            lab.own.push(CONTROL_PLANE.to_owned());
            if self.lifelike {
                lab.tasks.push(crate::csi::start_as_default(&admin).await?);
            }
        }
        if self.lifelike {
            lab.tasks.push(Task::spawn(commands::run(admin, lab.hetzner.clone(), Arc::clone(&lab.fleet))));
        }
        Ok(())
    }

    /// Makes the project's network and the server that k3s would run on, and describes its Node.
    fn control_plane(&self, hetzner: &Hetzner) -> NodeSpec {
        let (id, public, hardware) = hetzner.with(|project| {
            let network = project.add_network(NETWORK, "10.0.0.0/16", &["10.0.1.0/24"]);
            let server = project.add_server(json!({"name": CONTROL_PLANE, "networks": [network]}));
            (server.id, server.public_ipv4, Hardware::of(&server, project.catalog.server_type(&server.server_type)))
        });
        let role = "node-role.kubernetes.io/control-plane";
        let mut node = NodeSpec::new(CONTROL_PLANE, &hardware).label(role, "true").taint(role, "true", "NoSchedule");
        node.addresses.insert(0, json!({"type": "InternalIP", "address": "10.0.1.1"}));
        if matches!(self.cloud_controller, CloudController::Hetzner | CloudController::HetznerKeepingNodes) {
            node.addresses.insert(1, json!({"type": "ExternalIP", "address": public}));
        }
        match self.cloud_controller {
            CloudController::Hetzner | CloudController::HetznerKeepingNodes => node
                .provider_id(&format!("hcloud://{id}"))
                .label("instance.hetzner.cloud/provided-by", "cloud")
                .label("node.kubernetes.io/instance-type", "cx23")
                .label("topology.kubernetes.io/region", "fsn1")
                .label("topology.kubernetes.io/zone", "fsn1-dc14"),
            CloudController::Embedded => {
                node.provider_id(&format!("k3s://{CONTROL_PLANE}")).label("node.kubernetes.io/instance-type", "k3s")
            }
            CloudController::None => node,
        }
    }

    async fn configure_scaler(&self, lab: &Lab) -> Result<()> {
        let kubeconfig = lab.folder().join("scaler.kubeconfig");
        if !self.bare {
            write(&kubeconfig, lab.cluster.kubeconfig(&lab.cluster.service_account("muster-system", "muster").await?))?;
        }
        let snapshot =
            self.baked_image.then(|| lab.hetzner.with(|project| project.add_snapshot("x86", json!({BAKED: ""}))));
        for (name, value) in [
            ("KUBECONFIG", kubeconfig.display().to_string().as_str()),
            ("HCLOUD_TOKEN", &lab.hetzner.token()),
            ("HCLOUD_ENDPOINT", lab.hetzner.endpoint()),
            ("MUSTER_CLUSTER_NAME", if self.like.is_some() { crate::installer::CLUSTER } else { "lab" }),
            ("MUSTER_SERVER_URL", lab.cluster.front.url()),
            ("MUSTER_AGENT_URL", &lab.mirror.agent_url()),
            ("MUSTER_AGENT_SHA256", lab.mirror.agent_checksums()),
            ("MUSTER_NETWORK", if self.like.is_some() { "" } else { NETWORK }),
            ("MUSTER_IMAGE", &snapshot.map(|id| id.to_string()).unwrap_or_default()),
            // With the same identity, a scaler that was killed leads again at once.
            ("MUSTER_IDENTITY", "lab"),
            ("NO_COLOR", "1"),
        ] {
            lab.scaler.set_env(name, value);
        }
        self.environment.iter().for_each(|(name, value)| lab.scaler.set_env(name, value));
        Ok(())
    }
}

/// Gives the lab its own copy of a binary, so that a build does not change it under a test.
fn pin(source: &Path, folder: &Path) -> Result<PathBuf> {
    let pinned = folder.join(source.file_name().unwrap_or_default());
    std::fs::hard_link(source, &pinned)
        .or_else(|_| std::fs::copy(source, &pinned).map(drop))
        .with_context(|| format!("cannot copy {}", source.display()))?;
    Ok(pinned)
}

/// Policies load in order and with a delay, so the shipped ones hold once this later one does.
const CANARY: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: lab-canary}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps], resourceNames: [lab-canary]}
  validations: [{expression: 'false'}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: lab-canary}
spec: {policyName: lab-canary, validationActions: [Deny]}
";

async fn install_manifests(admin: &Api) -> Result<()> {
    for manifest in MANIFESTS.into_iter().chain([CANARY]) {
        for object in documents(manifest)? {
            admin.apply(&object).await.context("cannot apply packaging/manifests")?;
        }
    }
    let (deadline, probe) = (Instant::now() + crate::patience(), json!({"metadata": {"name": "lab-canary"}}));
    loop {
        let attempt = admin.call(Method::POST, "/api/v1/namespaces/default/configmaps?dryRun=All", Some(&probe)).await;
        let in_force = Refusal::code_of(&attempt) == Some(422);
        if in_force
            && futures::future::try_join_all(["nodepools", "nodeprofiles", "machines"].map(|it| admin.list(it)))
                .await
                .is_ok()
        {
            break;
        }
        ensure!(Instant::now() < deadline, "the admission policies and resources never came into force");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    admin.delete("validatingadmissionpolicybindings", "lab-canary").await?;
    admin.delete("validatingadmissionpolicies", "lab-canary").await.map(drop)
}
