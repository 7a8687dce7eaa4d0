//! Requests, replies, errors and paging.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::selector::Selector;
use crate::json::Json;

/// One request, as hooks see it and the ledger keeps it.
#[derive(Clone, Debug)]
pub struct Call {
    pub at: jiff::Timestamp,
    pub method: String,
    /// Without `/v1`, such as `/servers/42`.
    pub path: String,
    pub query: Vec<(String, String)>,
    pub body: Value,
    /// The HTTP status of the answer, once there is one.
    pub status: u16,
}

impl Call {
    pub fn is(&self, method: &str, path: &str) -> bool {
        self.method == method && self.path == path
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters(name).next()
    }

    pub(super) fn parameters(&self, name: &str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    /// A string is sent as plain text.
    pub body: Value,
}

pub(super) type Answer = Result<Reply, Reply>;

impl Reply {
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self { status, body: json!({"error": {"code": code, "message": message, "details": {}}}) }
    }

    pub(super) fn ok(body: Value) -> Answer {
        Ok(Self { status: 200, body })
    }

    pub(super) fn created(body: Value) -> Answer {
        Ok(Self { status: 201, body })
    }

    pub(super) fn with_details(mut self, details: Value) -> Self {
        self.body["error"]["details"] = details;
        self
    }

    pub(super) fn not_found(what: &str) -> Self {
        Self::error(404, "not_found", &format!("{what} not found")).with_details(Value::Null)
    }

    pub(super) fn invalid(field: &str, message: &str) -> Self {
        Self::error(422, "invalid_input", message)
            .with_details(json!({"fields": [{"name": field, "messages": [message]}]}))
    }

    pub(super) fn over_quota(limit: &str, message: &str) -> Self {
        Self::error(403, "resource_limit_exceeded", message).with_details(json!({"limits": [{"name": limit}]}))
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        match self.body {
            Value::Null => status.into_response(),
            Value::String(text) => (status, text).into_response(),
            body => (status, axum::Json(body)).into_response(),
        }
    }
}

/// Finds what a request refers to by name or by id.
pub(super) fn referenced<'a>(objects: &'a [Value], reference: &Value) -> Option<&'a Value> {
    let id = reference.as_u64().or_else(|| reference.text().parse().ok());
    objects
        .iter()
        .find(|object| id.is_some_and(|id| object["id"] == id) || reference.is_string() && object["name"] == *reference)
}

/// Filters, sorts and pages a list as the query asks. Pages are positional, as Hetzner's are.
pub(super) fn page(call: &Call, plural: &str, mut objects: Vec<Value>, page_limit: usize) -> Answer {
    for field in ["id", "name", "status", "type", "architecture", "fingerprint"] {
        let wanted: Vec<_> = call.parameters(field).collect();
        let matches =
            |value: &Value| wanted.iter().any(|it| value == it || it.parse().is_ok_and(|id: u64| value == id));
        objects.retain(|object| wanted.is_empty() || matches(&object[field]));
    }
    if let Some(selector) = call.parameter("label_selector") {
        let selector =
            Selector::parse(selector).ok_or_else(|| Reply::invalid("label_selector", "invalid label selector"))?;
        objects.retain(|object| selector.matches(&object["labels"]));
    }
    if let Some(sort) = call.parameter("sort") {
        let (field, direction) = sort.split_once(':').unwrap_or((sort, "asc"));
        objects.sort_by_key(|object| (object[field].as_u64(), object[field].text().to_owned()));
        if direction == "desc" {
            objects.reverse();
        }
    }
    let number = |name, default: usize| call.parameter(name).and_then(|it| it.parse().ok()).unwrap_or(default).max(1);
    let (page, size, total) = (number("page", 1), number("per_page", 25).min(page_limit), objects.len());
    let last = total.div_ceil(size).max(1);
    let pagination = json!({
        "page": page, "per_page": size, "last_page": last, "total_entries": total,
        "previous_page": (page > 1).then(|| page - 1), "next_page": (page < last).then(|| page + 1),
    });
    let rows: Vec<_> = objects.into_iter().skip((page - 1).saturating_mul(size)).take(size).collect();
    Reply::ok(json!({plural: rows, "meta": {"pagination": pagination}}))
}
