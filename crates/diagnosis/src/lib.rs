//! Derives findings from a cluster report, using the scheduling model and the planner, or from control-plane metrics.
//! Nothing here does I/O.

mod audit;
mod context;
mod control_plane;
mod cost;
mod finding;
mod fix;
mod fix_safety;
mod node_view;
mod overview;
mod rightsize;
mod upgrade;
mod visibility;
mod why;
mod workload_info;

pub use audit::{AUDIT_CODES, audit};
pub use control_plane::{Check, Checkup, Projection, Standing, check_control_plane, is_checked};
pub use cost::{CostQuestion, CostReport, Method, NodeCost, Saving, Share, Shares, Step, cost, shares};
pub use finding::{Finding, Prospect, Report, Severity};
pub use fix::{Command, Fix, Remedy};
pub use node_view::{NodeRow, PodRow, pod_rows};
pub use overview::{Load, Overview, overview};
pub use rightsize::{A_DAY, Fleet, Policy, Recommendation, Rightsizing, rightsize};
pub use upgrade::{Upgrade, check_upgrade};
pub use why::why;
