//! The `providerOptions` of the sandbox's provider.

use std::collections::BTreeMap;

use model::{Ability, Quantity, Symbol, Taint};
use serde::Deserialize;

use super::Span;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum VirtualFault {
    /// The machine runs, but no node registers.
    NeverJoins,
    /// The node registers, but never turns Ready.
    NeverReady,
    /// The order is accepted, and the machine then fails for lack of stock.
    CreationFails,
}

/// `docs/sandbox.md` describes each.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct VirtualOptions {
    pub boot_time: Option<Span>,
    pub startup_time: Option<Span>,
    pub answer_time: Option<Span>,
    pub stock: Option<u32>,
    pub quota: Option<u32>,
    pub fault: Option<VirtualFault>,
    pub allocatable: BTreeMap<Symbol, Quantity>,
    pub undeclared_taints: Vec<Taint>,
    pub lacks: Vec<Ability>,
}
