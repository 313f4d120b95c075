//! End-to-end tests: the real binary, real PostgreSQL, real processes.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod support;

mod agent;
mod cells;
mod check;
mod conform;
mod console;
mod control;
mod fixtures;
mod install;
mod manual;
mod posture;
mod sources;
mod usage;
