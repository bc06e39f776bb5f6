//! `(Snapshot, now) -> Plan`. The same input gives the same plan, and nothing here does I/O or reads a clock.

mod budgets;
mod draft;
mod drain;
mod fleet;
mod history;
mod launch;
mod marks;
mod plan;
mod scale_down;
mod scale_up;
mod status;
mod world;

use model::{Settings, Snapshot, Symbol, Time};
pub use plan::{Action, Cost, Launch, NodePatch, Notice, Plan, Removal, Step};
use scheduling::NewNode;

use crate::{budgets::Budgets, draft::Draft, fleet::Fleet, world::World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// What to do now, given what the providers report.
    Live,
    /// What would be done in the end: waits are taken as elapsed, the budget paces nothing, and no provider is asked.
    Preview,
}

fn settings_of(snapshot: &Snapshot) -> Settings {
    snapshot.autoscaler.as_ref().and_then(|autoscaler| autoscaler.settings.clone().ok()).unwrap_or_default()
}

pub fn plan(snapshot: &Snapshot, now: Time, pace: Pace) -> Plan {
    let settings = settings_of(snapshot);
    let mut draft = Draft::new(snapshot, now);
    let fleet = Fleet::survey(snapshot, &settings, pace, &mut draft);
    let mut world = World::new(&fleet);
    let mut budgets = Budgets::new(snapshot);

    // Pending pods have the first claim on free room, then the pods of nodes that are already draining.
    let growth = scale_up::plan(&fleet, &mut world, &mut draft);
    launch::advance(&fleet, &world, &growth, &mut draft);
    drain::advance(&fleet, &mut world, &mut budgets, &growth.needed_again, &mut draft);
    let mut allowance = scale_down::Allowance::new(&fleet);
    let unneeded = scale_down::plan(&fleet, &mut world, &mut budgets, &mut allowance, &mut draft);
    marks::reconcile(&fleet, &unneeded, &mut allowance, &mut draft);
    status::report(&fleet, &mut draft);
    history::prune(snapshot, &mut draft);
    draft.finish()
}

/// For each pool whose nodes are known: the node that it would add.
pub fn new_nodes(snapshot: &Snapshot, now: Time) -> Vec<(Symbol, NewNode)> {
    let settings = settings_of(snapshot);
    let fleet = Fleet::survey(snapshot, &settings, Pace::Preview, &mut Draft::new(snapshot, now));
    let known = fleet.pools.iter().filter(|pool| pool.template.is_known());
    known
        .map(|pool| {
            (pool.name().clone(), NewNode { host: pool.template.host(0), residents: pool.template.residents.clone() })
        })
        .collect()
}
