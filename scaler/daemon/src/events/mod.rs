//! Shows the plan's reasons as events: when an object's reason changes, and again before that event expires.

mod reasons;

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, OnceLock},
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{
    Client,
    runtime::events::{Recorder, Reporter},
};
use muster_model::{Cluster, Plan, Remove};
use muster_shared::{errors::describe, resources::RemovalReason, values::Period};
use tokio::{sync::mpsc, task::JoinSet};
use tracing::{info, warn};

use self::reasons::{Reason, Subject};

/// How long the API server keeps an event by default.
const EXPIRY: Period = Period::minutes(60);
const REFRESH: Period = Period::minutes(30);
const RETRY: Period = Period::minutes(1);
/// Events wait here, so that a thousand of them hold up no purchase. What does not fit is offered again.
const QUEUE: usize = 1024;
const QUEUE_DRAINS: Period = Period::seconds(5);
const AT_ONCE: usize = 2;

/// Set when the write has ended: how long after it the next one is due.
type Pause = Arc<OnceLock<Period>>;

pub struct Events {
    queue: mpsc::Sender<(Reason, Pause)>,
    last: HashMap<Subject, LastEvent>,
    warnings: BTreeSet<String>,
    /// Those that have been logged.
    removals: BTreeSet<(String, RemovalReason)>,
    /// Dropped with the lead, which ends the writing.
    _writer: JoinSet<()>,
}

struct LastEvent {
    reason: String,
    queued_at: Timestamp,
    pause: Pause,
}

impl LastEvent {
    fn due(&self, now: Timestamp) -> Timestamp {
        match self.pause.get() {
            Some(pause) => pause.after(self.queued_at),
            None => RETRY.after(now),
        }
    }
}

impl Events {
    pub fn start(client: Client) -> Self {
        let (queue, waiting) = mpsc::channel(QUEUE);
        let mut writer = JoinSet::new();
        writer.spawn(write_all(client, waiting));
        Self { queue, last: HashMap::new(), warnings: BTreeSet::new(), removals: BTreeSet::new(), _writer: writer }
    }

    /// Returns when to call it again, even if the plan stays the same.
    pub fn record(&mut self, plan: &Plan, cluster: &Cluster, now: Timestamp) -> Option<Timestamp> {
        let warnings: BTreeSet<_> = plan.warnings.iter().cloned().collect();
        warnings.difference(&self.warnings).for_each(|warning| warn!("{warning}"));
        self.warnings = warnings;
        let key = |remove: &Remove| (remove.machine.clone(), remove.why.reason);
        for Remove { machine, why, .. } in plan.remove.iter().filter(|remove| !self.removals.contains(&key(remove))) {
            info!(machine, reason = ?why.reason, "removing: {}", why.detail);
        }
        self.removals = plan.remove.iter().map(key).collect();

        // A reason may be missing from a plan or two, as during a batch, and is no news when it returns.
        self.last.retain(|_, last| now < EXPIRY.after(last.queued_at));
        let dues = reasons::of(plan, cluster).map(|reason| self.write_if_due(reason, now));
        dues.min()
    }

    /// Returns when it is next due.
    fn write_if_due(&mut self, reason: Reason, now: Timestamp) -> Timestamp {
        let subject = reason.subject();
        let last = self.last.get(&subject).filter(|last| last.reason == reason.event.reason);
        if let Some(last) = last
            && now < last.due(now)
        {
            return last.due(now);
        }
        let Ok(place) = self.queue.try_reserve() else { return QUEUE_DRAINS.after(now) };
        let pause = Pause::default();
        let queued = LastEvent { reason: reason.event.reason.clone(), queued_at: now, pause: pause.clone() };
        place.send((reason, pause));
        self.last.insert(subject, queued);
        RETRY.after(now)
    }
}

async fn write_all(client: Client, mut waiting: mpsc::Receiver<(Reason, Pause)>) {
    let waiting = stream::poll_fn(move |context| waiting.poll_recv(context));
    let mut results = waiting.map(|(reason, pause)| write(client.clone(), reason, pause)).buffer_unordered(AT_ONCE);
    let mut is_failing = false;
    while let Some(result) = results.next().await {
        // A missing right would otherwise be logged for every waiting pod, every minute.
        if let Err(error) = &result
            && !is_failing
        {
            warn!("{error}");
        }
        is_failing = result.is_err();
    }
}

async fn write(client: Client, reason: Reason, pause: Pause) -> Result<(), String> {
    // A Recorder that remembered the event would keep its old note, and fail to patch one that is gone.
    let recorder = Recorder::new(client, Reporter { controller: "muster".into(), instance: None });
    let result = recorder.publish(&reason.event, &reason.regarding).await;
    let is_final = match &result {
        Ok(()) => true,
        Err(kube::Error::Api(status)) => status.code == 422,
        Err(_) => false,
    };
    pause.get_or_init(|| if is_final { REFRESH } else { RETRY });
    result.map_err(|error| {
        let name = reason.regarding.name.unwrap_or_default();
        let error = describe(&error.into());
        format!("cannot write an event about {name}: {error}; check the API server, and Muster's RBAC")
    })
}

#[cfg(test)]
mod tests;
