//! The names that the storm, its record and the checker agree on.

pub const SERVER_TYPES: [&str; 2] = ["cx23", "cx33"];
pub const LOCATIONS: [&str; 3] = ["fsn1", "nbg1", "hel1"];
/// The app that has a disruption budget, and the DaemonSet. Their pods' names begin with these.
pub const GUARDED: &str = "db";
pub const DAEMON: &str = "logs";
/// The names of all that is not Muster's begin with this, but for the control plane's.
pub const FOREIGN: &str = "foreign";
