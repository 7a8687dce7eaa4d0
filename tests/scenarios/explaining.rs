//! What the scaler says about waiting pods, and what it learns from them.

use muster_lab::fleet::Boot;
use muster_lab::{Json, Lab, manifest};
use serde_json::json;

#[tokio::test]
async fn a_live_plan_changes_nothing_and_each_reason_is_one_event() {
    let lab = Lab::options().baked_image().without_scaler().start().await;
    let waiting = [
        ("giant", "64", "", "TooLarge"),
        ("lost", "1", "spec: {nodeSelector: {team: nobody}}", "NoMatchingPool"),
        ("gated", "1", "spec: {schedulingGates: [{name: example.com/quota}]}", "Gated"),
        ("filler", "1500m", "spec: {priorityClassName: filler}", "Expendable"),
    ];
    lab.apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: filler}, value: -100}").await;
    lab.apply(&(manifest::pool("workers", "") + &manifest::pod("web", "1", ""))).await;
    for (pod, cpu, changes, _) in waiting {
        lab.apply(&manifest::pod(pod, cpu, changes)).await;
    }
    let tried = async || lab.list("pods").await.iter().all(|pod| pod["status"]["conditions"].is_array());
    lab.eventually("the scheduler has tried every pod", tried).await;

    let plan = lab.plan(&[]).await;
    let [create] = plan["create"].items() else { panic!("{plan}") };
    assert_eq!(
        [&create["serverType"], &create["monthlyCost"], &create["pods"]],
        [&json!("cx23"), &json!(5.99), &json!(["default/web"])]
    );
    let table = lab.muster(&["plan"]).await.stdout;
    assert!(table.contains("TooLarge") && table.lines().last().unwrap().contains("5.99"), "{table}");
    assert!(lab.list("machines").await.is_empty() && lab.hetzner.ledger().iter().all(|call| call.method == "GET"));

    lab.scaler.start().await.unwrap();
    let node = lab.running("web", 1).await[0].node().to_owned();
    let mut explained: Vec<_> = waiting.iter().map(|(pod, .., reason)| (*pod, *reason)).collect();
    for (pod, reason) in &explained {
        let planned = plan["unplaceable"].items().iter().find(|it| it["pod"] == format!("default/{pod}"));
        assert_eq!(planned.map(|it| it["reason"].text()), Some(*reason), "{plan}");
        lab.event(pod, reason).await;
    }
    assert!(lab.event("giant", "TooLarge").await.contains("64"));
    assert!(lab.event(&node, "NoController").await.contains("default/web"));
    for (kind, name, reason) in [("pod", "giant", "TooLarge"), ("node", &node, "NoController")] {
        let described = lab.kubectl(&["describe", kind, name]).await.stdout;
        assert!(described.lines().any(|line| line.contains(reason) && line.contains(" muster ")), "{described}");
    }
    explained.push((&node, "NoController"));
    for _ in 0..3 {
        lab.scaler_has_looked().await;
    }
    for (name, reason) in explained {
        assert_eq!(lab.events(name, reason).await.len(), 1, "{reason} on {name}");
    }
    assert_eq!(lab.orders().len(), 1);
}

#[tokio::test]
async fn a_server_that_did_not_take_its_pod_is_not_bought_again_at_once() {
    let lab = Lab::options().baked_image().scaler_env("MUSTER_PLACEMENT_PATIENCE", "2s").start().await;
    // The image gives its nodes a taint that the pool does not mention.
    lab.fleet.before_boot(|_, host| {
        host.write("/etc/rancher/k3s/config.yaml.d/zz-image.yaml", "node-taint+: ['surprise=yes:NoSchedule']").unwrap();
        Boot::Now
    });
    lab.apply(&(manifest::pool("workers", "") + &manifest::deployment("web", 1, "1", ""))).await;
    let pod = lab.eventually("there is a pod", async || lab.pods("web").await.pop()).await;
    let message = lab.event(pod.name(), "RefusedBefore").await;
    assert!(message.contains("surprise"), "{message}");
    lab.nothing_left().await;

    lab.scaler.start().await.unwrap();
    lab.scale("web", 2).await;
    let refused = async || {
        lab.plan(&[]).await["unplaceable"].items().iter().filter(|it| it["reason"] == "RefusedBefore").count() == 2
    };
    lab.eventually("the pause outlives a restart, and covers the next replica", refused).await;
    lab.scaler_has_looked().await;
    assert_eq!(lab.orders().len(), 1);

    lab.fleet.release().await.unwrap();
    lab.patch("nodepools", "workers", json!({"spec": {"max": 9}})).await;
    lab.running("web", 2).await;
}
