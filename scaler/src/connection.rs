//! The flags that name the cluster, and the management cluster of Cluster API.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use hyper_util::rt::TokioExecutor;
use kube::{
    Client, Config,
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::{BoxError, ServiceBuilder};

/// In bytes. Each of some twenty connections keeps the largest that it has needed, by default up to 400 KiB.
/// It also limits the headers of an answer.
const READ_BUFFER: usize = 32 * 1024;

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
                let file = Kubeconfig::read_from(path).map_err(without_excerpt).with_context(unusable)?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.with_context(unusable)?
            }
            None => Config::infer()
                .await
                .map_err(without_excerpt)
                .context("there is no cluster to work on: give --kubeconfig, or set KUBECONFIG")?,
        })
    }
}

/// After its first line, an error in YAML quotes the file, whose lines hold credentials.
fn without_excerpt(error: impl std::error::Error) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

fn connect(config: Config) -> Result<Client> {
    let client = plain_client(config).context("cannot set up a connection to the cluster: check the kubeconfig")?;
    Ok(muster_daemon::cluster::with_timeouts(client))
}

/// Unlike kube's own, it retries nothing, since a refused eviction would be retried for minutes.
/// Nor does it use a proxy, since one in the environment is meant for Hetzner.
fn plain_client(config: Config) -> kube::Result<Client> {
    let connections = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .http1_max_buf_size(READ_BUFFER)
        .build(config.rustls_https_connector()?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(connections);
    Ok(Client::new(service, config.default_namespace))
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
