//! The `/v1-k3s` endpoints through which a k3s agent joins.

use std::sync::Mutex;

use anyhow::Result;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::Setup;
use super::cloud_controller::node_password_secret;
use super::listeners::Listeners;
use super::pki::Pki;
use crate::api::Api;
use crate::json::{Json, sha256};
use crate::process::lock;

#[derive(Clone)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
}

pub struct Supervisor {
    pub pki: Pki,
    pub admin: Api,
    pub setup: Setup,
    pub agent_password: String,
    /// The server's `advertise-address` and port, if that is not the address it was asked at.
    pub advertised: Mutex<Option<String>>,
    pub listeners: Listeners,
}

fn header<'a>(request: &'a Parts, name: &str) -> &'a str {
    request.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// An error in the shape of a Kubernetes `Status`, which k3s uses too.
pub(super) fn failure(code: StatusCode, message: &str) -> Response {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure", "code": code.as_u16(),
        "reason": code.canonical_reason().unwrap_or_default().replace(' ', ""), "message": message,
    });
    (code, axum::Json(status)).into_response()
}

impl Supervisor {
    pub async fn answer(&self, request: &Parts, body: &[u8], certified: Option<&User>) -> Result<Response> {
        let user = match certified {
            Some(user) => Some(user.clone()),
            None => self.authenticate(header(request, "authorization")).await?,
        };
        let Some(user) = user else { return Ok(failure(StatusCode::UNAUTHORIZED, "not authorized")) };
        if !user.groups.iter().any(|group| ["system:bootstrappers", "system:nodes", "k3s:agent"].contains(&&**group)) {
            return Ok(failure(StatusCode::FORBIDDEN, "forbidden"));
        }
        Ok(match request.uri.path().trim_start_matches("/v1-k3s/") {
            "config" => axum::Json(self.setup.for_agents()).into_response(),
            "server-ca.crt" => self.pki.server.certificate.clone().into_response(),
            "client-ca.crt" => self.pki.client.certificate.clone().into_response(),
            "client-kubelet.crt" => self.certify_kubelet(request, body, &user).await?,
            "client-k3s-controller.crt" => self.pki.client.sign(body, "system:k3s-controller", None)?.into_response(),
            "client-kube-proxy.crt" => self.pki.client.sign(body, "system:kube-proxy", None)?.into_response(),
            "apiservers" => axum::Json(self.api_servers(header(request, "host"))).into_response(),
            "readyz" => "ok".into_response(),
            _ => failure(StatusCode::NOT_FOUND, "not found"),
        })
    }

    /// The servers that run, as `host:port`.
    fn api_servers(&self, asked_at: &str) -> Vec<String> {
        if let Some(advertised) = lock(&self.advertised).clone() {
            return vec![advertised];
        }
        // A VM knows the lab under another address than loopback.
        if !asked_at.starts_with("127.") {
            return vec![asked_at.to_owned()];
        }
        self.listeners.running().iter().map(ToString::to_string).collect()
    }

    async fn authenticate(&self, authorization: &str) -> Result<Option<User>> {
        if authorization == format!("Basic {}", BASE64_STANDARD.encode(format!("node:{}", self.agent_password))) {
            return Ok(Some(User { name: "node".to_owned(), groups: vec!["k3s:agent".to_owned()] }));
        }
        let Some(token) = authorization.strip_prefix("Bearer ") else { return Ok(None) };
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let status = self.admin.create(&review).await?["status"].take();
        Ok((status["authenticated"] == true).then(|| User {
            name: status["user"]["username"].text().to_owned(),
            groups: status["user"]["groups"].items().iter().map(|group| group.text().to_owned()).collect(),
        }))
    }

    async fn certify_kubelet(&self, request: &Parts, body: &[u8], user: &User) -> Result<Response> {
        let (node, password) = (header(request, "k3s-node-name"), header(request, "k3s-node-password"));
        if node.is_empty() || password.is_empty() {
            return Ok(failure(StatusCode::BAD_REQUEST, "node name or password not set"));
        }
        if let Some(certified) = user.name.strip_prefix("system:node:") {
            if certified != node {
                return Ok(failure(StatusCode::BAD_REQUEST, "header node name does not match auth node name"));
            }
            if self.admin.get("nodes", node).await?.is_none() {
                let message = format!("unable to verify node identity: nodes \"{node}\" not found");
                return Ok(failure(StatusCode::UNAUTHORIZED, &message));
            }
        }
        if !self.password_matches(node, password).await? {
            let message = format!("unable to verify password for node {node}: hash does not match");
            return Ok(failure(StatusCode::FORBIDDEN, &message));
        }
        let (name, group) = (format!("system:node:{node}"), Some("system:nodes"));
        if body.is_empty() {
            // Older agents send no signing request, and get a key too.
            let identity = self.pki.client.client(&name, group)?;
            return Ok((identity.certificate + &identity.key).into_response());
        }
        Ok(self.pki.client.sign(body, &name, group)?.into_response())
    }

    /// The first password seen for a name is the only one, until its Secret goes.
    async fn password_matches(&self, node: &str, password: &str) -> Result<bool> {
        let (name, hash) = (node_password_secret(node), BASE64_STANDARD.encode(sha256(password)));
        if let Some(secret) = self.admin.get("secrets", &format!("kube-system/{name}")).await? {
            return Ok(secret["data"]["hash"] == hash);
        }
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "type": "k3s.cattle.io/node-password", "immutable": true,
            "metadata": {"name": name, "namespace": "kube-system"}, "data": {"hash": hash},
        });
        self.admin.create(&secret).await.map(|_| true)
    }
}
