//! Advances each open operation on a node by one step, in the module for its phase, or aborts the operation.

use model::{Code, Operation, Phase, Reason};

use crate::{
    disruption::{
        controller::DisruptionController,
        execute::{
            context::OperationContext,
            deletion,
            drain::{self, SharedDrainState},
            eviction_batch::EvictionBatch,
            interruption::{self, Evacuation},
            reboot, replacement,
        },
    },
    eviction::policy::DrainPolicy,
    plan::{builder::PlanBuilder, mode::PlanMode, step::Step},
    provisioning::scale_up::ScaleUpResult,
};

/// `may_order` is whether this plan has left every pool's size and launches alone so far.
pub(crate) fn advance<'a>(
    controller: &mut DisruptionController<'_, 'a>,
    scale_up_result: &ScaleUpResult<'a>,
    may_order: bool,
    builder: &mut PlanBuilder,
) {
    let cluster_state = controller.cluster_state;
    let mut open: Vec<&Operation> = cluster_state
        .snapshot
        .operations
        .values()
        .filter(|operation| operation.is_open() && !operation.is_launch())
        .collect();
    open.sort_by_key(|operation| operation.spec.started);
    let yielding: Vec<&Operation> =
        open.iter().rev().copied().filter(|late| controller.node_budget.yields(cluster_state, late)).collect();
    let mut shared =
        SharedDrainState { scale_up_result, batch: EvictionBatch::next(controller), purchases: Default::default() };
    let (actions, mut draining, mut evacuation) = (builder.plan.actions.len(), Vec::new(), None);

    for operation in open {
        let Some(pool) = cluster_state.pool(&operation.spec.pool) else {
            // The machine's deletion may be in progress, and without the pool the provider cannot be asked. Keep the
            // node out of service until the deadline.
            let has_node =
                operation.spec.node.as_ref().is_some_and(|node| cluster_state.nodes.index.get(node).is_some());
            let may_be_going = operation.status.phase == Phase::Deleting && has_node && !builder.is_overdue(operation);
            if operation.is_stored() && !may_be_going {
                builder.end(operation, Phase::Cancelled, cluster_state.why_no_pool(&operation.spec.pool), Vec::new());
            }
            continue;
        };
        let pool = cluster_state.group_of(operation).map_or(pool, |group| &cluster_state.pools[group]);
        let named = operation.spec.node.as_ref().and_then(|node| cluster_state.nodes.index.get(node)).copied();
        let node_id = named
            .filter(|&node_id| cluster_state.nodes[node_id].operation.is_some_and(|own| own.name == operation.name));
        let context = OperationContext {
            cluster_state,
            operation,
            pool,
            drain_policy: DrainPolicy::of(pool, operation),
            node_id,
        };
        let cancel = |code: Code, why: &str, builder: &mut PlanBuilder| {
            context.abort(Phase::Cancelled, Reason::new(code, why), builder)
        };
        match (operation.status.phase, node_id) {
            (Phase::Deleting, _) => deletion::advance(&context, builder),
            (Phase::Restoring, _) => replacement::restore(&context, builder),
            (_, None) if operation.spec.cause == Code::Interrupted && operation.is_stored() => {
                context.succeed("the node is gone", builder)
            }
            (_, None) => cancel(Code::NodeChanged, "the node is gone", builder),
            (_, Some(node_id)) if operation.spec.cause == Code::Interrupted => {
                let evacuation = evacuation
                    .get_or_insert_with(|| Evacuation::new(cluster_state, &scale_up_result.stranded_with_room));
                draining.extend(interruption::advance(&context, node_id, evacuation, &mut controller.pdbs, builder));
            }
            (_, Some(node_id)) if cluster_state.nodes[node_id].notice.is_some() => {
                cancel(Code::Withdrawn, "its machine is being reclaimed", builder)
            }
            (_, Some(node_id))
                if operation.spec.cause == Code::SpotConcentration
                    && operation.is_stored()
                    && cluster_state.nodes[node_id].concentrated.is_empty() =>
            {
                crate::disruption::methods::spot_concentration::finish(&context, builder)
            }
            (_, Some(node_id))
                if operation.spec.cause == Code::PoolTaint
                    && operation.is_stored()
                    && cluster_state.nodes[node_id].missing_taints.is_empty() =>
            {
                context.succeed("the node has all of its pool's taints", builder)
            }
            (_, Some(node_id)) if scale_up_result.needed_again.contains(&node_id) => {
                cancel(Code::NeededForPods, "pending pods need it after all", builder)
            }
            _ if yielding.iter().any(|late| late.name == operation.name) => {
                cancel(Code::YieldedToRepair, "a repair needs its place in the disruptionBudget", builder);
            }
            (Phase::Rebooting | Phase::Recovering, Some(node_id)) => {
                reboot::advance(&context, &cluster_state.nodes[node_id], builder)
            }
            (_, Some(node_id)) if !context.has_evidence(&cluster_state.nodes[node_id], builder) => {}
            (Phase::Surging, Some(node_id)) => replacement::surge(&context, &cluster_state.nodes[node_id], builder),
            (_, Some(node_id)) => {
                let before = builder.plan.actions.len();
                draining.extend(drain::advance(&context, node_id, &mut shared, controller, builder));
                if builder.plan.actions[before..].iter().any(|action| goes_past_drain(&action.step)) {
                    controller.node_budget.resume(cluster_state, operation, builder.now);
                }
            }
        }
    }
    // The pods that these drains have yet to evict get their PDBs' evictions before any new drain does.
    draining.into_iter().for_each(|pod| controller.pdbs.reserve(pod));
    // A preview counts on the drains in progress, but cannot know their next step without a provider.
    if cluster_state.mode == PlanMode::Preview {
        builder.plan.actions.truncate(actions);
    } else if may_order {
        shared.purchases.order(cluster_state, builder);
    }
}

fn goes_past_drain(step: &Step) -> bool {
    matches!(step, Step::UpdateOperation(next) if next.is_open() && next.status.phase != Phase::Draining)
}
