//! Pools that scale MachineDeployments. Beside what each test asks, the simulation fails if a machine goes that was not
//! both marked and drained, or if a count is lowered during a rollout.

mod growing;
mod offers;
mod removing;
mod setup;
