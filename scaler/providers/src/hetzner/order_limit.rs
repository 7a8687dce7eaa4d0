//! How many orders may be in flight. The number grows while Hetzner answers well, and falls at once when it does not.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_shared::values::Period;

const AT_FIRST: usize = 10;
/// So the answers to the first ten let a burst of a hundred go in its second round.
const MORE_FOR_EACH_ANSWER: usize = 9;
const MOST: usize = 100;
/// A request that takes so long is slow, and an answer that is so old says nothing of the present.
pub const SLOW: Period = Period::seconds(5);
const NO_GROWTH_AFTER_TROUBLE: Period = Period::minutes(1);

#[derive(Clone, Debug, Default)]
pub struct OrderLimit {
    /// By Machine name: the orders that are in flight.
    sent_at: BTreeMap<String, Timestamp>,
    /// In a row, and when the last came.
    good_answers: Option<(usize, Timestamp)>,
    troubled_at: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OrderAnswer {
    Created,
    /// Hetzner is well, but the next type may be sold out too.
    SoldOut,
    /// A failure, or any answer while the project's requests are running out.
    Trouble,
}

impl OrderLimit {
    pub fn most(&self, now: Timestamp) -> usize {
        if self.sent_at.values().any(|sent| SLOW.after(*sent) <= now) {
            return AT_FIRST;
        }
        (AT_FIRST + MORE_FOR_EACH_ANSWER * self.recent_good_answers(now)).min(MOST)
    }

    fn recent_good_answers(&self, now: Timestamp) -> usize {
        self.good_answers.filter(|(_, last)| now < SLOW.after(*last)).map_or(0, |(count, _)| count)
    }

    pub fn note_order(&mut self, machine: &str, now: Timestamp) {
        self.sent_at.insert(machine.into(), now);
    }

    pub fn note_answer(&mut self, machine: &str, answer: OrderAnswer, now: Timestamp) {
        let was_slow = self.sent_at.remove(machine).is_none_or(|sent| SLOW.after(sent) <= now);
        if was_slow || answer == OrderAnswer::Trouble {
            self.note_trouble(now);
        }
        let is_troubled = self.troubled_at.is_some_and(|at| now < NO_GROWTH_AFTER_TROUBLE.after(at));
        let is_good = answer == OrderAnswer::Created && !is_troubled;
        self.good_answers = is_good.then(|| (self.recent_good_answers(now) + 1, now));
    }

    /// Any request, not only an order, has failed or was slow.
    pub fn note_trouble(&mut self, now: Timestamp) {
        self.troubled_at = Some(now);
        self.good_answers = None;
    }
}

#[cfg(test)]
mod tests {
    use super::{OrderAnswer::*, *};

    fn at(second: u64) -> Timestamp {
        Period::seconds(second).after(Timestamp::UNIX_EPOCH)
    }

    /// Each order is sent at its first second, and answered at its other.
    fn after(orders: &[(u64, u64, OrderAnswer)]) -> OrderLimit {
        let mut limit = OrderLimit::default();
        for &(sent, answered, answer) in orders {
            limit.note_order("machine", at(sent));
            limit.note_answer("machine", answer, at(answered));
        }
        limit
    }

    #[test]
    fn only_recent_quick_answers_in_a_row_raise_it() {
        let good = (0, 1, Created);
        for (orders, now, most) in [
            (vec![], 0, 10),
            (vec![good; 2], 1, 28),
            (vec![good; 50], 1, 100),
            (vec![good; 50], 6, 10),
            (vec![good, good, (1, 2, SoldOut)], 2, 10),
            (vec![good, good, (1, 2, SoldOut), (2, 3, Created)], 3, 19),
            (vec![good, good, (1, 2, Trouble), (2, 3, Created)], 3, 10),
            (vec![(0, 5, Created), (5, 6, Created)], 6, 10),
            (vec![(0, 1, Trouble), (60, 61, Created)], 61, 19),
        ] {
            assert_eq!(after(&orders).most(at(now)), most, "{} orders, at {now}", orders.len());
        }
    }

    #[test]
    fn one_order_that_hangs_lowers_it_before_its_answer() {
        let mut limit = after(&[(3, 4, Created); 10]);
        limit.note_order("hanging", at(0));
        assert_eq!([4, 5].map(|now| limit.most(at(now))), [100, 10]);
    }
}
