use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Container, Secret, Volume},
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use muster_providers::cluster_api::{Kind, Management, State, keys};
use serde_json::{Value, json};

use super::{autoscalers, console};
use crate::{
    connection::Connection,
    files::{document::Document, lists, text},
    import::{
        Import, StaticPools, cluster_api, cluster_autoscaler, helm, hetzner_k3s, kube_hetzner,
        terraform::Sources,
        variables::{self, Contents, Store, Variables},
        yaml,
    },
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
            if files.is_empty() {
                return from_deployment(&Origin::Live(connection.client().await?), deployment.as_deref()).await;
            }
            let mut found = Found::default();
            for path in &files {
                found.add_file(path).with_context(|| text::name_of(path))?;
            }
            let has_autoscaler = found.deployments.iter().any(|it| autoscalers::cluster_autoscaler(it).is_some());
            let origin = Origin::Files(found.deployments, found.stores);
            if has_autoscaler || found.values.is_empty() {
                from_deployment(&origin, deployment.as_deref()).await
            } else {
                from_values(&origin, found.values).await.context("the Helm values")
            }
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

/// By namespace, which a manifest may leave out.
type Stores = BTreeMap<(Option<String>, Store), Contents>;

enum Origin {
    Live(Client),
    Files(Vec<Deployment>, Stores),
}

/// What the files have of Cluster Autoscaler.
#[derive(Default)]
struct Found {
    deployments: Vec<Deployment>,
    stores: Stores,
    values: Vec<helm::Values>,
}

impl Found {
    fn add_file(&mut self, path: &Path) -> Result<()> {
        let source = text::read_text(path)?;
        let mut objects = text::parse(&source)?;
        if source.contains("autoscalingGroups") || source.contains("cloudProvider") {
            let before = self.values.len();
            for document in yaml::documents(&source)? {
                self.values.extend(helm::find(&document)?);
            }
            if self.values.len() > before {
                objects.retain(|object| object.get("kind").is_some());
            }
        }
        let is_bare = |object: &Value| object.as_object().is_some_and(|it| !it.is_empty() && !it.contains_key("kind"));
        if let Some(index) = objects.iter().position(is_bare) {
            bail!(
                "document {}: it has no kind, and no autoscalingGroups. For Helm values, {}",
                index + 1,
                helm::ADVICE
            );
        }
        let json: String = objects.iter().map(|object| format!("{object}\n")).collect();
        lists::objects_in(&json)?.into_iter().try_for_each(|document| self.add_object(document))
    }

    fn add_object(&mut self, document: Document) -> Result<()> {
        let title = document.title();
        let misspelt = ["Deployment", "Secret", "ConfigMap"]
            .into_iter()
            .find(|kind| document.kind.eq_ignore_ascii_case(kind) && document.kind != *kind);
        if let Some(kind) = misspelt {
            bail!("{title}: kind: write {kind}");
        }
        // The decoder's own message quotes the value, which may be a token.
        let malformed = |_| anyhow!("{title} is malformed: `kubectl apply --dry-run=server` says where");
        if document.is::<Deployment>() {
            self.deployments.push(document.decode().map_err(malformed)?);
        } else if document.is::<Secret>() {
            let secret: Secret = document.decode().map_err(malformed)?;
            self.stores.insert((secret.namespace(), Store::Secret(secret.name_any())), variables::of_secret(secret));
        } else if document.is::<ConfigMap>() {
            let map: ConfigMap = document.decode().map_err(malformed)?;
            self.stores.insert((map.namespace(), Store::ConfigMap(map.name_any())), variables::of_config_map(map));
        }
        Ok(())
    }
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
        [] => bail!(
            "there is no such Deployment with cluster-autoscaler in its image or command: give it with -f. \
             For a Helm release without autoscalingGroups, {}",
            helm::ADVICE
        ),
        several => {
            let keys: Vec<_> = several.iter().map(|(it, _)| key(it)).collect();
            bail!("there are several Cluster Autoscalers: give --deployment {}", keys.join(" or "))
        }
    };
    let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    let volumes = pod.and_then(|pod| pod.volumes.as_deref()).unwrap_or_default();
    let import = from_container(origin, deployment.namespace(), container, volumes).await;
    import.and_then(print).with_context(|| format!("Deployment {}", key(deployment)))
}

async fn from_values(origin: &Origin, all: Vec<helm::Values>) -> Result<()> {
    let Ok([values]) = <[_; 1]>::try_from(all) else { bail!("they are in several places: {}", helm::ADVICE) };
    let release = values.release()?;
    let mut import = from_container(origin, None, &release.container, &release.volumes).await?;
    release.add_notes_to(&mut import);
    print(import)
}

async fn from_container(
    origin: &Origin,
    namespace: Option<String>,
    container: &Container,
    volumes: &[Volume],
) -> Result<Import> {
    let mut variables = Variables { container, volumes, stores: BTreeMap::new() };
    for store in variables.sources() {
        let contents = origin.contents(namespace.clone(), &store).await?;
        variables.stores.extend(contents.map(|contents| (store, contents)));
    }
    cluster_autoscaler::import(&variables)
}
