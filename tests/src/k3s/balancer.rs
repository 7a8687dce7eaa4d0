//! The balancer on loopback through which a k3s agent reaches its servers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::api::Api;
use crate::host::under;
use crate::json::Json;
use crate::process::write;

const STATE: &str = "/var/lib/rancher/k3s/agent/etc/k3s-agent-load-balancer.json";

#[derive(Clone)]
pub struct Balancer {
    pub url: String,
    /// The `server` of k3s's configuration.
    configured: String,
    state: PathBuf,
}

impl Balancer {
    /// It runs until the process ends.
    pub async fn start(root: &Path, server: &str) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("https://{}", listener.local_addr()?);
        let balancer = Self { url, configured: server.to_owned(), state: under(root, STATE) };
        let shared = balancer.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, shared.servers()));
            }
        });
        Ok(balancer)
    }

    /// What was learnt counts only for as long as `server` stays the same. That one is the last resort.
    fn servers(&self) -> Vec<String> {
        let state: Value = serde_json::from_slice(&std::fs::read(&self.state).unwrap_or_default()).unwrap_or_default();
        let mut servers = Vec::new();
        if state["ServerURL"] == self.configured {
            servers.extend(state["ServerAddresses"].items().iter().map(|address| address.text().to_owned()));
        }
        servers.push(self.configured.trim_start_matches("https://").to_owned());
        servers
    }

    /// Learns the servers now, and keeps doing so. Real k3s watches where this asks.
    pub async fn follow(self, api: Api) {
        self.learn(&api).await;
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                self.learn(&api).await;
            }
        });
    }

    async fn learn(&self, api: &Api) {
        let Ok(addresses) = api.call(Method::GET, "/v1-k3s/apiservers", None).await else { return };
        let state = json!({"ServerURL": self.configured, "ServerAddresses": addresses}).to_string();
        if std::fs::read_to_string(&self.state).ok().as_ref() != Some(&state) {
            let _ = write(&self.state, state);
        }
    }
}

async fn forward(mut client: TcpStream, servers: Vec<String>) {
    for server in servers {
        if let Ok(mut server) = TcpStream::connect(server).await {
            let _ = (client.set_nodelay(true), server.set_nodelay(true));
            let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
            return;
        }
    }
}
