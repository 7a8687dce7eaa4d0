//! Whether the cluster grants what the shipped manifests do.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    authorization::v1::{ResourceAttributes, SubjectAccessReview},
    rbac::v1::PolicyRule,
};
use kube::{Api, Client, api::PostParams};
use serde_json::{Value, json};

use super::finding::{Check, Finding};
use crate::table::some_of;

const RBAC: &str = include_str!("../../../../packaging/manifests/rbac.yaml");
const POLICIES: &str = include_str!("../../../../packaging/manifests/policies.yaml");
pub const SHIPPED_NAMESPACE: &str = "muster-system";
const REVIEWS_AT_ONCE: usize = 8;
const RIGHTS_NAMED: usize = 6;
const FIX: &str = "install Muster's chart or manifests again, or name the scaler's --namespace and --service-account";

pub async fn check(client: &Client, namespace: &str, account: &str) -> Result<Vec<Finding>> {
    let user = format!("system:serviceaccount:{namespace}:{account}");
    let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
    let reviews = Api::<SubjectAccessReview>::all(client.clone());
    let ask = async |right: ResourceAttributes| {
        let review = json!({"spec": {"user": user, "groups": groups, "resourceAttributes": right}});
        let answer = reviews.create(&PostParams::default(), &serde_json::from_value(review)?).await?;
        anyhow::Ok((!answer.status.is_some_and(|status| status.allowed)).then(|| describe(&right)))
    };
    let answers = stream::iter(scalers_rights(namespace)?).map(ask).buffered(REVIEWS_AT_ONCE);
    let answers: Vec<_> = answers.try_collect().await.context("cannot review the scaler's rights")?;
    let denied: Vec<_> = answers.iter().flatten().map(String::as_str).collect();
    let mut findings = Vec::new();
    if !denied.is_empty() {
        findings
            .push(Check::Rbac.problem(format!("{user} may not {}", some_of(denied.into_iter(), RIGHTS_NAMED)), FIX));
    }
    for object in serde_saphyr::from_multiple::<Value>(POLICIES)? {
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap_or_default());
        let exists = match kind {
            "ValidatingAdmissionPolicy" => {
                Api::<ValidatingAdmissionPolicy>::all(client.clone()).get_metadata_opt(name).await?.is_some()
            }
            _ => Api::<ValidatingAdmissionPolicyBinding>::all(client.clone()).get_metadata_opt(name).await?.is_some(),
        };
        if !exists {
            let detail = format!("the {kind} {name} is missing, so the scaler or a machine may do more than it should");
            findings.push(Check::Rbac.problem(detail, "install Muster's chart or manifests again"));
        }
    }
    Ok(findings)
}

/// One entry for each verb, resource and name in the roles that are bound to a service account.
fn scalers_rights(own_namespace: &str) -> Result<Vec<ResourceAttributes>> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(RBAC)?;
    let mut rights = Vec::new();
    for binding in objects.iter().filter(|object| object["subjects"][0]["kind"] == "ServiceAccount") {
        let wanted = &binding["roleRef"];
        // It may be off on purpose. Otherwise the pools warn of it.
        if wanted["name"] == "muster:steering" {
            continue;
        }
        let is_role = |it: &&Value| it["kind"] == wanted["kind"] && it["metadata"]["name"] == wanted["name"];
        let Some(role) = objects.iter().find(is_role) else { continue };
        let namespace = binding["metadata"]["namespace"].as_str();
        let namespace = namespace.map(|it| if it == SHIPPED_NAMESPACE { own_namespace } else { it });
        for rule in serde_json::from_value::<Vec<PolicyRule>>(role["rules"].clone())? {
            let names: Vec<_> = rule.resource_names.map_or(vec![None], |names| names.into_iter().map(Some).collect());
            for path in rule.resources.iter().flatten() {
                let (resource, part) = path.split_once('/').map_or((path.as_str(), None), |(a, b)| (a, Some(b)));
                let pairs = rule.verbs.iter().flat_map(|verb| names.iter().map(move |name| (verb, name)));
                rights.extend(pairs.map(|(verb, name)| ResourceAttributes {
                    group: rule.api_groups.iter().flatten().next().cloned(),
                    resource: Some(resource.into()),
                    subresource: part.map(Into::into),
                    verb: Some(verb.clone()),
                    name: name.clone(),
                    namespace: namespace.map(Into::into),
                    ..ResourceAttributes::default()
                }));
            }
        }
    }
    Ok(rights)
}

fn describe(right: &ResourceAttributes) -> String {
    let parts = [("", &right.verb), (" ", &right.resource), ("/", &right.subresource), (" in ", &right.namespace)];
    parts.iter().filter_map(|(before, part)| Some(format!("{before}{}", part.as_ref()?))).collect()
}
