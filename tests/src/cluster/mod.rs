//! A real Kubernetes control plane behind a k3s server's address.

mod audit;
mod cloud_controller;
mod daemons;
mod front;
mod listeners;
mod pki;
mod real_k3s;
mod setup;
mod supervisor;
mod tunnel;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::json;
use tokio::net::TcpStream;

use crate::api::{Api, Credential, Identity};
use crate::binaries::Binaries;
use crate::json::{Json, random_hex, sha256};
use crate::process::{Process, Task, lock, read_log, tail, write};
pub use audit::Write;
pub use cloud_controller::{CloudController, HETZNER_DEPLOYMENT, HetznerSettings, UNINITIALIZED};
pub use daemons::Daemon;
use daemons::Layout;
pub use front::{Front, Passing};
use pki::Pki;
pub use real_k3s::RealK3s;
pub use setup::Setup;
use supervisor::Supervisor;

pub struct Cluster {
    /// A client with every right, which goes straight to the API server.
    pub admin: Api,
    /// The k3s server address.
    pub front: Front,
    supervisor: Arc<Supervisor>,
    daemons: Mutex<BTreeMap<Daemon, Process>>,
    layout: Layout,
    _tunnel: Option<Task>,
}

impl Cluster {
    /// `addresses` are further names or addresses under which the front is reached, as from a VM.
    pub async fn start(folder: &Path, setup: Setup, addresses: &[String]) -> Result<Self> {
        let binaries = tokio::task::spawn_blocking(Binaries::find).await??;
        let pki = Pki::new()?;
        let layout = Layout::write(folder, binaries, &pki)?;
        let mut daemons = vec![Daemon::Etcd, Daemon::ApiServer, Daemon::ControllerManager, Daemon::Scheduler];
        if setup.real_k3s.is_some() {
            real_k3s::write_authorities(folder, &pki)?;
            daemons = vec![Daemon::K3s];
        }
        let url = format!("https://127.0.0.1:{}", layout.api_port.number);
        let credential = Credential::Certificate(pki.client.client("system:admin", Some("system:masters"))?);
        write(&folder.join("admin.kubeconfig"), kubeconfig(&url, &pki.server.certificate, &credential))?;

        let admin = Api::new(&url, &pki.server.certificate, credential)?;
        let tunnel =
            setup.has_tunnel.then(|| tunnel::start(folder, front::acceptor(&pki, &[])?, &admin)).transpose()?;
        let supervisor = Arc::new(Supervisor {
            pki,
            admin: admin.clone(),
            setup,
            agent_password: random_hex(32),
            advertised: Mutex::default(),
            listeners: listeners::Listeners::new()?,
        });
        let front = Front::start(&url, Arc::clone(&supervisor), addresses).await?;
        let cluster = Self { admin, front, supervisor, daemons: Mutex::default(), layout, _tunnel: tunnel };
        for daemon in daemons {
            cluster.start_daemon(daemon).await?;
        }
        // Pods are refused until the controller manager has made the first, and tickets need the second.
        cluster.wait_for("/api/v1/namespaces/default/serviceaccounts/default").await?;
        cluster.wait_for("/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt").await?;
        Ok(cluster)
    }

    pub async fn start_daemon(&self, daemon: Daemon) -> Result<()> {
        self.start_daemon_with(daemon, &[]).await
    }

    /// The further flags last until the daemon's next start.
    pub async fn start_daemon_with(&self, daemon: Daemon, further_flags: &[&str]) -> Result<()> {
        self.kill_daemon(daemon);
        let (setup, layout) = (&self.supervisor.setup, &self.layout);
        let mut command = match &setup.real_k3s {
            Some(k3s) if daemon == Daemon::K3s => {
                k3s.command(&layout.folder, self.api_port(), &self.supervisor.agent_password)
            }
            Some(_) => bail!("{} is part of k3s in this lab, and cannot be started alone", daemon.program()),
            None => layout.command(daemon),
        };
        command.args(setup.flags(daemon)).args(further_flags);
        lock(&self.daemons).insert(daemon, Process::spawn(&mut command, &layout.log(daemon))?);
        match daemon {
            // An API server that finds no etcd opens a hundred connections in vain, and then pauses for a second.
            Daemon::Etcd => {
                let address = (Ipv4Addr::LOCALHOST, self.layout.etcd_port.number);
                self.wait_until(|| async move { Ok(TcpStream::connect(address).await?) }).await
            }
            Daemon::ApiServer | Daemon::K3s => self.wait_for("/readyz").await,
            Daemon::ControllerManager | Daemon::Scheduler => Ok(()),
        }
    }

    pub fn kill_daemon(&self, daemon: Daemon) {
        lock(&self.daemons).remove(&daemon);
    }

    async fn wait_for(&self, path: &str) -> Result<()> {
        self.wait_until(|| self.admin.send(self.admin.request(Method::GET, path))).await
    }

    async fn wait_until<T, F: Future<Output = Result<T>>>(&self, probe: impl Fn() -> F) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(180);
        while let Some(error) = probe().await.err() {
            for (daemon, process) in lock(&self.daemons).iter() {
                if let Some(status) = process.status() {
                    let log = tail(&read_log(&self.layout.log(*daemon)), 20);
                    bail!("{} ended with {status}:\n{log}", daemon.program());
                }
            }
            ensure!(Instant::now() < deadline, "the control plane did not come up: {error:#}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Where the API server listens, behind the front.
    pub fn api_port(&self) -> u16 {
        self.layout.api_port.number
    }

    pub fn real_k3s(&self) -> Option<&RealK3s> {
        self.supervisor.setup.real_k3s.as_ref()
    }

    pub fn k3s_version(&self) -> &str {
        self.real_k3s().map_or(crate::K3S_VERSION, |k3s| &k3s.version)
    }

    /// The bytes that `/cacerts` serves.
    pub fn ca(&self) -> &str {
        &self.supervisor.pki.server.certificate
    }

    /// `credentials` in k3s's secure form, which pins the cluster's CA.
    pub fn secure_token(&self, credentials: &str) -> String {
        format!("K10{}::{credentials}", sha256(self.ca()))
    }

    /// The lasting token with which nodes join a cluster that has no Muster.
    pub fn agent_token(&self) -> String {
        self.secure_token(&format!("node:{}", self.supervisor.agent_password))
    }

    /// Does what `k3s token create` does, and returns `id.secret`.
    pub async fn bootstrap_token(&self) -> Result<String> {
        let (id, secret) = (random_hex(6), random_hex(16));
        let token = json!({
            "apiVersion": "v1", "kind": "Secret", "type": "bootstrap.kubernetes.io/token",
            "metadata": {"name": format!("bootstrap-token-{id}"), "namespace": "kube-system"},
            "stringData": {
                "token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true",
                "auth-extra-groups": "system:bootstrappers:k3s:default-node-token",
            },
        });
        self.admin.create(&token).await?;
        Ok(format!("{id}.{secret}"))
    }

    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Credential> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let request = json!({"spec": {"expirationSeconds": 30 * 24 * 3600}});
        let issued = self.admin.call(Method::POST, &path, Some(&request)).await;
        let issued = issued.with_context(|| format!("cannot get a token for {namespace}/{name}"))?;
        Ok(Credential::Token(issued["status"]["token"].text().to_owned()))
    }

    /// The certificate that the kubelet of this name would hold.
    pub fn node_credential(&self, name: &str) -> Result<Credential> {
        self.node_identity(name, 0).map(Credential::Certificate)
    }

    /// Such a certificate with its key, issued so many days ago.
    pub fn node_identity(&self, name: &str, age: i32) -> Result<Identity> {
        self.supervisor.pki.client.aged_client(&format!("system:node:{name}"), Some("system:nodes"), age)
    }

    /// A certificate for a server on loopback, which [`Self::ca`] vouches for.
    pub fn loopback_identity(&self) -> Result<Identity> {
        self.supervisor.pki.server.server(&["127.0.0.1".to_owned()])
    }

    /// Makes the k3s server advertise another `host:port` than the one it is reached at.
    pub fn advertise(&self, address: Option<&str>) {
        *lock(&self.supervisor.advertised) = address.map(str::to_owned);
    }

    /// The identity that every k3s node holds beside its own, with the rights that k3s gives it from 1.32 on.
    pub async fn k3s_controller(&self) -> Result<Api> {
        let (name, rbac) = ("system:k3s-controller", "rbac.authorization.k8s.io");
        let object = |kind| json!({"apiVersion": format!("{rbac}/v1"), "kind": kind, "metadata": {"name": name}});
        let (mut role, mut binding) = (object("ClusterRole"), object("ClusterRoleBinding"));
        role["rules"] = json!([
            {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list", "watch"]},
            {"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["patch", "update"]},
        ]);
        binding["roleRef"] = json!({"apiGroup": rbac, "kind": "ClusterRole", "name": name});
        binding["subjects"] = json!([{"apiGroup": rbac, "kind": "User", "name": name}]);
        self.admin.apply(&role).await?;
        self.admin.apply(&binding).await?;
        self.client(Credential::Certificate(self.supervisor.pki.client.client(name, None)?))
    }

    /// A client that goes through the k3s server address.
    pub fn client(&self, credential: Credential) -> Result<Api> {
        Api::new(self.front.url(), self.ca(), credential)
    }

    /// A kubeconfig that goes through the k3s server address.
    pub fn kubeconfig(&self, credential: &Credential) -> String {
        kubeconfig(self.front.url(), self.ca(), credential)
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.layout.folder.join("admin.kubeconfig")
    }

    pub fn kubectl(&self) -> PathBuf {
        self.layout.binaries.path("kubectl")
    }

    /// Every write that the API server was asked for, oldest first.
    pub fn audit(&self) -> Vec<Write> {
        audit::read(&self.layout.folder.join("audit.log"))
    }
}

fn kubeconfig(url: &str, ca: &str, credential: &Credential) -> String {
    let user = match credential {
        Credential::Token(token) => json!({"token": token}),
        Credential::Password { user, password } => json!({"username": user, "password": password}),
        Credential::Certificate(identity) => json!({
            "client-certificate-data": BASE64_STANDARD.encode(&identity.certificate),
            "client-key-data": BASE64_STANDARD.encode(&identity.key),
        }),
    };
    let cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(ca)});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    });
    format!("{config:#}\n")
}
