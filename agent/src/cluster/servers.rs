//! The addresses of the k3s servers. Any server may be replaced while this machine lives, so it knows them all.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, stream::FuturesUnordered};
use muster_shared::k3s::is_server_url;
use serde_json::Value;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::{agent::Agent, error::Refusal, k3s, state::State};

/// The first address may be a load balancer, which is the best one to stay with.
const HEAD_START: Duration = Duration::from_secs(1);
/// With the head start, within the time that a shutdown waits for a silent cluster.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);

/// As URLs, the preferred one first. A file that cannot be read must not keep the agent from the others.
pub fn known(agent: &Agent) -> Vec<String> {
    let state = State::load(&agent.host).unwrap_or_default();
    let mut all = Vec::from_iter(state.joined_through);
    all.push(agent.server.clone());
    all.extend(state.servers);
    all.extend(known_to_k3s(agent).unwrap_or_default());
    all.extend(agent.settings.servers.iter().map(|url| url.trim_end_matches('/').to_owned()));
    let mut servers = Vec::new();
    for url in all {
        if !servers.contains(&url) {
            servers.push(url);
        }
    }
    servers
}

/// k3s goes on learning while the agent is stopped.
fn known_to_k3s(agent: &Agent) -> Result<Vec<String>> {
    let path = format!("{}/agent/etc/k3s-agent-load-balancer.json", k3s::data_folder(&agent.host)?);
    let state: Value = serde_json::from_slice(&agent.host.read(&path)?.unwrap_or_default())?;
    Ok(urls(serde_json::from_value(state["ServerAddresses"].clone())?))
}

pub fn urls(addresses: Vec<String>) -> Vec<String> {
    addresses.iter().map(|address| format!("https://{address}")).filter(|url| is_server_url(url)).collect()
}

/// The value of k3s's `server`. It must answer at the join, and must not change afterwards: k3s fails over by itself,
/// but forgets the servers that it has learnt when this setting changes.
pub fn for_k3s(agent: &Agent) -> String {
    let joined_through = State::load(&agent.host).ok().and_then(|state| state.joined_through);
    joined_through.unwrap_or_else(|| agent.server.clone())
}

/// Whether a connection to any of them can be opened.
pub async fn any_listens(agent: &Agent) -> bool {
    let connect = async |server: &str| {
        let url = reqwest::Url::parse(server)?;
        let host = url.host_str().context("it names no host")?;
        Ok(TcpStream::connect(format!("{host}:{}", url.port().unwrap_or(443))).await?)
    };
    first_to_answer(&known(agent), connect).await.is_ok()
}

/// Asks all at once, so that addresses behind a firewall that drops packets cost no time.
pub async fn first_to_answer<T>(servers: &[String], ask: impl AsyncFn(&str) -> Result<T>) -> Result<T> {
    let mut attempts = FuturesUnordered::new();
    for (position, server) in servers.iter().enumerate() {
        let ask = &ask;
        attempts.push(async move {
            if position > 0 {
                sleep(HEAD_START).await;
            }
            let answer = timeout(ANSWER_TIMEOUT, ask(server)).await;
            (position, server, answer.unwrap_or_else(|_| Err(anyhow!("no answer"))))
        });
    }
    let mut failures = Vec::new();
    while let Some((position, server, answer)) = attempts.next().await {
        match answer {
            Ok(answer) => return Ok(answer),
            Err(error) => failures.push((position, server, error)),
        }
    }
    // In a fixed order, so that the same failure makes the same report.
    failures.sort_by_key(|(position, ..)| *position);
    if !failures.is_empty() && failures.iter().all(|(.., error)| error.is::<Refusal>()) {
        return Err(failures.remove(0).2);
    }
    let causes: Vec<_> =
        failures.iter().map(|(_, server, error)| format!("{server} ({})", error.root_cause())).collect();
    Err(anyhow!("cannot reach the k3s server at {}", causes.join(" or ")))
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;
    use crate::{host::Host, yaml::parse_yaml};

    async fn choose(servers: &[&str]) -> Result<String> {
        let ask = async |server: &str| match server {
            "silent" => std::future::pending().await,
            "closed" => bail!("connection refused"),
            "foreign" => bail!(Refusal("another CA".into())),
            _ => Ok(server.to_owned()),
        };
        first_to_answer(&servers.iter().map(ToString::to_string).collect::<Vec<_>>(), ask).await
    }

    #[tokio::test]
    async fn the_first_server_is_preferred_and_any_other_will_do() {
        assert_eq!(choose(&["a", "b"]).await.unwrap(), "a");
        assert_eq!(choose(&["silent", "foreign", "closed", "b"]).await.unwrap(), "b");
    }

    #[tokio::test]
    async fn another_cluster_at_one_address_is_no_refusal_while_a_second_may_come_back() {
        assert!(choose(&["foreign"]).await.unwrap_err().is::<Refusal>());
        let error = choose(&["foreign", "closed"]).await.unwrap_err();
        assert!(!error.is::<Refusal>());
        assert_eq!(
            error.to_string(),
            "cannot reach the k3s server at foreign (another CA) or closed (connection refused)"
        );
    }

    #[test]
    fn an_agent_that_has_learnt_nothing_yet_knows_the_servers_that_k3s_knows() {
        let root = tempfile::tempdir().unwrap();
        let settings = parse_yaml("{server: 'https://a:6443/', name: w1}").unwrap();
        let agent = Agent::new(Host::new(root.path().into()), settings).unwrap();
        agent.host.write("/var/lib/muster/journal.json", br#"{"phase": "Joined"}"#, 0o600).unwrap();
        let state = "/var/lib/rancher/k3s/agent/etc/k3s-agent-load-balancer.json";
        agent.host.write(state, b"{", 0o600).unwrap();
        assert_eq!(known(&agent), ["https://a:6443"]);
        agent.host.write(state, br#"{"ServerAddresses": ["[fd00::2]:6443", "a:6443", "b/c"]}"#, 0o600).unwrap();
        assert_eq!(known(&agent), ["https://a:6443", "https://[fd00::2]:6443"]);
        assert_eq!(for_k3s(&agent), "https://a:6443");
    }
}
