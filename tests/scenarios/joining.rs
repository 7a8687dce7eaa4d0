//! How a server that the scaler ordered becomes a node.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use muster_lab::cluster::Write;
use muster_lab::fleet::Boot;
use muster_lab::{Json, Lab, SCALER, manifest};
use serde_json::{Value, json};

/// The Node as its kubelet first sent it.
fn first_node(lab: &Lab, name: &str) -> Value {
    let is_first = |it: &Write| it.resource == "nodes" && it.name == name && it.verb == "create";
    lab.cluster.audit().into_iter().find(is_first).unwrap().body
}

#[tokio::test]
async fn labels_and_taints_are_on_the_first_node_object_and_follow_the_pool() {
    let lab = Lab::start().await;
    lab.fleet.before_boot(|_, host| {
        host.write("/etc/muster/agent.yaml", "labels: {rack: r7}\ntaints: ['slow:PreferNoSchedule']").unwrap();
        Boot::Now
    });
    let role = "node-role.kubernetes.io/db";
    let node = json!({"labels": {"tier": "db", role: "true"}, "taints": [{"key": "tier", "value": "db", "effect": "NoSchedule"}]});
    lab.apply(&manifest::pool("db", &json!({"node": node}).to_string())).await;
    let wishes = json!({"spec": {"nodeSelector": {"tier": "db", role: "true"}, "tolerations": [{"key": "tier", "value": "db"}]}});
    lab.apply(&manifest::deployment("postgres", 1, "1", &wishes.to_string())).await;
    let name = lab.running("postgres", 1).await[0].node().to_owned();

    let first = first_node(&lab, &name);
    assert_eq!(first["spec"]["providerID"], format!("hcloud://{}", lab.servers()[0].id));
    assert_eq!(
        ["muster.k3s/pool", "tier", "rack", role].map(|key| first.label(key)),
        [Some("db"), Some("db"), Some("r7"), None]
    );
    assert_eq!(
        ["tier", "slow"].map(|key| first.taint(key).unwrap()["effect"].text()),
        ["NoSchedule", "PreferNoSchedule"]
    );
    let labelled = |write: &Write| write.resource == "nodes" && write.body.label(role).is_some();
    assert_eq!(lab.cluster.audit().into_iter().find(labelled).unwrap().user, SCALER);

    assert_eq!(lab.kubectl(&["taint", "node", &name, "repair=soon:NoSchedule"]).await.code, 0);
    lab.patch("nodes", &name, json!({"metadata": {"labels": {"owner": "ann"}}})).await;
    let changed = json!({"labels": {role: null, "disk": "fast"}, "taints": [{"key": "team", "value": "a", "effect": "NoSchedule"}]});
    lab.patch("nodepools", "db", json!({"spec": {"min": 1, "node": changed}})).await;
    let node = lab
        .eventually("the Node follows its pool", async || {
            let node = lab.get("nodes", &name).await?;
            let gained = node.taint("team").is_some() && node.label("disk") == Some("fast");
            (gained && node.taint("tier").is_none() && node.label(role).is_none()).then_some(node)
        })
        .await;
    assert!(node.taint("repair").is_some() && node.taint("slow").is_some(), "{node}");
    assert_eq!((node.label("owner"), node.label("rack")), (Some("ann"), Some("r7")));
    assert_eq!(lab.orders().len(), 1);
}

#[tokio::test]
async fn an_agent_killed_at_every_stage_carries_on() {
    let lab = Lab::options().baked_image().start().await;
    // It dies twice at each report and at an eviction: before the request counts, and just after.
    let (fleet, deaths) = (lab.fleet.clone(), Arc::new(Mutex::new(BTreeMap::<String, u8>::new())));
    let counted = deaths.clone();
    lab.cluster.front.fail(move |request| {
        let body: Value = serde_json::from_slice(request.body).unwrap_or_default();
        let step = body.reported_stage().or(body["kind"].as_str().filter(|kind| *kind == "Eviction"));
        let mut counted = counted.lock().unwrap();
        let Some(count) = step.map(|step| counted.entry(step.to_owned()).or_default()).filter(|it| **it < 2) else {
            return false;
        };
        *count += 1;
        fleet.hosts()[0].kill_unit("muster-agent");
        *count == 1
    });
    lab.apply(&manifest::pool("workers", "")).await;
    lab.apply(&manifest::deployment("web", 2, "500m", "")).await;
    lab.running("web", 2).await;
    let name = lab.settled("workers", 1).await.remove(0);
    let host = lab.host(&name).await;
    assert_eq!(host.unit("k3s-agent").restarts, 0);

    lab.patch("nodepools", "workers", json!({"spec": {"max": 0}})).await;
    lab.delete("machines", &name).await;
    lab.nothing_left().await;
    assert_eq!(lab.orders().len(), 1);
    let deaths = deaths.lock().unwrap();
    for step in ["Connected", "Downloading", "Configuring", "Starting", "Registered", "Ready", "Draining", "Eviction"] {
        assert!(deaths.contains_key(step), "it never died at {step}: {deaths:?}");
    }
}

#[tokio::test]
async fn a_failing_join_explains_itself_and_a_server_that_never_joins_is_replaced() {
    let lab = Lab::options().baked_image().start().await;
    let path = format!("/k3s/{}/k3s", lab.cluster.k3s_version());
    let genuine = lab.mirror.take(&path).unwrap();
    lab.mirror.put(&path, "#!/bin/sh\n");
    lab.apply(&manifest::pool("workers", "min: 1")).await;
    let failing = lab.eventually("the agent reports an error", async || {
        lab.list("machines").await.pop().filter(|machine| machine["status"]["error"].is_string())
    });
    let failing = failing.await;
    assert_eq!(failing["status"]["stage"], "Downloading");
    assert!(failing["status"]["error"].text().contains("has the checksum"), "{}", failing["status"]);
    assert!(lab.host(failing.name()).await.read("/usr/local/bin/k3s").is_none());

    lab.scaler.set_env("MUSTER_JOIN_DEADLINE", "5s");
    lab.scaler.start().await.unwrap();
    lab.gone(failing.name()).await;
    let ticket = format!("kube-system/bootstrap-token-{}", failing["spec"]["tickets"][0].text());
    assert!(lab.get("secrets", &ticket).await.is_none(), "the ticket outlived its deadline");
    let pool = lab.eventually("the pool tells what went wrong", async || {
        lab.get("nodepools", "workers").await.filter(|pool| pool["status"]["joinFailures"].is_object())
    });
    assert!(pool.await["status"]["joinFailures"]["detail"].text().contains("workers-"));

    lab.scaler.kill();
    lab.mirror.put(&path, genuine);
    lab.scaler.set_env("MUSTER_JOIN_DEADLINE", "");
    lab.scaler.start().await.unwrap();
    assert_ne!(lab.settled("workers", 1).await[0], failing.name());
}
