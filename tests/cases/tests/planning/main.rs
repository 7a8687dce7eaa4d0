//! The planner as a whole, on clusters made by hand and at random. The lab checks it against the real scheduler.

mod addressing;
mod buying;
mod consolidating;
mod maintenance;
mod ordering;
mod properties;
mod recovering;
mod refused_orders;
mod reserving;
mod returning;
mod verifying;
