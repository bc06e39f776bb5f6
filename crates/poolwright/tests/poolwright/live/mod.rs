//! The operator as a process of its own, on the sandbox.

mod cluster;
mod crashes;
mod example;
mod faults;
mod resources;
mod sandbox_command;

pub use cluster::{eventually, request};
