//! What lies beyond the private network: one mirror, and the resolvers that know its name.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use muster_lab::process::Task;
use tokio::net::UdpSocket;

use crate::network::{RESOLVERS, add_address, relay};

/// Outside the private network, so a guest needs a default route and DNS to download from it.
const MIRROR: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);

#[derive(Default)]
struct Resolver {
    works: AtomicBool,
    failures: AtomicUsize,
}

/// The lab's mirror under a name, and the DNS for it, which fails until it is repaired.
pub struct Internet {
    pub mirror: String,
    resolver: Arc<Resolver>,
    _tasks: Vec<Task>,
}

impl Internet {
    pub async fn start(mirror_port: u16) -> Result<Self> {
        let resolver = Arc::<Resolver>::default();
        add_address(MIRROR)?;
        let mut tasks = vec![relay((MIRROR, mirror_port), mirror_port).await?];
        for address in RESOLVERS {
            add_address(address)?;
            tasks.push(Task::spawn(resolve(UdpSocket::bind((address, 53)).await?, Arc::clone(&resolver))));
        }
        Ok(Self { mirror: format!("http://mirror.test:{mirror_port}"), resolver, _tasks: tasks })
    }

    pub fn failed_lookups(&self) -> usize {
        self.resolver.failures.load(Relaxed)
    }

    pub fn repair_dns(&self) {
        self.resolver.works.store(true, Relaxed);
    }
}

/// Knows one name. The format is that of RFC 1035, section 4.1.
async fn resolve(socket: UdpSocket, resolver: Arc<Resolver>) {
    const NAME: &[u8] = b"\x06mirror\x04test\x00";
    let mut query = [0; 512];
    while let Ok((length, peer)) = socket.recv_from(&mut query).await {
        let Some(name_length) = query.get(12..length).and_then(|rest| rest.iter().position(|byte| *byte == 0)) else {
            continue;
        };
        let Some(question) = query.get(12..12 + name_length + 5) else { continue };
        let (server_failure, no_such_name) = (2, 3);
        let (code, answers) = match question.strip_prefix(NAME) {
            Some(_) if !resolver.works.load(Relaxed) => (server_failure, 0),
            Some([0, 1, 0, 1]) => (0, 1),
            Some(_) => (0, 0),
            None => (no_such_name, 0),
        };
        resolver.failures.fetch_add(usize::from(code == server_failure), Relaxed);
        let mut reply = [&query[..2], &[0x81, 0x80 | code, 0, 1, 0, answers, 0, 0, 0, 0], question].concat();
        if answers > 0 {
            reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4].into_iter().chain(MIRROR.octets()));
        }
        let _ = socket.send_to(&reply, peer).await;
    }
}
