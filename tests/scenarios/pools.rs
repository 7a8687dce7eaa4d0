//! Pools that come, change and go while the scaler runs.

use std::collections::BTreeSet;

use muster_lab::{Json, Lab, manifest};
use serde_json::json;

fn team_pool(number: usize) -> String {
    let node = format!("labels: {{team: t{number}}}, taints: [{{key: team, value: t{number}, effect: NoSchedule}}]");
    manifest::pool(&format!("team-{number:03}"), &format!("node: {{{node}}}"))
}

fn team_app(number: usize) -> String {
    let spec = format!("nodeSelector: {{team: t{number}}}, tolerations: [{{key: team, value: t{number}}}]");
    manifest::deployment(&format!("app-{number}"), 1, "1", &format!("spec: {{{spec}}}"))
}

/// All that the scaler is given: its command line, its environment, and what it could mount.
async fn configuration(lab: &Lab) -> String {
    let of_process = |part| std::fs::read_to_string(format!("/proc/{}/{part}", lab.scaler.pid().unwrap())).unwrap();
    let stored = lab.kubectl(&["get", "secrets,configmaps", "--namespace=muster-system", "--output=name"]).await.stdout;
    let stored = stored.replace("configmap/kube-root-ca.crt\n", "");
    [of_process("cmdline"), of_process("environ"), stored].concat()
}

#[tokio::test]
async fn the_last_of_many_pools_gets_its_node_and_neither_configuration_nor_user_data_grows() {
    let lab = Lab::start().await;
    let at_first = configuration(&lab).await;
    let mut applied = 0;
    for last in [1, 23, 255] {
        lab.apply(&(applied + 1..=last).map(team_pool).collect::<String>()).await;
        applied = last;
        lab.apply(&team_app(last)).await;
        let node = lab.get("nodes", lab.running(&format!("app-{last}"), 1).await[0].node()).await.unwrap();
        assert_eq!(node.label("muster.k3s/pool"), Some(format!("team-{last:03}").as_str()));
        assert_eq!(node.taint("team").unwrap()["value"], format!("t{last}"));
    }
    assert_eq!(configuration(&lab).await, at_first);
    let sizes: Vec<_> = lab.servers().iter().map(|server| server.user_data.len()).collect();
    assert!(sizes.len() == 3 && sizes[0] <= 2048 && sizes.is_sorted_by(|earlier, later| later <= earlier), "{sizes:?}");
}

#[tokio::test]
async fn sixty_pools_share_one_subnet_and_a_restart_finds_their_servers_on_every_page() {
    let lab = Lab::options().crowded().baked_image().start().await;
    lab.apply(&(1..=60).map(|number| manifest::pool(&format!("p{number}"), "{min: 1, max: 1}")).collect::<String>())
        .await;
    let ready = async || lab.list("nodepools").await.iter().filter(|it| it["status"]["ready"] == 1).count();
    for count in [20, 40, 60] {
        lab.eventually(&format!("{count} pools have a Ready node"), async || ready().await >= count).await;
    }

    let networks = lab.hetzner.with(|project| project.all("networks"));
    assert_eq!((networks.len(), networks[0]["subnets"].items().len()), (1, 1));
    let mut addresses = BTreeSet::new();
    for node in lab.workers().await {
        let private = lab.hetzner.server(node.name()).unwrap().private_ip().unwrap().to_string();
        let internal = json!({"type": "InternalIP", "address": private});
        assert!(private.starts_with("10.0.1.") && node["status"]["addresses"].items().contains(&internal), "{node}");
        addresses.insert(private);
    }
    assert_eq!(addresses.len(), 60);

    lab.scaler.start().await.unwrap();
    lab.scaler_has_looked().await;
    let plan = lab.plan(&[]).await;
    assert_eq!(plan["keep"].items().iter().filter(|kept| kept["reason"] == "PoolAtMin").count(), 60, "{plan}");
    assert_eq!((lab.orders().len(), lab.hetzner.deleted().len(), lab.workers().await.len()), (60, 0, 60));
}

#[tokio::test]
async fn min_and_max_hold_quoted_or_not_as_pools_are_changed_and_removed() {
    let lab = Lab::options().baked_image().start().await;
    lab.apply(&(manifest::pool("quoted", "{min: '1', max: '2'}") + &manifest::pool("plain", "{min: 1, max: 2}"))).await;
    for pool in ["quoted", "plain"] {
        lab.settled(pool, 1).await;
    }
    assert_eq!(lab.orders().len(), 2);

    lab.apply(&manifest::deployment("web", 5, "1500m", "")).await;
    let waiting = lab.eventually("four pods run and one waits", async || {
        let (running, mut waiting): (Vec<_>, Vec<_>) = lab.pods("web").await.into_iter().partition(Json::is_ready);
        waiting.pop().filter(|_| running.len() == 4)
    });
    assert!(lab.event(waiting.await.name(), "PoolAtMax").await.contains('2'));
    assert_eq!(lab.orders().len(), 4);

    lab.patch("nodepools", "quoted", json!({"spec": {"max": "3"}})).await;
    lab.running("web", 5).await;
    lab.scale("web", 0).await;
    lab.settled("quoted", 1).await;
    let last = lab.settled("plain", 1).await.remove(0);
    assert_eq!(lab.orders().len(), 5);

    lab.delete("nodepools", "plain").await;
    lab.eventually("the pool is gone", async || lab.get("nodepools", "plain").await.is_none()).await;
    assert!(lab.hetzner.server(&last).is_none(), "the pool went before its server");
    lab.patch("nodepools", "quoted", json!({"spec": {"min": "0"}})).await;
    lab.nothing_left().await;
}

#[tokio::test]
async fn members_have_their_own_labels_and_one_taken_off_the_list_goes_alone() {
    let lab = Lab::options().baked_image().start().await;
    let a = json!({"name": "customer-a", "labels": {"customer": "a"}});
    let b = json!({"name": "customer-b", "labels": {"customer": "b"}, "serverType": "cx33", "location": "nbg1"});
    let c =
        json!({"name": "customer-c", "labels": {"customer": "c"}, "taints": [{"key": "own", "effect": "NoSchedule"}]});
    let pool = |members| {
        manifest::pool("customers", &json!({"node": {"labels": {"tier": "paid"}}, "members": members}).to_string())
    };
    lab.apply(&pool(json!([a, b, c]))).await;
    assert_eq!(lab.settled("customers", 3).await, ["customer-a", "customer-b", "customer-c"]);
    for (node, customer) in lab.workers().await.iter().zip(["a", "b", "c"]) {
        assert_eq!((node.label("customer"), node.label("tier")), (Some(customer), Some("paid")));
        assert_eq!(node.taint("own").is_some(), customer == "c");
    }
    let server = lab.hetzner.server("customer-b").unwrap();
    assert_eq!((server.server_type.as_str(), server.location.name), ("cx33", "nbg1"));
    lab.apply(&manifest::pod("shop", "100m", "spec: {nodeName: customer-b}")).await;
    lab.running("shop", 1).await;

    lab.apply(&pool(json!([a, c]))).await;
    lab.gone("customer-b").await;
    let audit = lab.cluster.audit();
    let eviction = audit.iter().find(|write| write.resource == "pods/eviction" && write.succeeded()).unwrap();
    assert_eq!((eviction.name.as_str(), eviction.user.as_str()), ("shop", "system:node:customer-b"));
    for idle in ["customer-a", "customer-c"] {
        lab.event(idle, "Member").await;
    }
    assert_eq!(lab.settled("customers", 2).await, ["customer-a", "customer-c"]);
    assert_eq!((lab.orders().len(), lab.hetzner.deleted().len()), (3, 1));
}
