//! New nodes take after the cluster's own, or are not bought.

use muster_lab::host::Hardware;
use muster_lab::installer::{Cni, Installer, Like};
use muster_lab::{Json, Lab, manifest};
use serde_json::json;

use super::{assert_has, k3s_addresses, lab_like, returned_addresses};

async fn verified(lab: &Lab) {
    let output = lab.muster(&["verify", "--yes"]).await;
    assert_eq!(output.code, 0, "{}{}", output.stdout, output.stderr);
}

#[tokio::test]
async fn a_dual_stack_server_with_a_private_node_ip_and_flannel_on_its_public_interface_is_followed() {
    let lab = Lab::options().like(Like { dual_stack: true, private_node_ip: true, ..Like::new(Installer::K3s) });
    let lab = lab.start().await;
    lab.apply(&manifest::pool("workers", "{min: 1, hetzner: {publicIPv6: false}}")).await;
    assert_has(&lab.pool_reports("workers", "NoPodNetwork").await, &["hetzner.publicIPv6"]);
    assert!(lab.orders().is_empty());

    lab.apply(&manifest::pool("workers", "")).await;
    verified(&lab).await;
    let ([node_ip, interface, external], (_, private)) = (k3s_addresses(&lab), returned_addresses(&lab));
    assert!(node_ip.starts_with(&format!("{private},2001:")), "{node_ip}");
    assert_eq!([interface, external], ["eth0", ""]);
}

#[tokio::test]
async fn under_a_cloud_controller_without_a_network_the_public_address_is_used_and_a_private_one_is_not_called_ready() {
    let lab = Lab::options().like(Like { private_node_ip: false, ..Like::new(Installer::HetznerK3s) });
    let lab = lab.scaler_env("MUSTER_PLACEMENT_PATIENCE", "1s").start().await;
    lab.apply(&manifest::pool("workers", "hetzner: {network: shop}")).await;
    verified(&lab).await;
    assert_eq!(k3s_addresses(&lab)[0], returned_addresses(&lab).0);

    lab.apply(&manifest::pool("forced", "{min: 1, hetzner: {network: shop, addresses: {nodeIP: Private}}}")).await;
    assert_has(&lab.pool_reports("forced", "NodeTakesNoPods").await, &["has not initialised"]);
    let complains = async || lab.list("machines").await.pop().filter(|it| it["status"]["error"].is_string());
    let machine = lab.eventually("the agent says why", complains).await;
    assert_eq!(machine["status"]["stage"], "Registered");
    assert_has(&lab.muster(&["status"]).await.stdout, &["0/1", "NotReady", "takes no pods"]);
    let doctor = lab.muster(&["doctor"]).await;
    assert_has(&doctor.stdout, &[&format!("problem  CloudController: {}", machine.name())]);

    lab.patch("nodepools", "forced", json!({"spec": {"min": 2}})).await;
    lab.scaler_has_looked().await;
    assert_eq!(lab.servers().len(), 1);
}

#[tokio::test]
async fn with_cilium_one_server_is_bought_for_a_pod_that_waits_out_its_taint() {
    let lab = Lab::options().like(Like { cni: Cni::Cilium, ..Like::new(Installer::KubeHetzner) }).start().await;
    lab.apply(&manifest::pool("workers", "")).await;
    lab.apply(&manifest::deployment("web", 1, "1500m", "spec: {nodeSelector: {muster.k3s/pool: workers}}")).await;
    lab.running("web", 1).await;
    assert_eq!(lab.orders().len(), 1);
    verified(&lab).await;
}

#[tokio::test]
async fn what_gets_no_route_is_not_bought_and_is_warned_of_until_routes_are_turned_off() {
    let lab = lab_like(Installer::HetznerK3s).await;
    let remedy = "HCLOUD_NETWORK_ROUTES_ENABLED=false";
    lab.apply(&manifest::pool("unattached", "{min: 1, hetzner: {network: ''}}")).await;
    lab.apply(&manifest::pool("edge", "hetzner: null")).await;
    assert_has(&lab.pool_reports("unattached", "NoPodRoute").await, &[remedy]);

    let invitation = lab.muster(&["invite", "--pool", "edge", "--name", "garage"]).await;
    assert_has(&invitation.stderr, &[remedy]);
    let host = lab.fleet.add_machine("garage", Hardware::default()).await.unwrap();
    host.run(&invitation.stdout).unwrap();
    let error = async || lab.get("machines", "garage").await.unwrap()["status"]["error"].text().to_owned();
    lab.eventually("the Machine says why it takes no pods", async || error().await.contains(remedy)).await;
    let doctor = lab.muster(&["doctor"]).await.stdout;
    assert_has(&doctor, &["problem  CloudController: garage", "problem  PodNetwork: garage", remedy]);

    let turn_off = ["-n", "kube-system", "set", "env", "deployment/hcloud-cloud-controller-manager", remedy];
    assert_eq!(lab.kubectl(&turn_off).await.code, 0);
    // It would get its pods now, but they would not reach those on the private network.
    assert_has(&lab.pool_reports("unattached", "NoPodNetwork").await, &["hetzner.network"]);
    assert!(lab.orders().is_empty());
    let invitation = lab.muster(&["invite", "--pool", "edge"]).await;
    assert!(invitation.code == 0 && !invitation.stderr.contains(remedy), "{invitation:?}");
}

#[tokio::test]
async fn nothing_is_bought_while_the_network_has_no_room_for_a_route() {
    // A network is usually read again after 30 intervals, which must be longer than the lab waits.
    let options = Lab::options().scaler_env("MUSTER_LIST_INTERVAL", "10s");
    let lab = options.like(Like::new(Installer::HetznerK3s)).start().await;
    let route = |number| json!({"destination": format!("10.200.{number}.0/24"), "gateway": "10.0.0.200"});
    let set_routes = |routes: Vec<_>| {
        lab.hetzner.with(|project| {
            let network = project.all("networks")[0]["id"].as_u64().unwrap();
            project.object_mut("networks", network)["routes"] = json!(routes);
        });
    };
    set_routes((0..100).map(route).collect());
    lab.apply(&manifest::pool("workers", "min: 1")).await;
    assert_has(&lab.pool_reports("workers", "NoPodRoute").await, &["100 routes"]);
    assert!(lab.orders().is_empty());

    set_routes(Vec::new());
    lab.settled("workers", 1).await;
}
