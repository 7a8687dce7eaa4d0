//! Shows each step with its time as it happens, and keeps them for the report.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::builder::styling::AnsiColor;
use muster_model::printable;
use muster_shared::{errors::describe, values::Period};
use serde::Serialize;

use crate::commands::console::{self, Palette};

const POLL_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Step {
    OtherNode,
    Order,
    Join,
    ImagePull,
    PodNetwork,
    ClusterDns,
    ApiServer,
    Logs,
    Services,
    Drain,
    Return,
}

impl Step {
    fn title(self) -> &'static str {
        match self {
            Self::OtherNode => "Other node",
            Self::Order => "Order",
            Self::Join => "Join",
            Self::ImagePull => "Image pull",
            Self::PodNetwork => "Pod network",
            Self::ClusterDns => "Cluster DNS",
            Self::ApiServer => "API server",
            Self::Logs => "Logs",
            Self::Services => "Services",
            Self::Drain => "Drain",
            Self::Return => "Return",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Outcome {
    Progress,
    Passed,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Record {
    /// Since the first step began.
    seconds: f64,
    step: Step,
    outcome: Outcome,
    detail: String,
}

/// What one look at the cluster found.
pub enum Look<T> {
    Done(T),
    /// Shown when it changes, and given as the cause if the time runs out.
    Waiting(String),
    Failed(String),
}

pub struct Steps {
    started: Instant,
    timeout: Period,
    current: Step,
    records: Vec<Record>,
}

impl Steps {
    pub fn new(timeout: Period) -> Self {
        Self { started: Instant::now(), timeout, current: Step::OtherNode, records: Vec::new() }
    }

    pub fn start(&mut self) {
        self.started = Instant::now();
    }

    pub fn begin(&mut self, step: Step) {
        self.current = step;
    }

    pub fn passed(&mut self, detail: &str) {
        self.show(Outcome::Passed, detail);
    }

    /// An error that has been shown already is not shown again.
    pub fn failed(&mut self, error: &anyhow::Error) {
        let detail = describe(error);
        if !self.records.iter().any(|record| record.outcome == Outcome::Failed && record.detail == detail) {
            self.show(Outcome::Failed, &detail);
        }
    }

    /// Looks until the current step is done. A request that fails is repeated, since the server has been paid for.
    pub async fn wait<T>(&mut self, remedy: &str, look: impl AsyncFnMut() -> Result<Look<T>>) -> Result<T> {
        self.wait_at_most(self.timeout, remedy, look).await
    }

    pub async fn wait_at_most<T>(
        &mut self,
        limit: Period,
        remedy: &str,
        mut look: impl AsyncFnMut() -> Result<Look<T>>,
    ) -> Result<T> {
        let limit = limit.min(self.timeout);
        let mut last = String::from("the cluster does not answer");
        let poll = async {
            loop {
                let state = match look().await {
                    Ok(Look::Done(value)) => return Ok(value),
                    Ok(Look::Failed(cause)) => return Err(anyhow!(cause)),
                    Ok(Look::Waiting(state)) => state,
                    Err(error) => describe(&error),
                };
                if state != last {
                    self.show(Outcome::Progress, &state);
                    last = state;
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        let finished = tokio::time::timeout(limit.0, poll).await;
        finished.unwrap_or_else(|_| Err(anyhow!("not done after {limit} ({last}): {remedy}")))
    }

    fn show(&mut self, outcome: Outcome, detail: &str) {
        let seconds = (self.started.elapsed().as_secs_f64() * 10.0).round() / 10.0;
        let (colour, word) = match outcome {
            Outcome::Progress => (None, "      "),
            Outcome::Passed => (Some(AnsiColor::Green), "ok    "),
            Outcome::Failed => (Some(AnsiColor::Red), "failed"),
        };
        let word = Palette::of_stdout().paint(colour, word);
        // A terminal that has gone must not keep the server from being returned.
        let _ = console::print(&format!("{seconds:6.1}s  {word}  {}: {}", self.current.title(), printable(detail)));
        self.records.push(Record { seconds, step: self.current, outcome, detail: detail.into() });
    }

    pub fn into_records(self) -> Vec<Record> {
        self.records
    }
}
