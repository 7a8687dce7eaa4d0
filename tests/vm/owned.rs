//! A machine that somebody owns, made from an image with the .deb and k3s in it.

use muster_lab::{Json, manifest};
use serde_json::json;

use crate::guest::{Blueprint, Guest};
use crate::network::Interface;
use crate::registry;
use crate::world::{World, profile};

const NAME: &str = "shed";
const VOLUME: &str = "/var/lib/rancher/k3s/storage/volume";
const MOUNT: &str = "/var/lib/rancher/k3s/agent/somebodys";
const HOST_PORT: u16 = 8080;
const OWN_RULE: &str = "INPUT --in-interface flannel.1 --jump ACCEPT";

pub async fn join(world: &World) -> Guest {
    let guest = world.boot(&Blueprint {
        name: NAME,
        disk: "baked.img",
        firmware: ("LENOVO", "PF1ABCDE"),
        interfaces: &[Interface::Local([10, 0, 2, 15].into())],
        user_data: "#cloud-config\n{}\n",
        vendor_data: "",
    });
    the_baked_agent_is_dormant_until_the_line_is_pasted(world, &guest).await;
    guest
}

pub async fn live(world: &World, guest: Guest) {
    upgrading_the_package_drains_nothing(world, &guest).await;
    an_unreachable_cluster_hardly_delays_a_reboot(world, &guest).await;
    a_new_invitation_brings_back_a_node_that_was_deleted(world, &guest).await;
    the_certificate_is_renewed_while_pods_run(world, &guest).await;
    leaving_removes_everything_but_peoples_data(world, &guest).await;
}

async fn the_baked_agent_is_dormant_until_the_line_is_pasted(world: &World, guest: &Guest) {
    let lab = &world.lab;
    let status = guest.shell("cloud-init status --wait >/dev/null; muster-agent status; ! pidof muster-agent").await;
    assert!(status.unwrap().starts_with("Dormant"));

    // It offers nothing, so the baked k3s has to do.
    lab.apply(&profile("offline", &format!("{}/empty", world.near_mirror), json!({}))).await;
    lab.apply(&manifest::pool("edge", "{hetzner: null, node: {profile: offline}}")).await;
    let invitation = lab.muster(&["invite", "--pool=edge", "--name", NAME, "--label=rack=a"]).await;
    assert_eq!(invitation.code, 0, "{}", invitation.stderr);
    let shown = guest.shell(&invitation.stdout).await.unwrap();
    let identity = format!("muster://{}", guest.shell("cat /etc/machine-id").await.unwrap());
    assert!(shown.ends_with(&format!("Node {NAME} is Ready, as {identity}.")), "{shown}");
    guest.shell("test ! -e /usr/local/bin/muster-agent").await.unwrap();

    assert_eq!(world.in_service(NAME).await.label("rack"), Some("a"));
    world.run_pod("tenant", NAME, 5, "").await;
    world.passed("a baked image is dormant, and joins by the pasted line");
}

async fn upgrading_the_package_drains_nothing(world: &World, guest: &Guest) {
    let process = async || guest.shell("systemctl show --value --property=MainPID muster-agent").await.unwrap();
    let before = process().await;
    guest.shell("dpkg --install /opt/lab/muster-agent.deb").await.unwrap();
    assert!(![before.as_str(), "0"].contains(&process().await.as_str()), "the agent was not restarted");
    assert!(!world.lab.get("pods", "tenant").await.unwrap().is_deleting());
    assert!(world.lab.get("nodes", NAME).await.unwrap()["spec"]["unschedulable"].is_null());
    world.passed("upgrading the package drains nothing");
}

async fn an_unreachable_cluster_hardly_delays_a_reboot(world: &World, guest: &Guest) {
    world.lab.delete("pods", "tenant").await;
    world.lab.eventually("the pod is gone", async || world.lab.get("pods", "tenant").await.is_none()).await;
    // Dropped, not refused, which is the slower way to be unreachable. The rule lasts until the reboot.
    guest.shell("iptables --append OUTPUT --protocol tcp --jump DROP").await.unwrap();
    world.reboot(guest).await;

    let console = guest.console();
    let uptime_at = |text: &str| -> f64 {
        let line = console.lines().find(|line| line.contains(text)).unwrap_or_else(|| panic!("no `{text}` was logged"));
        line.split(['[', ']']).find_map(|part| part.trim().parse().ok()).unwrap()
    };
    let delay = uptime_at("shutting down without a full drain") - uptime_at("the machine is shutting down");
    assert!(delay <= 15.0, "the reboot was held for {delay} s");
    world.in_service(NAME).await;
    world.passed(&format!("an unreachable cluster holds a reboot for {delay:.0} s"));
}

async fn a_new_invitation_brings_back_a_node_that_was_deleted(world: &World, guest: &Guest) {
    let lab = &world.lab;
    guest.shell("systemctl stop k3s-agent").await.unwrap();
    lab.delete("nodes", NAME).await;
    lab.eventually("the Node is gone", async || lab.get("nodes", NAME).await.is_none()).await;
    let invitation = lab.muster(&["invite", "--pool=edge", "--name", NAME]).await;
    assert_eq!(invitation.code, 0, "{}", invitation.stderr);
    guest.shell(&invitation.stdout).await.unwrap();
    world.in_service(NAME).await;
    world.passed("a new invitation brings back a Node that was deleted, although k3s has its old certificate");
}

async fn the_certificate_is_renewed_while_pods_run(world: &World, guest: &Guest) {
    let lab = &world.lab;
    world.run_pod("lodger", NAME, 5, "").await;
    let containers = async || lab.get("pods", "lodger").await.unwrap()["status"]["containerStatuses"][0].take();
    let expiry = async || guest.shell("muster-agent status | grep '^Certificate  *valid'").await.ok();
    let (container, old) = (containers().await["containerID"].take(), expiry().await);

    // The agent reads the clock once a day, and when it starts.
    guest.shell("date --set='320 days'; systemctl restart muster-agent").await.unwrap();
    lab.eventually("the certificate is renewed", async || expiry().await.is_some_and(|new| Some(new) > old)).await;
    guest.shell("date --set='320 days ago'; systemctl restart muster-agent").await.unwrap();

    world.run_pod("latecomer", NAME, 0, "").await;
    assert_eq!((containers().await["containerID"].take(), world.heard("stopping", "lodger")), (container, None));
    world.passed("the kubelet's certificate is renewed while pods run");
}

async fn leaving_removes_everything_but_peoples_data(world: &World, guest: &Guest) {
    let lab = &world.lab;
    world.run_pod("guest", NAME, 5, "").await;
    let plant = format!(
        "mkdir -p {VOLUME} {MOUNT} /srv/data; echo kept | tee {VOLUME}/file /srv/data/file; mount --bind /srv/data {MOUNT}"
    );
    guest.shell(&plant).await.unwrap();
    take_the_host_port(world, guest).await;
    guest.shell(&format!("iptables --append {OWN_RULE}")).await.unwrap();

    let shown = guest.shell("muster-agent leave").await.unwrap();
    world.assert_evicted_and_given_its_time("guest", NAME);
    assert!(lab.get("machines", NAME).await.is_none() && lab.get("nodes", NAME).await.is_none(), "{shown}");
    assert!(shown.contains(&format!("Kept {MOUNT}")), "{shown}");
    assert_eq!(guest.shell(&format!("cat {VOLUME}/file /srv/data/file")).await.unwrap(), "kept\nkept");
    let leftovers = "
        ls -d /etc/muster /etc/rancher /var/lib/muster /var/lib/kubelet /run/k3s /run/flannel \
            /sys/class/net/cni0 /sys/class/net/flannel.1 \
            /etc/systemd/system/k3s* /etc/systemd/system/*.wants/*agent.service /etc/systemd/logind.conf.d/* 2>/dev/null
        (iptables-save; ip6tables-save) | grep -E 'KUBE-|FLANNEL-|CNI-DN-'
        pidof muster-agent kubelet kube-proxy flanneld containerd containerd-shim-runc-v2";
    assert_eq!(guest.try_shell(&format!("set +e; {leftovers}")).await.unwrap().stdout, "");
    guest.shell(&format!("iptables --check {OWN_RULE}")).await.unwrap();
    let serve = format!("busybox httpd -p {HOST_PORT} -h /srv/data; curl -sSm 20 http://10.0.2.15:{HOST_PORT}/file");
    assert_eq!(guest.shell(&serve).await.unwrap(), "kept");
    assert!(guest.shell("muster-agent status; k3s --version").await.unwrap().starts_with("Dormant"));
    world.passed("the machine leaves cleanly, and keeps its volumes and its own firewall rules");
}

/// As ServiceLB does. No drain evicts a DaemonSet's pod, so nothing gives its port back.
async fn take_the_host_port(world: &World, guest: &Guest) {
    let labels = json!({"app": "listener"});
    let ports = json!([{"containerPort": 80, "hostPort": HOST_PORT}]);
    let container =
        json!({"name": "main", "image": registry::IMAGE, "command": ["/bin/sh", "-c", "sleep inf"], "ports": ports});
    let pod = json!({"containers": [container], "nodeSelector": {"kubernetes.io/hostname": NAME}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let set = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "listener"}, "spec": spec});
    world.lab.apply(&set.to_string()).await;
    let is_taken = async || guest.shell(&format!("iptables-save | grep 'dport {HOST_PORT} -j DNAT'")).await.is_ok();
    world.lab.eventually("the port leads to the pod", is_taken).await;
}
