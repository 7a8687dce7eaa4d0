//! Finds Cluster Autoscaler's Deployment or Helm values, and the Secrets and ConfigMaps that they name.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Container, Secret, Volume},
};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::{
    commands::autoscalers,
    files::{document::Document, lists, text},
    import::{
        Import, cluster_autoscaler, helm,
        variables::{self, Contents, Store, Variables},
        yaml,
    },
};

pub struct Imported {
    /// For messages.
    pub source: String,
    pub import: Import,
}

pub async fn from_cluster(client: Client, wanted: Option<&str>) -> Result<Imported> {
    from_deployment(&Origin::Live(client), wanted).await
}

pub async fn from_files(files: &[PathBuf], wanted: Option<&str>) -> Result<Imported> {
    let mut found = Found::default();
    for path in files {
        found.add_file(path).with_context(|| text::name_of(path))?;
    }
    let has_autoscaler = found.deployments.iter().any(|it| autoscalers::cluster_autoscaler(it).is_some());
    let origin = Origin::Files(found.deployments, found.stores);
    if has_autoscaler || found.values.is_empty() {
        return from_deployment(&origin, wanted).await;
    }
    let source = "the Helm values";
    Ok(Imported { source: source.into(), import: from_values(&origin, found.values).await.context(source)? })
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

fn key(deployment: &Deployment) -> String {
    format!("{}/{}", deployment.namespace().unwrap_or("default".into()), deployment.name_any())
}

fn choose<'d>(deployments: &'d [Deployment], wanted: Option<&str>) -> Result<(&'d Deployment, &'d Container)> {
    let named =
        deployments.iter().filter(|it| wanted.is_none_or(|wanted| wanted == key(it) || wanted == it.name_any()));
    let found: Vec<_> = named.filter_map(|it| Some((it, autoscalers::cluster_autoscaler(it)?))).collect();
    match found.as_slice() {
        [only] => Ok(*only),
        [] => bail!(
            "there is no such Deployment with cluster-autoscaler in its image or command: give it with -f. \
             For a Helm release without autoscalingGroups, {}",
            helm::ADVICE
        ),
        several => {
            let keys: Vec<_> = several.iter().map(|(it, _)| key(it)).collect();
            bail!("there are several Cluster Autoscalers: give --deployment {}", keys.join(" or "))
        }
    }
}

async fn from_deployment(origin: &Origin, wanted: Option<&str>) -> Result<Imported> {
    let deployments = origin.deployments().await?;
    let (deployment, container) = choose(&deployments, wanted)?;
    let source = format!("Deployment {}", key(deployment));
    let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    let volumes = pod.and_then(|pod| pod.volumes.as_deref()).unwrap_or_default();
    let import = from_container(origin, deployment.namespace(), container, volumes).await.context(source.clone())?;
    Ok(Imported { source, import })
}

async fn from_values(origin: &Origin, all: Vec<helm::Values>) -> Result<Import> {
    let Ok([values]) = <[_; 1]>::try_from(all) else { bail!("they are in several places: {}", helm::ADVICE) };
    let release = values.release()?;
    let mut import = from_container(origin, None, &release.container, &release.volumes).await?;
    release.add_notes_to(&mut import);
    Ok(import)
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
