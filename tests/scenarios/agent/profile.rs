//! What a NodeProfile does to a machine.

use std::os::unix::fs::PermissionsExt;

use super::*;

const GRANT: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: edge, namespace: default}
rules: [{apiGroups: [''], resources: [secrets], resourceNames: [edge], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: edge, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: edge}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: 'system:bootstrappers:muster:edge'}]
";
const SECRET: &str = "{apiVersion: v1, kind: Secret, metadata: {name: edge}, stringData: {username: me, password: hunter2, key: hunter3}}";

#[tokio::test]
async fn a_profile_is_applied_in_full_beside_the_machines_own_configuration() {
    let lab = Lab::start().await;
    let secret = json!({"namespace": "default", "name": "edge"});
    let profile = json!({
        "k3sConfig": {"flannel-iface": "wg0", "kubelet-arg+": ["max-pods=50", "eviction-hard=nodefs.available<10%"]},
        "registries": {
            "mirrors": {"docker.io": {"endpoint": ["https://cache.example"]}},
            "configs": {"cache.example": {"authFrom": secret}},
        },
        "files": [
            {"path": "/etc/motd", "content": "$(not run)\n", "mode": "0640"},
            {"path": "/etc/wireguard/key", "contentFrom": {"namespace": "default", "name": "edge", "key": "key"}},
        ],
        "beforeJoin": ["echo first >>order", "test -e tunnel-is-up", "test ! -e etc/rancher/node; echo before >>order"],
        "afterJoin": ["test -e etc/rancher/node; echo \"after $MUSTER_NODE_NAME\" >>order"],
        "shutdownTimeout": "5m",
    });
    add_profile(&lab, "tunnel", profile).await;
    add_edge_pool(&lab, "profile: tunnel").await;
    lab.apply(SECRET).await;
    let host = own_machine(&lab, "shed").await;
    let own = [
        ("/etc/rancher/k3s/config.yaml", "node-label: [own=yes]\r\nkubelet-arg: [kube-reserved=cpu=400m]\r\n"),
        ("/etc/rancher/k3s/registries.yaml", "mirrors: {}\n"),
        ("/etc/muster/agent.yaml", "\u{feff}labels: {rack: 012}\r\n"),
    ];
    own.iter().for_each(|(path, text)| host.write(path, text).unwrap());
    host.run(&invite(&lab, "--pool edge --name shed").await).unwrap();

    complaint(&lab, "shed", "must be allowed to get").await;
    lab.apply(GRANT).await;
    assert_eq!(complaint(&lab, "shed", "beforeJoin[1]").await["stage"], "Configuring");
    host.plug(muster_lab::host::Interface::ethernet("wg0", vec![([100, 64, 0, 9].into(), 32)]));
    host.write("/tunnel-is-up", "").unwrap();

    let node = ready(&lab, "shed").await;
    assert_eq!(host.read("/order").unwrap(), "first\nbefore\nafter shed\n");
    assert_eq!(node["status"]["addresses"][0]["address"], "100.64.0.9");
    assert_eq!((node.label("own"), node.label("rack")), (Some("yes"), Some("012")));
    let allocatable = &node["status"]["allocatable"];
    assert_eq!((allocatable["pods"].text(), allocatable["cpu"].text()), ("50", "3500m"));
    assert_eq!(allocatable["ephemeral-storage"], "90G");

    let file = |path| (host.read(path).unwrap(), host.path(path).metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(file("/etc/motd"), ("$(not run)\n".to_owned(), 0o640));
    assert_eq!(file("/etc/wireguard/key"), ("hunter3".to_owned(), 0o600));
    let arguments: Vec<String> =
        serde_json::from_str(node["metadata"]["annotations"]["k3s.io/node-args"].text()).unwrap();
    let (registries, mode) = file(arguments.iter().skip_while(|word| *word != "--private-registry").nth(1).unwrap());
    let expected = json!({
        "mirrors": {"docker.io": {"endpoint": ["https://cache.example"]}},
        "configs": {"cache.example": {"auth": {"username": "me", "password": "hunter2"}}},
    });
    assert_eq!((serde_saphyr::from_str::<Value>(&registries).unwrap(), mode), (expected, 0o600));
    own.iter().for_each(|(path, text)| assert_eq!(host.read(path).as_deref(), Some(*text)));
    let told = format!("{}{}{:?}", host.log("muster-agent"), lab.scaler.log(), lab.cluster.audit());
    assert!(!told.contains("hunter"));

    let allows =
        |seconds| host.read("/etc/systemd/logind.conf.d/zz-muster.conf").is_some_and(|it| it.contains(seconds));
    lab.eventually("logind allows the drain its time", async || allows("InhibitDelayMaxSec=305")).await;
    lab.patch("nodeprofiles", "tunnel", json!({"spec": {"shutdownTimeout": "1m"}})).await;
    lab.eventually("a change of that time arrives", async || allows("InhibitDelayMaxSec=65")).await;
}

#[tokio::test]
async fn a_node_gets_pods_only_once_its_checks_pass_and_one_that_fails_goes_after_its_successor() {
    let lab = Lab::options().baked_image().start().await;
    add_profile(
        &lab,
        "default",
        json!({"afterJoin": ["touch joined"], "readyWhen": ["test -e joined", "test ! -e blocked"]}),
    )
    .await;
    let mut is_first = true;
    lab.fleet.before_boot(move |_, host| {
        if std::mem::take(&mut is_first) {
            host.write("/blocked", "").unwrap();
        }
        muster_lab::fleet::Boot::Now
    });
    lab.apply(&(manifest::pool("workers", "") + &manifest::deployment("web", 1, "1", ""))).await;
    let blocked = machine_of(&lab, "workers").await;
    assert_eq!(complaint(&lab, &blocked, "readyWhen[1]").await["stage"], "Registered");
    let node = lab.running("web", 1).await[0].node().to_owned();
    assert!(node != blocked && ready(&lab, &node).await.taint("muster.k3s/unchecked").is_none());
    lab.gone(&blocked).await;
    let writes: Vec<_> = lab.hetzner.ledger().into_iter().map(|call| call.method).filter(|it| it != "GET").collect();
    assert_eq!(writes, ["POST", "POST", "DELETE"]);
    assert!(lab.event("workers", "Unhealthy").await.contains("test ! -e blocked"));
}

#[tokio::test]
async fn k3s_gets_no_taint_twice_and_loses_no_argument_to_a_switch() {
    let lab = Lab::start().await;
    add_edge_pool(&lab, "taints: [{key: gpu, value: ours, effect: NoSchedule}]").await;
    let line = invite(&lab, "--pool edge --name w1").await;
    let host = own_machine(&lab, "w1").await;
    let own = "node-taint: gpu=theirs:NoSchedule\nkubelet-arg: [serialize-image-pulls]";
    host.write("/etc/rancher/k3s/config.yaml", own).unwrap();
    succeeded(shell(&lab, &host, &line).await);

    let node = ready(&lab, "w1").await;
    assert!(node["spec"]["providerID"].text().starts_with("muster://"), "{node}");
    let is_corrected = async || lab.get("nodes", "w1").await.unwrap().taint("gpu").unwrap()["value"] == "ours";
    lab.eventually("the taint has the pool's value", is_corrected).await;
}
