//! What each pool can buy at Hetzner, and what stands in the way.

mod addresses;
mod catalogs;
mod names;
mod obstacles;
mod pool;
mod templates;
mod warnings;

pub use catalogs::catalogs;
pub use templates::{Templates, registration_labels};
pub use warnings::lacks_its_pools_firewall;
