//! What is asked of Hetzner, and what can come of it.

use std::time::Duration;

use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    ReadCatalog,
    ListServers,
    FindServer {
        name: String,
    },
    ReadServer {
        id: i64,
    },
    ReadActions,
    /// Of an image, key, firewall or network.
    LookUp,
    ListGroups,
    Order {
        name: String,
        server_type: String,
        location: String,
    },
    Act {
        id: i64,
        act: Act,
    },
    CreateGroup,
    DeleteGroup,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Attach,
    PowerOn,
    PowerOff,
    Reset,
    Relabel,
    Delete,
}

impl Operation {
    pub fn is_order(&self) -> bool {
        matches!(self, Self::Order { .. })
    }

    pub fn is_write(&self) -> bool {
        matches!(self, Self::Order { .. } | Self::Act { .. } | Self::CreateGroup | Self::DeleteGroup)
    }
}

/// An entry of the ledger.
#[derive(Clone, Debug)]
pub struct Call {
    pub at: Timestamp,
    pub operation: Operation,
    /// How many HTTP requests it stands for.
    pub requests: usize,
    pub error: Option<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Error {
    pub status: u16,
    pub code: &'static str,
    pub message: &'static str,
}

impl Error {
    pub const LOCKED: Self = Self::new(423, "locked", "server is locked");
    pub const NAME_TAKEN: Self = Self::new(409, "uniqueness_error", "name is already used");
    pub const NO_SSH_KEY: Self = Self::new(404, "not_found", "SSH key not found");
    pub const NOT_FOUND: Self = Self::new(404, "not_found", "not found");
    pub const QUOTA: Self = Self::new(403, "resource_limit_exceeded", "server limit reached");
    pub const RATE_LIMIT: Self = Self::new(429, "rate_limit_exceeded", "limit of requests per hour reached");
    pub const READ_ONLY: Self = Self::new(403, "forbidden", "insufficient permissions for this request");
    pub const SOLD_OUT: Self = Self::new(412, "resource_unavailable", "error during placement");
    pub const UNAUTHORIZED: Self = Self::new(401, "unauthorized", "unable to authenticate");
    pub const UNAVAILABLE: Self = Self::new(503, "unavailable", "service unavailable");
    pub const UNSUPPORTED_LOCATION: Self = Self::new(422, "invalid_input", "unsupported location for server type");

    pub const fn new(status: u16, code: &'static str, message: &'static str) -> Self {
        Self { status, code, message }
    }
}

/// What refuses requests for as long as it lasts.
#[derive(Clone, Copy, Debug)]
pub enum Restriction {
    WrongToken,
    ReadOnlyToken,
    Quota,
    RateLimit,
}

impl Restriction {
    pub fn refusal(self, operation: &Operation) -> Option<Error> {
        match self {
            Self::WrongToken => Some(Error::UNAUTHORIZED),
            Self::ReadOnlyToken => operation.is_write().then_some(Error::READ_ONLY),
            Self::Quota => operation.is_order().then_some(Error::QUOTA),
            Self::RateLimit => Some(Error::RATE_LIMIT),
        }
    }
}

/// What can happen to one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It is not carried out.
    Refuse(Error),
    /// It is carried out, and then the connection breaks.
    LoseAnswer,
    ArriveLate(Duration),
    AnswerLate(Duration),
    /// It is carried out, and the scaler is killed before the answer comes.
    KillSender,
    /// An order is accepted, but its server is never started.
    FailAction,
    /// The same, but it is the very first step that fails.
    FailCreation,
    /// The same, and Hetzner takes the server away by itself.
    Vanish,
    /// A listing misses a server, as when pages shift. The number chooses which.
    SkipRow(usize),
}
