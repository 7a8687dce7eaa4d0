use std::{fmt, str::FromStr};

use super::{BadValue, scalar, scale_decimal};

/// A Kubernetes resource quantity that is not negative, such as `250m` or `4Gi`, exact to a thousandth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity {
    millis: u128,
}

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i32); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

impl Quantity {
    pub const fn from_millis(millis: u64) -> Self {
        Self { millis: millis as u128 }
    }

    pub const fn from_units(units: u64) -> Self {
        Self { millis: units as u128 * 1000 }
    }

    /// Thousandths, as the scheduler counts CPU.
    pub fn millis(self) -> u64 {
        self.millis.try_into().unwrap_or(u64::MAX)
    }

    /// Whole units rounded up, as the scheduler counts everything else.
    pub fn units(self) -> u64 {
        self.millis.div_ceil(1000).try_into().unwrap_or(u64::MAX)
    }
}

fn parse_millis(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    if let Some(power) = BINARY.iter().position(|unit| *unit == suffix) {
        return scale_decimal(digits, 3, 1024 << (10 * power));
    }
    let exponent = match DECIMAL.iter().find(|(unit, _)| *unit == suffix) {
        Some((_, exponent)) => *exponent,
        None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    scale_decimal(digits, exponent.checked_add(3)?, 1)
}

impl FromStr for Quantity {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let millis = parse_millis(text.trim());
        millis.map(|millis| Self { millis }).ok_or_else(|| BadValue::new(text, "a quantity such as 2, 250m or 4Gi"))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.millis.is_multiple_of(1000) {
            return write!(f, "{}m", self.millis);
        }
        let mut number = self.millis / 1000;
        let mut suffix = "";
        for unit in BINARY {
            if number == 0 || !number.is_multiple_of(1024) {
                break;
            }
            number /= 1024;
            suffix = unit;
        }
        write!(f, "{number}{suffix}")
    }
}

impl serde::Serialize for Quantity {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

scalar!(Quantity, {
    "x-kubernetes-int-or-string": true, "pattern": r"^[0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?$", "minimum": 0
});

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn every_suffix_is_exact() {
        for (text, millis) in [("0.1", 100), ("250m", 250), ("2", 2000), (".5", 500), ("1500u", 2), ("1e-1", 100)] {
            assert_eq!(quantity(text).millis(), millis, "{text}");
        }
        for (text, units) in [("1.5Gi", 3 << 29), ("129M", 129_000_000), ("12e3", 12_000), ("1E", 10u64.pow(18))] {
            assert_eq!(quantity(text).units(), units, "{text}");
        }
    }

    #[test]
    fn prints_in_the_largest_exact_unit() {
        assert_eq!(["4096Mi", "0.25", "1500Ki", "0"].map(|t| quantity(t).to_string()), ["4Gi", "250m", "1500Ki", "0"]);
    }

    #[test]
    fn nonsense_is_refused_without_a_panic() {
        for text in ["", "Gi", "4GB", "4gi", "-1", "1.2.3", "1e", "1e2147483647", "é", &"9".repeat(60)] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
