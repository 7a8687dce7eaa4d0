//! The world as the guests see it. All of it is the loopback interface of a network namespace with no way out.

use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use muster_lab::process::Task;
use tokio::net::{TcpListener, TcpStream, UdpSocket};

/// The private network's gateway. QEMU also passes connections to it on to 127.0.0.1, where the lab listens.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
/// The cluster address of the Service `kubernetes`.
pub const API_SERVICE: &str = "10.43.0.1";
/// Outside the private network, so a guest needs a default route and DNS to download from it.
const MIRROR: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);
/// The addresses at which a Hetzner server expects its resolvers. Inside the namespace they are our own.
const RESOLVERS: [Ipv4Addr; 2] = [Ipv4Addr::new(185, 12, 64, 1), Ipv4Addr::new(185, 12, 64, 2)];
const OUTER_NAMESPACE: &str = "MUSTER_VM_OUTER_NAMESPACE";

/// Starts this program again in a new network namespace, and returns only there.
pub fn isolate() -> Result<()> {
    let own = std::fs::read_link("/proc/self/ns/net")?;
    if std::env::var_os(OUTER_NAMESPACE).is_none_or(|outer| outer == own.as_os_str()) {
        let mut again = Command::new("unshare");
        again.arg("--net").arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).env(OUTER_NAMESPACE, own);
        return Err(again.exec()).context("cannot run unshare");
    }
    ip(&["link", "set", "lo", "up"])?;
    RESOLVERS.iter().chain([&MIRROR]).try_for_each(|address| ip(&["address", "add", &address.to_string(), "dev", "lo"]))
}

fn ip(arguments: &[&str]) -> Result<()> {
    ensure!(Command::new("ip").args(arguments).status()?.success(), "`ip {}` failed", arguments.join(" "));
    Ok(())
}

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
        let (resolver, listener) = (Arc::<Resolver>::default(), TcpListener::bind((MIRROR, mirror_port)).await?);
        let mut tasks = vec![Task::spawn(forward(listener, mirror_port))];
        for address in RESOLVERS {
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

/// Stands in for the pod network: leads from a pod's address and port, on this side, to a port on loopback.
pub async fn route_to_pod(pod: &str, port: u16, to: u16) -> Result<Task> {
    ip(&["address", "add", pod, "dev", "lo"])?;
    Ok(Task::spawn(forward(TcpListener::bind((pod, port)).await?, to)))
}

async fn forward(listener: TcpListener, port: u16) {
    while let Ok((mut guest, _)) = listener.accept().await {
        tokio::spawn(async move {
            let mut lab = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            tokio::io::copy_bidirectional(&mut guest, &mut lab).await
        });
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
