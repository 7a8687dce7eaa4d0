//! A server that the scaler orders: a stock image, no public address, and nothing but the posted user data.
//!
//! The user data must work with no SSH key and an expired root password, and outlast a DNS outage. A reboot must give
//! pods 45 and 60 s despite a 30 s cap from another package, and stop the critical pod last.

use muster_lab::{Json, manifest};
use serde_json::json;

use crate::deployed::AGENT_PATH;
use crate::guest::Guest;
use crate::network::GATEWAY;
use crate::world::{FLANNEL_ADDRESS, World, pod, profile};

const MOST_RESIDENT_KIB: u64 = 10 * 1024;
/// Watches bring a bookmark each minute, and the Node's status changes now and then. A timer would bring more.
const MOST_WAKINGS: u64 = 15;

pub async fn live(world: &World, guest: Guest) {
    route_and_dns_come_back_with_a_new_lease(world, &guest).await;
    restarting_the_agent_drains_nothing(world, &guest).await;
    the_idle_agent_is_small_and_still(world, &guest).await;
    a_reboot_waits_for_slow_pods_and_the_node_returns_uncordoned(world, &guest).await;
    the_power_button_drains(world, &guest).await;
}

/// Its user data keeps asking for the agent until the scaler's pod is there to serve it.
pub async fn order(world: &World) -> Guest {
    let lab = &world.lab;
    // The lab's scaler orders as the chart's pod would, so that the server can boot before that pod runs.
    lab.scaler.set_env("MUSTER_AGENT_URL", "");
    lab.scaler.set_env("MUSTER_AGENT_SHA256", "");
    lab.scaler.set_env("MUSTER_AGENT_SERVICE", "muster-system/muster:http");
    lab.scaler.start().await.unwrap();
    lab.apply(&profile("far", &world.internet.mirror, json!({}))).await;
    let pool = "{min: 1, max: 1, hetzner: {publicIPv4: false, publicIPv6: false, sshKeys: []}, node: {profile: far}}";
    lab.apply(&manifest::pool("private", pool)).await;
    let server = world.ordered("private").await;
    assert!(server.user_data.contains(AGENT_PATH), "the agent was to come from elsewhere");
    let guest = world.boot_server(&server);
    lab.eventually("the user data has asked for the agent in vain", async || guest.console().contains("curl: (22)"))
        .await;
    guest
}

pub async fn join(world: &World, guest: &Guest) {
    let lab = &world.lab;
    let server = lab.hetzner.server(&guest.name).unwrap();
    let earlier_requests = lab.mirror.requests().len();
    lab.eventually("several downloads have failed for lack of DNS", async || world.internet.failed_lookups() > 24)
        .await;
    world.internet.repair_dns();

    let node = world.in_service(&guest.name).await;
    assert_eq!(node["spec"]["providerID"], format!("hcloud://{}", server.id));
    assert!(node["status"]["nodeInfo"]["containerRuntimeVersion"].text().starts_with("containerd://"));
    let installed = guest.shell("sha256sum /usr/local/bin/muster-agent").await.unwrap();
    assert!(installed.starts_with(&world.agent_checksum), "{installed}");
    let requests = lab.mirror.requests().split_off(earlier_requests);
    assert!(!requests.iter().any(|path| path.starts_with("/agent/")), "the agent came from the mirror");
    world.passed("a new server gets its agent from the scaler's pod, through the service proxy");
    // It has looked the mirror up, on a system whose nsswitch.conf names a module.
    let libraries = guest.shell("grep -q resolve /etc/nsswitch.conf; cat /proc/$(pidof muster-agent)/maps").await;
    assert!(!libraries.unwrap().contains(".so"), "the agent has loaded a library");
    world.run_pod("slow", &guest.name, 45, "").await;
    world.passed("the posted user data sets route and DNS, outlasts a DNS outage, and leads to a running container");
    roots_password_had_expired_before_the_user_data_ran(world, guest).await;
}

async fn roots_password_had_expired_before_the_user_data_ran(world: &World, guest: &Guest) {
    assert!(world.lab.hetzner.server(&guest.name).unwrap().ssh_keys.is_empty());
    let shadow = guest.shell("getent shadow root").await.unwrap();
    let fields: Vec<_> = shadow.split(':').collect();
    let (hash, day_of_last_change) = (fields[1], fields[2]);
    assert!(hash.starts_with('$') && day_of_last_change == "0", "root's password is not set and expired: {shadow}");
    guest.shell("test /etc/shadow -ot /usr/local/bin/muster-agent").await.unwrap();
    world.passed("the user data works without an SSH key, when root's password has already expired");
}

/// The answer is larger than a packet, so the interfaces' MTUs must agree too.
pub async fn reach_a_pod_on(world: &World, guest: &Guest, other: &Guest) {
    let lab = &world.lab;
    let serve = "trap exit TERM; seq 20000 >/tmp/numbers; httpd -f -p 8080 -h /tmp & wait";
    lab.apply(&pod("web", &other.name, serve, json!({}))).await;
    let ports = json!([{"port": 80, "targetPort": 8080}]);
    let spec = json!({"selector": {"app": "web"}, "ports": ports});
    lab.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}).to_string())
        .await;
    let web = lab.running("web", 1).await.remove(0);

    let fetch =
        |host: &str| format!("until wget -q -O /tmp/got http://{host}/numbers; do sleep 1; done; tail -n 1 /tmp/got");
    let script = [fetch(&format!("{}:8080", web["status"]["podIP"].text())), fetch("web.default.svc.cluster.local")];
    lab.apply(&pod("visitor", &guest.name, &script.join("; "), json!({"restartPolicy": "Never"}))).await;
    let has_ended = async || lab.get("pods", "visitor").await.unwrap()["status"]["phase"] == "Succeeded";
    lab.eventually("a pod has fetched from a pod on the other node", has_ended).await;
    let logs = lab.kubectl(&["logs", "visitor"]).await;
    assert_eq!(logs.stdout.lines().filter(|line| *line == "20000").count(), 2, "{}{}", logs.stdout, logs.stderr);

    let node = lab.get("nodes", &guest.name).await.unwrap();
    let private = lab.hetzner.server(&guest.name).unwrap().private_ip().unwrap().to_string();
    assert_eq!(node["metadata"]["annotations"][FLANNEL_ADDRESS], private);
    for (plural, name) in [("pods", "visitor"), ("pods", "web"), ("services", "web")] {
        lab.delete(plural, name).await;
    }
    world.passed("a pod on the bought node reaches a pod on another node, by its address and by its Service's name");
}

async fn assert_reaches_the_mirror(world: &World, guest: &Guest) {
    let download = format!("curl -fsS -o /dev/null {}/agent/muster-agent-linux-amd64", world.internet.mirror);
    world.lab.eventually("the mirror answers", async || guest.shell(&download).await.is_ok()).await;
    assert!(guest.shell("ip route show default").await.unwrap().contains(&format!("via {GATEWAY}")));
}

async fn route_and_dns_come_back_with_a_new_lease(world: &World, guest: &Guest) {
    guest.shell("networkctl down eth0; networkctl up eth0; networkctl reconfigure eth0").await.unwrap();
    assert_reaches_the_mirror(world, guest).await;
    world.passed("route and DNS come back with a new DHCP lease");
}

async fn restarting_the_agent_drains_nothing(world: &World, guest: &Guest) {
    guest.shell("systemctl restart muster-agent").await.unwrap();
    let holds_lock = async || guest.shell("systemd-inhibit --list | grep 'muster-agent.*delay'").await.is_ok();
    world.lab.eventually("the new agent holds its lock", holds_lock).await;
    assert!(!world.lab.get("pods", "slow").await.unwrap().is_deleting());
    assert!(world.lab.get("nodes", &guest.name).await.unwrap()["spec"]["unschedulable"].is_null());
    world.passed("restarting the agent drains nothing");
}

async fn the_idle_agent_is_small_and_still(world: &World, guest: &Guest) {
    let script = r#"
        cd "/proc/$(systemctl show --value --property=MainPID muster-agent)"
        wakings() { awk '/^voluntary_ctxt/ {sum += $2} END {print sum}' task/*/status; }
        sleep 15; before=$(wakings); sleep 30
        echo "$(awk '/^VmRSS/ {print $2}' status) $(($(wakings) - before))""#;
    let measured = guest.shell(script).await.unwrap();
    let [resident, wakings]: [u64; 2] =
        measured.split(' ').map(|it| it.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap();
    assert!(resident < MOST_RESIDENT_KIB && wakings <= MOST_WAKINGS, "{resident} KiB, {wakings} wakings");
    world.passed(&format!("the idle agent has {resident} KiB resident, and woke {wakings} times in 30 s"));
}

async fn a_reboot_waits_for_slow_pods_and_the_node_returns_uncordoned(world: &World, guest: &Guest) {
    let (lab, name) = (&world.lab, &guest.name);
    guest.shell("grep -r InhibitDelayMaxSec=30 /usr/lib/systemd/logind.conf.d").await.unwrap();
    world.run_pod("slower", name, 60, "").await;
    world.run_pod("critical", name, 1, "system-cluster-critical").await;
    let is_ours = |ticket: &serde_json::Value| ticket.label("muster.k3s/pool") == Some("private");
    lab.eventually("its ticket is gone", async || !lab.tickets().await.iter().any(is_ours)).await;

    world.reboot(guest).await;
    for pod in ["slow", "slower", "critical"] {
        world.assert_evicted_and_given_its_time(pod, name);
    }
    assert!(world.heard("stopped", "slower") < world.heard("stopping", "critical"));
    world.in_service(name).await;
    assert_reaches_the_mirror(world, guest).await;
    assert_eq!(lab.servers().iter().map(|server| &server.name).collect::<Vec<_>>(), [name]);
    assert_eq!(lab.orders().iter().filter(|order| order.body["name"].text().starts_with("private")).count(), 1);
    world.passed("a reboot gives pods their 45 and 60 s despite a 30 s cap, and the node returns uncordoned");
}

async fn the_power_button_drains(world: &World, guest: &Guest) {
    world.run_pod("last", &guest.name, 10, "").await;
    guest.press_power_button().await.unwrap();
    world.lab.eventually("the machine is off", async || guest.is_off()).await;
    world.assert_evicted_and_given_its_time("last", &guest.name);
    assert_eq!(world.lab.get("nodes", &guest.name).await.unwrap()["spec"]["unschedulable"], true);
    world.passed("an ACPI poweroff drains");
}
