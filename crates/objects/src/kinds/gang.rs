//! Pod groups, ProvisioningRequests, and how a pod says that it belongs to one.

use model::{Gang, Key, Kind, ProvisioningClass, Symbol, Time};

use super::{meta::Metadata, non_empty, pod::Pod, pod_spec::Present};

wire! {
    struct PodGroup {
        spec: GroupSpec,
    }
    struct GroupSpec {
        // The coscheduling plug-in's field.
        min_member: u32,
        scheduling_policy: Policy,
        scheduling_constraints: Option<Present>,
        resource_claims: Vec<Present>,
        parent_composite_pod_group_name: Option<Symbol>,
    }
    struct Policy {
        gang: GangPolicy,
    }
    struct GangPolicy {
        min_count: u32,
    }
    struct SchedulingGroup {
        pod_group_name: Symbol,
    }
    struct WorkloadReference {
        name: Symbol,
        pod_group: Symbol,
        pod_group_replica_key: Symbol,
    }
    struct PodTemplate {
        template: Pod,
    }
    struct ProvisioningRequest {
        metadata: Metadata,
        spec: RequestSpec,
        status: RequestStatus,
    }
    struct RequestSpec {
        provisioning_class_name: String,
        pod_sets: Vec<PodSet>,
        parameters: std::collections::BTreeMap<String, String>,
    }
    struct PodSet {
        pod_template_ref: Reference,
        count: u32,
    }
    struct Reference {
        name: Symbol,
    }
    struct RequestStatus {
        conditions: Vec<Condition>,
    }
    struct Condition {
        r#type: String,
        status: String,
        reason: String,
        message: String,
        last_transition_time: Time,
    }
}

impl PodGroup {
    pub fn into_model(self) -> model::PodGroup {
        let spec = self.spec;
        let fields = [
            (spec.scheduling_constraints.is_some(), "schedulingConstraints"),
            (!spec.resource_claims.is_empty(), "resourceClaims"),
            (spec.parent_composite_pod_group_name.is_some(), "parentCompositePodGroupName"),
        ];
        model::PodGroup {
            least: spec.min_member.max(spec.scheduling_policy.gang.min_count),
            unmodelled: fields.into_iter().find_map(|(is_set, field)| is_set.then_some(field)),
        }
    }
}

impl ProvisioningRequest {
    pub fn into_model(self) -> model::ProvisioningRequest {
        let condition = |Condition { r#type, status, reason, message, last_transition_time }| model::Condition {
            r#type,
            status,
            reason,
            message,
            last_transition_time,
        };
        model::ProvisioningRequest {
            meta: self.metadata.meta(),
            is_tried_once: self.spec.parameters.get("noRetry").is_some_and(|own| own == "true"),
            class: match self.spec.provisioning_class_name.as_str() {
                "check-capacity.autoscaling.x-k8s.io" => Some(ProvisioningClass::CheckCapacity),
                "best-effort-atomic-scale-up.autoscaling.x-k8s.io" => Some(ProvisioningClass::AtomicScaleUp),
                _ => None,
            },
            pod_sets: self.spec.pod_sets.into_iter().map(|set| (set.pod_template_ref.name, set.count)).collect(),
            conditions: self.status.conditions.into_iter().map(condition).collect(),
        }
    }
}

impl Pod {
    pub(super) fn gang(&self, namespace: &Symbol) -> Option<Gang> {
        let (metadata, spec) = (&self.metadata, &self.spec);
        let request = metadata
            .annotation("autoscaling.x-k8s.io/consume-provisioning-request")
            .or(metadata.autoscaler_annotation("consume-provisioning-request"));
        let label = |key: &str| metadata.labels.get(key).cloned();
        let of_workload =
            |own: &WorkloadReference| format!("{}/{}{}", own.name, own.pod_group, own.pod_group_replica_key).into();
        // Volcano makes a group with such a name for every other workload, and binds its pods one by one.
        let of_volcano =
            metadata.annotation("scheduling.k8s.io/group-name").filter(|own| !own.starts_with("podgroup-"));
        // Such groups are StatefulSets and the like, which may create a pod only once the one before it runs.
        let starts_in_turn = ["kueue.x-k8s.io/pod-group-fast-admission", "kueue.x-k8s.io/pod-group-serving"]
            .into_iter()
            .any(|key| metadata.annotation(key) == Some("true"));
        let total = metadata.annotation("kueue.x-k8s.io/pod-group-total-count").filter(|_| !starts_in_turn);
        let total = total.and_then(|own| own.parse().ok());
        let named = [
            (Some(Kind::ProvisioningRequest), request.map(Symbol::from), None),
            (Some(Kind::PodGroup), non_empty(&spec.scheduling_group.pod_group_name), None),
            (Some(Kind::CoschedulingGroup), label("scheduling.x-k8s.io/pod-group"), None),
            (None, label("kueue.x-k8s.io/pod-group-name"), total),
            (None, of_volcano.map(Symbol::from), None),
            (None, spec.workload_ref.as_deref().map(of_workload), None),
        ];
        named.into_iter().find_map(|(kind, name, size)| Some(Gang { kind, key: Key::new(namespace, &name?), size }))
    }
}
