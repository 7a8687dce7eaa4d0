//! The command lines of the four real daemons.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::pki::Pki;
use crate::binaries::Binaries;
use crate::net::Port;
use crate::process::write;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Daemon {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    /// Stands for all of the others, in a lab with [`super::RealK3s`].
    K3s,
}

impl Daemon {
    pub fn program(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::K3s => "k3s",
        }
    }
}

/// What the daemons share. They run in `folder`, so their flags name files relative to it.
pub struct Layout {
    pub folder: PathBuf,
    pub binaries: Binaries,
    pub api_port: Port,
    pub etcd_port: Port,
    peer_port: Port,
}

impl Layout {
    pub fn write(folder: &Path, binaries: Binaries, pki: &Pki) -> Result<Self> {
        let serving = pki.server.server(&["127.0.0.1".to_owned()])?;
        let accounts = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let scheduler = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": "admin.kubeconfig", "qps": 2000, "burst": 2000},
            "leaderElection": {"leaderElect": false},
            "podMaxBackoffSeconds": 1,
        });
        for (name, contents) in [
            ("server-ca.crt", pki.server.certificate.clone()),
            ("client-ca.crt", pki.client.certificate.clone()),
            ("request-header-ca.crt", pki.request_header.certificate.clone()),
            ("serving.crt", serving.certificate),
            ("serving.key", serving.key),
            ("service-account.key", accounts.serialize_pem()),
            ("service-account.pub", accounts.public_key_pem()),
            ("audit-policy.json", super::audit::policy().to_string()),
            ("scheduler.json", scheduler.to_string()),
        ] {
            write(&folder.join(name), contents)?;
        }
        let (api_port, etcd_port, peer_port) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        Ok(Self { folder: folder.to_owned(), binaries, api_port, etcd_port, peer_port })
    }

    pub fn log(&self, daemon: Daemon) -> PathBuf {
        self.folder.join(format!("{}.log", daemon.program()))
    }

    pub fn command(&self, daemon: Daemon) -> Command {
        let mut command = Command::new(self.binaries.path(daemon.program()));
        // Trades memory for CPU, which is what a small machine runs out of first. But with the benchmark's
        // 30,000 pods, an API server would grow to 19 GB.
        command.env_clear().env("GOGC", "600").env("GOMEMLIMIT", "8GiB").current_dir(&self.folder);
        command.args(self.flags(daemon).split_whitespace());
        command
    }

    fn flags(&self, daemon: Daemon) -> String {
        let [etcd, peer] = [&self.etcd_port, &self.peer_port].map(|port| format!("http://127.0.0.1:{}", port.number));
        let port = self.api_port.number;
        match daemon {
            Daemon::Etcd => format!(
                "--data-dir=etcd --unsafe-no-fsync --heartbeat-interval=20 --election-timeout=200
                 --listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer}
                 --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
            ),
            Daemon::ApiServer => format!(
                "--etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={port}
                 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
                 --allow-privileged
                 --tls-cert-file=serving.crt --tls-private-key-file=serving.key
                 --anonymous-auth=false --client-ca-file=client-ca.crt --enable-bootstrap-token-auth
                 --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction
                 --requestheader-client-ca-file=request-header-ca.crt --requestheader-allowed-names=system:auth-proxy
                 --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
                 --service-account-issuer=https://kubernetes.default.svc.cluster.local
                 --service-account-key-file=service-account.pub --service-account-signing-key-file=service-account.key
                 --audit-policy-file=audit-policy.json --audit-log-path=audit.log --audit-log-maxsize=10000
                 --enable-priority-and-fairness=false --profiling=false"
            ),
            // The grace period allows three missed heartbeats, so a busy machine does not lose nodes.
            Daemon::ControllerManager => "--kubeconfig=admin.kubeconfig --secure-port=0 --leader-elect=false
                 --controllers=*,tokencleaner --kube-api-qps=2000 --kube-api-burst=2000
                 --root-ca-file=server-ca.crt --service-account-private-key-file=service-account.key
                 --node-monitor-period=2s --node-monitor-grace-period=30s
                 --flex-volume-plugin-dir=volume-plugins"
                .to_owned(),
            Daemon::Scheduler => "--config=scheduler.json --secure-port=0".to_owned(),
            Daemon::K3s => unreachable!("k3s has a command line of its own"),
        }
    }
}
