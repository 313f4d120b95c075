//! Runs a PL/pgSQL body.

mod dynamic;
mod run;
mod variables;
