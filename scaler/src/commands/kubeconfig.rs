use std::time::Duration;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    runtime::wait::await_condition,
};
use muster_daemon::cluster;
use serde_json::json;

use super::manifests::MANIFESTS;
use crate::{connection::Connection, flags::host_label};

const NAMESPACE: &str = "muster-system";
const SECRET: &str = "muster-kubeconfig";
const TOKEN_TIMEOUT: Duration = Duration::from_secs(60);

const FOR_CLUSTER_API: &str = include_str!("../../../packaging/manifests/cluster-api.yaml");
/// Both stand in that manifest.
const CLUSTER_API_NAMESPACE: &str = "cluster-api-namespace";
const CLUSTER_API_ACCOUNT: &str = "name: muster, namespace: muster-system";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
    /// Where the scaler reaches the API server [default: as in your own kubeconfig]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// In a management cluster: give only the rights to scale the MachineDeployments of this namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = host_label)]
    cluster_api_namespace: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.connection.config().await?;
    let client = args.connection.client().await?;
    let namespace = args.cluster_api_namespace.as_deref().unwrap_or(NAMESPACE);
    let (manifests, what) = match args.cluster_api_namespace {
        Some(_) => (for_cluster_api(namespace), "a service account and the Role muster:cluster-api"),
        None => (MANIFESTS.map(String::from).to_vec(), "Muster's CRDs, RBAC and policies"),
    };
    for manifest in manifests {
        for object in serde_saphyr::from_str_multiple::<DynamicObject, Vec<_>>(&manifest)? {
            apply(&client, object).await?;
        }
    }
    let token = token(&client, namespace).await?;
    eprintln!("Applied {what}. To revoke this kubeconfig: kubectl -n {namespace} delete secret {SECRET}");
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "muster",
        "contexts": [{"name": "muster", "context": {"cluster": "muster", "user": "muster"}}],
        "users": [{"name": "muster", "user": {"token": token}}],
        "clusters": [{"name": "muster", "cluster": {
            "server": args.server.unwrap_or_else(|| config.cluster_url.to_string().trim_end_matches('/').into()),
            "certificate-authority-data": BASE64_STANDARD.encode(cluster::ca_bundle(&client).await?),
        }}],
    });
    super::console::print(&format!("{kubeconfig:#}"))
}

fn for_cluster_api(namespace: &str) -> Vec<String> {
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "muster", "namespace": namespace}});
    let rights =
        FOR_CLUSTER_API.replace(CLUSTER_API_ACCOUNT, &format!("name: muster, namespace: {CLUSTER_API_NAMESPACE}"));
    vec![account.to_string(), rights.replace(CLUSTER_API_NAMESPACE, &format!("{namespace:?}"))]
}

async fn apply(client: &Client, object: DynamicObject) -> Result<()> {
    let kind = GroupVersionKind::try_from(object.types.as_ref().context("a manifest has no kind")?)?;
    let (resource, name) = (ApiResource::from_gvk(&kind), object.name_any());
    let api: Api<DynamicObject> = match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let applied = api.patch(&name, &PatchParams::apply("muster").force(), &Patch::Apply(&object)).await;
    applied
        .map(drop)
        .with_context(|| format!("cannot apply the {} {name}: run this once as the cluster's admin", kind.kind))
}

/// A token in a Secret, unlike a requested one, does not expire under a scaler that cannot renew it.
async fn token(client: &Client, namespace: &str) -> Result<String> {
    let request = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": SECRET, "namespace": namespace, "annotations": {"kubernetes.io/service-account.name": "muster"}},
        "type": "kubernetes.io/service-account-token",
    });
    apply(client, serde_json::from_value(request)?).await?;
    let token_in = |secret: Option<&Secret>| Some(secret?.data.as_ref()?.get("token")?.0.clone());
    let filled = await_condition(Api::namespaced(client.clone(), namespace), SECRET, |secret: Option<&Secret>| {
        token_in(secret).is_some()
    });
    let missing = || format!("the Secret {namespace}/{SECRET} got no token: check that the controller manager runs");
    let secret = tokio::time::timeout(TOKEN_TIMEOUT, filled).await.with_context(missing)??;
    Ok(String::from_utf8(token_in(secret.as_ref()).with_context(missing)?)?)
}
