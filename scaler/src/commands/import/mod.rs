//! `muster import`: its flags, and where each importer gets its input.

mod cluster_autoscaler;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kube::{Client, api::ListParams};
use muster_providers::cluster_api::{Kind, Management, State, keys};
use serde_json::json;

use self::cluster_autoscaler::Imported;
use super::console;
use crate::{
    connection::Connection,
    files::{lists, text},
    import::{Import, StaticPools, cluster_api, hetzner_k3s, kube_hetzner, terraform::Sources, yaml},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Source {
    /// From Cluster Autoscaler's Deployment or Helm values
    ClusterAutoscaler {
        /// The Deployment or Helm values, Secrets and ConfigMaps, or - for standard input [default: the live cluster]
        #[arg(short = 'f', long = "filename", value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Which one, if there are several
        #[arg(long, value_name = "NAMESPACE/NAME")]
        deployment: Option<String>,
        #[command(flatten)]
        connection: Connection,
    },
    /// From Cluster API's MachineDeployments that have a min-size and a max-size
    ClusterApi {
        /// The MachineDeployments, or - for standard input [default: those in the cluster of --kubeconfig]
        #[arg(short = 'f', long = "filename", value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Only those in this namespace
        #[arg(short, long)]
        namespace: Option<String>,
        /// Only those of this Cluster
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
        #[command(flatten)]
        connection: Connection,
    },
    /// From the cluster configuration of hetzner-k3s
    HetznerK3s(Configuration),
    /// From the kube.tf of kube-hetzner
    KubeHetzner {
        #[command(flatten)]
        configuration: Configuration,
        /// Values for its variables, beside those of terraform.tfvars and *.auto.tfvars in its folder
        #[arg(long = "var-file", value_name = "FILE")]
        var_files: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
struct Configuration {
    /// The file, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    file: PathBuf,
    /// Have static pools buy as many servers as they have now [default: they hold joined machines only]
    #[arg(long)]
    buy_static: bool,
}

impl Configuration {
    fn import(&self, convert: impl Fn(&Path, StaticPools) -> Result<Import>) -> Result<()> {
        let statics = if self.buy_static { StaticPools::Bought } else { StaticPools::Joined };
        convert(&self.file, statics).and_then(print).with_context(|| text::name_of(&self.file))
    }
}

pub async fn run(args: Args) -> Result<()> {
    match args.source {
        Source::ClusterAutoscaler { files, deployment, connection } => {
            let wanted = deployment.as_deref();
            let Imported { source, import } = match files[..] {
                [] => cluster_autoscaler::from_cluster(connection.client().await?, wanted).await?,
                _ => cluster_autoscaler::from_files(&files, wanted).await?,
            };
            print(import).context(source)
        }
        Source::ClusterApi { files, namespace, cluster, connection } => {
            let choice = cluster_api::Choice { namespace: namespace.as_deref(), cluster: cluster.as_deref() };
            let state = match files[..] {
                [] => live_deployments(connection.client().await?, choice.namespace).await?,
                _ => deployments_in(&files)?,
            };
            print(cluster_api::import(&state, &choice)?)
        }
        Source::HetznerK3s(configuration) => {
            configuration.import(|path, statics| hetzner_k3s::import(yaml::document(&text::read_text(path)?)?, statics))
        }
        Source::KubeHetzner { configuration, var_files } => {
            configuration.import(|path, statics| kube_hetzner::import(&Sources::read(path, &var_files)?, statics))
        }
    }
}

async fn live_deployments(client: Client, namespace: Option<&str>) -> Result<State> {
    let management =
        Management::discover(client, namespace).await.context("give the management cluster's --kubeconfig")?;
    let mut state = State::default();
    let listed = management.list(Kind::MachineDeployment, &ListParams::default()).await;
    for object in listed.context("without rights in every namespace, give --namespace")? {
        state.add(Some(Kind::MachineDeployment), &json!(object))?;
    }
    Ok(state)
}

fn deployments_in(paths: &[PathBuf]) -> Result<State> {
    let mut state = State::default();
    for path in paths {
        let json = text::read_objects(path).with_context(|| text::name_of(path))?;
        let documents = lists::objects_in(&json).with_context(|| text::name_of(path))?;
        for document in documents.into_iter().filter(|document| document.group().ends_with(keys::GROUP)) {
            let place = format!("{}: {}", text::name_of(path), document.title());
            document.add_to(&mut state).context(place)?;
        }
    }
    Ok(state)
}

fn print(import: Import) -> Result<()> {
    let pools = import.to_yaml();
    if let Ok(pools) = &pools {
        console::print(pools)?;
    }
    // They may also say why there is no pool.
    import.notes.lines().iter().for_each(|note| eprintln!("note: {}", muster_model::printable(note)));
    pools.map(drop)
}
