//! Findings from a survey of a cluster. They rest on the scheduling model and the planner, and nothing here does I/O.

mod apps;
mod audit;
mod case;
mod finding;
mod fix;
mod overview;
mod rightsize;
mod sight;
mod why;

pub use audit::{AUDIT_CODES, audit};
pub use finding::{Finding, Prospect, Report, Severity};
pub use fix::{Command, Fix};
pub use overview::{Load, Overview, overview};
pub use rightsize::{Fleet, Policy, Recommendation, Rightsizing, rightsize};
pub use why::why;
