//! `muster plan -f` and `muster import cluster-api` on MachineDeployments, with no catalog and an empty environment.
#![cfg(test)]

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

const SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group";
const CAPACITY: &str = "capacity.cluster-autoscaler.kubernetes.io";
const PRICED: &str = "{name: small, monthlyCost: 24}, {name: large, monthlyCost: 72}";

fn run(arguments: &[&str], documents: &[String]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
    command.env_clear().args(arguments).args(["-f", "-"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(documents.join("\n---\n").as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

fn plan(documents: &[String]) -> Value {
    serde_json::from_str(&run(&["plan", "-o", "json"], documents).unwrap()).unwrap()
}

fn each<'p>(plan: &'p Value, list: &str, field: &str) -> Vec<&'p str> {
    let mut values: Vec<_> = plan[list].as_array().unwrap().iter().map(|it| it[field].as_str().unwrap()).collect();
    values.sort_unstable();
    values
}

fn bought(documents: &[String]) -> String {
    each(&plan(documents), "create", "serverType").join(" ")
}

fn pool(deployments: &str, more: &str) -> String {
    let spec = format!("{more} max: 20, clusterAPI: {{namespace: prod, machineDeployments: [{deployments}]}}");
    format!("{{apiVersion: muster.k3s/v1alpha1, kind: NodePool, metadata: {{name: workers}}, spec: {{{spec}}}}}")
}

fn object(kind: &str, name: &str, metadata: &str, rest: &str) -> String {
    let metadata = format!("name: {name}, namespace: prod, {metadata}");
    format!("{{apiVersion: cluster.x-k8s.io/v1beta1, kind: {kind}, metadata: {{{metadata}}}, {rest}}}")
}

fn deployment(name: &str, replicas: u32, annotations: &str) -> String {
    let reference =
        format!("apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: LinodeMachineTemplate, name: {name}");
    let spec = format!(
        "spec: {{clusterName: shop, replicas: {replicas}, template: {{spec: {{infrastructureRef: {{{reference}}}}}}}}}"
    );
    object("MachineDeployment", name, &format!("annotations: {{{annotations}}}"), &spec)
}

fn sized(name: &str, cores: u32, replicas: u32, more: &str) -> String {
    deployment(name, replicas, &format!("{CAPACITY}/cpu: '{cores}', {CAPACITY}/memory: {}G, {more}", 2 * cores))
}

fn pods(count: u32, requests: &str, more: &str) -> String {
    let spec = format!("{more} containers: [{{name: main, resources: {{requests: {{{requests}}}}}}}]");
    let template = format!("metadata: {{labels: {{app: web}}}}, spec: {{{spec}}}");
    let spec = format!("replicas: {count}, selector: {{matchLabels: {{app: web}}}}, template: {{{template}}}");
    format!("{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}, spec: {{{spec}}}}}")
}

/// A Node of 4 cores with its Machine, in the MachineSet `small-<set>`.
fn running(name: &str, set: &str) -> String {
    let metadata = format!(
        "labels: {{cluster.x-k8s.io/deployment-name: small}}, \
         ownerReferences: [{{kind: MachineSet, name: small-{set}}}]"
    );
    let machine =
        object("Machine", &format!("of-{name}"), &metadata, &format!("status: {{nodeRef: {{name: {name}}}}}"));
    let status = "status: {allocatable: {cpu: '4', memory: 8Gi}}";
    format!(
        "{machine}\n---\n{{apiVersion: v1, kind: Node, metadata: {{name: {name}, labels: {{disk: ssd}}}}, {status}}}"
    )
}

#[test]
fn the_cheapest_mix_wins_or_without_prices_the_least_waste() {
    let offers = [sized("small", 2, 0, ""), sized("large", 8, 0, "")];
    let with = |pool: String, pods: String| [&offers[..], &[pool, pods]].concat();
    let priced = plan(&with(pool(PRICED, ""), pods(5, "cpu: 1800m", "")));
    assert_eq!(
        (each(&priced, "create", "serverType"), &priced["monthlyCost"]["after"]),
        (vec!["large", "small"], &json!(96.0))
    );

    let unpriced = || pool("{name: large}, {name: small}", "");
    assert_eq!(bought(&with(unpriced(), pods(3, "cpu: 1800m", ""))), "small small small");
    assert_eq!(bought(&with(unpriced(), pods(7, "cpu: 1", ""))), "large");
    assert_eq!(plan(&with(unpriced(), pods(1, "cpu: 1", "")))["monthlyCost"]["after"], 0.0);

    let capped = plan(&with(pool("{name: small}", "monthlyBudget: 100,"), pods(1, "cpu: 1", "")));
    assert!(each(&capped, "unplaceable", "detail")[0].contains("give it a monthlyCost"), "{capped}");
}

#[test]
fn bounds_hold_quoted_or_not_and_replicas_on_their_way_are_room() {
    for max in ["'3'", "3", "' 3'"] {
        let bounded = sized("small", 2, 2, &format!("{SIZE}-min-size: '0', {SIZE}-max-size: {max}"));
        let plan = plan(&[pool("{name: small}", ""), bounded, pods(4, "cpu: 1500m", "")]);
        assert_eq!(
            (each(&plan, "create", "serverType"), each(&plan, "unplaceable", "reason")),
            (vec!["small"], vec!["PoolAtMax"])
        );
    }
    // As text, 10 is less than 9.
    let bounded = sized("small", 2, 9, &format!("{SIZE}-min-size: '9', {SIZE}-max-size: '10'"));
    assert_eq!(bought(&[pool("{name: small}", ""), bounded, pods(12, "cpu: 1500m", "")]), "small");

    let bad = plan(&[
        pool("{name: small}", ""),
        sized("small", 2, 0, &format!("{SIZE}-max-size: ten")),
        pods(1, "cpu: 1", ""),
    ]);
    assert!(each(&bad, "unplaceable", "detail")[0].contains("\"ten\""), "{bad}");
}

#[test]
fn labels_taints_and_gpus_come_from_annotations_which_win_over_the_template() {
    let gpu = format!(
        "{CAPACITY}/gpu-count: '2', {CAPACITY}/labels: 'tier=gpu, a=b', {CAPACITY}/taints: 'gpu=yes:NoSchedule'"
    );
    let template = "{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: LinodeMachineTemplate, \
                    metadata: {name: small, namespace: prod}, status: {capacity: {cpu: '2', memory: 4Gi}, nodeInfo: {architecture: arm64}}}";
    let with = |small: String, pods: String| {
        bought(&[pool(PRICED, ""), small, sized("large", 8, 0, &gpu), template.into(), pods])
    };
    let bare = || deployment("small", 0, "");
    assert_eq!(
        with(
            bare(),
            pods(4, "nvidia.com/gpu: 1", "nodeSelector: {tier: gpu}, tolerations: [{key: gpu, value: 'yes'}],")
        ),
        "large large"
    );
    assert_eq!(with(bare(), pods(1, "cpu: 3", "")), "");
    assert_eq!(with(bare(), pods(1, "cpu: 1", "nodeSelector: {kubernetes.io/arch: arm64},")), "small");
    assert_eq!(with(sized("small", 4, 0, ""), pods(1, "cpu: 3", "")), "small");
}

#[test]
fn measured_nodes_win_and_without_any_source_the_pool_names_the_annotations() {
    let measured = [pool("{name: small}", ""), sized("small", 2, 1, ""), running("one", "a")];
    assert_eq!(bought(&[&measured[..], &[pods(2, "cpu: 3500m", "nodeSelector: {disk: ssd},")]].concat()), "small");

    let unknown = plan(&[pool("{name: small}", ""), deployment("small", 0, ""), pods(1, "cpu: 1", "")]);
    assert!(
        each(&unknown, "unplaceable", "detail")[0].contains(&format!("{CAPACITY}/cpu and {CAPACITY}/memory")),
        "{unknown}"
    );
    let misspelt = plan(&[pool("{name: smal}", ""), sized("small", 2, 0, "")]);
    assert!(misspelt["warnings"][0].as_str().unwrap().contains("perhaps to small"), "{misspelt}");
}

#[test]
fn idle_machines_go_down_to_the_min_size_but_not_in_a_rollout() {
    let prompt = || pool("{name: small}", "scaleDown: {idleFor: 0s, usePaidHour: false, maxAtOnce: 100%},");
    let nodes = [running("one", "a"), running("two", "a"), running("three", "a")].join("\n---\n");
    let plain = plan(&[prompt(), sized("small", 4, 3, &format!("{SIZE}-min-size: '1'")), nodes.clone()]);
    assert_eq!(
        (each(&plain, "remove", "reason"), each(&plain, "keep", "reason")),
        (vec!["Idle"; 2], vec!["PoolAtMin"])
    );

    let set = |name: &str, revision: u32, replicas: u32| {
        let metadata = format!(
            "labels: {{cluster.x-k8s.io/deployment-name: small}}, \
             annotations: {{machinedeployment.clusters.x-k8s.io/revision: '{revision}'}}"
        );
        object("MachineSet", name, &metadata, &format!("spec: {{replicas: {replicas}}}"))
    };
    let rolling = plan(&[prompt(), sized("small", 4, 3, ""), nodes, set("small-a", 9, 3), set("small-b", 10, 1)]);
    assert_eq!((each(&rolling, "remove", "reason"), each(&rolling, "keep", "reason")), (vec![], vec!["RollingOut"; 3]));
}

#[test]
fn a_pool_has_one_provider_and_no_members() {
    let both = pool("{name: small}", "hetzner: {serverTypes: [cx23], locations: [fsn1]},");
    assert!(run(&["plan"], &[both]).unwrap_err().contains("remove hetzner or clusterAPI"));
    assert!(run(&["plan"], &[pool("{name: small}", "members: [{name: a}],")]).unwrap_err().contains("members"));
    assert!(run(&["plan"], &[pool("{name: a}, {name: a}", "")]).unwrap_err().contains("listed twice"));
}

#[test]
fn an_import_makes_no_pool_of_one_that_cluster_autoscaler_leaves_alone() {
    let bounds = |max| format!("{SIZE}-min-size: '0', {SIZE}-max-size: '{max}'");
    let both = [sized("small", 2, 3, &bounds(5)), sized("fixed", 2, 3, &bounds(0))];
    let pools = run(&["import", "cluster-api"], &both).unwrap();
    assert!(pools.contains("name: small") && !pools.contains("name: fixed"), "{pools}");
}

#[test]
fn an_import_takes_the_annotated_ones_of_one_cluster_and_can_be_planned_with() {
    let bounds = format!("{SIZE}-min-size: '1', {SIZE}-max-size: '10'");
    let (annotated, plain) = (sized("small", 2, 0, &bounds), sized("large", 8, 0, ""));
    let pools = run(&["import", "cluster-api"], &[annotated.clone(), plain]).unwrap();
    let pool: Value = serde_saphyr::from_str(&pools).unwrap();
    let entries = json!({"namespace": "prod", "machineDeployments": [{"name": "small"}]});
    assert_eq!(pool["spec"], json!({"min": 1, "max": 10, "clusterAPI": entries}));
    assert_eq!(bought(&[pools, annotated.clone()]), "small");

    let two = [annotated, sized("other", 2, 0, &bounds).replace("shop", "blog")];
    assert!(run(&["import", "cluster-api"], &two).unwrap_err().contains("-n prod --cluster blog"));
    assert!(!run(&["import", "cluster-api", "--cluster", "blog"], &two).unwrap().contains("small"));
}

#[test]
fn a_machine_deployment_whose_topology_has_a_count_is_left_alone() {
    let label = "labels: {topology.cluster.x-k8s.io/deployment-name: md-0}, annotations:";
    let small = sized("small", 2, 0, "").replace("annotations:", label);
    for (entry, expected) in [("{name: md-0, replicas: 0}", ""), ("{name: md-0}", "small")] {
        let topology = format!("spec: {{topology: {{workers: {{machineDeployments: [{entry}]}}}}}}");
        let cluster = object("Cluster", "shop", "", &topology);
        assert_eq!(bought(&[pool("{name: small}", ""), small.clone(), cluster, pods(1, "cpu: 1", "")]), expected);
    }
}

/// Whether a machine is bought for a pod that needs a whole one, beside these.
fn grows_for(selector: &str, documents: &[String]) -> bool {
    let taken = documents.iter().filter(|document| document.contains("kind: Node,")).count() as u32;
    let pods = pods(taken + 1, "cpu: 3", &format!("nodeSelector: {{{selector}}},"));
    !bought(&[documents, &[pool("{name: small}", ""), pods]].concat()).is_empty()
}

#[test]
fn a_label_that_a_new_node_has_yet_to_get_is_still_expected() {
    let ready =
        format!("conditions: [{{type: Ready, status: 'True', lastTransitionTime: '{}'}}],", jiff::Timestamp::now());
    let unlabelled = running("b", "1").replace("disk: ssd", "");
    let new = unlabelled.replace("allocatable:", &format!("{ready} allocatable:"));
    for (node, is_expected) in [(new, true), (unlabelled, false)] {
        assert_eq!(grows_for("disk: ssd", &[sized("small", 4, 2, ""), running("a", "1"), node]), is_expected);
    }
}

#[test]
fn a_label_that_names_the_only_node_is_not_expected_of_the_next() {
    let node = running("a", "1").replace("disk: ssd", "disk: ssd, openebs.io/nodename: a");
    let documents = [sized("small", 4, 1, ""), node];
    assert!(grows_for("disk: ssd", &documents) && !grows_for("openebs.io/nodename: a", &documents));
}

#[test]
fn only_cluster_apis_own_taints_are_taken_to_pass() {
    for (key, passes) in [("outdated-revision", true), ("gpu", false)] {
        let taints =
            format!("spec: {{taints: [{{key: node.cluster.x-k8s.io/{key}, effect: NoSchedule}}]}}, status: {{alloc");
        let node = running("a", "1").replace("status: {alloc", &taints);
        assert_eq!(grows_for("", &[sized("small", 4, 1, ""), node]), passes);
    }
}

#[test]
fn hetzners_provider_has_locations_for_failure_domains_and_no_architecture() {
    let deployment = sized("small", 4, 0, "")
        .replace("LinodeMachineTemplate", "HCloudMachineTemplate")
        .replace("infrastructureRef:", "failureDomain: fsn1, infrastructureRef:");
    let template = object("HCloudMachineTemplate", "small", "", "spec: {template: {spec: {type: cax21}}}");
    let documents = [deployment, template.replace("cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io")];
    for (selector, is_met) in [
        ("kubernetes.io/arch: arm64", true),
        ("kubernetes.io/arch: amd64", false),
        ("topology.kubernetes.io/region: fsn1, csi.hetzner.cloud/location: fsn1", true),
        ("topology.kubernetes.io/zone: fsn1-dc14", true),
        ("topology.kubernetes.io/zone: fsn1", false),
    ] {
        assert_eq!(grows_for(selector, &documents), is_met, "{selector}");
    }
}

#[test]
fn a_disk_of_unknown_size_is_taken_to_be_small() {
    for (disk, machines) in [("50Mi", "small"), ("11Gi", "")] {
        let pods = pods(1, &format!("ephemeral-storage: {disk}"), "");
        assert_eq!(bought(&[pool("{name: small}", ""), sized("small", 2, 0, ""), pods]), machines);
    }
}
