//! Batch work that needs all its pods or none.

use std::fmt;

use crate::{Condition, Key, Kind, Meta, ObjectRef, Symbol};

/// The gang that a pod says it belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gang {
    /// `None` if no object that Poolwright reads describes the gang.
    pub kind: Option<Kind>,
    pub key: Key,
    /// How many pods the gang has in all, where its pods say so themselves.
    pub size: Option<u32>,
}

impl Gang {
    pub fn object(&self) -> Option<ObjectRef> {
        Some(ObjectRef { kind: self.kind?, key: self.key.clone() })
    }
}

impl fmt::Display for Gang {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.kind.map_or("pod group", Kind::bare_name), self.key)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodGroup {
    /// How many of its pods must have a place before any is bound.
    pub least: u32,
    /// A field that restricts where the pods go, and that is not modelled.
    pub unmodelled: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProvisioningClass {
    /// Only asks whether there is room.
    CheckCapacity,
    AtomicScaleUp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProvisioningRequest {
    pub meta: Meta,
    /// `None` for a class that is another autoscaler's.
    pub class: Option<ProvisioningClass>,
    /// Each PodTemplate, with its number of pods.
    pub pod_sets: Vec<(Symbol, u32)>,
    /// A check that finds no room fails at once.
    pub is_tried_once: bool,
    pub conditions: Vec<Condition>,
}

impl ProvisioningRequest {
    /// The name of the pod that stands in for the pods of one PodTemplate. No real pod can have such a name.
    pub fn stand_in(request: &Key, template: &Symbol) -> Key {
        Key::new(&request.namespace, &format!("{}({template})", request.name).into())
    }

    /// Since when the condition is true.
    pub fn since(&self, condition: &str) -> Option<crate::Time> {
        let own = self.conditions.iter().find(|own| own.r#type == condition && own.status == "True");
        own.map(|own| own.last_transition_time)
    }

    pub fn pods(&self) -> u32 {
        self.pod_sets.iter().map(|(_, count)| *count).fold(0, u32::saturating_add)
    }
}
