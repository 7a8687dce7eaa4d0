//! From an earlier release to this checkout, with every machine in the middle of something. `make upgrade-test` runs it.

mod fleet;
mod installation;
mod records;
mod stored;

use std::path::PathBuf;

use muster_lab::{Json, Lab};
use serde_json::json;

use fleet::Fleet;
use installation::Installation;

#[tokio::test]
#[ignore = "needs an earlier release, which make upgrade-test builds"]
async fn an_upgrade_disturbs_no_machine_and_the_old_agents_keep_working() {
    let release = PathBuf::from(std::env::var_os("MUSTER_LAB_RELEASE").expect("run make upgrade-test"));
    let lab = Lab::options().bare().product_from(&release).start().await;
    let installation = Installation::of(&lab, &release).await;
    let fleet = Fleet::build(&lab).await;
    let old_agents = installation.old_agents();

    let began = jiff::Timestamp::now();
    installation.upgrade_chart().await;
    assert!(lab.scaler.stop().await.unwrap().success());
    // With no scaler running, this is exactly what the new one inherits.
    fleet.assert_busy(&lab).await;
    records::save_objects(&lab).await;
    let inherited = lab.list("machines").await;
    lab.hetzner.clear_faults();
    installation.start_todays_scaler().await;

    // What was waiting goes on waiting, until its cause is gone.
    lab.scaler_has_looked().await;
    fleet.assert_still_waiting(&lab).await;
    fleet.finish(&lab).await;
    lab.scaler_has_looked().await;
    records::assert_undisturbed(&lab, began, &inherited, &fleet.leaving()).await;

    for name in [&fleet.ready, &fleet.joining, &fleet.member, &fleet.joined] {
        assert!(old_agents.contains_key(name), "{name} never ran the old agent");
        assert_eq!(installation.old_agents().get(name), old_agents.get(name), "the agent of {name} was restarted");
        reports(&lab, name).await;
    }
    drains_and_is_succeeded(&lab, &installation, &fleet.ready, "ready").await;
    drains(&lab, &fleet.joined).await;
    takes_todays_agent(&lab, &installation, &fleet.member).await;
    records::assert_no_right_is_missing(&lab, began);
}

/// The agent puts right a status that is not its own.
async fn reports(lab: &Lab, name: &str) {
    lab.patch("machines/status", name, json!({"status": {"stage": "Connected"}})).await;
    let is_ready = async || lab.get("machines", name).await.unwrap()["status"]["stage"] == "Ready";
    lab.eventually(&format!("{name} reports Ready"), is_ready).await;
}

/// The scaler would drain in place of an agent that fails to, so it matters who evicted.
async fn drains(lab: &Lab, name: &str) {
    lab.delete("machines", name).await;
    lab.gone(name).await;
    assert_eq!(records::evictors(lab, &format!("on-{name}")), [format!("system:node:{name}")]);
}

async fn drains_and_is_succeeded(lab: &Lab, installation: &Installation<'_>, name: &str, pool: &str) {
    drains(lab, name).await;
    let successor = lab.settled(pool, 1).await.remove(0);
    assert!(installation.has_todays_agent(&*lab.host(&successor).await));
}

/// Today's agent goes on from the old one's files, and leaves k3s and its pods alone.
async fn takes_todays_agent(lab: &Lab, installation: &Installation<'_>, name: &str) {
    let host = lab.host(name).await;
    let k3s = || host.unit("k3s-agent").process.unwrap().id();
    let before = k3s();
    host.systemctl(&["stop".into(), "muster-agent".into()]).await.unwrap();
    installation.give_todays_agent(&host);
    host.systemctl(&["start".into(), "muster-agent".into()]).await.unwrap();
    reports(lab, name).await;
    assert_eq!(k3s(), before);
    assert_eq!(lab.running(&format!("on-{name}"), 1).await[0].node(), name);
}
