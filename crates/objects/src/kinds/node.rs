//! Nodes.

use model::{NodeState, ProviderId, Resources, Symbol, Taint, well_known};

use super::meta::{Condition, Metadata, condition};

wire! {
    struct Node {
        metadata: Metadata,
        spec: NodeSpec,
        status: NodeStatus,
    }
    struct NodeSpec {
        #[serde(rename = "providerID")]
        provider_id: String,
        taints: Vec<Taint>,
        unschedulable: bool,
    }
    struct NodeStatus {
        allocatable: Option<Resources>,
        capacity: Option<Resources>,
        conditions: Vec<Condition>,
    }
}

impl Node {
    pub fn into_model(self, name: &Symbol) -> model::Node {
        let Node { metadata, spec, status } = self;
        let ready = condition(&status.conditions, "Ready");
        let stored_state = metadata.annotation(well_known::STATE_ANNOTATION);
        let state = stored_state.and_then(NodeState::parse);
        let pool_label = well_known::FOREIGN_POOL_LABELS.iter().find_map(|key| metadata.labels.get(key).cloned());
        let machine_set = || metadata.annotation("cluster.x-k8s.io/owner-name").map(Symbol::from);
        let delays = |key: &String| key.starts_with("delay-deletion.cluster-autoscaler.kubernetes.io/");
        model::Node {
            name: name.clone(),
            meta: metadata.meta(),
            provider_id: ProviderId::normalise(&spec.provider_id),
            taints: spec.taints,
            cordoned: spec.unschedulable,
            allocatable: status.allocatable.clone().or(status.capacity.clone()).unwrap_or_default(),
            capacity: status.capacity.or(status.allocatable).unwrap_or_default(),
            // A node written by hand has no conditions, and means a working one.
            ready: ready.map_or(!metadata.is_stored(), Condition::holds),
            ready_changed: ready.and_then(|ready| ready.last_transition_time).unwrap_or(metadata.meta().created),
            state_unreadable: stored_state.is_some() && state.is_none(),
            state,
            scale_down_disabled: metadata.autoscaler_annotation("scale-down-disabled") == Some("true"),
            deletion_delayed: metadata.annotations.keys().any(delays),
            foreign_pool: pool_label.or_else(machine_set),
            labels: metadata.labels,
        }
    }
}
