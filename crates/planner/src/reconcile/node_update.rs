//! The changes to one node, gathered so that they go out in a single patch.

use model::{Activity, Code, Effect, Labels, NodeState, Reason, Taint};
use scheduling::NodeId;

use crate::{
    disruption::budget::{BudgetClass, NodeDisruptionBudget},
    eviction::blockers,
    plan::{
        builder::PlanBuilder,
        disruption_reason::DisruptionReason,
        mode::PlanMode,
        step::{NodePatch, Step},
    },
    state::{
        cluster::ClusterState,
        node::StateNode,
        node_config::{set_taint, victims},
    },
};

pub(crate) struct NodeUpdate {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub state: NodeState,
    pub patch: NodePatch,
}

impl NodeUpdate {
    pub fn switch(&mut self, (key, value, effect): (&str, &str, Effect), wanted: bool) {
        match wanted {
            true => set_taint(&mut self.taints, &Taint::new(key, value, effect)),
            false => self.taints.retain(|known| known.key != key),
        }
    }

    pub fn write(self, state_node: &StateNode<'_>, builder: &mut PlanBuilder) {
        let (node, events) = (state_node.node, self.gate_events(state_node));
        let set = self
            .labels
            .iter()
            .filter(|(key, value)| node.labels.value(key) != Some(value))
            .map(|(key, value)| (key.clone(), Some(value.clone())));
        let unset =
            node.labels.iter().filter(|(key, _)| self.labels.value(key).is_none()).map(|(key, _)| (key.clone(), None));
        let labels: Vec<_> = set.chain(unset).collect();
        let added = self.taints.iter().filter(|taint| !node.taints.contains(taint)).map(|taint| {
            match victims(taint, state_node) {
                0 => format!("add taint {taint}"),
                pods => format!("add taint {taint}, which evicts {} past any PDB", model::counted(pods, "pod")),
            }
        });
        let removed = node
            .taints
            .iter()
            .filter(|taint| !self.taints.iter().any(|kept| kept.is(taint)))
            .map(|taint| format!("remove taint {taint}"));
        let mut changes: Vec<String> = added.chain(removed).collect();
        let taints = (!changes.is_empty()).then_some(self.taints);
        changes.extend(labels.iter().map(|(key, value)| {
            value.as_ref().map_or(format!("remove label {key}"), |value| format!("set label {key}={value}"))
        }));
        let patch = NodePatch { labels, taints, ..self.patch };
        changes.extend(patch.cordoned.map(|cordoned| if cordoned { "cordon it" } else { "uncordon it" }.into()));
        changes.extend(patch.completions().map(|(rule, _)| format!("record that it has passed {rule}")));
        if changes.is_empty() && (patch.state.is_some() || patch.gates.is_some() || patch.request_done) {
            changes.push("record its state".into());
        }
        if !changes.is_empty() {
            builder.act(Step::PatchNode(Box::new(patch)), Reason::new(Code::Reconciled, changes.join(", ")), events);
        }
    }
}

/// A NoExecute taint bypasses PDBs, so it is added only as fast as the node disruption budget allows.
pub(crate) fn take_budget_for_taint(
    cluster_state: &ClusterState<'_>,
    node_id: NodeId,
    node_budget: &mut NodeDisruptionBudget,
    builder: &mut PlanBuilder,
) -> Result<(), Reason> {
    let state_node = &cluster_state.nodes[node_id];
    let hold = blockers::marked(state_node.node, DisruptionReason::Repair, builder.now)
        .filter(|reason| reason.code == Code::Held);
    hold.map_or(Ok(()), Err)?;
    if cluster_state.mode == PlanMode::Live {
        let refusal = cluster_state.halt.clone().or_else(|| {
            node_budget.refusal(cluster_state, node_id, Some(BudgetClass::Planned), Some(Activity::Taint), builder)
        });
        refusal.map_or(Ok(()), Err)?;
        node_budget.take(cluster_state, node_id, Some(BudgetClass::Planned));
    }
    Ok(())
}
