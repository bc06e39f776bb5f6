//! Drives the engine against a live cluster: watches, API calls, events and health.

mod api;
mod connection;
mod events;
mod health;
mod log;
mod run;
mod watch;
mod writes;

pub use connection::{Connection, Target};
pub use log::describe;
pub use run::{Options, run};
