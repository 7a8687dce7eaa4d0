//! What tickets, nodes and the scaler may and may not do.

use muster_lab::api::{Api, Credential, Refusal};
use muster_lab::fleet::Boot;
use muster_lab::hetzner::Server;
use muster_lab::{Json, Lab, manifest};
use reqwest::Method;
use serde_json::json;

/// The bearer token in a server's user data, which every process on that server can read.
fn ticket_of(server: &Server) -> String {
    let (_, rest) = server.user_data.split_once("::").expect("the user data holds a ticket");
    rest[.."abcdef.0123456789abcdef".len()].to_owned()
}

/// The HTTP status with which a report on `machine` is answered.
async fn report(client: &Api, machine: &str) -> u16 {
    let path = format!("/apis/muster.k3s/v1alpha1/machines/{machine}/status");
    let answer = client.call(Method::PATCH, &path, Some(&json!({"status": {"agentVersion": "test"}}))).await;
    Refusal::code_of(&answer).unwrap_or_else(|| answer.map(|_| 200).unwrap())
}

#[tokio::test]
async fn tickets_and_nodes_report_only_for_themselves_and_a_ticket_dies_with_the_join() {
    let lab = Lab::start().await;
    lab.fleet.before_boot(|_, _| Boot::Held);
    lab.apply(&manifest::pool("workers", "min: 2")).await;
    let booting = async || <[Server; 2]>::try_from(lab.servers()).ok().filter(|_| lab.fleet.hosts().len() == 2);
    let [own, other] = lab.eventually("two servers are on", booting).await;

    let ticket = lab.cluster.client(Credential::Token(ticket_of(&own))).unwrap();
    lab.eventually("the ticket works", async || report(&ticket, &own.name).await == 200).await;
    let node = lab.cluster.client(lab.cluster.node_credential(&own.name).unwrap()).unwrap();
    for client in [&ticket, &node] {
        assert_eq!((report(client, &own.name).await, report(client, &other.name).await), (200, 403));
        let spec_change = client.patch("machines", &own.name, &json!({"spec": {"state": "Draining"}})).await;
        assert_eq!(Refusal::code_of(&spec_change), Some(403));
        assert_eq!(Refusal::code_of(&client.list("secrets").await), Some(403));
    }
    let tickets = lab.tickets().await;
    assert_eq!(tickets.len(), 2);
    for secret in tickets {
        assert!(secret["data"]["expiration"].is_string(), "{} never expires", secret.name());
    }

    lab.fleet.release().await.unwrap();
    lab.settled("workers", 2).await;
    lab.eventually("the ticket is refused", async || report(&ticket, &own.name).await == 401).await;
    lab.eventually("no ticket is left", async || lab.tickets().await.is_empty()).await;

    let lasting = [lab.hetzner.token(), lab.cluster.agent_token().rsplit(':').next().unwrap().to_owned()];
    let shown =
        lab.kubectl(&["get", "nodepools,machines,nodes,events", "-A", "-o", "json"]).await.stdout + &lab.scaler.log();
    for server in [&own, &other] {
        assert!(server.user_data.len() <= 2048 && lasting.iter().all(|secret| !server.user_data.contains(secret)));
        let host = lab.host(&server.name).await;
        let logs = [muster_lab::host::CONSOLE, "muster-agent"].map(|unit| host.log(unit)).concat();
        let everything = [shown.clone(), logs, host.commands().join("\n")].concat();
        for secret in lasting.iter().map(String::as_str).chain([&ticket_of(server)[7..]]) {
            assert!(!everything.contains(secret), "a secret is in a log, a status, an event or a command line");
        }
    }
}

#[tokio::test]
async fn the_scaler_reads_no_secret_and_writes_only_bootstrap_tokens() {
    let lab = Lab::options().without_scaler().start().await;
    let scaler = lab.cluster.client(lab.cluster.service_account("muster-system", "muster").await.unwrap()).unwrap();
    let secret = |namespace: &str, name: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "stringData": {"a": "b"}});
    // The second has a token's name, but not its type.
    for (namespace, name) in [("kube-system", "hcloud"), ("kube-system", "bootstrap-token-abcdef"), ("default", "app")]
    {
        let key = lab.cluster.admin.create(&secret(namespace, name)).await.unwrap().key();
        assert_eq!(Refusal::code_of(&scaler.get("secrets", &key).await), Some(403), "{key}");
        assert_eq!(Refusal::code_of(&scaler.delete("secrets", &key).await), Some(403), "{key}");
        assert_eq!(Refusal::code_of(&scaler.patch("secrets", &key, &json!({})).await), Some(403), "{key}");
    }
    assert_eq!(Refusal::code_of(&scaler.list("secrets").await), Some(403));
    assert_eq!(Refusal::code_of(&scaler.create(&secret("kube-system", "new")).await), Some(403));

    let token = format!("kube-system/bootstrap-token-{}", &lab.cluster.bootstrap_token().await.unwrap()[..6]);
    assert_eq!(Refusal::code_of(&scaler.get("secrets", &token).await), Some(403));
    assert!(scaler.delete("secrets", &token).await.unwrap());
}
