//! Pods.

use std::time::Duration;

use model::{DeletionCost, Key, PodPhase, PodRole, Release, SafeToEvict, Symbol, Time, well_known};

use super::{
    meta::{Condition, Metadata, condition},
    non_empty,
    pod_spec::PodSpec,
    requests::{ContainerStatus, Granted},
};

wire! {
    struct Pod {
        metadata: Metadata,
        spec: PodSpec,
        status: PodStatus,
    }
    struct PodStatus {
        phase: String,
        conditions: Vec<Condition>,
        nominated_node_name: Symbol,
        start_time: Option<Time>,
        container_statuses: Vec<ContainerStatus>,
        init_container_statuses: Vec<ContainerStatus>,
        resources: super::requests::ResourceRequirements,
        allocated_resources: super::requests::ResourceList,
        resource_claim_statuses: Vec<MadeClaim>,
        extended_resource_claim_status: Option<MadeClaim>,
    }
    struct MadeClaim {
        name: Symbol,
        resource_claim_name: Symbol,
    }
}

impl Pod {
    fn role(&self) -> PodRole {
        let metadata = &self.metadata;
        if metadata.annotation("kubernetes.io/config.mirror").is_some() {
            PodRole::Mirror
        } else if metadata.controller().is_some_and(|owner| owner.kind == "DaemonSet")
            || metadata.autoscaler_annotation("daemonset-pod") == Some("true")
        {
            PodRole::Daemon
        } else {
            PodRole::Ordinary
        }
    }

    fn local_volume(&self) -> Option<Symbol> {
        let given_up = self.metadata.autoscaler_annotation("safe-to-evict-local-volumes").unwrap_or_default();
        let local = self.spec.volumes.iter().filter(|volume| {
            volume.host_path.is_some() || volume.empty_dir.as_ref().is_some_and(|dir| dir.medium != "Memory")
        });
        local.map(|volume| &volume.name).find(|name| !given_up.split(',').any(|listed| *name == listed.trim())).cloned()
    }

    fn safe_to_evict(&self) -> Option<SafeToEvict> {
        match self.metadata.autoscaler_annotation("safe-to-evict")? {
            "true" => Some(SafeToEvict::Yes),
            "on-completion" => Some(SafeToEvict::OnCompletion),
            // Accept any capitalisation of "false", so that the pod stays protected.
            other => other.trim().eq_ignore_ascii_case("false").then_some(SafeToEvict::No),
        }
    }

    /// The annotation is `true`, or a duration that counts from the pod's start.
    fn undisturbed_until(&self) -> Option<Time> {
        let duration = model::parse_duration(self.metadata.annotation(well_known::DO_NOT_DISRUPT)?.trim()).ok();
        match duration.filter(|duration| !duration.is_zero()) {
            Some(duration) => Some(self.status.start_time.map_or(Time::NEVER, |start| start + duration)),
            None => self.metadata.is_marked(well_known::DO_NOT_DISRUPT).then_some(Time::NEVER),
        }
    }

    /// The names of the pod's PersistentVolumeClaims, if the pod were called `name`.
    pub fn claims(&self, name: &str) -> Vec<Symbol> {
        let claims = self.spec.volumes.iter().filter_map(|volume| match &volume.persistent_volume_claim {
            Some(source) => Some(source.claim_name.clone()),
            None => volume.ephemeral.as_ref().map(|_| format!("{name}-{}", volume.name).into()),
        });
        claims.collect()
    }

    fn made_claims(&self) -> Box<[Symbol]> {
        let (made, extended) =
            (&self.status.resource_claim_statuses, self.status.extended_resource_claim_status.as_ref());
        if made.is_empty() && extended.is_none() {
            return Box::default();
        }
        let all = self
            .spec
            .resource_claims
            .iter()
            .map(|entry| made.iter().find(|own| own.name == entry.name))
            .chain([extended]);
        all.map(|own| own.map(|own| own.resource_claim_name.clone()).unwrap_or_default()).collect()
    }

    /// The pod must have been admitted, by an API server or by `Admission`.
    pub fn to_model(&self, key: &Key) -> model::Pod {
        let Pod { metadata, spec, status } = self;
        let has_reason =
            |kind: &str, reason: &str| condition(&status.conditions, kind).is_some_and(|found| found.reason == reason);
        let granted = Granted {
            statuses: [&status.container_statuses, &status.init_container_statuses],
            of_pod: Some([&status.resources.requests, &status.allocated_resources]),
            resize_infeasible: has_reason("PodResizePending", "Infeasible"),
        };
        let node = non_empty(&spec.node_name);
        // A hand-written bound pod has no status, and counts as running.
        let assumed_running = node.is_some() && !metadata.is_stored() && status.conditions.is_empty();
        model::Pod {
            key: key.clone(),
            uid: metadata.uid.clone(),
            created: metadata.creation_timestamp.unwrap_or_default(),
            shape: spec.shape(
                &key.namespace,
                &metadata.labels,
                spec.requests(&granted),
                self.gang(&key.namespace),
                metadata.is_stored(),
            ),
            made_claims: self.made_claims(),
            claims: self.claims(&key.name),
            nominated_node: non_empty(&status.nominated_node_name).filter(|_| node.is_none()),
            node,
            gated: !spec.scheduling_gates.is_empty(),
            // Volcano gives the other two to the pods of a gang that has not found room for all.
            unschedulable: ["Unschedulable", "Schedulable", "Undetermined"]
                .iter()
                .any(|own| has_reason("PodScheduled", own)),
            phase: match status.phase.as_str() {
                "Succeeded" | "Failed" => PodPhase::Finished,
                "Running" | "Unknown" => PodPhase::Running,
                "" if assumed_running => PodPhase::Running,
                _ => PodPhase::Pending,
            },
            ready: condition(&status.conditions, "Ready").map_or(assumed_running, Condition::holds),
            stops_by: metadata.deletion_timestamp,
            options: model::Interned::new(model::PodOptions {
                grace: Duration::from_secs(
                    spec.termination_grace_period_seconds.map_or(30, |grace| grace.try_into().unwrap_or(1)),
                ),
                local_volume: self.local_volume(),
                scale_up_delay: (metadata.autoscaler_annotation("pod-scale-up-delay"))
                    .and_then(|delay| model::parse_duration(delay).ok())
                    .unwrap_or_default(),
                undisturbed_until: self.undisturbed_until(),
            }),
            containers: spec.running().count().try_into().unwrap_or(u16::MAX),
            role: self.role(),
            owner: metadata.owner(),
            safe_to_evict: self.safe_to_evict(),
            empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            surges: metadata.choice(well_known::SURGE_ANNOTATION),
            released: metadata.annotation(well_known::RELEASED_ANNOTATION).and_then(Release::parse).map(Box::new),
            deletion_cost: metadata.annotation(well_known::DELETION_COST).map_or(DeletionCost::Unset, |cost| {
                let is_own = metadata.annotation(well_known::OWN_DELETION_COST) == Some(cost);
                let value = cost.parse().unwrap_or(0);
                if is_own { DeletionCost::Own(value) } else { DeletionCost::Foreign(value) }
            }),
            reservations: spec.reservations(),
            evict_daemon: metadata.autoscaler_annotation("enable-ds-eviction").map(|value| value == "true"),
        }
    }

    /// A DaemonSet pod is tied to its node by node affinity. Dropping that once it is bound lets its siblings share a
    /// shape.
    pub fn unpin_daemon(&mut self) {
        if self.role() == PodRole::Daemon && !self.spec.node_name.is_empty() {
            self.spec.affinity.node_affinity.required = None;
        }
    }
}
