//! `(Snapshot, now) -> Plan`. The same input gives the same plan, and nothing here does I/O or reads a clock.
//!
//! The modules are layers, and each imports only from those before it: `bin_packing`, `plan`, `state`, `eviction`,
//! `simulation`, `packing`, `provisioning`, `disruption`, `reconcile`, `pipeline`, `commands`.

mod bin_packing;
mod commands;
mod disruption;
mod eviction;
mod packing;
mod pipeline;
mod plan;
mod provisioning;
mod reconcile;
mod simulation;
mod state;

pub use commands::{
    manual_drain,
    release::release,
    savings::obstacles::{Obstacle, Savings, obstacles, savings},
    summary::{ClusterSummary, NodeSummary, PoolSummary, summary},
    upgrade::{NodeForecast, PoolForecast, forecast_upgrade},
};
pub use pipeline::{Planner, follow_up, growth, plan};
pub use plan::{
    event::Event,
    mode::PlanMode,
    output::{Cost, Gauges, Launch, Plan, Removal, RollBlocker, RuleTally},
    step::{Action, GateChange, GateEvent, NodePatch, Step},
};
pub use provisioning::steering::STEERING_PAUSE;
