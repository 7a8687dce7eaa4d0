//! The guests' two networks, as bridges in a network namespace with no way out. The namespace is their router.
//!
//! The private network drops packets from a public address. That Hetzner's does so too is inferred, not observed.
//! Without that filter, pods reach each other here even when one node's flannel is on the public interface.

use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use muster_lab::json::random_hex;
use muster_lab::process::{Process, Task};
use tokio::net::{TcpListener, TcpStream};

/// The private network's gateway.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
/// The k3s server's address in the private network.
pub const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 1, 1);
/// The cluster address of the Service `kubernetes`.
pub const API_SERVICE: &str = "10.43.0.1";
/// The addresses at which a Hetzner server expects its resolvers. Inside the namespace they are our own.
pub const RESOLVERS: [Ipv4Addr; 2] = [Ipv4Addr::new(185, 12, 64, 1), Ipv4Addr::new(185, 12, 64, 2)];
const OUTER_NAMESPACE: &str = "MUSTER_VM_OUTER_NAMESPACE";

/// Starts this program again in a new network namespace, and returns only there.
pub fn isolate() -> Result<()> {
    let own = std::fs::read_link("/proc/self/ns/net")?;
    if std::env::var_os(OUTER_NAMESPACE).is_none_or(|outer| outer == own.as_os_str()) {
        let mut again = Command::new("unshare");
        again.arg("--net").arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).env(OUTER_NAMESPACE, own);
        return Err(again.exec()).context("cannot run unshare");
    }
    run("ip link set lo up")
}

/// No word of `line` can hold a blank.
pub fn run(line: &str) -> Result<()> {
    let mut words = line.split_whitespace();
    let status = Command::new(words.next().unwrap_or_default()).args(words).status();
    ensure!(status.with_context(|| format!("cannot run `{line}`"))?.success(), "`{line}` failed");
    Ok(())
}

/// Makes the address the namespace's own.
pub fn add_address(address: Ipv4Addr) -> Result<()> {
    run(&format!("ip address replace {address} dev lo"))
}

/// A guest's network card, with the address that DHCP gives it.
#[derive(Clone, Copy)]
pub enum Interface {
    /// Its lease brings a default route and DNS.
    Public(Ipv4Addr),
    /// As at Hetzner, its lease brings one address and a route to the network, but no default route and no DNS.
    Private(Ipv4Addr),
    /// In the private network too, but with an ordinary lease.
    Local(Ipv4Addr),
}

impl Interface {
    fn address(self) -> Ipv4Addr {
        let (Self::Public(address) | Self::Private(address) | Self::Local(address)) = self;
        address
    }

    pub fn mac_address(self) -> String {
        let [a, b, c, d] = self.address().octets();
        format!("86:00:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
    }
}

pub struct Network {
    /// The folder from which the DHCP server learns which address belongs to which card.
    reservations: PathBuf,
    _dhcp: Process,
}

impl Network {
    pub fn start(scratch: &Path) -> Result<Self> {
        // A bridge without an address of its own changes it whenever a guest comes or goes.
        // Neither network carries the other's addresses. Flannel on the public interface sends its packets for a
        // private address through the private one, from its public address, so it is the last rule that stops them.
        let setup = format!(
            "ip link add name private address 86:01:00:00:00:01 type bridge
             ip link set private mtu 1450 up
             ip address add {GATEWAY}/16 dev private
             ip link add name public address 86:01:00:00:00:02 type bridge
             ip link set public up
             ip address add 198.18.255.254/16 dev public
             nft add table ip internet
             nft add chain ip internet entry {{ type filter hook prerouting priority 0 ; }}
             nft add rule ip internet entry iifname public ip daddr 10.0.0.0/8 drop
             nft add rule ip internet entry iifname private ip saddr 198.18.0.0/16 drop"
        );
        setup.lines().try_for_each(run)?;
        for (setting, value) in
            [("ip_forward", "1"), ("conf/all/send_redirects", "0"), ("conf/private/send_redirects", "0")]
        {
            std::fs::write(Path::new("/proc/sys/net/ipv4").join(setting), value)?;
        }

        let reservations = scratch.join("dhcp");
        std::fs::create_dir(&reservations)?;
        let [first, second] = RESOLVERS;
        let flags = format!(
            "--no-daemon --conf-file=/dev/null --port=0 --leasefile-ro --no-ping
             --dhcp-authoritative --dhcp-hostsdir=dhcp
             --dhcp-range=198.18.0.0,static,255.255.0.0,1d
             --dhcp-range=set:private,10.0.0.0,static,255.255.0.0,1d
             --dhcp-option=tag:private,option:mtu,1450
             --dhcp-option=tag:ordinary,option:dns-server,{first},{second}
             --dhcp-option=tag:routed,option:router
             --dhcp-option=tag:routed,option:netmask,255.255.255.255
             --dhcp-option=tag:routed,option:classless-static-route,{GATEWAY}/32,0.0.0.0,10.0.0.0/16,{GATEWAY}"
        );
        let mut dnsmasq = Command::new("dnsmasq");
        dnsmasq.current_dir(scratch).args(flags.split_whitespace());
        Ok(Self { reservations, _dhcp: Process::spawn(&mut dnsmasq, &scratch.join("dnsmasq.log"))? })
    }

    /// Returns the name of the tap device for that card.
    pub fn plug(&self, interface: Interface) -> Result<String> {
        let (bridge, lease) = match interface {
            Interface::Public(_) => ("public", "ordinary"),
            Interface::Private(_) => ("private", "routed"),
            Interface::Local(_) => ("private", "ordinary"),
        };
        let (mac, address) = (interface.mac_address(), interface.address());
        let reservation = self.reservations.join(address.to_string());
        // A deleted server's address is given out again.
        if !reservation.exists() {
            std::fs::write(reservation, format!("{mac},id:*,set:{lease},{address}\n"))?;
        }
        let tap = format!("tap{}", random_hex(8));
        run(&format!("ip tuntap add dev {tap} mode tap"))?;
        run(&format!("ip link set {tap} master {bridge} up"))?;
        Ok(tap)
    }
}

/// Lets guests reach a part of the lab, which listens only on loopback.
pub async fn relay(from: (Ipv4Addr, u16), to_port: u16) -> Result<Task> {
    let listener = TcpListener::bind(from).await?;
    Ok(Task::spawn(async move {
        while let Ok((mut guest, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut lab = TcpStream::connect((Ipv4Addr::LOCALHOST, to_port)).await?;
                guest.set_nodelay(true)?;
                lab.set_nodelay(true)?;
                tokio::io::copy_bidirectional(&mut guest, &mut lab).await
            });
        }
    }))
}
