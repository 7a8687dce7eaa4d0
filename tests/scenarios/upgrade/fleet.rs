//! A machine in each part of its life, held there by something that the test can take away.

use std::time::Duration;

use muster_lab::fleet::Boot;
use muster_lab::hetzner::{Fault, Reply};
use muster_lab::host::Hardware;
use muster_lab::kubelet::STOP_SECONDS;
use muster_lab::{Json, Lab, manifest};
use serde_json::{Value, json};

const NO_ANSWER: Fault = Fault::Delay(Duration::from_secs(3600));

/// The machines' names. Each has a pool of its own, so that a purchase too many cannot pass for another's.
pub struct Fleet {
    pub ready: String,
    pub member: String,
    pub joined: String,
    /// Its agent repeats a command of its profile.
    pub joining: String,
    /// It is scaled down, and its pod is slow to stop.
    unneeded: String,
    /// Its Machine was deleted, and a disruption budget keeps its pod.
    deleted: String,
    outdated: String,
    /// For the outdated one. It has yet to run its user data.
    replacement: String,
    /// Hetzner has made its server, but has not said so.
    unanswered: String,
    /// Hetzner has failed every order for it.
    unordered: String,
}

async fn set_profile(lab: &Lab, name: &str, spec: Value) {
    let profile =
        json!({"apiVersion": "muster.k3s/v1alpha1", "kind": "NodeProfile", "metadata": {"name": name}, "spec": spec});
    lab.apply(&profile.to_string()).await;
}

/// A release that hashed one of these otherwise would find every server outdated.
fn full_profile(lab: &Lab) -> Value {
    json!({
        "k3sConfig": {"kubelet-arg+": ["max-pods=50"]},
        "registries": {"mirrors": {"docker.io": {"endpoint": ["https://cache.example"]}}},
        "files": [{"path": "/etc/motd", "content": "hello\n", "mode": "0640"}],
        "beforeJoin": ["true"], "afterJoin": ["true"], "shutdownTimeout": "90s", "mirror": lab.mirror.k3s_url(),
    })
}

/// Runs the pod `on-<node>`. An owner whose kind the cluster does not know is never missed.
async fn place_pod(lab: &Lab, node: &str, stop_seconds: &str) {
    let name = format!("on-{node}");
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": "Operator", "name": name, "uid": "1", "controller": true});
    let changes = json!({
        "metadata": {"ownerReferences": [owner], "annotations": {STOP_SECONDS: stop_seconds}},
        "spec": {"nodeName": node, "terminationGracePeriodSeconds": 3600},
    });
    lab.apply(&manifest::pod(&name, "100m", &changes.to_string())).await;
    lab.running(&name, 1).await;
}

async fn machine_where(lab: &Lab, what: &str, wanted: impl Fn(&Value) -> bool) -> String {
    lab.eventually(what, async || lab.list("machines").await.into_iter().find(&wanted)).await.name().to_owned()
}

async fn machine(lab: &Lab, name: &str) -> Value {
    lab.get("machines", name).await.unwrap_or_else(|| panic!("the Machine {name} is gone"))
}

async fn set_min_to_0(lab: &Lab, pool: &str) {
    lab.patch("nodepools", pool, json!({"spec": {"min": 0}})).await;
}

async fn add_pools(lab: &Lab) {
    set_profile(lab, "full", full_profile(lab)).await;
    set_profile(lab, "changing", json!({})).await;
    set_profile(lab, "waiting", json!({"beforeJoin": ["test -e may-join"]})).await;
    let member = "{name: customer-a, labels: {customer: a}, taints: [{key: own, effect: PreferNoSchedule}]}";
    for (pool, spec) in [
        ("ready", "{min: 1, hetzner: {spread: true}, node: {profile: full, labels: {team: web}}}"),
        ("customers", &format!("members: [{member}]")),
        ("edge", "hetzner: null"),
        ("joining", "{min: 1, node: {profile: waiting}}"),
        ("unneeded", "min: 1"),
        ("deleted", "min: 1"),
        ("outdated", "{min: 1, node: {profile: changing}}"),
    ] {
        lab.apply(&manifest::pool(pool, spec)).await;
    }
}

async fn join_a_machine(lab: &Lab) {
    let invitation = lab.muster(&["invite", "--pool", "edge", "--name", "shed", "--label", "rack=7"]).await;
    assert_eq!(invitation.code, 0, "{}", invitation.stderr);
    lab.fleet.add_machine("shed", Hardware::default()).await.unwrap().run(&invitation.stdout).unwrap();
}

async fn begin_drains(lab: &Lab, unneeded: &str, deleted: &str) {
    place_pod(lab, unneeded, "3600").await;
    place_pod(lab, deleted, "0").await;
    let guarded = format!("on-{deleted}");
    lab.apply(&manifest::budget(&guarded, 1)).await;
    let counted = async || lab.get("poddisruptionbudgets", &guarded).await.unwrap()["status"]["currentHealthy"] == 1;
    lab.eventually("the budget has counted its pod", counted).await;

    set_min_to_0(lab, "unneeded").await;
    set_min_to_0(lab, "deleted").await;
    lab.delete("machines", deleted).await;
    let is_stopping = async || lab.pods(&format!("on-{unneeded}")).await[0].is_deleting();
    lab.eventually("the unneeded node's pod is stopping", is_stopping).await;
    let is_blocked = async || machine(lab, deleted).await["status"]["drain"]["blockedBy"].is_string();
    lab.eventually("the budget blocks a drain", is_blocked).await;
}

async fn begin_replacement(lab: &Lab, outdated: &str) -> String {
    lab.fleet.before_boot(|_, _| Boot::Held);
    set_profile(lab, "changing", json!({"files": [{"path": "/etc/motd", "content": "new"}]})).await;
    let replaces = |machine: &Value| machine["spec"]["server"]["replaces"] == json!([outdated]);
    let replacement = machine_where(lab, "a replacement is bought", replaces).await;
    lab.host(&replacement).await;
    replacement
}

/// Returns once Hetzner has been asked for the one server of this new pool.
async fn begin_order(lab: &Lab, pool: &'static str, fault: Fault) -> String {
    lab.hetzner.inject(move |call| call.body.name().starts_with(pool).then(|| fault.clone()));
    lab.apply(&manifest::pool(pool, "min: 1")).await;
    let order = async || lab.orders().into_iter().find(|order| order.body.name().starts_with(pool));
    lab.eventually(&format!("{pool} orders"), order).await.body.name().to_owned()
}

impl Fleet {
    pub async fn build(lab: &Lab) -> Self {
        add_pools(lab).await;
        join_a_machine(lab).await;
        let only = async |pool| lab.settled(pool, 1).await.remove(0);
        let (ready, member, joined) = (only("ready").await, only("customers").await, only("edge").await);
        let (unneeded, deleted, outdated) = (only("unneeded").await, only("deleted").await, only("outdated").await);
        let waits = |machine: &Value| machine["status"]["error"].text().contains("beforeJoin");
        let joining = machine_where(lab, "an agent waits for its profile's command", waits).await;
        for node in [&ready, &member, &joined, &outdated] {
            place_pod(lab, node, "0").await;
        }

        begin_drains(lab, &unneeded, &deleted).await;
        let replacement = begin_replacement(lab, &outdated).await;
        let unanswered = begin_order(lab, "unanswered", NO_ANSWER).await;
        let failure = Reply::error(500, "server_error", "internal error");
        let unordered = begin_order(lab, "unordered", Fault::Refuse(failure)).await;
        // However long the upgrade takes, no listing tells the old scaler what became of its orders.
        lab.hetzner.inject(|call| call.is("GET", "/servers").then_some(NO_ANSWER));
        Self { ready, member, joined, joining, unneeded, deleted, outdated, replacement, unanswered, unordered }
    }

    /// Those that were on their way out before the upgrade.
    pub fn leaving(&self) -> [&str; 3] {
        [&self.unneeded, &self.deleted, &self.outdated]
    }

    pub async fn assert_busy(&self, lab: &Lab) {
        self.assert_still_waiting(lab).await;
        for (name, has_server) in [(&self.unanswered, true), (&self.unordered, false)] {
            let machine = machine(lab, name).await;
            assert!(machine["spec"]["server"]["id"].is_null(), "it is no longer being ordered: {machine}");
            assert_eq!(lab.hetzner.server(name).is_some(), has_server, "{name}");
        }
    }

    pub async fn assert_still_waiting(&self, lab: &Lab) {
        for (name, state, removal, stage) in [
            (&self.ready, "Active", "", "Ready"),
            (&self.member, "Active", "", "Ready"),
            (&self.joined, "Active", "", "Ready"),
            (&self.joining, "Active", "", "Configuring"),
            (&self.unneeded, "Draining", "Underused", "Draining"),
            (&self.deleted, "Draining", "Requested", "Draining"),
            (&self.outdated, "Active", "", "Ready"),
            (&self.replacement, "Active", "", ""),
        ] {
            let machine = machine(lab, name).await;
            let (spec, status) = (&machine["spec"], &machine["status"]);
            let found = (spec["state"].text(), spec["removal"]["reason"].text(), status["stage"].text());
            assert_eq!(found, (state, removal, stage), "{machine}");
        }
    }

    /// Takes away what each waits for, and waits until all have arrived.
    pub async fn finish(&self, lab: &Lab) {
        lab.host(&self.joining).await.write("/may-join", "").unwrap();
        let stop_now = json!({"metadata": {"annotations": {STOP_SECONDS: "0"}}});
        lab.patch("pods", &format!("on-{}", self.unneeded), stop_now).await;
        lab.delete("poddisruptionbudgets", &format!("on-{}", self.deleted)).await;
        lab.fleet.release().await.unwrap();

        for name in self.leaving() {
            lab.gone(name).await;
        }
        for (pool, name) in [
            ("ready", &self.ready),
            ("customers", &self.member),
            ("edge", &self.joined),
            ("joining", &self.joining),
            ("outdated", &self.replacement),
            ("unanswered", &self.unanswered),
            ("unordered", &self.unordered),
        ] {
            assert_eq!(lab.settled(pool, 1).await, [name.as_str()]);
        }
    }
}
