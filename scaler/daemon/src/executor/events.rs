//! Shows the plan's reasons as events: once for each object, and again only when its reason changes.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client, Resource,
    api::{ObjectMeta, PostParams},
};
use muster_shared::{resources::RemovalReason, sha256_hex};
use tokio::sync::mpsc;
use tracing::{info, warn};

use crate::{
    planner::{Plan, WaitReason},
    snapshot::{Cluster, Snapshot},
};

/// Events wait here, so that a thousand of them hold up no purchase. What does not fit is offered again.
const QUEUE: usize = 1024;
const AT_ONCE: usize = 2;

pub struct Announcer {
    queue: mpsc::Sender<(Event, Occasion)>,
    /// By the UID of the object and the topic: the reason that it was last given.
    told: HashMap<(String, String), String>,
    warnings: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    /// An earlier run may have said it, and then it is not said again.
    FirstSight,
    Change,
}

struct Notice<'p> {
    about: ObjectReference,
    /// Tells apart notices that stand on one object at the same time.
    topic: &'p str,
    reason: String,
    detail: String,
    is_warning: bool,
}

impl Announcer {
    pub fn start(client: Client) -> Self {
        let (queue, mut waiting) = mpsc::channel(QUEUE);
        let events = stream::poll_fn(move |context| waiting.poll_recv(context));
        tokio::spawn(
            events.for_each_concurrent(AT_ONCE, move |(event, occasion)| publish(client.clone(), event, occasion)),
        );
        Self { queue, told: HashMap::new(), warnings: HashSet::new() }
    }

    pub fn announce(&mut self, plan: &Plan, snapshot: &Snapshot, now: Timestamp) {
        let mut told = HashMap::new();
        for notice in notices(plan, &snapshot.cluster) {
            let key = (notice.about.uid.clone().unwrap_or_default(), notice.topic.to_owned());
            let reason = match self.told.remove(&key) {
                Some(last) if last == notice.reason => Some(last),
                last => {
                    let (reason, occasion) =
                        (notice.reason.clone(), if last.is_some() { Occasion::Change } else { Occasion::FirstSight });
                    self.queue.try_send((notice.into_event(now), occasion)).map_or(last, |()| Some(reason))
                }
            };
            told.extend(reason.map(|reason| (key, reason)));
        }
        self.told = told;
        let warnings: HashSet<_> = plan.warnings.iter().cloned().collect();
        warnings.difference(&self.warnings).for_each(|warning| warn!("{warning}"));
        self.warnings = warnings;
    }
}

fn notices<'p>(plan: &'p Plan, cluster: &Cluster) -> Vec<Notice<'p>> {
    let core = |kind: &str, name: &str, namespace: Option<&str>, uid: &str| ObjectReference {
        api_version: Some("v1".into()),
        kind: Some(kind.into()),
        name: Some(name.into()),
        namespace: namespace.map(String::from),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    };
    let node_or_machine = |name: &str| {
        let machine = cluster.machines.get(name)?;
        let node = cluster.nodes.get(name).filter(|_| machine.spec.joined_at.is_some());
        Some(node.map_or_else(|| machine.object_ref(&()), |node| core("Node", name, None, &node.uid)))
    };
    let mut notices = Vec::new();
    let mut add = |about: Option<ObjectReference>, topic, reason: &str, detail: &str, is_warning| {
        notices.extend(about.map(|about| Notice {
            about,
            topic,
            reason: reason.into(),
            detail: detail.into(),
            is_warning,
        }));
    };
    // A batch is over in seconds, and an event on each of its pods would only be noise.
    for waiting in
        plan.unplaceable.iter().chain(&plan.provided_for).filter(|waiting| waiting.why.reason != WaitReason::Batching)
    {
        let pod = cluster.pods.get(&waiting.pod).zip(waiting.pod.split_once('/'));
        let about = pod.map(|(pod, (namespace, name))| core("Pod", name, Some(namespace), &pod.uid));
        add(about, "", waiting.why.reason.as_str(), &waiting.why.detail, waiting.why.reason.needs_a_person());
    }
    for keep in &plan.keep {
        add(
            node_or_machine(&keep.machine),
            "",
            keep.why.reason.as_str(),
            &format!("kept: {}", keep.why.detail),
            keep.why.reason.needs_a_person(),
        );
    }
    for remove in &plan.remove {
        let (reason, failed) = (
            format!("{:?}", remove.why.reason),
            matches!(remove.why.reason, RemovalReason::NeverJoined | RemovalReason::Unhealthy),
        );
        add(node_or_machine(&remove.machine), "", &reason, &format!("removing: {}", remove.why.detail), failed);
        // The pool outlives the machine, so this is where people look afterwards.
        let pool = cluster.machines.get(&remove.machine).and_then(|machine| cluster.pools.get(&machine.spec.pool));
        add(
            pool.map(|pool| pool.object_ref(&())),
            &remove.machine,
            &reason,
            &format!("removing {}: {}", remove.machine, remove.why.detail),
            failed,
        );
    }
    for pool in cluster.pools.values() {
        for condition in
            pool.status.iter().flat_map(|status| &status.conditions).filter(|condition| condition.status == "False")
        {
            add(
                Some(pool.object_ref(&())),
                if condition.type_ == "Ready" { "" } else { "(health)" },
                &condition.reason,
                &condition.message,
                true,
            );
        }
    }
    notices
}

impl Notice<'_> {
    fn into_event(self, now: Timestamp) -> Event {
        let name = self.about.name.as_deref().unwrap_or_default();
        if self.topic.is_empty() && self.detail.starts_with("removing") {
            info!(machine = name, reason = self.reason, "{}", self.detail);
        }
        let mark = sha256_hex(format!("{:?} {} {}", self.about.uid, self.topic, self.reason).as_bytes());
        let stem: String = name.chars().take(200).collect();
        Event {
            metadata: ObjectMeta {
                name: Some(format!("{}.{}", stem.trim_end_matches(['-', '.']), &mark[..16])),
                namespace: Some(self.about.namespace.clone().unwrap_or_else(|| "default".into())),
                ..ObjectMeta::default()
            },
            involved_object: self.about,
            reason: Some(self.reason),
            message: Some(self.detail),
            type_: Some(if self.is_warning { "Warning" } else { "Normal" }.into()),
            source: Some(EventSource { component: Some("muster".into()), host: None }),
            count: Some(1),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            ..Event::default()
        }
    }
}

async fn publish(client: Client, mut event: Event, occasion: Occasion) {
    let events = Api::<Event>::namespaced(client, event.metadata.namespace.as_deref().unwrap_or_default());
    let exists = |result: &kube::Result<Event>| matches!(result, Err(kube::Error::Api(status)) if status.code == 409);
    let mut result = events.create(&PostParams::default(), &event).await;
    if exists(&result) && occasion == Occasion::Change {
        // The reason has come back, and the newest event must be the true one.
        event.metadata.generate_name = event.metadata.name.take();
        result = events.create(&PostParams::default(), &event).await;
    }
    if let (false, Err(error)) = (exists(&result), result) {
        warn!("cannot write an event about {}: {error}", event.involved_object.name.unwrap_or_default());
    }
}
