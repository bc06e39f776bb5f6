//! How far the cluster's cost is above the lower bound, and what prevents the savings.

use std::{cmp::Reverse, collections::BTreeMap};

use model::{Code, Kind, Money, ObjectRef, Reason, Settings, Snapshot, Symbol, Time};

use crate::{
    commands::savings::bound,
    eviction::pdb::PdbTracker,
    pipeline::plan_with,
    plan::{builder::PlanBuilder, mode::PlanMode, output::Plan},
    state::{
        cluster::{ClusterState, settings_of},
        node::StateNode,
    },
};

/// All amounts are per hour.
#[derive(Clone, Debug, PartialEq)]
pub struct Savings {
    pub lower_bound: Option<Money>,
    /// The cost after a first round of consolidation. Set only if consolidation is off.
    pub with_consolidation: Option<Money>,
    /// The obstacle with the most unused cost comes first.
    pub obstacles: Vec<Obstacle>,
}

/// A reason why some nodes cannot be removed or replaced, even with consolidation.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    /// The reason given for the first node.
    pub reason: Reason,
    /// The PDB or the pool, if either is the cause.
    pub object: Option<ObjectRef>,
    pub nodes: Vec<Symbol>,
    /// The cost of the nodes that have a price. `unused` is the part of the cost that no pod requests.
    pub cost: Money,
    pub unused: Money,
}

fn unused_share(state_node: &StateNode<'_>) -> f64 {
    let asked = state_node.pods.requests.iter().filter(|(name, _)| *name != "pods");
    let shares = asked.map(|(name, amount)| amount as f64 / state_node.node.allocatable.get(name).max(1) as f64);
    1.0 - shares.fold(0.0, f64::max).min(1.0)
}

/// `plan` is the snapshot's preview.
pub fn savings(snapshot: &Snapshot, now: Time, plan: &Plan) -> Savings {
    let settings = settings_of(snapshot);
    let consolidated = (!settings.consolidation && !plan.kept.is_empty()).then(|| {
        plan_with(snapshot, &Settings { consolidation: true, ..settings.clone() }, now, PlanMode::Preview, true, None)
    });
    let cluster_state =
        ClusterState::new(snapshot, &settings, PlanMode::Preview, true, &mut PlanBuilder::new(snapshot, now));
    Savings {
        lower_bound: bound::lower_bound(&cluster_state, plan).filter(|_| plan.cost.unpriced_nodes == 0),
        obstacles: gather(&cluster_state, consolidated.as_ref().unwrap_or(plan)),
        with_consolidation: consolidated.map(|consolidated| consolidated.cost.after),
    }
}

/// Why the snapshot's preview keeps its nodes, under the snapshot's own settings.
pub fn obstacles(snapshot: &Snapshot, now: Time, plan: &Plan) -> Vec<Obstacle> {
    let settings = settings_of(snapshot);
    gather(
        &ClusterState::new(snapshot, &settings, PlanMode::Preview, false, &mut PlanBuilder::new(snapshot, now)),
        plan,
    )
}

fn gather(cluster_state: &ClusterState<'_>, plan: &Plan) -> Vec<Obstacle> {
    let (pdbs, mut obstacles) = (PdbTracker::new(cluster_state.snapshot), BTreeMap::new());
    for (node, reason) in &plan.kept {
        let state_node = &cluster_state.nodes[cluster_state.nodes.index.by_name[node]];
        let object = match reason.code {
            // These nodes are needed, still changing, or in no pool.
            Code::NoPlaceToMovePods | Code::NeededForPods | Code::Leaving | Code::Arriving | Code::NotInAPool => {
                continue;
            }
            Code::PdbBlocks | Code::PdbOverlap => {
                state_node.pods.iter().filter(|pod| pdbs.blocks(pod).is_some()).find_map(|pod| pdbs.of(pod))
            }
            Code::PoolAtMinimum | Code::AtSize | Code::PoolScaleUpOnly | Code::PoolObserveOnly => {
                cluster_state.pool_of(state_node).map(|pool| ObjectRef::cluster_scoped(Kind::NodePool, pool.name()))
            }
            _ => None,
        };
        let (nodes, cost, unused) = Default::default();
        let obstacle = obstacles.entry((reason.code, object.clone())).or_insert_with(|| Obstacle {
            reason: reason.clone(),
            object,
            nodes,
            cost,
            unused,
        });
        let price = state_node.price.unwrap_or_default();
        obstacle.nodes.push(node.clone());
        obstacle.cost = obstacle.cost + price;
        obstacle.unused = obstacle.unused + Money((price.0 as f64 * unused_share(state_node)) as i64);
    }
    let mut obstacles: Vec<Obstacle> = obstacles.into_values().collect();
    obstacles.sort_by_key(|obstacle| Reverse((obstacle.unused, obstacle.nodes.len())));
    obstacles
}
