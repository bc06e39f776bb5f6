//! The devices that DRA drivers offer, in the form that a ResourceSlice gives them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Quantity, Symbol};

/// One of the four fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Attribute {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub int: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bool: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub string: Option<Symbol>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Symbol>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counter {
    pub value: Quantity,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CounterSet {
    pub name: Symbol,
    pub counters: BTreeMap<Symbol, Counter>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Consumption {
    pub counter_set: Symbol,
    pub counters: BTreeMap<Symbol, Counter>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Device {
    pub name: Symbol,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<Symbol, Attribute>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<Symbol, Counter>,
    /// What a partition takes of the shared counters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub consumes_counters: Vec<Consumption>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_multiple_allocations: bool,
    /// A field of a real device that changes what a claim on it takes.
    #[serde(skip)]
    pub unmodelled: Option<&'static str>,
    /// Only a real device has taints, and only those that keep claims off are kept.
    #[serde(skip)]
    pub taints: Vec<crate::Taint>,
    /// The nodes that can use a device which is not one node's own.
    #[serde(skip)]
    pub reach: Option<crate::NodeSelector>,
}

impl Device {
    /// An unqualified name belongs to the driver's domain.
    pub fn attribute(&self, driver: &str, name: &str) -> Option<&Attribute> {
        let own = name.split_once('/').filter(|(domain, _)| *domain == driver).map(|(_, rest)| rest);
        self.attributes.iter().find(|(key, _)| *key == name || Some(key.as_str()) == own).map(|(_, value)| value)
    }
}

/// A field that is `None` matches every device.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceTaintRule {
    pub driver: Option<Symbol>,
    pub pool: Option<Symbol>,
    pub device: Option<Symbol>,
    /// `None` if the rule keeps no claim off any device.
    pub taint: Option<crate::Taint>,
}

impl DeviceTaintRule {
    pub fn taint_on(&self, pool: &DevicePool, device: &Device) -> Option<&crate::Taint> {
        let fields = [(&self.driver, &pool.set.driver), (&self.pool, &pool.name), (&self.device, &device.name)];
        self.taint
            .as_ref()
            .filter(|_| fields.iter().all(|(wanted, own)| wanted.as_ref().is_none_or(|wanted| wanted == *own)))
    }
}

/// By device: whether a CEL expression selects it, or why that cannot be told.
pub type Verdicts = Arc<[Result<bool, Symbol>]>;

/// By expression. It lives as long as the devices that it is about.
#[derive(Debug, Default)]
pub struct VerdictCache(pub Mutex<FxHashMap<Symbol, Verdicts>>);

impl PartialEq for VerdictCache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for VerdictCache {}

impl Clone for VerdictCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// The devices of one driver on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeviceSet {
    /// The DRA driver's name.
    pub driver: Symbol,
    /// The devices, as in a ResourceSlice.
    pub devices: Vec<Device>,
    /// The counters that partitions draw from, as in a ResourceSlice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_counters: Vec<CounterSet>,
    /// In a flexible pool, the types that have these devices. Default: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_types: Vec<Symbol>,
    #[serde(skip)]
    pub verdicts: VerdictCache,
}

impl DeviceSet {
    /// The most devices of one node that a pool declares or remembers.
    pub const MOST_PER_NODE: usize = 256;

    /// Only the driver's name says so.
    pub fn has_gpus(&self) -> bool {
        self.driver.contains("gpu")
    }

    pub fn is_on_type(&self, node_type: Option<&Symbol>) -> bool {
        let is_it = |own: &Symbol| node_type.is_some_and(|wanted| crate::catalogue::same_type(own, wanted));
        self.node_types.is_empty() || self.node_types.iter().any(is_it)
    }
}

/// The newest slices of one resource pool, together.
#[derive(Clone, Debug, PartialEq)]
pub struct DevicePool {
    /// Empty on a node that does not exist yet.
    pub name: Symbol,
    pub set: Arc<DeviceSet>,
    /// No slice is missing, and no device is named twice.
    pub is_complete: bool,
}

impl DevicePool {
    pub fn expected(set: &Arc<DeviceSet>) -> Self {
        Self { name: Symbol::default(), set: set.clone(), is_complete: true }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceSlice {
    pub pool: Symbol,
    pub generation: i64,
    /// How many slices the pool has in this generation.
    pub count: usize,
    pub node: Option<Symbol>,
    pub set: Arc<DeviceSet>,
}
