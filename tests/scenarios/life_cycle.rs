//! From a waiting pod to a server, and back to nothing.

use std::collections::BTreeSet;

use muster_lab::{CloudController, Json, Lab, SCALER, manifest};

/// The words of one object's row in `kubectl get`.
async fn row(lab: &Lab, plural: &str, name: &str) -> Vec<String> {
    lab.kubectl(&["get", "--no-headers", plural, name]).await.stdout.split_whitespace().map(str::to_owned).collect()
}

#[tokio::test]
async fn a_pool_goes_from_zero_to_three_and_back_leaving_nothing() {
    let lab = Lab::options().cloud_controller(CloudController::HetznerKeepingNodes).start().await;
    lab.apply(&manifest::pool("workers", "")).await;
    // Without the DaemonSet two pods would fit on a server.
    lab.apply(&manifest::daemon_set("logs", "300m", "")).await;
    lab.running("logs", 1).await;
    lab.scaler_has_looked().await;
    lab.apply(&manifest::deployment("web", 3, "900m", "")).await;
    let pods = lab.running("web", 3).await;
    let names = lab.settled("workers", 3).await;
    assert_eq!(pods.iter().map(Json::node).collect::<BTreeSet<_>>(), names.iter().map(String::as_str).collect());
    lab.running("logs", 4).await;

    let shown = async || row(&lab, "nodepools", "workers").await.join(" ").starts_with("workers 0 10 3 3 17.97 Ready ");
    lab.eventually("kubectl shows the pool's limits, size, cost and health", shown).await;
    assert_eq!(row(&lab, "machines", &names[0]).await[1..7], ["workers", "cx23", "fsn1", "5.99", "Active", "Ready"]);

    lab.scale("web", 0).await;
    lab.nothing_left().await;
    assert_eq!((lab.orders().len(), lab.hetzner.deleted().len()), (3, 3));
    let audit = lab.cluster.audit();
    for server in lab.hetzner.deleted() {
        let about = || audit.iter().filter(|write| write.name == server.name && write.succeeded());
        let first =
            |verb: &str, resource: &str| about().find(|it| it.verb == verb && it.resource == resource).unwrap().at;
        let drained = about().find(|write| write.body["spec"]["removal"]["drainedAt"].is_string()).unwrap().at;
        let machine_ended = about().rfind(|write| write.resource == "machines").unwrap().at;
        let steps = [
            first("create", "machines"),
            server.created,
            drained,
            server.deleted.unwrap(),
            first("delete", "nodes"),
            machine_ended,
        ];
        assert!(steps.is_sorted(), "{}: {steps:?}", server.name);
    }
    let forbidden: Vec<_> = audit.iter().filter(|write| write.user == SCALER && write.code == 403).collect();
    assert!(forbidden.is_empty(), "the shipped roles lack a right: {forbidden:?}");
}

/// The simulator always lacks `datacenter`, answers 410 for its endpoint, and adds unknown fields.
#[tokio::test]
async fn a_pool_works_by_location_alone_with_either_other_cloud_controller() {
    for controller in [CloudController::Embedded, CloudController::None] {
        let lab = Lab::options().cloud_controller(controller).start().await;
        lab.apply(&manifest::pool("workers", "hetzner: {locations: [fsn1, hel1]}")).await;
        let in_helsinki = "spec: {nodeSelector: {topology.kubernetes.io/zone: hel1-dc2}}";
        lab.apply(&manifest::deployment("web", 1, "1", in_helsinki)).await;
        let node = lab.get("nodes", lab.running("web", 1).await[0].node()).await.unwrap();
        assert_eq!(node["spec"]["providerID"], format!("hcloud://{}", lab.servers()[0].id));
        assert_eq!(node.label("node.kubernetes.io/instance-type"), Some("cx23"));

        lab.scale("web", 0).await;
        lab.nothing_left().await;
        let orders = lab.orders();
        assert_eq!((orders.len(), orders[0].body["location"].text()), (1, "hel1"));
        assert!(lab.hetzner.ledger().iter().all(|call| call.status != 410));
    }
}

#[tokio::test]
async fn the_demo_shows_prices_stages_and_the_return_to_zero() {
    let demo = tokio::process::Command::new(env!("CARGO_BIN_EXE_muster-lab")).arg("demo").kill_on_drop(true).output();
    let output = demo.await.unwrap();
    let [story, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{story}\n{errors}");
    for part in ["cx33 in fsn1, 8.99 EUR", "agent: Downloading", "10 running", "drained", "server deleted"] {
        assert!(story.contains(part), "no {part:?} in\n{story}");
    }
}
