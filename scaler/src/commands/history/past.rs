//! All that is on record: the History objects, and the Machines for the servers that still exist.

use std::{collections::BTreeMap, str::FromStr};

use anyhow::{Context, Result};
use jiff::{Span, SpanRelativeTo, Timestamp, civil::Date, tz::TimeZone};
use kube::{Api, Client};
use muster_daemon::{
    history::{KEPT_FOR, Page, read_each},
    report,
};
use muster_model::{ServerRecord, Usage};
use muster_shared::{
    errors::describe,
    resources::{Machine, ScalerReport},
    values::Period,
};

use crate::commands::console;

#[derive(Default)]
pub struct Past {
    /// Each once, the oldest first.
    pub servers: Vec<ServerRecord>,
    pub usage: BTreeMap<Date, Usage>,
    /// Up to when `usage` goes.
    pub usage_until: Option<Timestamp>,
    /// Empty if no scaler has said.
    pub currency: String,
}

impl Past {
    /// The Machines are read first. A server is put on a page before its Machine is deleted, so none is missed.
    pub async fn read(client: &Client, machines: impl Iterator<Item = &Machine>) -> Result<Self> {
        let mut past = Self::default();
        let mut by_id: BTreeMap<_, _> = machines.filter_map(ServerRecord::of).map(|it| (it.id, it)).collect();
        let take = |_, page: Result<Page>| match page {
            Ok(Page { day, servers, usage, until }) => {
                for server in servers {
                    // A server whose labels were restored has a new Machine, and is still billed.
                    let has_returned = |known: &ServerRecord| known.adopted > server.end.as_ref().map(|end| end.at);
                    if !by_id.get(&server.id).is_some_and(has_returned) {
                        by_id.insert(server.id, server);
                    }
                }
                past.usage.entry(day).or_default().add(&usage, 1.0);
                past.usage_until = past.usage_until.max(Some(until));
            }
            Err(error) => console::warn(&describe(&error)),
        };
        let advice = "cannot read the history: check that Muster's CRDs are applied, and that you have the ClusterRole muster:viewer";
        read_each(client, take).await.context(advice)?;
        past.servers = by_id.into_values().collect();
        past.servers.sort_by_key(|server| server.created);
        if let Ok(report) = Api::<ScalerReport>::all(client.clone()).get(report::OF_SCALER).await {
            past.currency = report.spec.provider["catalog"]["pricing"]["currency"].as_str().unwrap_or_default().into();
        }
        Ok(past)
    }
}

/// Where a report begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Since {
    Ago(Period),
    Time(Timestamp),
}

impl Since {
    /// No earlier than the history is whole.
    pub fn start(self, now: Timestamp) -> Timestamp {
        let asked = match self {
            Self::Ago(period) => period.before(now),
            Self::Time(time) => time.min(now),
        };
        if asked < KEPT_FOR.before(now) {
            console::warn("only 35 days are kept, so no more are shown");
        }
        asked.max(KEPT_FOR.before(now))
    }
}

impl FromStr for Since {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let time = || text.parse().ok().or_else(|| TimeZone::UTC.to_timestamp(text.parse().ok()?).ok());
        let ago = || {
            let span: Span = text.to_lowercase().parse().ok()?;
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        };
        let since = time().map(Self::Time).or_else(|| ago().map(|duration| Self::Ago(Period(duration))));
        since.ok_or("write a length such as 12h, 7d or 2w, or a day such as 2027-01-31")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_is_a_length_a_day_or_a_time() {
        let now: Timestamp = "2027-02-01T12:00:00Z".parse().unwrap();
        for (text, start) in [
            ("7d", "01-25T12:00"),
            ("7D", "01-25T12:00"),
            ("1d12h", "01-31T00:00"),
            ("2w", "01-18T12:00"),
            ("90m", "02-01T10:30"),
            ("2027-01-31", "01-31T00:00"),
            ("2027-01-31T10:00:00+01:00", "01-31T09:00"),
            ("2099-01-01", "02-01T12:00"),
            ("9999d", "12-28T12:00"),
        ] {
            assert_eq!(text.parse::<Since>().unwrap().start(now).strftime("%m-%dT%H:%M").to_string(), start, "{text}");
        }
        for text in ["", "7", "-7d", "1mo", "yesterday", "99999999999999d"] {
            assert!(text.parse::<Since>().is_err(), "{text}");
        }
    }
}
