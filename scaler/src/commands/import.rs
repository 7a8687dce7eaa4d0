use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use kube::{Api, Client, ResourceExt};

use super::{autoscalers, console};
use crate::{
    cluster::Connection,
    files::{document, text},
    import::{
        Import, StaticPools, cluster_autoscaler, hetzner_k3s, kube_hetzner,
        variables::{self, Contents, Store, Variables},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Source {
    /// From Cluster Autoscaler's Deployment
    ClusterAutoscaler {
        /// The Deployment, with its Secrets and ConfigMaps, or - for standard input [default: the live cluster]
        #[arg(short = 'f', long = "filename", value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Which one, if there are several
        #[arg(long, value_name = "NAMESPACE/NAME")]
        deployment: Option<String>,
        #[command(flatten)]
        connection: Connection,
    },
    /// From the cluster configuration of hetzner-k3s
    HetznerK3s(Configuration),
    /// From the kube.tf of kube-hetzner
    KubeHetzner(Configuration),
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
            let origin = if files.is_empty() { Origin::Live(connection.client().await?) } else { read_files(&files)? };
            from_deployment(&origin, deployment.as_deref()).await
        }
        Source::HetznerK3s(configuration) => configuration.import(|path, statics| {
            let documents: Vec<_> = text::read(path)?.into_iter().filter(|document| !document.is_null()).collect();
            let Ok([document]) = <[_; 1]>::try_from(documents) else { bail!("it must have exactly one YAML document") };
            hetzner_k3s::import(document, statics)
        }),
        Source::KubeHetzner(configuration) => {
            configuration.import(|path, statics| kube_hetzner::import(&text::read_text(path)?, statics))
        }
    }
}

fn print(import: Import) -> Result<()> {
    console::print(&import.to_yaml()?)?;
    import.notes.iter().for_each(|note| eprintln!("note: {}", crate::planner::printable(note)));
    Ok(())
}

enum Origin {
    Live(Client),
    /// The stores are by namespace, which a manifest may leave out.
    Files(Vec<Deployment>, BTreeMap<(Option<String>, Store), Contents>),
}

fn read_files(paths: &[PathBuf]) -> Result<Origin> {
    let (mut deployments, mut stores) = (Vec::new(), BTreeMap::new());
    let mut add = |path: &Path| {
        for document in document::all_in(text::read(path)?)? {
            let title = document.title();
            // The decoder's own message quotes the value, which may be a token.
            let malformed = |_| anyhow::anyhow!("{title} is malformed: `kubectl apply --dry-run=server` says where");
            if document.is::<Deployment>() {
                deployments.push(document.decode().map_err(malformed)?);
            } else if document.is::<Secret>() {
                let secret: Secret = document.decode().map_err(malformed)?;
                stores.insert((secret.namespace(), Store::Secret(secret.name_any())), variables::of_secret(secret));
            } else if document.is::<ConfigMap>() {
                let map: ConfigMap = document.decode().map_err(malformed)?;
                stores.insert((map.namespace(), Store::ConfigMap(map.name_any())), variables::of_config_map(map));
            }
        }
        anyhow::Ok(())
    };
    paths.iter().try_for_each(|path| add(path).with_context(|| text::name_of(path)))?;
    Ok(Origin::Files(deployments, stores))
}

impl Origin {
    async fn deployments(&self) -> Result<Vec<Deployment>> {
        match self {
            Self::Live(client) => autoscalers::deployments(client).await,
            Self::Files(deployments, _) => Ok(deployments.clone()),
        }
    }

    async fn contents(&self, namespace: Option<String>, store: &Store) -> Result<Option<Contents>> {
        let name_of_namespace = namespace.as_deref().unwrap_or("default");
        Ok(match (self, store) {
            (Self::Live(client), Store::Secret(name)) => {
                Api::namespaced(client.clone(), name_of_namespace).get_opt(name).await?.map(variables::of_secret)
            }
            (Self::Live(client), Store::ConfigMap(name)) => {
                Api::namespaced(client.clone(), name_of_namespace).get_opt(name).await?.map(variables::of_config_map)
            }
            (Self::Files(_, stores), _) => {
                let is_beside = |own: &Option<String>| own.is_none() || namespace.is_none() || *own == namespace;
                stores.iter().find(|((own, it), _)| it == store && is_beside(own)).map(|(_, contents)| contents.clone())
            }
        })
    }
}

async fn from_deployment(origin: &Origin, wanted: Option<&str>) -> Result<()> {
    let key = |it: &Deployment| format!("{}/{}", it.namespace().unwrap_or("default".into()), it.name_any());
    let deployments = origin.deployments().await?;
    let named =
        deployments.iter().filter(|it| wanted.is_none_or(|wanted| wanted == key(it) || wanted == it.name_any()));
    let found: Vec<_> = named.filter_map(|it| Some((it, autoscalers::cluster_autoscaler(it)?))).collect();
    let (deployment, container) = match found.as_slice() {
        [only] => *only,
        [] => bail!("there is no such Deployment with cluster-autoscaler in its image or command: give it with -f"),
        several => {
            let keys: Vec<_> = several.iter().map(|(it, _)| key(it)).collect();
            bail!("there are several Cluster Autoscalers: give --deployment {}", keys.join(" or "))
        }
    };
    let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    let volumes = pod.and_then(|pod| pod.volumes.as_deref()).unwrap_or_default();
    let mut variables = Variables { container, volumes, stores: BTreeMap::new() };
    let title = || format!("Deployment {}", key(deployment));
    for store in variables.sources() {
        let contents = origin.contents(deployment.namespace(), &store).await.with_context(title)?;
        variables.stores.extend(contents.map(|contents| (store, contents)));
    }
    cluster_autoscaler::import(&variables).and_then(print).with_context(title)
}
