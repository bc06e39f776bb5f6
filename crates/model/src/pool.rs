//! Node pools.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{IntOrPercent, Labels, Meta, Money, PoolStatus, Resources, Symbol, Taint};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Scaleway,
    ClusterApi,
    ExternalGrpc,
    Virtual,
}

impl std::fmt::Display for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Manage,
    ScaleUpOnly,
    Observe,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sizing {
    #[default]
    Fixed,
    Autoscaled {
        min: u32,
        max: u32,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolSpec {
    pub provider: Option<Provider>,
    pub provider_group: Symbol,
    /// As JSON: only the provider understands them.
    pub provider_options: String,
    pub mode: Mode,
    pub node_type: Option<Symbol>,
    pub zone: Option<Symbol>,
    pub size: Option<u32>,
    pub sizing: Sizing,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    pub allocatable: Resources,
    pub hourly_price: Option<Money>,
    pub version: Option<String>,
    pub root_volume_bytes: Option<i64>,
    pub priority: i32,
    pub disruption_budget: Option<IntOrPercent>,
    /// Changes whenever the pool would make a different kind of node.
    pub fingerprint: String,
    /// About fields that are set and have no effect.
    pub cautions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: Symbol,
    pub meta: Meta,
    /// A pool whose spec is invalid is frozen, never taken as deleted.
    pub spec: Result<PoolSpec, String>,
    pub status: PoolStatus,
}
