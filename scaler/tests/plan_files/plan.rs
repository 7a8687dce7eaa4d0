use serde_json::{Value, json};

use crate::{POOL, bought_for, container, each, owned_by, plan, plan_with, pod, run, workload};

#[test]
fn the_plan_is_the_same_however_the_input_was_saved() {
    let web = workload("Deployment", "web", "replicas: 4,", "");
    let clean = format!("{POOL}---\n{web}\n");
    let expected = plan(&clean);
    assert_eq!(each(&expected, "create", "serverType"), ["cx33"]);

    let objects: Vec<Value> = serde_saphyr::from_multiple(&clean).unwrap();
    let mut untyped = objects[1].clone();
    untyped.as_object_mut().unwrap().retain(|field, _| field == "metadata" || field == "spec");
    let typed_list = json!({"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [untyped]});
    let strangers = "{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: x}, spec: {limits: 1}}\n---\n\
                     {apiVersion: v1, kind: Service, metadata: {name: web}}";
    for text in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("---\n# nothing\n---\n{clean}---\n...\n"),
        format!("{clean}---\n{strangers}"),
        format!("{clean}---\n{clean}"),
        clean.replace("replicas: 4", "replicas: '4'").replace("max: 20", "max: \"20\"").replace("0.5", "500m"),
        clean
            .replace("  min: 0\n", "  node:\n    labels:\n")
            .replace("{name: workers}", "{name: workers, namespace: x}"),
        format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        format!("{}\n{typed_list}", objects[0]),
        json!(objects).to_string(),
    ] {
        assert_ne!(text, clean);
        assert_eq!(plan(&text), expected, "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(plan(utf16), expected);
}

#[test]
fn a_key_that_looks_like_a_truth_value_or_a_number_stays_as_it_is_written() {
    let pool = format!("{POOL}  node: {{labels: {{'y': a, '010': b, 'on': c}}}}\n");
    let plan = plan(format!("{pool}---\n{}", pod("name: a", "nodeSelector: {y: a, 010: b, on: c},", "1")));
    assert_eq!(bought_for(&plan), ["default/a"]);
}

#[test]
fn a_workload_stands_for_its_replicas_only_while_it_has_no_pod() {
    let web = workload("Deployment", "web", "replicas: 2,", "");
    let its_set = workload("ReplicaSet", "web-5d4f", "replicas: 2,", "")
        .replace("{name: web-5d4f}", &format!("{{name: web-5d4f, {}}}", owned_by("Deployment", "web")));
    let fresh = plan_with(&[
        &web,
        &its_set,
        &workload("StatefulSet", "db", "ordinals: {start: 3},", ""),
        &workload("ReplicaSet", "old", "", ""),
        &workload("Job", "etl", "parallelism: 5, completions: 2,", ""),
        &workload("Job", "paused", "suspend: true,", ""),
        &workload("Deployment", "idle", "replicas: 0,", ""),
    ]);
    let names = ["db-3", "etl-0", "etl-1", "old-0", "web-0", "web-1"];
    assert_eq!(bought_for(&fresh), names.map(|name| format!("default/{name}")));

    let its_pod = pod(&format!("name: web-5d4f-x, {}", owned_by("ReplicaSet", "web-5d4f")), "", "1");
    assert_eq!(bought_for(&plan_with(&[&web, &its_set, &its_pod])), ["default/web-5d4f-x"]);
    assert_eq!(bought_for(&plan_with(&[&web, &its_pod])), ["default/web-5d4f-x"]);
    let elsewhere = pod("name: web, namespace: other, labels: {app: web}", "", "1");
    assert_eq!(bought_for(&plan_with(&[&web, &elsewhere])), ["default/web-0", "default/web-1", "other/web"]);
    assert_eq!(bought_for(&plan_with(&[&web, &workload("StatefulSet", "web", "", "")])).len(), 3);
}

#[test]
fn a_pod_that_a_later_one_replaces_leaves_nothing_behind() {
    let web = workload("Deployment", "web", "replicas: 2,", "");
    let claim = "volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: CLASS}}}}],";
    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: volumes}, \
                 provisioner: csi.hetzner.cloud, volumeBindingMode: WaitForFirstConsumer}";
    let earlier = pod("name: a, labels: {app: web}", &claim.replace("CLASS", "missing"), "1");
    let later = pod("name: a, namespace: default", &claim.replace("CLASS", "volumes"), "1");
    let plan = plan_with(&[&web, class, &earlier, &later]);
    assert_eq!(bought_for(&plan), ["default/a", "default/web-0", "default/web-1"]);
}

#[test]
fn a_pod_without_volumes_shares_a_server_with_one_that_has_more_than_another_driver_allows() {
    let pool = "{apiVersion: muster.k3s/v1alpha1, kind: NodePool, metadata: {name: workers}, \
                spec: {max: 5, clusterAPI: {namespace: prod, machineDeployments: [{name: small}]}}}";
    let deployment = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineDeployment",
        "metadata": {"name": "small", "namespace": "prod", "annotations": {
            "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": "0",
            "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "10",
            "capacity.cluster-autoscaler.kubernetes.io/cpu": "4",
            "capacity.cluster-autoscaler.kubernetes.io/memory": "8G",
            "capacity.cluster-autoscaler.kubernetes.io/csi-driver": "a.example.com=1,b.example.com=8",
        }},
        "spec": {"clusterName": "shop", "replicas": 0},
    });
    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: b}, \
                 provisioner: b.example.com, volumeBindingMode: WaitForFirstConsumer}";
    let claim = "ephemeral: {volumeClaimTemplate: {spec: {storageClassName: b}}}";
    let database = pod("name: db", &format!("volumes: [{{name: v, {claim}}}, {{name: w, {claim}}}],"), "1");
    let plan = plan([pool, &deployment.to_string(), class, &database, &pod("name: web", "", "0.5")].join("\n---\n"));
    assert_eq!(each(&plan, "create", "pods"), [&json!(["default/db", "default/web"])]);
}

#[test]
fn priorities_runtimes_and_limit_ranges_apply_as_in_the_api_server() {
    let class = "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: low}, value: -50, globalDefault: true}";
    let ranked =
        plan_with(&[class, &pod("name: a", "", "1"), &pod("name: b", "priorityClassName: system-node-critical,", "1")]);
    assert_eq!(bought_for(&ranked), ["default/b"]);
    assert_eq!(each(&ranked, "unplaceable", "reason"), ["Expendable"]);

    let node = "{apiVersion: v1, kind: Node, metadata: {name: own}, status: {allocatable: {cpu: 1}}}";
    let batch = pod("name: a", "nodeName: own,", "1");
    for (policy, bought) in [("Never", 1), ("PreemptLowerPriority", 0)] {
        let high = format!(
            "{{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {{name: high}}, value: 5, preemptionPolicy: {policy}}}"
        );
        let plan = plan_with(&[class, &high, node, &batch, &pod("name: b", "priorityClassName: high,", "1")]);
        assert_eq!(bought_for(&plan).len(), bought, "{policy}");
    }

    let runtime = "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kata}, handler: kata, \
                   overhead: {podFixed: {cpu: 1}}, scheduling: {nodeSelector: {topology.kubernetes.io/region: hel1}}}";
    let sandboxed = &plan_with(&[runtime, &pod("name: a", "runtimeClassName: kata,", "1")])["create"][0];
    assert_eq!([&sandboxed["serverType"], &sandboxed["location"]], ["cx33", "hel1"]);

    let range = "{apiVersion: v1, kind: LimitRange, metadata: {name: r}, spec: {limits: [{type: Container, default: {memory: 5Gi}}]}}";
    for (metadata, server_type) in
        [("name: a", "cx33"), ("name: a, uid: admitted", "cx23"), ("name: a, namespace: b", "cx23")]
    {
        assert_eq!(
            each(&plan_with(&[range, &pod(metadata, "", "1")]), "create", "serverType"),
            [server_type],
            "{metadata}"
        );
    }
}

#[test]
fn new_pods_tolerate_the_taints_that_linger_on_a_node_that_has_just_turned_ready() {
    for (key, effect, metadata, servers) in [
        ("not-ready", "NoExecute", "name: a", 0),
        ("unreachable", "NoExecute", "name: a", 0),
        ("not-ready", "NoSchedule", "name: a", 1),
        ("out-of-service", "NoExecute", "name: a", 1),
        ("not-ready", "NoExecute", "name: a, uid: admitted", 1),
    ] {
        let node = json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": "own"},
            "spec": {"taints": [{"key": format!("node.kubernetes.io/{key}"), "effect": effect}]},
            "status": {"allocatable": {"cpu": "2", "memory": "4Gi"}},
        });
        let plan = plan_with(&[&node.to_string(), &pod(metadata, "", "1")]);
        assert_eq!(each(&plan, "create", "serverType").len(), servers, "{key}:{effect} and {metadata}");
    }
}

#[test]
fn claim_templates_make_claims_and_find_those_that_exist() {
    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: hcloud}, provisioner: csi.hetzner.cloud, \
                 volumeBindingMode: WaitForFirstConsumer}";
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-db-0}, spec: {volumeName: pv}}";
    let volume = "{apiVersion: v1, kind: PersistentVolume, metadata: {name: pv}, spec: {nodeAffinity: {required: \
                  {nodeSelectorTerms: [{matchExpressions: [{key: csi.hetzner.cloud/location, operator: In, values: [hel1]}]}]}}}}";
    let db = workload(
        "StatefulSet",
        "db",
        "replicas: 2, volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: hcloud}}],",
        "",
    );
    let scratch = pod(
        "name: tmp",
        "volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: hcloud}}}}],",
        "0.1",
    );
    let plan = plan_with(&[class, claim, volume, &db, &scratch]);
    assert_eq!(bought_for(&plan), ["default/db-0", "default/db-1", "default/tmp"]);
    assert_eq!(each(&plan, "create", "location"), ["hel1"]);
}

#[test]
fn a_budget_without_a_status_is_counted_from_its_pods() {
    let node = |name| {
        format!(
            "{{apiVersion: v1, kind: Node, metadata: {{name: {name}}}, status: {{allocatable: {{cpu: 2, memory: 4Gi}}}}}}"
        )
    };
    let machine = "{apiVersion: muster.k3s/v1alpha1, kind: Machine, metadata: {name: bought, creationTimestamp: '2020-01-01T00:00:00Z'}, \
                   spec: {pool: workers, server: {serverType: cx23, location: fsn1}, readyAt: '2020-01-01T00:00:00Z'}}";
    let db = |name, node| {
        pod(
            &format!("name: {name}, labels: {{app: db}}, {}", owned_by("StatefulSet", "db")),
            &format!("nodeName: {node},"),
            "0.1",
        )
    };
    for (rule, blocks) in [
        ("minAvailable: 2", true),
        ("minAvailable: 51%", true),
        ("minAvailable: 1", false),
        ("maxUnavailable: 1%", false),
    ] {
        let budget = format!(
            "{{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {{name: db}}, spec: {{{rule}, selector: {{matchLabels: {{app: db}}}}}}}}"
        );
        let plan =
            plan_with(&[&node("bought"), &node("own"), machine, &db("db-0", "bought"), &db("db-1", "own"), &budget]);
        assert_eq!(
            each(&plan, "keep", "reason"),
            [if blocks { "DisruptionBudget" } else { "NotIdleLongEnough" }],
            "{rule}"
        );
        let zeros = "status: {currentHealthy: 0, desiredHealthy: 0, disruptionsAllowed: 0, expectedPods: 0}, spec:";
        let dry_run = budget.replace("spec:", zeros);
        let same =
            plan_with(&[&node("bought"), &node("own"), machine, &db("db-0", "bought"), &db("db-1", "own"), &dry_run]);
        assert_eq!(each(&same, "keep", "reason"), each(&plan, "keep", "reason"), "{rule}");
    }
}

#[test]
fn mistakes_are_named_by_file_object_and_field() {
    let bomb: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","))).collect();
    let huge_pod =
        |spec| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}).to_string();
    for (input, message) in [
        (POOL.replace("min:", "minn:"), "NodePool workers: unknown field spec.minn"),
        (POOL.replace("serverTypes", "servertypes"), "unknown field spec.hetzner.servertypes"),
        (format!("{POOL}  members: [{{name: a, lables: {{}}}}]"), "lables"),
        (POOL.replace("min: 0", "min: 21"), "spec.min is above max"),
        (POOL.replace("min: 0", "min: some"), "spec.min: \"some\" is not a whole number"),
        (POOL.replace("  max: 20\n", ""), "set max"),
        (POOL.replace("workers", "eu.workers"), "metadata.name: it becomes part of host names"),
        (format!("{POOL}  node: {{taints: [{{key: a, effect: Never}}]}}"), "spec.node.taints[0].effect"),
        (format!("{POOL}  node: {{labels: {{a: b c}}}}"), "spec.node.labels"),
        (POOL.replace("v1alpha1", "v1"), "apiVersion: write muster.k3s/v1alpha1"),
        (POOL.replace("NodePool", "NodePools"), "kind: write NodePool, NodeProfile or Machine"),
        (POOL.replace("kind: NodePool\n", ""), "document 1: it has no kind"),
        (
            pod("name: a", "", "2 cores"),
            "Pod a: spec.containers[0].resources.requests.cpu: \"2 cores\" is not a quantity",
        ),
        (pod("name: a", "", "-1"), "is not a quantity"),
        (pod("name: a", "tolerations: 3,", "1"), "Pod a: spec.tolerations: invalid type"),
        (pod("", "", "1"), "metadata.name is missing"),
        (workload("Deployment", "web", "replicas: 2000000000,", ""), "Deployment web: spec.replicas"),
        (
            workload("Deployment", "web", "", "").replace("containers", "container"),
            "spec.template.spec.containers is missing",
        ),
        ("kind: Secret\nstringData: {password: hunter2\n  oops: [".into(), "not valid YAML"),
        ("{\"kind\": \"List\", \"items\": [".into(), "not valid JSON"),
        ("[".repeat(100_000), "not valid YAML"),
        (format!("a0: &a0 x\n{bomb}"), "not valid YAML"),
        ("[".repeat(100_000) + &"]".repeat(100_000), "more than 16 lists inside each other"),
        (format!("[{}{{}}]", r#"{"apiVersion":"v1","kind":"X"},"#.repeat(500_001)), "more than 500000 objects"),
        (huge_pod(json!({"volumes": vec![json!({}); 100_000]})), "Pod a: it has more than 100000 mappings"),
        (huge_pod(json!({"hostname": "a".repeat(9 << 20)})), "it is larger than 8 MiB"),
        (format!("a: [b]\n<<: {{c: d}}\n#{}", "e".repeat(8 << 20)), "line 2: in a file of over 8 MiB, every key"),
        (format!("a: {{b: c}}\nd: {{[e]}}\n#{}", "f".repeat(8 << 20)), "line 2: in a file of over 8 MiB, every key"),
    ] {
        let output = run(&input, &[]);
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{error}");
        assert!(
            error.contains("standard input") && error.contains(message) && !error.contains("hunter2"),
            "{message}: {error}"
        );
    }
}

#[test]
fn the_table_groups_replicas_and_ends_with_the_cost() {
    let giants = workload("Deployment", "big", "replicas: 30,", "").replace("0.5", "64");
    let unusable = POOL.replace("workers", "typo").replace("cx23, cx33", "cx99");
    let output =
        run([POOL, &unusable, &giants, &workload("Deployment", "web", "replicas: 5,", "")].join("\n---\n"), &[]);
    let table = String::from_utf8(output.stdout).unwrap();
    let rows: Vec<_> = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("typo"));
    assert_eq!(rows[2], "workers cx33 fsn1 8.99 default/web-0, default/web-1, default/web-2 and 2 more", "{table}");
    assert!(rows.iter().any(|row| row.starts_with("default/big-0 and 29 more TooLarge")), "{table}");
    assert_eq!(rows.last().unwrap(), "Monthly cost: 0.00 EUR before, 8.99 EUR after");
}

#[test]
fn a_profile_in_the_files_takes_its_reservations_from_a_new_server() {
    let profile = "{apiVersion: muster.k3s/v1alpha1, kind: NodeProfile, metadata: {name: default}, \
                   spec: {k3sConfig: {kubelet-arg: --kube-reserved=cpu=1500m}}}";
    let web = workload("Deployment", "web", "", "");
    assert_eq!(each(&plan_with(&[&web]), "create", "serverType"), ["cx23"]);
    assert_eq!(each(&plan_with(&[&web, profile]), "create", "serverType"), ["cx33"]);
}

#[test]
fn kinds_that_make_pods_are_counted_or_named() {
    let template = format!("{{metadata: {{labels: {{app: web}}}}, spec: {{containers: [{}]}}}}", container("0.5"));
    let object = |api_version: &str, kind: &str, spec: &str| {
        format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: it}}, spec: {{{spec}}}}}")
    };
    let plan = plan_with(&[
        &object("v1", "ReplicationController", &format!("replicas: 2, template: {template}")),
        &object("batch/v1", "CronJob", &format!("jobTemplate: {{spec: {{template: {template}}}}}")),
        &object("example.com/v1", "Database", "instances: 3"),
        &object("autoscaling/v2", "HorizontalPodAutoscaler", "minReplicas: 3"),
        &object("v1", "Service", "ports: [{port: 80}]"),
    ]);
    assert_eq!(bought_for(&plan), ["default/it-0", "default/it-1"]);
    let [warning] = &plan["warnings"].as_array().unwrap()[..] else { panic!("{plan}") };
    assert!(warning.as_str().unwrap().starts_with("the pods that CronJob it, Database it will make"), "{warning}");
}

#[test]
fn a_claim_may_name_its_class_by_annotation() {
    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}, \
                 provisioner: csi.hetzner.cloud, volumeBindingMode: WaitForFirstConsumer}";
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, \
                 metadata: {name: data, annotations: {volume.beta.kubernetes.io/storage-class: fast}}}";
    let pod = pod("name: db", "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],", "1");
    assert_eq!(bought_for(&plan_with(&[class, claim, &pod])), ["default/db"]);
}

#[test]
fn schedules_weights_pauses_and_caps_are_planned_from_files() {
    let plan_at = |input: &str, now: &str, more: &[&str]| -> Value {
        let output = run(input, &[&["-o", "json", "--now", now], more].concat());
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    };
    let office = "{name: office, start: '0 7 * * 1-5', duration: 11h, timeZone: Europe/Berlin, min: '3'}";
    let scheduled = format!("{POOL}  schedules: [{office}]\n");
    let (monday, sunday) = ("2027-01-04T09:00:00Z", "2027-01-03T09:00:00Z");
    for (now, flags, servers) in [
        (monday, &[][..], 3),
        (sunday, &[], 0),
        (monday, &["--max-servers", "2"], 2),
        (monday, &["--monthly-budget", "7"], 1),
    ] {
        assert_eq!(each(&plan_at(&scheduled, now, flags), "create", "pool").len(), servers, "{now} {flags:?}");
    }

    let heavy = POOL.replace("workers", "heavy").replace("cx23, cx33", "ccx13") + "  weight: '10'\n";
    let both = format!("{POOL}---\n{}\n---\n{heavy}", pod("name: web", "", "1"));
    assert_eq!(each(&plan(&both), "create", "pool"), ["heavy"]);
    assert_eq!(each(&plan(format!("{both}  paused: true\n")), "create", "pool"), ["workers"]);
}

#[test]
fn a_change_to_a_workload_whose_pods_are_in_an_earlier_file_is_said_to_be_ignored() {
    let its_pod = pod(&format!("name: web-5d4f-x, {}", owned_by("ReplicaSet", "web-5d4f")), "", "1");
    let web = workload("Deployment", "web", "replicas: 40,", "");
    let change = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("more-replicas.yaml");
    std::fs::write(&change, &web).unwrap();
    let output = run(format!("{POOL}---\n{its_pod}"), &["-f", change.to_str().unwrap(), "-o", "json"]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("an earlier file has pods of default/web"), "{output:?}");
    assert!(!plan_with(&[&its_pod, &web]).to_string().contains("earlier file"));
}

#[test]
fn no_server_is_bought_for_a_pinned_version_that_could_not_join() {
    let server = "{apiVersion: v1, kind: Node, metadata: {name: server, labels: {node-role.kubernetes.io/control-plane: 'true'}}, \
                  status: {nodeInfo: {kubeletVersion: v1.34.3+k3s1}}}";
    for (minor, can_join) in [(30, false), (31, true), (34, true), (35, false)] {
        let profile = format!(
            "{{apiVersion: muster.k3s/v1alpha1, kind: NodeProfile, metadata: {{name: default}}, spec: {{k3sVersion: v1.{minor}.9+k3s1}}}}"
        );
        let plan = plan_with(&[server, &profile, &pod("name: web", "", "1")]);
        assert_eq!(bought_for(&plan).len(), usize::from(can_join), "{minor}");
        assert_eq!(plan["unplaceable"].to_string().contains("cannot join servers that run v1.34.3"), !can_join);
    }
}
