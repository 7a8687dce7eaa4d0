//! What only `muster doctor` asks.

use reqwest::Method;
use serde_json::json;

use super::{Cause, Client, Fault};

impl Client {
    /// Hetzner does not say what a token may do. So this asks for a placement group with neither name nor type,
    /// which cannot be made, and sees whether the refusal is of the request or of the token.
    pub async fn try_writing(&self) -> Result<(), Fault> {
        match self.send(self.request(Method::POST, "placement_groups").json(&json!({}))).await {
            Err(fault) if fault.cause != Cause::Rejected => Err(fault),
            _ => Ok(()),
        }
    }
}
