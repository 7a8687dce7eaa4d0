//! Single values. None may panic, and what is read must be written in a way that reads the same.

use std::{fmt::Debug, panic::RefUnwindSafe, panic::catch_unwind, str::FromStr};

use fastrand::Rng;
use jiff::Timestamp;
use muster_model::{Calendar, Requirement, Selector};
use muster_shared::{
    kubelet,
    resources::{Capacity, NodePoolSpec},
    ticket::Ticket,
    values::{Count, Money, Period, Quantity, Share},
};
use secrecy::ExposeSecret;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{from_value, json};

use crate::{mutation::mutate, seeds};

const FOR_EACH_SEED: usize = 20;

fn fuzz(examples: &[&str], check: impl Fn(&str) + RefUnwindSafe) {
    for seed in seeds() {
        let mut random = Rng::with_seed(seed);
        for _ in 0..FOR_EACH_SEED {
            let text = mutate(random.choice(examples).unwrap(), &mut random);
            assert!(catch_unwind(|| check(&text)).is_ok(), "seed {seed}: {text:?}");
        }
    }
}

fn survives_storing<T: FromStr + Serialize + DeserializeOwned + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(from_value::<T>(json!(value)).unwrap(), value);
    }
}

#[test]
fn quantities() {
    fuzz(&["250m", "1.5Gi", "12e3", "0.1", "4G", "100n", "7Ei"], survives_storing::<Quantity>);
}

#[test]
fn periods() {
    fuzz(&["10m", "1h30m", "720h", "1.5s", "2d", "PT5M"], |text| {
        survives_storing::<Period>(text);
        if let Ok(period) = text.parse::<Period>() {
            assert!(period.before(Timestamp::UNIX_EPOCH) <= period.after(Timestamp::UNIX_EPOCH));
        }
    });
}

#[test]
fn counts_shares_and_money() {
    fuzz(&["3", "10%", "49.99", "0.0096"], |text| {
        survives_storing::<Count>(text);
        survives_storing::<Share>(text);
        // The most that the schemas allow.
        if text.parse::<Money>().is_ok_and(|amount| amount.as_f64() <= 1e9) {
            survives_storing::<Money>(text);
        }
    });
}

#[test]
fn tickets() {
    let good = format!("K10{}::abc123.0123456789abcdef", "ab".repeat(32));
    assert!(good.parse::<Ticket>().is_ok());
    fuzz(&[&good], |text| match text.parse::<Ticket>() {
        Ok(ticket) => assert_eq!(ticket.text().expose_secret().parse::<Ticket>().unwrap().id(), ticket.id()),
        Err(error) => assert!(!error.to_string().contains("0123456789abcdef")),
    });
}

#[test]
fn selectors() {
    fuzz(&["size Gt 4 8", "zone In a b a", "zone NotIn a b", "gpu Exists 1", "size Lt -1 -2"], |text| {
        let [key, operator, values @ .., own] = &text.split(' ').map(String::from).collect::<Vec<_>>()[..] else {
            return;
        };
        let selector = Selector(vec![Requirement::new(key, operator, Some(&values.to_vec()))]);
        // The indexes of budgets and of nodes rest on this.
        if selector.matches(&[(key.clone(), own.clone())].into()) {
            assert!(selector.required_labels().all(|label| label == (key, own)));
        }
    });
}

#[test]
fn schedules() {
    fuzz(&["0 7 * * 1-5|11h|Europe/Berlin", "*/15 2,3 29 2 SUN|10m|America/St_Johns"], |text| {
        let [start, duration, zone] = text.split('|').collect::<Vec<_>>()[..] else { return };
        let schedule = json!({"name": "a", "start": start, "duration": duration, "timeZone": zone, "min": 1});
        let Ok(spec) = from_value::<NodePoolSpec>(json!({"schedules": [schedule]})) else { return };
        let now = "2027-03-28T00:59:00Z".parse().unwrap();
        assert!(Calendar::of(&spec, now, Period::minutes(15)).deadline.is_none_or(|deadline| deadline > now));
    });
}

#[test]
fn kubelet_arguments() {
    let capacity: Capacity =
        from_value(json!({"cpu": 2, "memory": "4Gi", "ephemeralStorage": "40G", "pods": 110})).unwrap();
    let examples = [
        "kube-reserved=cpu=100m,memory=1Gi",
        "--eviction-hard=memory.available<5%,nodefs.available<1Gi",
        "max-pods=250",
    ];
    fuzz(&examples, |text| {
        let Ok(profile) = from_value(json!({"k3sConfig": {"kubelet-arg": [text]}})) else { return };
        if let Ok(kept) = kubelet::reservations(Default::default(), &profile, &capacity) {
            assert!(kept.shortfall(&capacity).is_some() || kept.memory <= capacity.memory);
        }
    });
}
