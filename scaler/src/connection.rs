//! The flags that name the cluster, and the management cluster of Cluster API.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

#[derive(Clone, Debug, clap::Args)]
pub struct Connection {
    /// The cluster to work on [default: KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Connection {
    pub async fn client(&self) -> Result<Client> {
        self.client_without_retries().await.map(muster_daemon::cluster::with_retried_reads)
    }

    pub async fn client_without_retries(&self) -> Result<Client> {
        connect(self.config().await?)
    }

    pub async fn config(&self) -> Result<Config> {
        Ok(match &self.kubeconfig {
            Some(path) => {
                let unusable = || format!("cannot use the kubeconfig {}", path.display());
                let file = Kubeconfig::read_from(path).with_context(unusable)?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.with_context(unusable)?
            }
            None => {
                Config::infer().await.context("there is no cluster to work on: give --kubeconfig, or set KUBECONFIG")?
            }
        })
    }
}

fn connect(mut config: Config) -> Result<Client> {
    // A refused eviction would be retried for minutes. And a proxy in the environment is meant for Hetzner.
    (config.default_retry, config.proxy_url) = (false, None);
    let client = Client::try_from(config).context("cannot set up a connection to the cluster: check the kubeconfig")?;
    Ok(muster_daemon::cluster::with_timeouts(client))
}

#[derive(Clone, Debug, clap::Args)]
pub struct ManagementCluster {
    /// The cluster that has Cluster API's MachineDeployments [default: the cluster that is worked on]
    #[arg(long, env = "MUSTER_MANAGEMENT_KUBECONFIG", value_name = "FILE")]
    management_kubeconfig: Option<PathBuf>,
    /// Reach that cluster as this pod's service account
    #[arg(long, conflicts_with = "management_kubeconfig")]
    management_in_cluster: bool,
}

impl ManagementCluster {
    /// `None` unless a flag names one.
    pub async fn client(&self) -> Result<Option<Client>> {
        if self.management_in_cluster {
            let config =
                Config::incluster().context("--management-in-cluster works only in a pod with a service account")?;
            return connect(config).map(Some);
        }
        match &self.management_kubeconfig {
            Some(path) => Connection { kubeconfig: Some(path.clone()) }.client_without_retries().await.map(Some),
            None => Ok(None),
        }
    }
}
