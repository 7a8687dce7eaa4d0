//! Keeps the view of the project true, with as few requests as will do.

mod backoff;
mod discovery;
mod lost_orders;
mod outcomes;
mod pauses;
mod poller;
mod reading;

pub use poller::Poller;
