//! Which servers are on a stored page, and what they add to this month's bill.

use std::{collections::HashMap, ops::Range};

use jiff::Timestamp;
use muster_model::{ServerRecord, month_of};
use muster_shared::values::Money;

/// By id. A server that was handed back can return, and then its latest record covers its whole life.
#[derive(Default)]
pub struct Gone(HashMap<i64, LastRecord>);

struct LastRecord {
    ended: Option<Timestamp>,
    month: Range<Timestamp>,
    billed: Money,
}

impl Gone {
    pub fn insert(&mut self, server: &ServerRecord, now: Timestamp) {
        if !self.contains(server) {
            let (ended, month) = (server.end.as_ref().map(|end| end.at), month_of(now));
            self.0.insert(server.id, LastRecord { ended, billed: server.billed(month.clone()), month });
        }
    }

    pub fn contains(&self, server: &ServerRecord) -> bool {
        self.0.get(&server.id).is_some_and(|last| server.adopted <= last.ended)
    }

    /// Forgets those that have returned, and those of earlier months whose Machine is gone.
    pub fn tidy(&mut self, with_machine: &[ServerRecord], now: Timestamp) {
        let adopted: HashMap<_, _> = with_machine.iter().map(|server| (server.id, server.adopted)).collect();
        let month_began = month_of(now).start;
        self.0.retain(|id, last| match adopted.get(id) {
            Some(adopted) => *adopted <= last.ended,
            None => last.ended >= Some(month_began),
        });
    }

    pub fn billed_this_month(&self, now: Timestamp) -> Money {
        self.0.values().filter(|last| last.month.contains(&now)).map(|last| last.billed).sum()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(hour: u8) -> Timestamp {
        format!("2027-01-01T{hour:02}:30:00Z").parse().unwrap()
    }

    /// It costs a cent an hour from midnight.
    fn server(adopted: Option<u8>, ended: Option<u8>) -> ServerRecord {
        let end = ended.map(|hour| json!({"at": at(hour), "reason": "Idle", "detail": ""}));
        serde_json::from_value(json!({
            "id": 1, "name": "a", "pool": "a", "serverType": "cx23", "location": "fsn1", "created": month_of(at(0)).start,
            "price": {"hourly": 0.01, "monthly": 6}, "adopted": adopted.map(at), "end": end,
        }))
        .unwrap()
    }

    #[test]
    fn a_server_that_was_handed_back_and_returned_is_billed_once_for_its_whole_life() {
        let (handed_back, returned, deleted) = (server(None, Some(2)), server(Some(4), None), server(Some(4), Some(9)));
        let mut gone = Gone::default();
        gone.insert(&handed_back, at(2));
        assert!(gone.contains(&server(None, None)) && !gone.contains(&returned));
        gone.tidy(&[], at(3));
        assert_eq!(gone.billed_this_month(at(3)), Money::cents(3));
        gone.tidy(&[returned], at(5));
        assert_eq!(gone.billed_this_month(at(5)), Money::ZERO);

        for records in [[&handed_back, &deleted], [&deleted, &handed_back]] {
            let mut gone = Gone::default();
            records.iter().for_each(|record| gone.insert(record, at(10)));
            assert_eq!(gone.billed_this_month(at(10)), Money::cents(10));
            assert_eq!(gone.billed_this_month(month_of(at(0)).end), Money::ZERO);
        }
    }
}
