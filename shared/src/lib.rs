//! What Muster's agent and scaler agree on. They meet only in the Kubernetes API, so this crate is
//! their whole protocol:
//!
//! ```text
//! NodePool ──scaler──▶ Machine.spec ──▶ agent ──▶ Machine.status ──▶ scaler
//! NodeProfile ────────────────────────▶ agent
//! ```

pub mod cloud_controller;
pub mod drain;
pub mod errors;
pub mod k3s;
pub mod keys;
pub mod kubelet;
pub mod resources;
pub mod ticket;
pub mod values;

/// Selects rustls's cryptography. Every binary calls this before it opens a connection.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it cross-builds into a small static binary")]
pub fn install_crypto() {
    // The only possible error is that a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Lower-case hex SHA-256.
pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
