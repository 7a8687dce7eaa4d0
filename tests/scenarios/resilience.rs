//! The scaler among restarts, replicas, neighbours and hostile nodes.

use std::time::Duration;

use muster_lab::cluster::Daemon;
use muster_lab::{CloudController, Json, Lab, manifest};
use serde_json::json;

#[tokio::test]
async fn a_short_storm_does_no_harm() {
    muster_lab::chaos::run(1, Duration::from_secs(20)).await.unwrap();
}

#[tokio::test]
async fn one_replica_acts_and_stops_when_it_cannot_renew_its_lease() {
    let lab = Lab::options().baked_image().without_scaler().start().await;
    let first = lab.scaler.replica("first");
    first.start().await.unwrap();
    lab.scaler.spawn().unwrap();
    lab.apply(&manifest::pool("workers", "min: 1")).await;
    lab.settled("workers", 1).await;
    assert!(!lab.scaler.is_ready());

    // The first can still reach everything but its Lease.
    lab.cluster.front.fail(|request| {
        request.path.contains("/muster-system/leases") && String::from_utf8_lossy(request.body).contains("\"first\"")
    });
    lab.scaler.ready().await.unwrap();
    lab.patch("nodepools", "workers", json!({"spec": {"min": 3}})).await;
    lab.settled("workers", 3).await;
    let purchases = [&first, &lab.scaler].map(|replica| replica.log().matches("buying a ").count());
    assert_eq!((purchases, lab.orders().len()), ([1, 2], 3));

    assert!(lab.scaler.stop().await.unwrap().success());
    let lease = lab.get("leases", "muster-system/muster").await.unwrap_or_default();
    assert_eq!(lease["spec"]["holderIdentity"].text(), "", "the Lease was not released");
}

#[tokio::test]
async fn changes_made_while_its_watches_were_down_are_caught_up_with() {
    let lab = Lab::options().baked_image().start().await;
    lab.apply(&(manifest::pool("workers", "") + &manifest::deployment("web", 1, "1500m", ""))).await;
    let old = lab.running("web", 1).await[0].node().to_owned();

    // A restart ends the watches. The second one forgets what happened since, so they cannot resume.
    lab.cluster.front.fail(|request| request.user.is_none() && !request.path.contains("/muster-system/leases"));
    lab.cluster.start_daemon(Daemon::ApiServer).await.unwrap();
    lab.delete("deployments", "web").await;
    lab.apply(&manifest::pool("late", "{min: 1, node: {taints: [{key: late, effect: NoSchedule}]}}")).await;
    lab.running("web", 0).await;
    lab.cluster.start_daemon(Daemon::ApiServer).await.unwrap();
    lab.cluster.front.recover();

    // On a slow machine the outage outlasts the Lease, and then its Deployment would start the scaler again.
    lab.eventually("the scaler has caught up", async || {
        lab.scaler.check_alive().or_else(|_| lab.scaler.spawn()).unwrap();
        lab.hetzner.server(&old).is_none() && lab.orders().len() == 2
    })
    .await;
    lab.settled("late", 1).await;
    let log = lab.scaler.log();
    assert!(!log.contains("panicked") && lab.orders().len() == 2);
    let is_dump =
        |line: &&str| line.contains("eof in poll") || (line.contains("cannot watch") && line.contains("Status {"));
    assert_eq!(log.lines().find(is_dump), None);
}

#[tokio::test]
async fn a_scaler_that_starts_during_an_outage_waits_for_its_end_in_shadow_mode_too() {
    let lab = Lab::options().without_scaler().start().await;
    let shadow = lab.scaler.replica("shadow");
    shadow.set_env("MUSTER_SHADOW", "true");

    lab.cluster.front.fail(|_| true);
    for scaler in [&lab.scaler, &shadow] {
        scaler.spawn().unwrap();
        lab.eventually("it says that it waits", async || {
            scaler.check_alive().unwrap();
            scaler.log().contains("trying again for 60 seconds")
        })
        .await;
    }
    lab.cluster.front.recover();

    lab.scaler.ready().await.unwrap();
    shadow.ready().await.unwrap();
    assert!(shadow.log().contains("in shadow mode"), "{}", shadow.log());
}

#[tokio::test]
async fn after_an_outage_a_drained_server_waits_for_the_scheduler_and_says_so() {
    let lab = Lab::options().baked_image().start().await;
    lab.apply(&manifest::pool("workers", "min: 1")).await;
    let name = lab.settled("workers", 1).await.remove(0);

    lab.cluster.kill_daemon(Daemon::ApiServer);
    lab.eventually("the scaler has lost the lead", async || lab.scaler.log().contains("lost the lead")).await;
    lab.cluster.start_daemon(Daemon::ApiServer).await.unwrap();
    lab.delete("machines", &name).await;

    lab.eventually("the wait is explained", async || {
        let answer = lab.muster(&["why", &format!("node/{name}"), "-o", "json"]).await.stdout;
        answer.contains("the API server was away, so the scheduler may put pods on it")
    })
    .await;
    assert!(lab.hetzner.server(&name).is_some());
}

#[tokio::test]
async fn two_clusters_of_one_name_share_a_project_and_uninstalling_deletes_no_server() {
    let options = || Lab::options().cloud_controller(CloudController::None).listing_often();
    let ours = options().start().await;
    let in_our_project = options()
        .scaler_env("HCLOUD_ENDPOINT", ours.hetzner.endpoint())
        .scaler_env("HCLOUD_TOKEN", &ours.hetzner.token());
    let theirs = in_our_project.start().await;
    for lab in [&ours, &theirs] {
        lab.apply(&manifest::pool("workers", "{min: 1, max: 1}")).await;
    }
    let kept = ours.settled("workers", 1).await.remove(0);
    let returned = theirs.settled("workers", 1).await.remove(0);
    assert_eq!(ours.plan(&[]).await["warnings"], json!([]));
    theirs.delete("nodepools", "workers").await;
    ours.eventually("their server is gone", async || ours.hetzner.server(&returned).is_none()).await;
    drop(theirs);

    for resource in ["nodepools", "machines"] {
        ours.delete("customresourcedefinitions", &format!("{resource}.muster.k3s")).await;
    }
    let is_going =
        async || ours.cluster.admin.list("machines").await.map_or(true, |all| all.iter().all(Json::is_deleting));
    ours.eventually("the Machines go with their definition", is_going).await;
    ours.heartbeats(&kept, 2).await;
    assert_eq!(ours.servers().iter().map(|server| &server.name).collect::<Vec<_>>(), [&kept]);
    assert!(ours.get("nodes", &kept).await.unwrap()["spec"]["unschedulable"].is_null());
}

#[tokio::test]
async fn a_hostile_node_harms_only_itself() {
    let lab = Lab::options()
        .cloud_controller(CloudController::HetznerKeepingNodes)
        .baked_image()
        .listing_often()
        .start()
        .await;
    let repair = "repair: {notReadyFor: 1s, afterReset: 1s}";
    lab.apply(&manifest::pool("workers", &format!("{{min: 3, max: 4, {repair}}}"))).await;
    lab.apply(&manifest::pool("vault", "{max: 1, node: {labels: {secrets: here}}}")).await;
    let [hostile, victim, _] = <[String; 3]>::try_from(lab.settled("workers", 3).await).unwrap();
    lab.host(&hostile).await.systemctl(&["stop".into(), "muster-agent".into()]).await.unwrap();
    let own = lab.cluster.client(lab.cluster.node_credential(&hostile).unwrap()).unwrap();
    let shared = lab.cluster.k3s_controller().await.unwrap();
    let victim_id = lab.hetzner.server(&victim).unwrap().id;

    let lies = json!({"status": {
        "providerID": format!("hcloud://{victim_id}"), "hetznerID": victim_id, "labels": {"muster.k3s/pool": "vault"},
        "capacity": {"cpu": "2", "memory": "900Gi"}, "error": "\u{1b}[2J".repeat(400),
    }});
    own.patch("machines/status", &hostile, &lies).await.unwrap();
    own.patch("nodes", &hostile, &json!({"metadata": {"labels": {"muster.k3s/pool": "vault"}}})).await.unwrap();
    let long_dead =
        json!({"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}]});
    lab.eventually("the victim's status is forged", async || {
        shared.merge_status("nodes", &victim, long_dead.clone()).await.ok()
    })
    .await;
    let upgrade = json!({"nodeInfo": {"kubeletVersion": "v1.99.0+k3s1"}});
    shared.merge_status("nodes", muster_lab::CONTROL_PLANE, upgrade).await.unwrap();

    let container = "{name: main, image: example.invalid/app, resources: {requests: {memory: 500Gi}}}";
    lab.apply(&manifest::pod("huge", "100m", &format!("spec: {{containers: [{container}]}}"))).await;
    lab.event("huge", "TooLarge").await;
    let is_back = async || lab.get("nodes", &hostile).await.unwrap().label("muster.k3s/pool") == Some("workers");
    lab.eventually("its pool's label is back", is_back).await;
    lab.scaler_has_listed().await;
    lab.scaler_has_looked().await;
    let writes: Vec<_> =
        lab.hetzner.ledger().into_iter().filter(|call| call.method != "GET").map(|call| call.path).collect();
    assert_eq!(writes, ["/servers"; 3]);
    assert!(
        lab.list("machines").await.iter().all(|it| it["spec"]["removal"].is_null() && it["spec"]["pool"] == "workers")
    );
    assert_eq!(lab.get("nodepools", "vault").await.unwrap()["status"]["machines"], 0);
}
