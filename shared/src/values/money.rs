use std::{fmt, iter::Sum, ops, str::FromStr};

use super::{BadValue, scalar, scale_decimal};

/// A net amount in the Hetzner account's currency, exact to a millionth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Money(u64);

const UNIT: u64 = 1_000_000;

impl Money {
    pub const ZERO: Self = Self(0);

    pub const fn cents(cents: u64) -> Self {
        Self(cents.saturating_mul(UNIT / 100))
    }

    /// For ratios and for JSON. Sums and limits stay exact.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / UNIT as f64
    }

    pub fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count))
    }

    /// For shares and estimates, rounded to a hundredth of a cent.
    pub fn scaled(self, factor: f64) -> Self {
        Self(((self.0 as f64 * factor / 100.0).round() as u64).saturating_mul(100))
    }

    pub fn percent(self, percent: u64) -> Self {
        Self(self.0.saturating_mul(percent) / 100)
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl ops::Add for Money {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::AddAssign for Money {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, ops::Add::add)
    }
}

impl FromStr for Money {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let millionths = scale_decimal(text, 0, UNIT.into()).and_then(|amount| amount.try_into().ok());
        millionths.map(Self).ok_or_else(|| BadValue::new(text, "an amount without a currency, such as 150 or 49.90"))
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2}", self.as_f64())
    }
}

impl serde::Serialize for Money {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.as_f64())
    }
}

// A structural schema cannot say "number or string", and int-or-string would refuse 49.90.
scalar!(Money, {
    "x-kubernetes-preserve-unknown-fields": true, "pattern": r"^[0-9]{1,9}(\.[0-9]{1,10})?$", "minimum": 0, "maximum": 1e9
});

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn prices_add_up_exactly() {
        let total: Money =
            [json!("8.4900000000"), json!(0.5), json!(1)].map(|v| from_value(v).unwrap()).into_iter().sum();
        assert_eq!(total, Money::cents(999));
        assert_eq!(serde_json::to_string(&total).unwrap(), "9.99");
    }

    #[test]
    fn the_smallest_amount_is_read_as_it_is_stored() {
        assert_eq!(from_value::<Money>(json!(Money(1))).unwrap(), Money(1));
    }

    #[test]
    fn other_spellings_are_refused() {
        for text in ["", ".", "-1", "1,50", "150 EUR", "1e400"] {
            assert!(text.parse::<Money>().is_err(), "{text}");
        }
    }
}
