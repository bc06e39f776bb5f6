//! The state of one node: its phase (such as usable, arriving or leaving), its health and its drift.

use model::{
    Code, ConditionStatus, Effect, HealingPolicy, Key, Machine, MachineSpec, MachineState, Money, Node, NodePods,
    Operation, Phase, Pod, PodRole, Reason, Settings, Snapshot, Taint, Time, catalogue, well_known,
};

use crate::{
    plan::{builder::PlanBuilder, disruption_reason::DisruptionReason, mode::PlanMode},
    state::{pool_config::PoolConfig, readiness::RuleEvaluation},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NodePhase {
    Usable,
    /// Still starting, and planned with as if it had finished. The reason says what the node still lacks.
    Arriving(Reason),
    /// The node did not become usable before its deadline.
    NeverUsable(Reason),
    /// Not Ready, but the node was usable before, or existed before Poolwright.
    Unready,
    Leaving,
    /// Out of service for a reboot, or being drained for a NoExecute taint.
    OutOfService,
}

pub(crate) struct StateNode<'a> {
    pub node: &'a Node,
    /// Set only if the [cache](super::cache) knows it.
    pub is_at_rest: bool,
    /// The position of its group in `ClusterState::pools`, and that of its NodePool. They differ only in a flexible pool.
    pub pool: Option<usize>,
    pub node_pool: Option<usize>,
    pub machine: Option<&'a Machine>,

    /// The open operation on the node.
    pub operation: Option<&'a Operation>,
    pub pods: &'a NodePods,
    pub phase: NodePhase,
    pub price: Option<Money>,
    /// The taints that the node registered with and that its pool does not declare. Empty once its arrival is recorded.
    pub undeclared_taints: Vec<&'a Taint>,
    /// The pool's NoExecute taints that the node lacks.
    pub missing_taints: Vec<Taint>,
    /// The node is not Ready, and its machine is missing from the provider's complete list.
    pub machine_is_gone: bool,
    /// An evaluation for each readiness rule that selects the node.
    pub rule_evaluations: Vec<RuleEvaluation<'a>>,
    pub on_hold: bool,
    pub manually_drained: bool,
    pub has_arrived: bool,
    /// The node is arriving, and is to be cordoned until its DaemonSet pods are bound.
    pub awaits_daemons: bool,
    /// The end of that wait, once the node lacks nothing else.
    pub daemons_until: Option<Time>,
    /// The node may need an ordinary pod in order to start, so it is neither cordoned nor reserved.
    pub must_stay_open: bool,
    /// How its machine spec differs from the pool's current machine spec.
    pub spec_drift: Option<String>,
    /// Why a node that has arrived is unhealthy, and since when.
    pub unhealthy: Option<(Reason, Time)>,
    /// Why a roll should replace the node.
    pub drift: Option<Reason>,
    /// The deadline of an interruption notice, to be recorded. `notice` is set as long as that holds.
    pub interrupted_at: Option<Time>,
    pub notice: Option<crate::state::interruption::Notice>,
    /// Whether one of its pool's commitments pays for the node.
    pub is_committed: bool,
    /// Pods that should move, because all their workload's replicas are on the node's spot offering.
    pub concentrated: Vec<&'a model::Key>,
}

/// Taints that Kubernetes and node agents set while a node starts. Pools need not declare them.
fn is_startup_taint(taint: &Taint) -> bool {
    const PREFIXES: [&str; 2] =
        ["startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"];
    taint.awaits_an_agent()
        || (taint.is_set_by_kubernetes() && taint.key != well_known::UNSCHEDULABLE_TAINT)
        || PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix))
}

impl<'a> StateNode<'a> {
    /// The node must then be judged.
    pub fn new(node: &'a Node, pods: &'a NodePods) -> Self {
        Self {
            node,
            is_at_rest: false,
            pool: None,
            machine: None,
            operation: None,
            pods,
            phase: NodePhase::Unready,
            price: None,
            undeclared_taints: Vec::new(),
            missing_taints: Vec::new(),
            machine_is_gone: false,
            rule_evaluations: Vec::new(),
            on_hold: false,
            manually_drained: false,
            has_arrived: false,
            awaits_daemons: false,
            daemons_until: None,
            must_stay_open: false,

            spec_drift: None,
            unhealthy: None,
            node_pool: None,
            interrupted_at: None,
            notice: None,
            is_committed: false,
            concentrated: Vec::new(),
            drift: None,
        }
    }

    pub fn is_arriving(&self) -> bool {
        matches!(self.phase, NodePhase::Arriving(_))
    }

    /// A pool's node is a machine, whatever its labels say.
    pub fn is_virtual(&self) -> bool {
        self.pool.is_none() && self.node.is_virtual()
    }

    /// Whether the node is reserved for the pods that it was bought for.
    pub fn is_reserved(&self) -> bool {
        self.node.has_taint(well_known::RESERVED_TAINT)
    }

    /// Whether the node has arrived and has no open operation, so that its pool can count on keeping it.
    pub fn is_settled(&self) -> bool {
        matches!(self.phase, NodePhase::Usable | NodePhase::Unready) && self.operation.is_none()
    }

    /// Whether an operation has taken the node out of service. A node stays in service while its replacement is bought.
    pub fn is_taken(&self) -> bool {
        self.operation.is_some_and(|operation| operation.status.phase != Phase::Surging)
    }

    pub fn is_draining(&self) -> bool {
        self.manually_drained || self.operation.is_some_and(|operation| operation.status.phase == Phase::Draining)
    }

    /// Whether a drain for this reason evicts the pod. A drain for a taint leaves the pods that tolerate the taint.
    pub fn evicts(&self, pod: &Pod, disruption_reason: DisruptionReason) -> bool {
        disruption_reason != DisruptionReason::Taint
            || self.concentrated.contains(&&pod.key)
            || self.missing_taints.iter().any(|taint| pod.shape.filter.stays_for(taint).is_some())
    }

    /// Whether the node's missing taints would evict a pod that is not already terminating.
    pub fn needs_drain_for_taint(&self) -> bool {
        let is_victim = |pod: &Pod| {
            pod.role == PodRole::Ordinary && pod.stops_by.is_none() && self.evicts(pod, DisruptionReason::Taint)
        };
        !self.missing_taints.is_empty() && self.pods.iter().any(is_victim)
    }

    /// Whether the node is unhealthy by itself, and not because it was deliberately taken down.
    pub fn has_failed(&self) -> bool {
        self.unhealthy.is_some()
            && !self.machine_is_deleting()
            && self.notice.is_none()
            && !self.machine_is_gone
            && self
                .operation
                .is_none_or(|operation| DisruptionReason::of(operation.spec.cause) == DisruptionReason::Repair)
    }

    pub fn is_switched_off(&self) -> bool {
        !self.node.ready && self.machine.is_some_and(|machine| machine.state == MachineState::Stopped)
    }

    pub fn machine_is_deleting(&self) -> bool {
        self.machine.is_some_and(|machine| machine.state == MachineState::Deleting)
    }

    /// Whether the node has the pool's current node type.
    pub fn is_of_type(&self, pool: &PoolConfig<'_>) -> bool {
        self.node
            .node_type()
            .zip(pool.spec.machine_spec.node_type.as_ref())
            .is_none_or(|(own, wanted)| catalogue::same_type(own, wanted))
    }

    pub fn machine_spec(&self) -> MachineSpec {
        let recorded = || self.node.state.as_ref()?.machine_spec.as_ref();
        let told = self.machine.map(|machine| &machine.machine_spec).or_else(recorded).cloned().unwrap_or_default();
        MachineSpec {
            node_type: self.node.node_type().cloned().or(told.node_type),
            version: self.node.kubelet_version.clone().or(told.version),
            ..told
        }
    }

    /// The price of the node's own type, for when its pool has none for it. `is_spot` is the pool's, if it has a pool.
    pub fn listed_price(&self, is_spot: Option<bool>, snapshot: &Snapshot, settings: &Settings) -> Option<Money> {
        let node = self.node;
        match is_spot.unwrap_or_else(|| model::CapacityType::of(&node.labels) == model::CapacityType::Spot) {
            true => snapshot.catalogue.as_ref()?.spot_price(node.node_type(), node.zone()),
            false => settings.node_type(node.node_type()?, None)?.hourly_price,
        }
    }

    pub fn evaluate_rules(&mut self, snapshot: &'a Snapshot, builder: &mut PlanBuilder) {
        if !snapshot.rules.is_empty() {
            self.rule_evaluations = super::readiness::judge(snapshot, self.node, builder);
        }
    }

    /// Call `evaluate_rules` first.
    pub fn judge(
        &mut self,
        pool: Option<&PoolConfig<'_>>,
        snapshot: &Snapshot,
        settings: &Settings,
        mode: PlanMode,
        builder: &mut PlanBuilder,
    ) {
        let node = self.node;
        self.phase = if node.ready { NodePhase::Usable } else { NodePhase::Unready };
        let price = pool.filter(|pool| self.is_of_type(pool)).and_then(|pool| pool.template.price);
        self.price = price.or_else(|| self.listed_price(pool.map(|pool| pool.spec.is_spot), snapshot, settings));
        self.on_hold = node.held_until.is_some_and(|until| until == Time::NEVER || !builder.reached(until));
        self.manually_drained = node.manual_drain(builder.now).is_some_and(|mark| !builder.reached(mark.until));
        self.spec_drift = pool.and_then(|pool| match pool.version_skew {
            Some(_) => self.machine_spec().drift_from(&MachineSpec { version: None, ..pool.spec.machine_spec.clone() }),
            None => self.machine_spec().drift_from(&pool.spec.machine_spec),
        });
        let wanted = pool.iter().filter(|pool| pool.unmanaged_reason.is_none()).flat_map(|pool| &pool.spec.taints);
        let lacks = |taint: &&Taint| !node.taints.iter().any(|own| own.is(taint) && own.value == taint.value);
        self.missing_taints = wanted.filter(|taint| taint.effect == Effect::NoExecute).filter(lacks).cloned().collect();
        let deadline = node.meta.created + settings.max_node_provision_time;
        let is_new = !node.state.as_ref().map_or(builder.now >= deadline, |state| state.arrived);
        let arrival = pool.filter(|_| is_new).and_then(|pool| {
            let phase = self.arrival(pool, snapshot, settings, builder);
            let may_wait = pool.unmanaged_reason.is_none()
                && builder.now < deadline
                && !node.state_unreadable
                && (mode == PlanMode::Live || node.is_cordoned_for_daemons());
            if may_wait { self.await_daemons(phase, pool, snapshot, builder) } else { phase }
        });
        match arrival {
            Some(phase) => self.phase = phase,
            None => {
                self.has_arrived = true;
                self.unhealthy = self.diagnose(pool);
                self.drift =
                    pool.filter(|pool| pool.unmanaged_reason.is_none()).and_then(|pool| self.compare(pool, builder));
            }
        }
        // No drain may count on the node before our cordon is really gone.
        if self.phase == NodePhase::Usable
            && node.is_cordoned_for_daemons()
            && mode == PlanMode::Live
            && !builder.reached(deadline)
        {
            self.phase = NodePhase::Arriving(Reason::new(Code::Arriving, "it is about to be uncordoned"));
        }
        self.read_notice(pool, builder);
        if self.machine_is_deleting() || node.meta.deleting || self.notice.is_some() {
            (self.phase, self.drift) = (NodePhase::Leaving, None);
        } else if let Some(operation) = self.operation.filter(|_| self.is_taken()) {
            self.phase = if operation.deletes() { NodePhase::Leaving } else { NodePhase::OutOfService };
        }
    }

    fn diagnose(&self, pool: Option<&PoolConfig<'_>>) -> Option<(Reason, Time)> {
        let node = self.node;
        let symptoms = pool.iter().filter(|pool| pool.spec.autohealing).flat_map(|pool| &pool.spec.healing.symptoms);
        let shown = symptoms.filter_map(|symptom| {
            let found = node.condition(&symptom.r#type).filter(|found| found.status == symptom.status)?;
            let is = if found.status == ConditionStatus::True { String::new() } else { format!("={:?}", found.status) };
            Some((format!("it reports {}{is}", found.kind), found.since))
        });
        let unready = (!node.ready).then(|| ("it is not Ready".to_string(), node.ready_changed));
        let (message, since) = unready.into_iter().chain(shown).min_by_key(|(_, since)| *since)?;
        Some((Reason::new(Code::Unhealthy, message), since))
    }

    fn compare(&self, pool: &PoolConfig<'_>, builder: &mut PlanBuilder) -> Option<Reason> {
        if let Some(successor) = pool.successor() {
            return Some(Reason::new(Code::PoolReplaced, format!("its pool is replaced by {successor}")));
        }
        if let Some(spec_drift) = self.spec_drift.clone().or_else(|| self.machine?.outdated.clone()) {
            return Some(Reason::new(Code::Outdated, spec_drift));
        }
        if let Some(exclusion) = pool.exclusion.as_ref().filter(|why| why.code == Code::ExcludedByRequirement) {
            return Some(Reason::new(Code::Outdated, &exclusion.message));
        }
        let age = model::format_duration(pool.expired_age(self.node.meta.created, builder)?);
        Some(Reason::new(Code::Expired, format!("it is older than the maxNodeAge of {age}")))
    }

    /// The phase of a node whose arrival is not recorded yet. `None` if it lacks nothing.
    fn arrival(
        &mut self,
        pool: &PoolConfig<'_>,
        snapshot: &Snapshot,
        settings: &Settings,
        builder: &mut PlanBuilder,
    ) -> Option<NodePhase> {
        let node = self.node;
        let deadline = node.meta.created + settings.max_node_provision_time;
        let declared = |taints: &[Taint], taint: &Taint| taints.iter().any(|known| known.is(taint));
        let repelling =
            node.taints.iter().filter(|taint| taint.repels() && !declared(&pool.template.base().taints, taint));
        let starting =
            repelling.clone().find(|taint| is_startup_taint(taint) || declared(&pool.spec.startup_taints, taint));
        let gated =
            self.rule_evaluations.iter().find(|evaluation| evaluation.holds_back(node)).map(RuleEvaluation::lack);
        let is_of_type = self.is_of_type(pool);
        let missing = |promised: &model::Resources| {
            let name = promised.extended.iter().map(|(name, _)| name).find(|name| node.allocatable.get(name) == 0);
            name.filter(|_| is_of_type).map(|name| format!("it does not offer {name} yet"))
        };
        let unpublished = |sets| {
            let driver = super::devices::missing(sets, node, snapshot).filter(|_| is_of_type)?;
            Some(format!("the driver {driver} has not published its ResourceSlices yet"))
        };
        let lack = (!node.ready)
            .then(|| "it is not Ready yet".to_string())
            .or(gated)
            .or_else(|| starting.map(|taint| format!("it still has the taint {taint}")))
            .or_else(|| missing(&pool.template.declared))
            .or_else(|| unpublished(&pool.template.group_spec.resource_slices));
        if let Some(lack) = lack {
            // A Ready node that runs workload pods is not a failed launch, whatever it lacks.
            if builder.reached(deadline) && node.ready && self.pods.iter().any(|pod| pod.role == PodRole::Ordinary) {
                return None;
            }
            return Some(match builder.reached(deadline) {
                true => NodePhase::NeverUsable(Reason::new(
                    Code::NeverUsable,
                    format!("it missed its deadline: {}", lack.replace(" yet", "")),
                )),
                false => NodePhase::Arriving(Reason::new(Code::Arriving, lack)),
            });
        }

        // Undeclared taints and missing learned resources are waited for briefly. Then the node is accepted as it is.
        let expected =
            [well_known::PREFIX, well_known::UNSCHEDULABLE_TAINT, "status-taint.cluster-autoscaler.kubernetes.io/"];
        self.undeclared_taints =
            repelling.filter(|taint| !expected.iter().any(|prefix| taint.key.starts_with(prefix))).collect();
        let known = pool.pool.status.undeclared_taints.as_ref().map_or(&[][..], |known| &known.taints);
        let undeclared = self.undeclared_taints.iter().find(|taint| !declared(known, taint));
        let learned = pool.pool.status.learned.as_ref().filter(|learned| learned.fingerprint == pool.spec.fingerprint);
        let learned = pool.offering.as_ref().map_or(learned, |offering| pool.learned_type(&offering.node_type));
        let doubt = undeclared
            .map(|taint| format!("it has the undeclared taint {taint}"))
            .or_else(|| missing(&learned?.allocatable));
        let doubt = doubt.filter(|_| !builder.reached(node.meta.created + settings.max_node_provision_time / 3));
        // A GPU driver can take many minutes, and the pods that wait for it must not buy another node meanwhile.
        let doubt = doubt.or_else(|| {
            let doubt = unpublished(&learned?.resource_slices)?;
            let unanswered =
                snapshot.provisioning_requests.iter().filter(|(_, own)| own.since("Provisioned").is_none());
            let announced = unanswered.flat_map(|(key, request)| {
                request
                    .pod_sets
                    .iter()
                    .filter_map(|(name, _)| snapshot.pod_templates.get(&Key::new(&key.namespace, name)))
            });
            let is_awaited =
                snapshot.pods.pending().chain(announced).any(|pod| snapshot.devices.are_asked_by(&pod.shape));
            (!builder.reached(if is_awaited {
                deadline
            } else {
                node.meta.created + settings.max_node_provision_time / 3
            }))
            .then_some(doubt)
        });
        doubt.map(|doubt| NodePhase::Arriving(Reason::new(Code::Arriving, doubt)))
    }
}

/// When a healthy node will have been healthy for `healthyAfter`, counted from no earlier than `earliest`.
pub(crate) fn proven_at(state_node: &StateNode<'_>, policy: &HealingPolicy, earliest: Time) -> Option<Time> {
    let node = state_node.node;
    let changes = policy.symptoms.iter().filter_map(|symptom| Some(node.condition(&symptom.r#type)?.since));
    let since = changes.chain([node.ready_changed]).fold(earliest, Time::max);
    (state_node.unhealthy.is_none() && node.ready).then(|| since + policy.healthy_after)
}
