//! The flag that names the cluster.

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
        let client = Client::try_from(self.config().await?)
            .context("cannot set up a connection to the cluster: check the kubeconfig")?;
        Ok(muster_daemon::cluster::with_timeouts(client))
    }

    pub async fn config(&self) -> Result<Config> {
        let mut config = match &self.kubeconfig {
            Some(path) => {
                let unusable = || format!("cannot use the kubeconfig {}", path.display());
                let file = Kubeconfig::read_from(path).with_context(unusable)?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.with_context(unusable)?
            }
            None => {
                Config::infer().await.context("there is no cluster to work on: give --kubeconfig, or set KUBECONFIG")?
            }
        };
        // A refused eviction would be retried for minutes. And a proxy in the environment is meant for Hetzner.
        (config.default_retry, config.proxy_url) = (false, None);
        Ok(config)
    }
}
