//! The addresses of the k3s servers. As in a real cluster they share a port, and each can go away by itself.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::net::Port;
use crate::process::{Task, lock};

/// Server 0 is at 127.0.0.1, server 1 at 127.0.0.2, and so on.
pub const MOST_SERVERS: usize = 5;

pub type Handler = Arc<dyn Fn(TcpStream) -> BoxFuture<'static, ()> + Send + Sync>;

pub fn server_ip(server: usize) -> Ipv4Addr {
    Ipv4Addr::new(127, 0, 0, server as u8 + 1)
}

pub struct Listeners {
    port: Port,
    running: Mutex<BTreeMap<usize, Task>>,
    /// They take connections, but are no servers.
    silent: Mutex<BTreeMap<usize, TcpListener>>,
}

impl Listeners {
    pub fn new() -> Result<Self> {
        Ok(Self { port: Port::reserve()?, running: Mutex::default(), silent: Mutex::default() })
    }

    pub fn address(&self, server: usize) -> SocketAddr {
        SocketAddr::new(server_ip(server).into(), self.port.number)
    }

    pub fn running(&self) -> Vec<SocketAddr> {
        lock(&self.running).keys().map(|server| self.address(*server)).collect()
    }

    pub async fn start(&self, server: usize, handler: Handler) -> Result<()> {
        ensure!(server < MOST_SERVERS, "the lab has at most {MOST_SERVERS} k3s servers");
        lock(&self.silent).remove(&server);
        let address = self.address(server);
        let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        let task = Task::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                if let Ok((stream, _)) = listener.accept().await {
                    connections.spawn(handler(stream));
                }
                while connections.try_join_next().is_some() {}
            }
        });
        lock(&self.running).insert(server, task);
        Ok(())
    }

    /// The kernel takes connections for a listener that never accepts one.
    pub async fn silence(&self, server: usize) -> Result<()> {
        self.stop(server).await;
        let listener = TcpListener::bind(self.address(server)).await?;
        lock(&self.silent).insert(server, listener);
        Ok(())
    }

    pub fn stop_all(&self) {
        lock(&self.running).clear();
    }

    /// Returns once the address refuses connections.
    pub async fn stop(&self, server: usize) {
        lock(&self.running).remove(&server);
        lock(&self.silent).remove(&server);
        while TcpStream::connect(self.address(server)).await.is_ok() {
            tokio::task::yield_now().await;
        }
    }
}
