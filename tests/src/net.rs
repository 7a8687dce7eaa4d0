//! Loopback ports.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use anyhow::{Context, Result};

use crate::process::Task;

/// A free TCP port for a child process to listen on.
///
/// It lies below the range from which the kernel picks ports, and holding the UDP port of the
/// same number keeps other labs off it, so nobody takes it before the child does.
pub struct Port {
    pub number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        (0..1000).find_map(|_| claim(fastrand::u16(12000..32000))).context("no free loopback port from 12000 to 32000")
    }
}

/// Variables that send every request for another host to a proxy that is not there, so that no
/// default address in a program under test can reach the outside.
pub fn offline_guard(closed: &Port) -> Vec<(String, String)> {
    let proxy = format!("http://127.0.0.1:{}", closed.number);
    let loopback = "127.0.0.1,127.0.0.2,127.0.0.3,127.0.0.4,127.0.0.5,localhost";
    [("HTTP_PROXY", proxy.as_str()), ("HTTPS_PROXY", &proxy), ("NO_PROXY", loopback)]
        .into_iter()
        .flat_map(|(name, value)| [(name.to_owned(), value.to_owned()), (name.to_lowercase(), value.to_owned())])
        .collect()
}

/// Serves plain HTTP on a free loopback port, and returns its URL.
pub(crate) async fn serve(router: axum::Router) -> Result<(String, Task)> {
    let listener =
        tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?;
    let url = format!("http://{}", listener.local_addr()?);
    let task = Task::spawn(async move {
        let _ = axum::serve(listener, router).await;
    });
    Ok((url, task))
}
