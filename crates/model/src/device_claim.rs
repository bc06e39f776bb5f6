//! What pods ask of DRA, and what they have been given.

use crate::{Interned, NodeSelector, Symbol, Toleration};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceClass {
    /// CEL expressions, which must all hold.
    pub selectors: Vec<Symbol>,
    /// The extended resource that the class serves.
    pub resource: Option<Symbol>,
    pub created: crate::Time,
}

/// A request's `exactly`, or one entry of its `firstAvailable`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Alternative {
    /// As a constraint names it, like `gpu` or `gpu/large`.
    pub name: Symbol,
    pub class: Symbol,
    pub selectors: Vec<Symbol>,
    /// `None` asks for all that match.
    pub count: Option<u32>,
    /// Such access takes a device from nobody.
    pub is_admin: bool,
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceConstraint {
    /// Empty means all.
    pub requests: Vec<Symbol>,
    pub attribute: Symbol,
    /// The devices must all differ in the attribute, rather than all agree.
    pub is_distinct: bool,
}

impl DeviceConstraint {
    pub fn covers(&self, alternative: &Alternative) -> bool {
        let request = alternative.name.split('/').next().unwrap_or_default();
        self.requests.is_empty() || self.requests.iter().any(|own| *own == alternative.name || own == request)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    /// Each request's alternatives, best first.
    pub requests: Vec<Vec<Alternative>>,
    pub constraints: Vec<DeviceConstraint>,
    /// A field that changes the allocation, and that is not modelled.
    pub unmodelled: Option<&'static str>,
}

impl ClaimSpec {
    /// The fewest devices that the claim takes.
    pub fn least_devices(&self) -> u32 {
        let taken = |own: &Alternative| if own.is_admin { 0 } else { own.count.unwrap_or(1) };
        self.requests.iter().filter_map(|request| request.iter().map(taken).min()).fold(0, u32::saturating_add)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceId {
    pub driver: Symbol,
    pub pool: Symbol,
    pub name: Symbol,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocation {
    /// Without those that the claim has only admin access to.
    pub devices: Vec<DeviceId>,
    /// Where the devices can be used. Each must hold.
    pub nodes: Vec<NodeSelector>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceClaim {
    pub spec: Interned<ClaimSpec>,
    pub allocation: Option<Allocation>,
    pub is_deleting: bool,
}

/// An entry of a pod's `resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClaimSource {
    /// Each pod gets its own claim from this template.
    Template(Symbol),
    /// All pods that name this claim share its devices.
    Shared(Symbol),
}
