//! How a k3s agent gets its kubelet's certificate.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::json;

use crate::api::{Api, Credential, Identity, Refusal};
use crate::json::{random_hex, sha256};
use crate::process::write;

const FOLDER: &str = "/var/lib/rancher/k3s/agent";

pub struct Token {
    ca_hash: Option<String>,
    credential: Credential,
}

impl Token {
    pub fn parse(token: &str) -> Result<Self> {
        ensure!(!token.is_empty(), "token must not be empty");
        let (ca_hash, secret) = match token.strip_prefix("K10") {
            Some(rest) => rest.split_once("::").map_or((None, rest), |(hash, secret)| (Some(hash), secret)),
            None => (None, token),
        };
        let ca_hash = ca_hash.filter(|hash| !hash.is_empty()).map(str::to_owned);
        ensure!(ca_hash.as_ref().is_none_or(|hash| hash.len() == 64), "invalid token CA hash length");
        let is_part = |part: &str, length| {
            part.len() == length && part.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
        };
        let credential = if secret.split_once('.').is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16)) {
            Credential::Token(secret.to_owned())
        } else {
            let password = secret.split_once(':').map_or(secret, |(_, password)| password);
            Credential::Password { user: "node".to_owned(), password: password.to_owned() }
        };
        Ok(Self { ca_hash, credential })
    }
}

pub struct Joined {
    /// Has the kubelet's identity.
    pub api: Api,
    pub server_config: serde_json::Value,
}

pub async fn join(root: &Path, server: &str, token: &Token, node: &str) -> Result<Joined> {
    let unverified = reqwest::Client::builder().no_proxy().danger_accept_invalid_certs(true).build()?;
    let ca = unverified.get(format!("{server}/cacerts")).send().await.context("failed to get CA certs")?;
    let ca = ca.error_for_status()?.text().await?;
    let hash = sha256(&ca);
    if let Some(pinned) = token.ca_hash.as_ref().filter(|pinned| **pinned != hash) {
        return Err(anyhow!("token CA hash does not match the Cluster CA certificate hash: {pinned} != {hash}"));
    }

    let folder = crate::host::under(root, FOLDER);
    let read = |file: &str| std::fs::read_to_string(folder.join(file)).ok();
    let held = read("client-kubelet.crt")
        .zip(read("client-kubelet.key"))
        .map(|(certificate, key)| Identity { certificate, key });
    let password = kept(&root.join("etc/rancher/node/password"), 32)?;
    // A password wins over a certificate, and that over a bootstrap token.
    let held = held.filter(|_| matches!(token.credential, Credential::Token(_))).map(Credential::Certificate);
    let has_certificate = held.is_some();
    let issued =
        certify(&Api::new(server, &ca, held.unwrap_or_else(|| token.credential.clone()))?, node, &password).await;
    // The certificate of a Node that does not exist gets 401. k3s then sends the request again, with its body used up.
    if has_certificate && Refusal::code_of(&issued) == Some(401) {
        eprintln!("level=info msg=\"Node authorization rejected, retrying without client certificate authentication\"");
        bail!("http: ContentLength=189 with Body length 0");
    }
    let identity = issued?;
    for (file, contents) in [
        ("server-ca.crt", &ca),
        ("client-kubelet.key", &identity.key),
        ("client-kubelet.crt", &identity.certificate),
        ("kubelet.kubeconfig", &kubeconfig()),
    ] {
        write(&folder.join(file), contents)?;
    }
    let api = Api::new(server, &ca, Credential::Certificate(identity))?;
    Ok(Joined { server_config: api.call(Method::GET, "/v1-k3s/config", None).await?, api })
}

async fn certify(api: &Api, node: &str, password: &str) -> Result<Identity> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let signing_request = rcgen::CertificateParams::default().serialize_request(&key)?;
    let request = api.request(Method::POST, "/v1-k3s/client-kubelet.crt").body(signing_request.der().to_vec());
    let response = api.send(request.header("k3s-Node-Name", node).header("k3s-Node-Password", password)).await;
    if Refusal::code_of(&response) == Some(403) {
        let advice = "Node password rejected, duplicate hostname or contents of '/etc/rancher/node/password' may not \
                      match server node-passwd entry, try enabling a unique node name with the --with-node-id flag";
        return Err(anyhow!(advice));
    }
    Ok(Identity { certificate: response?.text().await?, key: sec1(&key) })
}

/// k3s writes its P-256 keys as `EC PRIVATE KEY`, not as PKCS #8, and readers must cope with that.
fn sec1(key: &rcgen::KeyPair) -> String {
    let (head, curve) = (b"\x30\x77\x02\x01\x01\x04\x20", b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07");
    let der = [head, &key.serialized_der()[36..68], curve, b"\xa1\x44\x03\x42\x00", key.public_key_raw()].concat();
    let lines: Vec<_> = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN EC PRIVATE KEY-----\n{}\n-----END EC PRIVATE KEY-----\n", lines.join("\n"))
}

/// Random hex digits that are made once and then read from `file`.
pub fn kept(file: &Path, digits: usize) -> Result<String> {
    if !file.exists() {
        write(file, random_hex(digits) + "\n")?;
    }
    Ok(std::fs::read_to_string(file)?.trim().to_owned())
}

/// It names k3s's own balancer, which is gone whenever k3s is stopped. The lab's is on another port.
fn kubeconfig() -> String {
    let cluster =
        json!({"server": "https://127.0.0.1:6444", "certificate-authority": format!("{FOLDER}/server-ca.crt")});
    let user = json!({
        "client-certificate": format!("{FOLDER}/client-kubelet.crt"), "client-key": format!("{FOLDER}/client-kubelet.key"),
    });
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "Default",
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": "user", "user": user}],
        "contexts": [{"name": "Default", "context": {"cluster": "local", "namespace": "default", "user": "user"}}],
    });
    format!("{config:#}\n")
}
