//! A Kubernetes cluster in virtual time, with the operator's real engine at work in it.
//!
//! The same description, scenario and seed give the same outcome. `docs/simulator.md` says what is modelled.

mod client;
mod controllers;
#[cfg(test)]
mod faults;
mod outcome;
mod record;
mod run;
mod script;
mod world;

pub use outcome::{Entry, Judgement, Outcome, Rank, WorkloadOutcome, spelt};
pub use run::{Options, simulate};

/// A scenario that asks for what cannot be.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {message}")]
pub struct Mistake {
    place: String,
    message: String,
}
