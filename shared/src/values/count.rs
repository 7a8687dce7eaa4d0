use std::{fmt, str::FromStr};

use serde::Serialize;

use super::{BadValue, scalar};

/// A number of machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Count(pub u32);

const MOST: u32 = 99_999;

impl Count {
    pub fn get(self) -> usize {
        self.0 as usize
    }
}

impl FromStr for Count {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let count = text.parse().ok().filter(|count| *count <= MOST);
        count.map(Self).ok_or_else(|| BadValue::new(text, "a whole number from 0 to 99999"))
    }
}

scalar!(Count, {"x-kubernetes-int-or-string": true, "pattern": "^[0-9]{1,5}$", "minimum": 0, "maximum": MOST});

/// Part of a pool: a number of machines, or a percentage of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Machines(Count),
    Percent(u8),
}

impl Share {
    /// Rounded up, so that 10% of a small pool is still one machine.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Machines(count) => count.get(),
            Self::Percent(percent) => (total * usize::from(percent)).div_ceil(100),
        }
    }
}

impl FromStr for Share {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let share = match text.strip_suffix('%') {
            Some(number) => number.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Machines),
        };
        share.ok_or_else(|| BadValue::new(text, "a number of machines or a percentage, such as 2 or 10%"))
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machines(count) => write!(f, "{}", count.0),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl Serialize for Share {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

scalar!(Share, {
    "x-kubernetes-int-or-string": true, "pattern": "^([0-9]{1,5}|(100|[0-9]{1,2})%)$", "minimum": 0, "maximum": MOST
});

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_quoted_count_is_the_same_count() {
        assert_eq!(from_value::<Count>(json!("7")).unwrap(), Count(7));
        assert_eq!(from_value::<Count>(json!(7)).unwrap(), Count(7));
        assert!(from_value::<Count>(json!(-1)).is_err());
        assert!(from_value::<Count>(json!(1.5)).is_err());
    }

    #[test]
    fn a_percentage_rounds_up() {
        let of = |share: &str, total| share.parse::<Share>().unwrap().of(total);
        assert_eq!([of("10%", 3), of("10%", 11), of("0%", 9), of("2", 9)], [1, 2, 0, 2]);
    }
}
