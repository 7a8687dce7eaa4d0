//! Sorts Hetzner's errors by the answer that each needs.

use serde_json::Value;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Fault {
    pub cause: Cause,
    pub subject: Subject,
    /// Hetzner's own.
    pub code: String,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    SoldOut,
    Quota,
    Token,
    RateLimit,
    /// Another action is running on the server, or Hetzner is doing maintenance.
    Busy,
    NameTaken,
    NotFound,
    /// The request is wrong, and would be refused again.
    Rejected,
    /// The request may or may not have been carried out.
    Unknown,
}

/// What in an order a refusal is about, as far as its words tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Something that all of a pool's orders have in common.
    Pool,
    Image,
    /// The quota of dedicated cores or that of shared ones.
    Cores,
    /// The type or the location, or nothing that could be made out.
    Offer,
}

/// The fields of an order that are the same for every type and location.
const OF_POOL: [&str; 8] =
    ["ssh key", "firewall", "network", "placement group", "label", "user data", "public net", "hostname"];

impl Subject {
    /// `said` is the message, with the names of the fields and limits.
    fn of(cause: Cause, said: &str) -> Self {
        let said = said.to_lowercase().replace('_', " ");
        let mentions = |words: &[&str]| words.iter().any(|word| said.contains(word));
        match cause {
            Cause::Quota if mentions(&["core limit"]) => Self::Cores,
            Cause::Rejected | Cause::NotFound if mentions(&["server type", "location", "zone"]) => Self::Offer,
            Cause::Rejected | Cause::NotFound if mentions(&["image"]) => Self::Image,
            Cause::Rejected | Cause::NotFound if !mentions(&OF_POOL) => Self::Offer,
            _ => Self::Pool,
        }
    }
}

const LONGEST_MESSAGE: usize = 300;

impl Fault {
    pub fn unknown(detail: impl std::fmt::Display) -> Self {
        Self {
            cause: Cause::Unknown,
            subject: Subject::Pool,
            code: "no_answer".into(),
            detail: format!("Hetzner gave no usable answer ({detail})"),
        }
    }

    /// Only Hetzner's own error body is believed. A bare 404 may come from a proxy, and says nothing of a server.
    pub fn from_reply(status: u16, body: &[u8]) -> Self {
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        let error = &reply["error"];
        let Some(code) = error["code"].as_str() else { return Self::unknown(format!("HTTP {status}")) };
        let message = error["message"].as_str().unwrap_or_default();
        let entries = ["limits", "fields"].into_iter().flat_map(|list| error["details"][list].as_array()).flatten();
        let particulars = entries.map(|entry| {
            let messages = entry["messages"].as_array().into_iter().flatten().filter_map(Value::as_str);
            entry["name"].as_str().into_iter().chain(messages).collect::<Vec<_>>().join(": ")
        });
        let said = [message.to_owned()].into_iter().chain(particulars).collect::<Vec<_>>().join("; ");
        let cause = match (code, status) {
            ("resource_unavailable" | "placement_error", _) => Cause::SoldOut,
            ("invalid_input", _) if said.contains("unsupported location") => Cause::SoldOut,
            ("resource_limit_exceeded", _) => Cause::Quota,
            ("unauthorized" | "forbidden" | "token_readonly", _) => Cause::Token,
            ("rate_limit_exceeded", _) | (_, 429) => Cause::RateLimit,
            ("locked" | "conflict" | "maintenance" | "server_already_attached", _) => Cause::Busy,
            ("uniqueness_error", _) => Cause::NameTaken,
            ("not_found", 404) => Cause::NotFound,
            (_, 400..500) => Cause::Rejected,
            _ => Cause::Unknown,
        };
        let advice = match cause {
            Cause::Quota => ": free some, or ask Hetzner to raise the limit",
            Cause::Token => ": give Muster a token that can read and write",
            _ => "",
        };
        let subject = Subject::of(cause, &said);
        let said: String = said.chars().take(LONGEST_MESSAGE).collect();
        Self {
            cause,
            subject,
            code: code.chars().take(64).collect(),
            detail: format!("Hetzner answered {code} ({said}){advice}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fault(status: u16, code: &str, message: &str, details: Value) -> Fault {
        Fault::from_reply(
            status,
            json!({"error": {"code": code, "message": message, "details": details}}).to_string().as_bytes(),
        )
    }

    #[test]
    fn a_quota_is_named_and_is_no_bad_token() {
        let quota = fault(403, "resource_limit_exceeded", "limit", json!({"limits": [{"name": "primary_ip_limit"}]}));
        assert_eq!(quota.cause, Cause::Quota);
        assert!(quota.detail.contains("primary_ip_limit"), "{quota}");
        assert_eq!(fault(403, "forbidden", "", Value::Null).cause, Cause::Token);
    }

    #[test]
    fn an_unsupported_location_is_a_stock_out_and_other_bad_input_is_not() {
        assert_eq!(
            fault(422, "invalid_input", "unsupported location for server type", json!({})).cause,
            Cause::SoldOut
        );
        assert_eq!(fault(422, "invalid_input", "image not found", json!({})).cause, Cause::Rejected);
    }

    #[test]
    fn a_reply_that_is_not_hetzners_proves_nothing() {
        assert_eq!(Fault::from_reply(404, b"404 page not found").cause, Cause::Unknown);
        assert_eq!(fault(503, "brand_new_code", "", Value::Null).cause, Cause::Unknown);
    }
}
