//! The planner as a whole, on clusters made by hand and at random. The lab checks it against the real scheduler.

mod addressing;
mod affinity;
mod buying;
mod capping;
mod consolidating;
mod extended_resources;
mod faulty_pools;
mod maintenance;
mod operators;
mod ordering;
mod outdating;
mod preempting;
mod properties;
mod recovering;
mod refused_orders;
mod reserving;
mod returning;
mod spare;
mod spreading;
mod timing;
mod verifying;
mod volumes;
mod weighing;
