//! All that the scaler asks of a provider.
//!
//! Requests name a Machine, and what came of them shows only in the next [`Provider::describe`]. So a provider need
//! not be able to name or address a server. One that works by counts, as Cluster API does, raises a count in
//! [`Provider::create`], matches the next new server to the oldest Machine that has none, and deletes by marking that
//! server and lowering the count.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use muster_model::{Act, Cloud, Cluster, Settings, Snapshot};
use muster_shared::resources::{Machine, Subnet};
use secrecy::SecretString;
use serde::Serialize;

pub trait Provider {
    /// The particulars of an order, which only the provider reads.
    type Request;
    /// What the operator's commands need in order to describe the provider as the scaler does. It holds no secret.
    type Report: Serialize + PartialEq;

    /// Takes in the answers that have come, and reads whatever is due. Returns when more is due.
    /// A failure shows as [`Cloud::stale`].
    fn refresh(
        &mut self,
        cluster: &Cluster,
        settings: &Settings,
        now: Timestamp,
    ) -> impl Future<Output = Option<Timestamp>>;

    /// The offers for each pool, and the server of each Machine. It does no I/O.
    fn describe(&self, snapshot: &Snapshot) -> Cloud;

    fn report(&self, cluster: &Cluster) -> Self::Report;

    /// Works out the orders for these Machines, and leaves out those that have to wait.
    /// It is called in every pass, so it can also make and clear away what orders depend on.
    fn prepare(&mut self, snapshot: &Snapshot, machines: &[&Machine]) -> Vec<PreparedOrder<Self::Request>>;

    /// Sends an order, once the Machine shows that it may have been sent.
    fn create(&mut self, machine: &Machine, request: Self::Request, user_data: Option<SecretString>);

    /// Reads the server afresh, and acts only if that is still right.
    fn act(&mut self, machine: &Machine, server: i64, act: Act);

    /// Waits until a request has ended. It can be cancelled without losing the answer.
    fn answered(&mut self) -> impl Future<Output = ()>;
}

pub struct PreparedOrder<R> {
    pub machine: String,
    /// These four are stored on the Machine before the order is sent.
    pub image: Option<i64>,
    pub placement_group: Option<i64>,
    pub to_attach: Option<Subnet>,
    pub raised_to: Option<u32>,
    /// `None` where the provider makes a node of the server by itself. Then there is no ticket and no user data.
    pub boot: Option<Boot>,
    pub request: R,
}

impl<R> PreparedOrder<R> {
    pub fn map<T>(self, wrap: impl FnOnce(R) -> T) -> PreparedOrder<T> {
        let Self { machine, image, placement_group, to_attach, raised_to, boot, request } = self;
        PreparedOrder { machine, image, placement_group, to_attach, raised_to, boot, request: wrap(request) }
    }
}

/// What a server's user data depends on.
#[derive(Clone, Copy)]
pub struct Boot {
    /// As in the `kubernetes.io/arch` label.
    pub arch: &'static str,
    /// Set for a server that reaches the internet through its private network.
    pub gateway: Option<Ipv4Addr>,
}
