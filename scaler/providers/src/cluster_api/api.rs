//! Reading one namespace of the management cluster.

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::{api::authorization::v1::SelfSubjectAccessReview, apimachinery::pkg::apis::meta::v1::APIGroup};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GetParams, GroupVersionKind, ListParams, PostParams},
};
use muster_shared::errors::describe;
use serde_json::json;

use super::{
    keys,
    objects::{InfrastructureTemplate, Kind, Namespace, Reference},
};

/// The better first.
const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];

#[derive(Clone)]
pub struct Management {
    client: Client,
    /// `None` reads every namespace.
    namespace: Option<String>,
    pub version: String,
}

/// `None` if the API server does not have it.
async fn group(client: &Client, name: &str) -> Result<Option<APIGroup>> {
    match client.request(kube::core::Request::new("/apis").get(name, &GetParams::default())?).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub async fn is_served(client: &Client) -> Result<bool> {
    Ok(group(client, keys::GROUP).await.context("cannot ask the cluster whether it has Cluster API")?.is_some())
}

impl Management {
    pub fn new(client: Client, namespace: &str, version: &str) -> Self {
        Self { client, namespace: Some(namespace.into()), version: version.into() }
    }

    /// Asks the API server which version it serves.
    pub async fn discover(client: Client, namespace: Option<&str>) -> Result<Self> {
        let served = group(&client, keys::GROUP).await?.context("the cluster that is read has no Cluster API")?;
        let version = VERSIONS.into_iter().find(|known| served.versions.iter().any(|it| it.version == *known));
        let version = version.with_context(|| {
            let others: Vec<_> = served.versions.iter().map(|it| it.version.as_str()).collect();
            format!(
                "its Cluster API serves {}, but neither v1beta1 nor v1beta2: upgrade it, or Muster",
                others.join(", ")
            )
        })?;
        Ok(Self { client, namespace: namespace.map(String::from), version: version.into() })
    }

    fn api(&self, group: &str, version: &str, kind: &str) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        }
    }

    pub fn of(&self, kind: Kind) -> Api<DynamicObject> {
        self.api(keys::GROUP, &self.version, kind.name())
    }

    pub async fn list(&self, kind: Kind, params: &ListParams) -> Result<Vec<DynamicObject>> {
        Ok(self.of(kind).list(params).await.with_context(|| format!("cannot list {}s", kind.name()))?.items)
    }

    /// Everything, once.
    pub async fn read(&self) -> Result<Namespace> {
        let mut objects = Namespace { version: self.version.clone(), ..Namespace::default() };
        for kind in Kind::ALL {
            for object in self.list(kind, &ListParams::default()).await? {
                objects.apply(kind, &json!(object));
            }
        }
        self.add_templates(&mut objects).await;
        Ok(objects)
    }

    /// So that no node is drained for a request that will be refused. Without an answer, the request will tell.
    pub(super) async fn forbidden(&self) -> Vec<String> {
        let mut forbidden = Vec::new();
        for path in ["machinedeployments/scale", "machines"] {
            let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
            let right = json!({
                "group": keys::GROUP, "resource": resource, "subresource": subresource,
                "verb": "patch", "namespace": self.namespace,
            });
            let Ok(review) = serde_json::from_value(json!({"spec": {"resourceAttributes": right}})) else { continue };
            let reviews = Api::<SelfSubjectAccessReview>::all(self.client.clone());
            let answer = reviews.create(&PostParams::default(), &review).await;
            if answer.is_ok_and(|answer| answer.status.is_some_and(|status| !status.allowed)) {
                forbidden.push(format!("patch {path}"));
            }
        }
        forbidden
    }

    pub(super) async fn add_templates(&self, objects: &mut Namespace) {
        for reference in objects.deployments.values().map(|deployment| &deployment.template.infrastructure) {
            objects.templates.insert(reference.key(), self.template(reference).await);
        }
    }

    /// One that cannot be read stops nothing, since annotations or measured nodes will do.
    pub(super) async fn template(&self, reference: &Reference) -> InfrastructureTemplate {
        match self.read_template(reference).await {
            Ok(object) => InfrastructureTemplate::new(&json!(object)),
            Err(error) => InfrastructureTemplate { error: Some(describe(&error)), ..InfrastructureTemplate::default() },
        }
    }

    /// All providers share one API group, whose preferred version need not be one that serves this kind.
    async fn read_template(&self, reference: &Reference) -> Result<DynamicObject> {
        let Reference { group: name, kind, .. } = reference;
        let group = group(&self.client, name).await?.ok_or_else(|| anyhow!("there is no API group {name}"))?;
        for served in &group.versions {
            match self.api(name, &served.version, kind).get(&reference.name).await {
                // A version that lacks the kind gives no reason, so `get_opt` would take that for a failure.
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                other => return Ok(other?),
            }
        }
        bail!("there is no {kind} {}", reference.name)
    }
}

/// What the pools of this namespace say while it cannot be read.
pub fn unreadable(namespace: &str, error: &anyhow::Error) -> String {
    format!(
        "Cluster API's objects in namespace {namespace} cannot be read ({}): check --management-kubeconfig, \
         and the Role muster:cluster-api there",
        describe(error)
    )
}
