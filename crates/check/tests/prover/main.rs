//! The checker's verdicts and inferred models, held against what PostgreSQL really does.

#![allow(clippy::unwrap_used, clippy::panic)]

mod callees;
mod callers;
mod case;
mod conformance;
mod diff;
mod established;
mod fix;
mod forgery;
mod honest;
mod idioms;
mod inference;
mod labels;
mod large;
mod limits;
mod meant;
mod narrow;
mod obligations;
mod ordinary;
mod personal;
mod postgraphile;
mod projects;
mod property;
mod questions;
mod ranking;
mod ranks;
mod refactoring;
mod references;
mod rollbacks;
mod supabase;
mod two_worlds;
mod usual_work;
mod verdicts;
