use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    runtime::wait::await_condition,
};
use muster_daemon::cluster;
use muster_shared::k3s::is_local_url;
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
    #[arg(long, value_name = "URL", value_parser = https_address)]
    server: Option<String>,
    /// In a management cluster: give only the rights to scale the MachineDeployments of this namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = host_label)]
    cluster_api_namespace: Option<String>,
}

/// Unlike a k3s server's, it may have a path, as behind a proxy.
fn https_address(text: &str) -> Result<String, &'static str> {
    let is_https = reqwest::Url::parse(text).is_ok_and(|url| url.scheme() == "https");
    if is_https { Ok(text.into()) } else { Err("write it as https://HOST:6443") }
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.connection.config().await?;
    let client = args.connection.client().await?;
    let namespace = args.cluster_api_namespace.as_deref().unwrap_or(NAMESPACE);
    let (manifests, what) = match args.cluster_api_namespace {
        Some(_) => (for_cluster_api(namespace), "a service account and the Role muster:cluster-api"),
        None => (MANIFESTS.map(String::from).to_vec(), "Muster's CRDs, RBAC and policies"),
    };
    let objects: Vec<DynamicObject> = serde_saphyr::from_str_multiple(&manifests.join("\n---\n"))?;
    for binding in objects.iter().filter(|object| object.data.get("subjects").is_some()) {
        check_takes_no_rights(&client, binding).await?;
    }
    for object in objects {
        apply(&client, object).await?;
    }
    let token = token(&client, namespace).await?;
    eprintln!("Applied {what}. To revoke this kubeconfig: kubectl -n {namespace} delete secret {SECRET}");
    let server = args.server.unwrap_or_else(|| config.cluster_url.to_string().trim_end_matches('/').into());
    if is_local_url(&server) {
        super::console::warn(&format!(
            "{server} leads to this cluster only from here: give --server for a scaler elsewhere"
        ));
    }
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "muster",
        "contexts": [{"name": "muster", "context": {"cluster": "muster", "user": "muster"}}],
        "users": [{"name": "muster", "user": {"token": token}}],
        "clusters": [{"name": "muster", "cluster": {
            "server": server,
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

/// With its kind.
fn api_of(client: &Client, object: &DynamicObject) -> Result<(Api<DynamicObject>, String)> {
    let kind = GroupVersionKind::try_from(object.types.as_ref().context("a manifest has no kind")?)?;
    let resource = ApiResource::from_gvk(&kind);
    let api = match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    Ok((api, kind.kind))
}

/// Applying a binding replaces its subjects, and a scaler that the chart installed may be among them.
async fn check_takes_no_rights(client: &Client, binding: &DynamicObject) -> Result<()> {
    let ((api, kind), name) = (api_of(client, binding)?, binding.name_any());
    let present = api.get_opt(&name).await;
    let present =
        present.with_context(|| format!("cannot read the {kind} {name}: run this once as the cluster's admin"))?;
    let kept = service_accounts(binding);
    if let Some(other) = present.iter().flat_map(service_accounts).find(|account| !kept.contains(account)) {
        bail!(
            "nothing was applied, since giving the rights of the {kind} {name} would take them from {other}: \
             check which cluster the kubeconfig names, or uninstall that scaler first"
        );
    }
    Ok(())
}

/// As `namespace/name`.
fn service_accounts(binding: &DynamicObject) -> Vec<String> {
    let subjects = binding.data["subjects"].as_array().into_iter().flatten();
    subjects.filter_map(|it| Some(format!("{}/{}", it["namespace"].as_str()?, it["name"].as_str()?))).collect()
}

async fn apply(client: &Client, object: DynamicObject) -> Result<()> {
    let ((api, kind), name) = (api_of(client, &object)?, object.name_any());
    let applied = api.patch(&name, &PatchParams::apply("muster").force(), &Patch::Apply(&object)).await;
    applied.map(drop).with_context(|| format!("cannot apply the {kind} {name}: run this once as the cluster's admin"))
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
