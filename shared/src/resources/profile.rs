use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{k3s, values::Period};

/// How a machine is set up. Every ticket can read this, so it must hold no secret.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "muster.k3s",
    version = "v1alpha1",
    kind = "NodeProfile",
    category = "muster",
    derive = "PartialEq",
    doc = "How the agent sets a machine up. None is needed for a default set-up.",
    printcolumn = r#"{"name":"K3s","type":"string","jsonPath":".spec.k3sVersion"}"#,
    printcolumn = r#"{"name":"Mirror","type":"string","jsonPath":".spec.mirror"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.k3sChecksums) || has(self.k3sVersion)",
    "message": "a checksum belongs to one release: set k3sVersion too",
}]))]
#[serde(rename_all = "camelCase", default)]
pub struct NodeProfileSpec {
    /// The k3s release to install, such as v1.34.3+k3s1. By default that of the cluster's oldest server.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^v[0-9]+\.[0-9]+\.[0-9]+(-rc[0-9]+)?\+k3s[0-9]+$"))]
    pub k3s_version: Option<String>,
    /// The SHA-256 of that release's binary. By default it is read from the mirror.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub k3s_checksums: Option<Checksums>,
    /// Where k3s is downloaded from, laid out like its GitHub releases.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^https?://[^@\s]+$"))]
    pub mirror: Option<String>,
    /// Extra keys for k3s's config.yaml, such as flannel-iface or kubelet-arg.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub k3s_config: BTreeMap<String, Value>,
    /// Container registries, as in k3s's registries.yaml, but with logins kept in Secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registries: Option<Registries>,
    /// Files to write before k3s starts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub files: Vec<ProfileFile>,
    /// Shell commands to run as root, in order, after the files are written and before k3s starts. One that fails is tried again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before_join: Vec<String>,
    /// Shell commands to run as root, in order, once the Node exists.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_join: Vec<String>,
    /// Shell commands that must all succeed, as root and after `afterJoin`, before the Node gets pods. A bought server on which one keeps failing is replaced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1)))]
    pub ready_when: Vec<String>,
    /// How long a shutdown or reboot waits for pods to leave. 2m unless set; 0s turns the drain off. Changes apply to running machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shutdown_timeout: Option<Period>,
}

/// All that the scaler knows of a profile.
impl NodeProfileSpec {
    /// Differs between profiles that set a machine up differently.
    /// Fields that are not set are left out, so a release that adds one changes no hash.
    pub fn hash(&self) -> String {
        // The agent follows this field while it runs.
        let lasting = Self { shutdown_timeout: None, ..self.clone() };
        crate::sha256_hex(&serde_json::to_vec(&lasting).unwrap_or_default())[..16].into()
    }

    /// What to change, if the agent would refuse it on any machine.
    pub fn fault(&self) -> Option<String> {
        for key in self.k3s_config.keys() {
            let remedy = match key.trim_end_matches('+') {
                "server" | "token" | "token-file" | "node-name" | "with-node-id" => "the agent sets it",
                "node-label" | "node-taint" => "put it under node in the NodePool, where the scaler can plan with it",
                "vpn-auth" => "it holds a secret, so use vpn-auth-file and a file with contentFrom",
                "private-registry" if self.registries.is_some() => "registries sets it",
                _ => continue,
            };
            return Some(format!("remove {key} from k3sConfig: {remedy}"));
        }
        let is_plain = |path: &str| {
            path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(|part| !["", ".", ".."].contains(&part)))
        };
        let file = self.files.iter().find(|file| !is_plain(&file.path))?;
        Some(format!("write the path {:?} in full, without . or ..", file.path))
    }

    /// As in `- max-pods: 200`. The agent leaves such an entry out.
    pub fn has_kubelet_arg_that_is_no_text(&self) -> bool {
        let lists = ["kubelet-arg", "kubelet-arg+"].into_iter().filter_map(|key| self.k3s_config.get(key));
        let mut entries = lists.flat_map(|list| list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice));
        entries.any(|entry| !entry.is_string())
    }

    pub fn follows_cluster_version(&self) -> bool {
        self.k3s_version.is_none()
    }

    /// Whether the node's address is the profile's choice, and not Muster's.
    pub fn chooses_address(&self) -> bool {
        self.joins_vpn() || k3s::ADDRESS_KEYS.iter().any(|key| self.k3s_config.contains_key(*key))
    }

    pub fn joins_vpn(&self) -> bool {
        k3s::VPN_KEYS.iter().any(|key| self.k3s_config.contains_key(*key))
    }

    /// k3s's own releases can be reached over IPv4 only.
    pub fn needs_ipv4(&self) -> bool {
        self.mirror.is_none()
    }
}

pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// A SHA-256 in hex for each architecture.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Checksums {
    /// Of the file `k3s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[0-9a-fA-F]{64}$"))]
    pub amd64: Option<String>,
    /// Of the file `k3s-arm64`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[0-9a-fA-F]{64}$"))]
    pub arm64: Option<String>,
}

/// A file on the machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.content) != has(self.contentFrom)", "message": "give a file either content or contentFrom",
}]))]
#[serde(rename_all = "camelCase")]
pub struct ProfileFile {
    /// An absolute path. Missing folders are made.
    #[schemars(length(max = 1024), regex(pattern = "^(/[^/]+)+$"))]
    pub path: String,
    /// Its text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// The key of a Secret that holds its bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_from: Option<SecretKey>,
    /// Octal permissions in quotes, such as "0755". By default 0644, or 0600 for a Secret's bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^0?[0-7]{3}$"))]
    pub mode: Option<String>,
}

/// A Secret that the group system:bootstrappers:muster:<pool> may get.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    /// The Secret's namespace.
    #[schemars(regex(pattern = "^[a-z0-9][-a-z0-9]*$"))]
    pub namespace: String,
    /// The Secret's name.
    #[schemars(regex(pattern = "^[a-z0-9][-a-z0-9.]*$"))]
    pub name: String,
}

/// One key of a Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    #[serde(flatten)]
    pub secret: SecretName,
    /// The key in the Secret's data.
    pub key: String,
}

/// Where images come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Registries {
    /// By registry host, or "*" for all.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mirrors: BTreeMap<String, RegistryMirror>,
    /// By the host of a registry or an endpoint.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub configs: BTreeMap<String, RegistryConfig>,
}

/// Other places to pull a registry's images from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RegistryMirror {
    /// URLs, tried in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub endpoint: Vec<String>,
    /// Regular expressions for image names, and what replaces them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rewrite: BTreeMap<String, String>,
}

/// How to talk to one registry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RegistryConfig {
    /// A Secret with the keys username and password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_from: Option<SecretName>,
    /// Certificates, under the names that k3s has for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<RegistryTls>,
}

/// Paths on the machine, which the profile's files can provide.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RegistryTls {
    /// The CA that signed the registry's certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<String>,
    /// A client certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cert_file: Option<String>,
    /// That certificate's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_file: Option<String>,
    /// Accept any certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub insecure_skip_verify: Option<bool>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_profile_cannot_take_over_the_nodes_identity_or_leave_the_root() {
        let fault = |spec| serde_json::from_value::<NodeProfileSpec>(spec).unwrap().fault();
        assert_eq!(fault(json!({"k3sConfig": {"kubelet-arg+": ["max-pods=50"], "flannel-iface": "wg0"}})), None);
        assert!(fault(json!({"k3sConfig": {"node-label+": ["a=b"]}})).unwrap().contains("NodePool"));
        assert!(fault(json!({"k3sConfig": {"vpn-auth": "joinKey=x"}})).unwrap().contains("vpn-auth-file"));
        for path in ["/etc/../../x", "etc/x", "/etc/"] {
            assert!(fault(json!({"files": [{"path": path, "content": ""}]})).unwrap().contains("in full"));
        }
    }
}
