//! Scalars of the resources. Each reads the same quoted or not.

mod count;
mod money;
mod name_or_id;
mod period;
mod quantity;

pub use count::{Count, Share};
pub use money::Money;
pub use name_or_id::NameOrId;
pub use period::Period;
pub use quantity::Quantity;

/// Text that is not the kind of value that was expected.
#[derive(Debug, thiserror::Error, PartialEq)]
#[error("{text:?} is not {expected}")]
pub struct BadValue {
    text: String,
    expected: &'static str,
}

impl BadValue {
    pub fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(64).collect(), expected }
    }
}

/// Reads a string or a number through `FromStr`, and gives the type its schema.
macro_rules! scalar {
    ($name:ident, $schema:tt) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = match serde_json::Value::deserialize(deserializer)? {
                    serde_json::Value::String(text) => text,
                    // JSON writes a very small amount with an exponent, and Rust does not.
                    serde_json::Value::Number(number) if number.to_string().contains('e') => {
                        number.as_f64().unwrap_or_default().to_string()
                    }
                    other => other.to_string(),
                };
                text.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }
            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
use scalar;

/// `digits` × 10^`exponent` × `factor`, rounded up, for unsigned decimal text such as `1.5`.
/// Integer arithmetic keeps `0.1` exact.
fn scale_decimal(digits: &str, exponent: i32, factor: u128) -> Option<u128> {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let joined = [whole, fraction].concat();
    if !joined.bytes().all(|b| b.is_ascii_digit()) {
        return None;
    }
    let mantissa = joined.parse::<u128>().ok()?.checked_mul(factor)?;
    let exponent = exponent.checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let power = 10u128.checked_pow(exponent.unsigned_abs())?;
    if exponent >= 0 { mantissa.checked_mul(power) } else { Some(mantissa.div_ceil(power)) }
}
