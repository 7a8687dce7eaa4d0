//! What Helm, `kubectl apply` and the controllers make of files.

use super::*;

fn web(replicas: u32) -> String {
    workload("Deployment", "web", &format!("replicas: {replicas},"), "")
}

fn with_status(object: &str, status: &str) -> String {
    format!("{}, status: {{{status}}}}}", object.strip_suffix('}').unwrap())
}

fn warnings(plan: &Value) -> String {
    plan["warnings"].to_string()
}

#[test]
fn a_charts_hooks_stand_for_no_replica_and_count_only_if_installing_runs_them() {
    let hook = |events: &str| {
        let metadata = format!("name: hook, labels: {{app: web}}, annotations: {{helm.sh/hook: '{events}'}}");
        plan_with(&[&web(2), &pod(&metadata, "", "0.1")])
    };
    assert_eq!(bought_for(&hook("test")), ["default/web-0", "default/web-1"]);
    assert_eq!(bought_for(&hook("pre-delete, post-install")), ["default/hook", "default/web-0", "default/web-1"]);

    let job = workload("Job", "tidy", "", "").replacen("tidy", "tidy, annotations: {helm.sh/hook: pre-delete}", 1);
    assert!(bought_for(&plan_with(&[&job])).is_empty());
}

#[test]
fn a_pod_without_an_owner_that_stands_for_a_workload_is_warned_of() {
    let plan = plan_with(&[&web(5), &pod("name: debug, labels: {app: web}", "", "0.1")]);
    assert_eq!(bought_for(&plan), ["default/debug"]);
    assert!(warnings(&plan).contains("pods without an owner match the selector of default/web"), "{plan}");
}

#[test]
fn a_finished_pod_is_replaced_unless_it_completed_its_job() {
    let finished = |kind: &str, owner: &str, phase: &str| {
        with_status(&pod(&format!("name: old, {}", owned_by(kind, owner)), "", "1"), &format!("phase: {phase}"))
    };
    for phase in ["Failed", "Succeeded"] {
        assert_eq!(bought_for(&plan_with(&[&web(1), &finished("ReplicaSet", "web-7c9", phase)])), ["default/web-0"]);
    }
    let job = workload("Job", "build", "", "");
    assert_eq!(bought_for(&plan_with(&[&job, &finished("Job", "build", "Failed")])), ["default/build-0"]);
    assert!(bought_for(&plan_with(&[&job, &finished("Job", "build", "Succeeded")])).is_empty());
}

#[test]
fn replicas_keep_to_their_autoscalers_range() {
    let autoscaler = |api: &str, kind: &str, spec: &str| {
        format!("{{apiVersion: {api}, kind: {kind}, metadata: {{name: any}}, spec: {{{spec}}}}}")
    };
    let range = "scaleTargetRef: {kind: Deployment, name: web}, minReplicas: '3', maxReplicas: 5";
    let horizontal = autoscaler("autoscaling/v2", "HorizontalPodAutoscaler", range);
    for (replicas, planned) in [(0, 0), (1, 3), (4, 4), (9, 5)] {
        assert_eq!(bought_for(&plan_with(&[&web(replicas), &horizontal])).len(), planned, "{replicas}");
    }
    let keda = autoscaler("keda.sh/v1alpha1", "ScaledObject", "scaleTargetRef: {name: web}, minReplicaCount: 2");
    assert_eq!(bought_for(&plan_with(&[&web(0), &keda])).len(), 2);
    assert_eq!(bought_for(&plan_with(&[&web(1), &keda.replace("name: web", "name: other")])).len(), 1);
}

#[test]
fn a_manifest_keeps_what_the_cluster_has_filled_in() {
    let measured = "machines: 0, ready: 0, monthlyCost: 0, \
                    measured: {cx23: {cpu: '2', memory: 2Gi, ephemeralStorage: 30Gi, pods: 110}}";
    let dumped = format!("{}status: {{{measured}}}", POOL.replace("workers}", "workers, uid: u, generation: 1}"));
    let large = pod("name: large", "", "0.1, memory: 2500Mi");
    assert_eq!(each(&plan_with(&[&large]), "create", "serverType"), ["cx23"]);
    assert_eq!(each(&plan([&dumped, POOL, &large].join("\n---\n")), "create", "serverType"), ["cx33"]);

    let place = "{matchExpressions: [{key: csi.hetzner.cloud/location, operator: In, values: [hel1]}]}";
    let volume = format!(
        "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: disk}}, \
         spec: {{nodeAffinity: {{required: {{nodeSelectorTerms: [{place}]}}}}}}}}"
    );
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {}}";
    let bound = with_status(&claim.replace("spec: {}", "spec: {volumeName: disk}"), "phase: Bound");
    let user = pod("name: db", "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],", "1");
    assert_eq!(each(&plan_with(&[&volume, &bound, claim, &user]), "create", "location"), ["hel1"]);

    let job = workload("Job", "migrate", "", "");
    let complete = with_status(&job, "conditions: [{type: Complete, status: 'True'}]");
    assert!(bought_for(&plan_with(&[&complete, &job])).is_empty());
    let hook = job.replacen("migrate", "migrate, annotations: {helm.sh/hook: pre-upgrade}", 1);
    let done = with_status(&pod(&format!("name: old, {}", owned_by("Job", "migrate")), "", "1"), "phase: Succeeded");
    assert_eq!(bought_for(&plan_with(&[&complete, &done, &hook])), ["default/migrate-0"]);
}

#[test]
fn a_class_that_the_input_lacks_is_warned_of() {
    let new = pod("name: new", "priorityClassName: batch, runtimeClassName: gvisor,", "1");
    assert!(warnings(&plan_with(&[&new])).contains("PriorityClass batch, RuntimeClass gvisor"));
    let admitted = pod("name: old, uid: u", "priorityClassName: batch, priority: 5, runtimeClassName: gvisor,", "1");
    let critical = pod("name: dns", "priorityClassName: system-cluster-critical,", "1");
    assert_eq!(warnings(&plan_with(&[&admitted, &critical])), "[]");
}

#[test]
fn pods_and_claims_get_the_metadata_that_their_controllers_give_them() {
    let term =
        "{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {batch.kubernetes.io/job-name: ci}}}";
    let apart = format!("affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}},");
    assert_eq!(each(&plan_with(&[&workload("Job", "ci", "parallelism: 3,", &apart)]), "create", "pool").len(), 3);

    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}, \
                 provisioner: csi.hetzner.cloud, volumeBindingMode: WaitForFirstConsumer}";
    let claims = "volumeClaimTemplates: [{spec: {}, \
                  metadata: {name: data, annotations: {volume.beta.kubernetes.io/storage-class: fast}}}],";
    assert_eq!(bought_for(&plan_with(&[class, &workload("StatefulSet", "db", claims, "")])), ["default/db-0"]);
}

#[test]
fn why_and_savings_say_what_they_leave_out() {
    let rollout = "{apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {name: shop}, spec: {replicas: 3}}";
    let input = [POOL, rollout, &web(2)].join("\n---\n");
    let said = |command: &[&str]| String::from_utf8(run_command(command, &input, &[]).stderr).unwrap();
    assert!(said(&["why", "pod/shop"]).contains("the pods that Rollout shop will make are not counted"));
    assert!(said(&["savings"]).contains("2 pods without a node"));
}

#[test]
fn yaml_is_refused_in_words_for_its_author_and_a_binary_secret_is_read() {
    let said = String::from_utf8(run(format!("{POOL}  max: 3\n"), &[]).stderr).unwrap();
    assert!(said.contains("max") && said.contains("line 8") && !said.contains("Options"), "{said}");
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: key}, data: {key: !!binary /w==}}";
    assert_eq!(bought_for(&plan_with(&[secret, &web(1)])), ["default/web-0"]);
}
