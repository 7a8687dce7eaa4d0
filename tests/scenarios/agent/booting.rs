//! Servers that Muster buys, from the posted user data to a Node.

use std::os::unix::fs::PermissionsExt;

use muster_lab::CloudController;
use muster_lab::fleet::Boot;
use muster_lab::host::{CONSOLE, Interface};
use muster_lab::json::sha256;

use super::*;

const AGENT: &str = "/agent/muster-agent-linux-amd64";

/// The same must hold whichever cloud controller the cluster has, so the tests here use all three.
async fn assert_initialised(lab: &Lab, name: &str) {
    let is_untainted = async || ready(lab, name).await["spec"]["taints"].items().is_empty();
    lab.eventually("the Node has no taint left", is_untainted).await;
    let node = ready(lab, name).await;
    assert_eq!(node["spec"]["providerID"], format!("hcloud://{}", lab.hetzner.server(name).unwrap().id));
    assert_eq!(node.label("node.kubernetes.io/instance-type"), Some("cx23"));
}

#[tokio::test]
async fn a_server_says_where_it_is_stuck_and_joins_unaided_once_downloads_work() {
    let lab = Lab::start().await;
    let k3s = format!("/k3s/{}/k3s", lab.cluster.k3s_version());
    let (agent, release) = (lab.mirror.take(AGENT).unwrap(), lab.mirror.take(&k3s).unwrap());
    lab.apply(&manifest::pool("web", "{min: 1}")).await;
    let name = machine_of(&lab, "web").await;
    let host = lab.host(&name).await;

    lab.eventually("the download is tried again", async || host.log(CONSOLE).matches("404").count() > 1).await;
    assert!(lab.event(&name, "Starting").await.contains("never heard from"));
    lab.mirror.put(AGENT, "#!/bin/sh\ntouch \"$MUSTER_ROOT/forged\"\n");
    lab.eventually("a wrong agent is turned down", async || host.log(CONSOLE).contains("did NOT match")).await;
    lab.mirror.put(AGENT, agent);

    assert_eq!(complaint(&lab, &name, "404").await["stage"], "Downloading");
    lab.mirror.put(&k3s, "half a download");
    complaint(&lab, &name, "has the checksum").await;
    let table = lab.kubectl(&["get", "machines"]).await.stdout;
    assert!(table.contains("Downloading") && table.contains("repair the mirror"), "{table}");
    assert!(!host.path("/usr/local/bin/k3s").exists() && !host.path("/forged").exists());

    lab.cluster.front.fail(|request| request.method == "POST" && request.path == "/v1-k3s/client-kubelet.crt");
    lab.mirror.put(&k3s, release);
    let status = complaint(&lab, &name, "Waiting to retrieve agent configuration").await;
    assert!(status["stage"] == "Starting" && status["error"].text().contains("etcdserver"), "{status}");
    assert_eq!((status["capacity"]["cpu"].text(), status["capacity"]["memory"].text()), ("2", "3918244Ki"));
    assert!(lab.get("nodepools", "web").await.unwrap()["status"]["measured"].is_null());

    lab.cluster.front.recover();
    assert_initialised(&lab, &name).await;
    assert_eq!((lab.servers().len(), lab.hetzner.deleted().len()), (1, 0));
}

#[tokio::test]
async fn k3s_waits_for_a_late_private_interface_and_follows_its_rename() {
    let lab = Lab::options().cloud_controller(CloudController::Embedded).baked_image().start().await;
    lab.fleet.before_boot(|_, host| host.unplug("enp7s0").map_or(Boot::Held, |_| Boot::Now));
    lab.apply(&manifest::pool("web", "{min: 1}")).await;
    let name = machine_of(&lab, "web").await;
    let waits = async || lab.get("machines", &name).await.unwrap()["status"]["stage"] == "WaitingForNetwork";
    lab.eventually("the agent waits for its interface", waits).await;
    let (host, address) = (lab.host(&name).await, lab.servers()[0].private_ip().unwrap());
    let looks = async || host.commands().iter().filter(|command| *command == "ip -json address").count() > 3;
    lab.eventually("it has looked several times", looks).await;
    assert!(host.unit("k3s-agent").process.is_none() && lab.workers().await.is_empty());

    let private = |name| Interface { mtu: 1400, ..Interface::ethernet(name, vec![(address.into(), 32)]) };
    let runs_on = async |interface: &str| {
        let node = lab.get("nodes", &name).await?;
        let is_there = node["metadata"]["annotations"]["k3s.io/node-args"].text().contains(interface);
        is_there.then(|| node["status"]["addresses"][0].clone())
    };
    let internal = json!({"type": "InternalIP", "address": address});
    host.plug(private("ens10"));
    assert_initialised(&lab, &name).await;
    assert_eq!(runs_on("ens10").await, Some(internal.clone()));

    host.shut_down().await;
    host.unplug("ens10");
    host.plug(private("enp9s0"));
    host.power_on().await.unwrap();
    assert_eq!(lab.eventually("k3s runs on the renamed interface", async || runs_on("enp9s0").await).await, internal);
    ready(&lab, &name).await;
}

#[tokio::test]
async fn a_private_only_server_has_route_and_dns_before_its_first_download_and_after_a_reboot() {
    let lab = Lab::options().cloud_controller(CloudController::None).start().await;
    let agent = lab.mirror.take(AGENT).unwrap();
    lab.fleet.before_boot(|_, host| host.write("/etc/resolv.conf", "# from DHCP").map_or(Boot::Held, |()| Boot::Now));
    add_profile(&lab, "default", json!({"mirror": lab.mirror.k3s_url()})).await;
    lab.apply(&manifest::pool("inner", "{min: 1, hetzner: {publicIPv4: false, publicIPv6: false}}")).await;
    let name = machine_of(&lab, "inner").await;
    let host = lab.host(&name).await;
    let is_online = async || {
        let has_dns = host.read("/etc/resolv.conf").unwrap().lines().any(|line| line.starts_with("nameserver "));
        has_dns && shell(&lab, &host, "ip -json route show default").await.stdout.contains("\"10.0.0.1\"")
    };

    lab.eventually("the agent is asked for", async || !lab.mirror.requests().is_empty()).await;
    assert!(is_online().await);
    lab.mirror.put(AGENT, agent);
    assert_initialised(&lab, &name).await;

    host.shut_down().await;
    host.write("/etc/resolv.conf", "# from DHCP").unwrap();
    host.power_on().await.unwrap();
    lab.eventually("route and DNS are back", is_online).await;
}

#[tokio::test]
async fn a_pool_without_ipv4_is_flagged_until_it_has_a_mirror_and_then_needs_nothing_else() {
    let lab = Lab::start().await;
    let elsewhere = format!("{}/elsewhere", lab.mirror.k3s_url());
    lab.fleet.before_boot(move |_, host| {
        host.set_env("MUSTER_K3S_MIRROR", &elsewhere);
        Boot::Now
    });
    lab.apply(&manifest::pool("six", "{min: 1, hetzner: {publicIPv4: false}}")).await;
    assert!(lab.pool_reports("six", "NoRouteToK3s").await.contains("mirror"));
    assert!(lab.servers().is_empty());

    let version = "v1.33.4+k3s1";
    lab.mirror.publish_k3s(version);
    let path = format!("/k3s/{version}/k3s");
    let release = lab.mirror.take(&path).unwrap();
    let pinned =
        json!({"mirror": lab.mirror.k3s_url(), "k3sVersion": version, "k3sChecksums": {"amd64": sha256(&release)}});
    lab.mirror.put(&path, release);
    add_profile(&lab, "default", pinned).await;
    let node = ready(&lab, &machine_of(&lab, "six").await).await;
    assert_eq!(node["status"]["nodeInfo"]["kubeletVersion"], version);
    assert_eq!(k3s_downloads(&lab), [path]);
}

#[tokio::test]
async fn a_baked_image_downloads_only_what_it_lacks_and_a_snapshot_sheds_its_identity() {
    let lab = Lab::options().baked_image().start().await;
    let release = lab.mirror.take(&format!("/k3s/{}/k3s", lab.cluster.k3s_version())).unwrap();
    lab.fleet.before_boot(move |_, host| {
        let k3s = host.path("/usr/local/bin/k3s");
        std::fs::write(&k3s, &release).unwrap();
        std::fs::set_permissions(k3s, PermissionsExt::from_mode(0o755)).unwrap();
        Boot::Now
    });
    lab.apply(&manifest::pool("first", "{min: 1}")).await;
    let first = ready(&lab, &machine_of(&lab, "first").await).await;

    let original = lab.host(first.name()).await;
    // So that no file changes under the copy.
    succeeded(shell(&lab, &original, "systemctl stop muster-agent").await);
    let password = original.read("/etc/rancher/node/password");
    lab.fleet.before_boot(move |_, host| {
        let mut copy = std::process::Command::new("cp");
        let disk = "--archive --parents etc/muster etc/rancher etc/systemd etc/machine-id var/lib/muster var/lib/rancher usr/local";
        assert!(copy.current_dir(original.root()).args(disk.split(' ')).arg(host.root()).status().unwrap().success());
        Boot::Now
    });
    lab.apply(&manifest::pool("second", "{min: 1}")).await;
    let second = ready(&lab, &machine_of(&lab, "second").await).await;
    assert_eq!(second["spec"]["providerID"], format!("hcloud://{}", lab.hetzner.server(second.name()).unwrap().id));
    assert_ne!(lab.host(second.name()).await.read("/etc/rancher/node/password"), password);
    let identity = |node: &serde_json::Value| [node["metadata"]["uid"].clone(), node["spec"]["providerID"].clone()];
    assert_eq!(identity(&ready(&lab, first.name()).await), identity(&first));
    assert_eq!(lab.mirror.requests(), [""; 0]);
}

#[tokio::test]
async fn machines_get_the_agent_from_the_scaler_through_the_api_server() {
    let lab = Lab::options().without_scaler().start().await;
    let (port, folder) = (muster_lab::net::Port::reserve().unwrap(), lab.folder().join("agents"));
    let address = format!("127.0.0.1:{}", port.number);
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("muster-agent-linux-amd64"), lab.mirror.take(AGENT).unwrap()).unwrap();
    for (name, value) in [
        ("MUSTER_AGENT_URL", ""),
        ("MUSTER_AGENT_SHA256", ""),
        ("MUSTER_AGENT_SERVICE", "muster-system/muster:http"),
        ("MUSTER_AGENT_DIR", folder.to_str().unwrap()),
        ("MUSTER_METRICS_ADDRESS", &address),
    ] {
        lab.scaler.set_env(name, value);
    }
    let metadata = json!({"name": "muster", "namespace": "muster-system"});
    let spec = json!({"ports": [{"name": "http", "port": 8080}]});
    lab.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}).to_string()).await;
    lab.apply(&json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata}).to_string()).await;
    lab.cluster.front.proxy_services_to(&format!("http://{address}"));
    lab.scaler.start().await.unwrap();

    let private = "{min: 1, hetzner: {publicIPv4: false, publicIPv6: false}}";
    add_profile(&lab, "default", json!({"mirror": lab.mirror.k3s_url()})).await;
    lab.apply(&manifest::pool("web", private)).await;
    ready(&lab, &machine_of(&lab, "web").await).await;

    lab.apply(&manifest::pool("arm", "{min: 1, hetzner: {serverTypes: [cax11]}}")).await;
    lab.pool_reports("arm", "NoAgent").await;

    // An operator's shell has none of the scaler's settings.
    lab.scaler.set_env("MUSTER_AGENT_SERVICE", "");
    add_edge_pool(&lab, "").await;
    // The first address is one that a firewall closes to these machines.
    let front = &lab.cluster.front;
    let servers = format!("--server-url {} --server-url {}", front.server_url(1), front.url());
    let user_data = invite(&lab, &format!("--pool edge --name barn --user-data {servers}")).await;
    let line = invite(&lab, &format!("--pool edge --name shed {servers}")).await;
    let host = lab.fleet.add_machine("shed", Hardware::default()).await.unwrap();
    let other_ca = line.replace(&format!(" {} ", sha256(lab.cluster.ca())), &format!(" {} ", sha256("other")));
    assert_refused(shell(&lab, &host, &other_ca).await, "did NOT match");
    front.silence_server(1).await.unwrap();
    lab.fleet.add_machine("barn", Hardware::default()).await.unwrap().run(&user_data).unwrap();
    succeeded(shell(&lab, &host, &line).await);
    assert!(host.read(DROP_IN).unwrap().contains(front.url()));
    ready(&lab, "barn").await;
    assert_eq!(succeeded(shell(&lab, &host, "ls usr/local/bin").await), "k3s\nmuster-agent\n");
}
