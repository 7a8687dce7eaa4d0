//! Scenarios that run Muster's real binaries on the lab, one module a subject.

mod stand_ins;
