//! What a node's kubelet keeps from pods. The agent and the planner must agree on it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    resources::{Capacity, NodeProfileSpec, Reserved},
    values::{BadValue, Quantity},
};

/// The only threshold of k3s's that takes room from pods. Any `eviction-hard` replaces it.
const DEFAULT_EVICTION: &str = "nodefs.available<5%";

/// The difference between a Node's capacity and what it offers to pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reservations {
    pub cpu: Quantity,
    pub memory: Quantity,
    pub ephemeral_storage: Quantity,
    /// Absent where the profile leaves it alone.
    pub max_pods: Option<u32>,
}

/// An argument on which the kubelet would exit.
#[derive(Debug, thiserror::Error, PartialEq)]
#[error("in kubelet-arg {flag}, {cause}")]
pub struct BadArgument {
    flag: &'static str,
    cause: BadValue,
}

/// `kube-reserved`, `system-reserved` and `eviction-hard` together. A threshold may be a share of `capacity`.
pub fn reservations(
    reserved: Reserved,
    profile: &NodeProfileSpec,
    capacity: &Capacity,
) -> Result<Reservations, BadArgument> {
    let flags = Flags::of(profile);
    let kube = flags.amounts("kube-reserved")?;
    let mut system = flags.amounts("system-reserved")?;
    // The agent passes these two after the profile's arguments, so they win.
    system.insert("cpu", reserved.cpu);
    system.insert("memory", reserved.memory);
    let both = |resource| [&kube, &system].map(|amounts| amounts.get(resource).copied().unwrap_or_default());

    let [kube_cpu, system_cpu] = both("cpu");
    let cpu = match flags.reserved_cpus()? {
        Some(cores) => Quantity::from_units(cores),
        None => Quantity::from_millis(kube_cpu.millis().saturating_add(system_cpu.millis())),
    };
    let bytes = |resource, signal, total| {
        let [kube, system] = both(resource);
        let threshold = flags.threshold(signal, total)?;
        Ok(Quantity::from_units(kube.units().saturating_add(system.units()).saturating_add(threshold)))
    };
    Ok(Reservations {
        cpu,
        memory: bytes("memory", "memory.available", capacity.memory)?,
        ephemeral_storage: bytes("ephemeral-storage", "nodefs.available", capacity.ephemeral_storage)?,
        max_pods: flags.max_pods()?,
    })
}

impl Reservations {
    /// Says what would leave pods nothing. An amount of zero in `capacity` is not known.
    pub fn shortfall(&self, capacity: &Capacity) -> Option<String> {
        let is_used_up = |total: Quantity, kept: Quantity| total != Quantity::default() && kept >= total;
        if is_used_up(capacity.cpu, self.cpu) {
            return Some(format!("it has {} CPU, and {} is reserved", capacity.cpu, self.cpu));
        }
        let mebibytes = |bytes: Quantity| bytes.units() >> 20;
        for (name, total, kept) in
            [("memory", capacity.memory, self.memory), ("disk", capacity.ephemeral_storage, self.ephemeral_storage)]
        {
            if is_used_up(total, kept) {
                return Some(format!("it has {}Mi of {name}, and {}Mi is reserved", mebibytes(total), mebibytes(kept)));
            }
        }
        None
    }
}

/// The values of each of the kubelet's flags, in the order in which k3s passes them.
struct Flags<'a>(BTreeMap<String, Vec<&'a str>>);

impl<'a> Flags<'a> {
    fn of(profile: &'a NodeProfileSpec) -> Self {
        let mut arguments = Vec::new();
        for key in ["kubelet-arg", "kubelet-arg+"] {
            match profile.k3s_config.get(key) {
                Some(Value::String(one)) => arguments.push(one.as_str()),
                Some(Value::Array(list)) => arguments.extend(list.iter().filter_map(Value::as_str)),
                _ => {}
            }
        }
        let mut flags = BTreeMap::<_, Vec<_>>::new();
        for argument in arguments {
            let (name, value) = argument.split_once('=').unwrap_or((argument, "true"));
            // k3s puts the value of `flag-=` before the others, and that of `flag+=` after them.
            let values = flags.entry(name.trim_matches(['-', '+']).replace('_', "-")).or_default();
            if name.ends_with('-') {
                values.insert(0, value);
            } else {
                values.push(value);
            }
        }
        Self(flags)
    }

    fn last(&self, flag: &str) -> Option<&'a str> {
        self.0.get(flag)?.last().copied()
    }

    /// The kubelet merges the repeats of a flag that holds pairs, and the last value of each key wins.
    fn pairs(&self, flag: &'static str, separator: char) -> Result<BTreeMap<&'a str, &'a str>, BadArgument> {
        let default = [DEFAULT_EVICTION];
        let values = match self.0.get(flag) {
            Some(values) => values.as_slice(),
            None if flag == "eviction-hard" => &default,
            None => &[],
        };
        let mut pairs = BTreeMap::new();
        for pair in values.iter().flat_map(|value| value.split(',')).filter(|pair| !pair.is_empty()) {
            let Some((key, value)) = pair.split_once(separator) else {
                let expected = if separator == '<' { "like memory.available<100Mi" } else { "like memory=1Gi" };
                return Err(bad(flag, pair, expected));
            };
            pairs.insert(key.trim(), value.trim());
        }
        Ok(pairs)
    }

    fn amounts(&self, flag: &'static str) -> Result<BTreeMap<&'a str, Quantity>, BadArgument> {
        let mut amounts = BTreeMap::new();
        for (resource, amount) in self.pairs(flag, '=')? {
            if !["cpu", "memory", "ephemeral-storage", "pid"].contains(&resource) {
                return Err(bad(flag, resource, "one of cpu, memory, ephemeral-storage and pid"));
            }
            amounts.insert(resource, amount.parse().map_err(|cause| BadArgument { flag, cause })?);
        }
        Ok(amounts)
    }

    /// In bytes.
    fn threshold(&self, signal: &str, total: Quantity) -> Result<u64, BadArgument> {
        let flag = "eviction-hard";
        // 100% is how a signal is turned off.
        let Some(text) = self.pairs(flag, '<')?.remove(signal).filter(|text| *text != "100%") else { return Ok(0) };
        let Some(number) = text.strip_suffix('%') else {
            return text.parse().map(Quantity::units).map_err(|cause| BadArgument { flag, cause });
        };
        match number.parse::<f64>() {
            Ok(percent) if (0.0..=100.0).contains(&percent) => Ok((total.units() as f64 * percent / 100.0) as u64),
            _ => Err(bad(flag, text, "a share from 0% to 100%")),
        }
    }

    /// How many cores a list such as `0-1,4` names. They take the place of every other reservation of CPU.
    fn reserved_cpus(&self) -> Result<Option<u64>, BadArgument> {
        let flag = "reserved-cpus";
        let Some(list) = self.last(flag).filter(|list| !list.is_empty()) else { return Ok(None) };
        let mut cores = std::collections::BTreeSet::new();
        for range in list.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.parse::<u16>(), last.parse::<u16>()) {
                (Ok(first), Ok(last)) if first <= last => cores.extend(first..=last),
                _ => return Err(bad(flag, list, "a list of cores such as 0-1,4")),
            }
        }
        Ok(Some(cores.len() as u64))
    }

    fn max_pods(&self) -> Result<Option<u32>, BadArgument> {
        let flag = "max-pods";
        self.last(flag).map(|text| text.parse().map_err(|_| bad(flag, text, "a whole number"))).transpose()
    }
}

fn bad(flag: &'static str, text: &str, expected: &'static str) -> BadArgument {
    BadArgument { flag, cause: BadValue::new(text, expected) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn machine() -> Capacity {
        serde_json::from_value(json!({"cpu": 4, "memory": "4000Mi", "ephemeralStorage": "100Gi"})).unwrap()
    }

    fn with(config: Value) -> Result<Reservations, BadArgument> {
        let profile = serde_json::from_value(json!({"k3sConfig": config})).unwrap();
        reservations(Reserved::default(), &profile, &machine())
    }

    fn kept(config: Value) -> String {
        let kept = with(config).unwrap();
        format!("{} {} {} {:?}", kept.cpu, kept.memory, kept.ephemeral_storage, kept.max_pods)
    }

    #[test]
    fn reservations_and_thresholds_add_up() {
        assert_eq!(kept(json!({})), "100m 256Mi 5Gi None");
        let arguments = [
            "kube-reserved=cpu=50m,memory=300Mi,ephemeral-storage=1Gi,pid=1000",
            "eviction-hard=memory.available<10%,nodefs.available<2Gi,imagefs.available<15%",
            "max-pods=50",
        ];
        assert_eq!(kept(json!({"kubelet-arg": arguments})), "150m 956Mi 3Gi Some(50)");
        assert_eq!(kept(json!({"kubelet-arg": ["kube-reserved=cpu=1", "reserved-cpus=0-1,1,3"]})), "3 256Mi 5Gi None");
    }

    #[test]
    fn any_threshold_replaces_those_of_k3s() {
        assert_eq!(kept(json!({"kubelet-arg": "eviction-hard=memory.available<44Mi"})), "100m 300Mi 0 None");
        assert_eq!(kept(json!({"kubelet-arg": "eviction-hard=nodefs.available<100%"})), "100m 256Mi 0 None");
    }

    #[test]
    fn the_last_value_of_each_resource_wins_however_it_is_written() {
        let config = json!({
            "kubelet-arg+": ["--kube-reserved=cpu=400m", "--max_pods=200", "kube-reserved-=memory=9Gi"],
            "kubelet-arg": ["max-pods=50", "kube-reserved=cpu=1, memory=256Mi"],
        });
        assert_eq!(kept(config), "500m 512Mi 5Gi Some(200)");
    }

    #[test]
    fn the_pools_reservation_overrules_system_reserved_but_for_the_disk() {
        let config = json!({"kubelet-arg+": "system-reserved=cpu=2,memory=2Gi,ephemeral-storage=1Gi"});
        assert_eq!(kept(config), "100m 256Mi 6Gi None");
    }

    #[test]
    fn what_the_kubelet_would_exit_on_is_named() {
        for (argument, cause) in [
            ("kube-reserved=memory=1GB", "kube-reserved, \"1GB\" is not a quantity"),
            ("system-reserved=disk=1Gi", "\"disk\" is not one of"),
            ("kube-reserved", "like memory=1Gi"),
            ("eviction-hard=memory.available=1Gi", "like memory.available<100Mi"),
            ("eviction-hard=memory.available<NaN%", "a share"),
            ("reserved-cpus=3-1", "a list of cores"),
            ("max-pods=many", "a whole number"),
        ] {
            let message = with(json!({"kubelet-arg": argument})).unwrap_err().to_string();
            assert!(message.contains(cause), "{argument}: {message}");
        }
    }

    #[test]
    fn a_machine_must_have_something_left_of_all_that_is_known() {
        let shortfall = |argument, capacity| with(json!({"kubelet-arg": argument})).unwrap().shortfall(&capacity);
        assert_eq!(shortfall("kube-reserved=cpu=3899m", machine()), None);
        assert_eq!(shortfall("kube-reserved=cpu=3900m", machine()).unwrap(), "it has 4 CPU, and 4 is reserved");
        let memory = shortfall("kube-reserved=memory=4Gi", machine());
        assert_eq!(memory.unwrap(), "it has 4000Mi of memory, and 4352Mi is reserved");
        assert!(shortfall("kube-reserved=ephemeral-storage=1Ti", machine()).unwrap().contains("of disk"));
        assert_eq!(shortfall("kube-reserved=ephemeral-storage=1Ti", Capacity::default()), None);
    }
}
