use std::{convert::Infallible, fmt, str::FromStr};

use super::scalar;

/// Names something in a Hetzner project. As in Hetzner's own tools, digits alone are an id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct NameOrId(pub String);

impl NameOrId {
    pub fn id(&self) -> Option<i64> {
        self.0.parse().ok()
    }
}

impl FromStr for NameOrId {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.into()))
    }
}

impl fmt::Display for NameOrId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

scalar!(NameOrId, {"x-kubernetes-int-or-string": true, "maxLength": 255});

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_number_with_a_fraction_is_a_name() {
        let read = |value| from_value::<NameOrId>(value).unwrap();
        assert_eq!(read(json!(10.0)), read(json!("10.0")));
        assert_ne!(read(json!(10.0)), read(json!(10)));
    }
}
