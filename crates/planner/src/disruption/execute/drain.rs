//! The Draining phase: rechecks that the drain is safe, evicts the pods, and aborts if the drain stops making progress.

use std::time::Duration;

use model::{Code, Key, Kind, ObjectRef, OperationStatus, Phase, Pod, PodRole, Reason, SafeToEvict, Time, well_known};
use scheduling::NodeId;

use crate::{
    disruption::{
        controller::DisruptionController,
        execute::{
            capacity::{self, Capacity, Purchases},
            context::OperationContext,
            eviction_batch::EvictionBatch,
        },
    },
    eviction::{
        affinity, blockers,
        evictor::{EvictOptions, Evictor, attached_volumes, stays_to_the_end, waiting_for_volumes},
        pdb::{PdbTracker, managed_budget},
        surge,
    },
    plan::{builder::PlanBuilder, disruption_reason::DisruptionReason, event::Event},
    provisioning::scale_up::ScaleUpResult,
    state::node::StateNode,
};

/// The state that all drains of one plan share.
pub(crate) struct SharedDrainState<'g, 'a> {
    pub scale_up_result: &'g ScaleUpResult<'a>,
    pub batch: EvictionBatch<'a>,
    pub purchases: Purchases,
}

/// How long pods that were deleted at the deadline get to stop, and their volumes to detach.
const AFTER_FORCE: Duration = Duration::from_secs(30);
/// Unready pods that are created later than this into a drain count as failing repeatedly, not as starting slowly.
const SLOW_STARTS_FOR: Duration = Duration::from_hours(2);

/// Returns the pods that the drain has yet to evict.
pub(crate) fn advance<'a>(
    context: &OperationContext<'_, 'a>,
    node_id: NodeId,
    shared: &mut SharedDrainState<'_, 'a>,
    controller: &mut DisruptionController<'_, 'a>,
    builder: &mut PlanBuilder,
) -> Vec<&'a Pod> {
    let OperationContext { cluster_state, operation, drain_policy, .. } = *context;
    let (state_node, now) = (&cluster_state.nodes[node_id], builder.now);
    let must_go = |pod: &&Pod| blockers::holds_node(pod, now) && state_node.evicts(pod, drain_policy.disruption_reason);
    let mut pods = Evictor::of(cluster_state.snapshot, state_node.pods.iter().filter(must_go));

    // Repeat the checks from the start of the drain, because new pods arrive and free capacity gets used.
    let room = capacity::find(context, node_id, controller, builder);
    if !context.may_proceed(builder) {
        return pods.running;
    }
    if drain_policy.disruption_reason == DisruptionReason::Repair && state_node.unhealthy.is_none() {
        builder.wait(operation, Reason::new(Code::ProvingHealth, "it may have recovered"));
        return pods.running;
    }
    let tainted_at = state_node
        .node
        .state
        .as_ref()
        .and_then(|state| state.removing_since)
        .filter(|since| *since >= operation.spec.started);
    let settled_at = tainted_at.map(|since| since + cluster_state.settings.drain_delay_after_taint);
    let unmovable = pods
        .running
        .iter()
        .filter(|_| drain_policy.disruption_reason.is_scale_down() && drain_policy.force_after.is_none())
        .find(|pod| {
            pod.safe_to_evict == Some(SafeToEvict::OnCompletion) || settled_at.is_some_and(|time| pod.created > time)
        });
    let objection = blockers::of_node(cluster_state, &controller.pdbs, state_node, drain_policy, builder)
        .or_else(|| {
            unmovable.map(|pod| Reason::new(Code::LateArrival, format!("{} arrived after the drain began", pod.key)))
        })
        .or_else(|| {
            let mut running = pods.running.iter().filter(|_| drain_policy.disruption_reason == DisruptionReason::Cost);
            running.find_map(|pod| blockers::outage(cluster_state, &controller.pdbs, pod))
        })
        .or_else(|| if let Capacity::Lacking(reason) = &room { Some(reason.clone()) } else { None });
    if let Some(objection) = objection {
        context.abort(Phase::Cancelled, objection, builder);
        return Vec::new();
    }
    match settled_at {
        Some(settled_at) if builder.reached(settled_at) => {
            if let Capacity::Awaited(pools) = &room {
                shared.purchases.add(pools, &state_node.node.name);
            }
            let awaits_room = matches!(room, Capacity::Awaited(_));
            ActiveDrain { context, state_node, shared, settled_at, awaits_room }.advance(
                &mut pods,
                &mut controller.pdbs,
                builder,
            );
        }
        None if builder.is_overdue(operation) => {
            context.abort(Phase::Failed, Reason::new(Code::DrainStalled, "the node could not be tainted"), builder);
        }
        _ => {}
    }
    pods.running
}

/// Warns the node and its pods of the deadline in every plan, so that a crash cannot lose the warning.
pub(crate) fn announce(
    context: &OperationContext<'_, '_>,
    state_node: &StateNode<'_>,
    force_at: Time,
    builder: &mut PlanBuilder,
) {
    let node = state_node.node;
    let message = format!(
        "pods that are still on node {} at {} are deleted, whatever their PodDisruptionBudgets and grace periods say",
        node.name,
        force_at.whole_seconds()
    );
    let why = Reason::new(context.operation.spec.cause, message);
    let pods = state_node.pods.iter().filter(|pod| !stays_to_the_end(pod));
    let events = [Event::on_node(node, "DeadlineSet", &why), context.pool.event("DeadlineSet", &why)]
        .into_iter()
        .chain(pods.map(|pod| Event::new(pod.reference(), &pod.uid, "DeadlineSet", &why)));
    builder.plan.events.extend(events.map(Event::warning));
}

/// A drain whose taint the scheduler and load balancers have had time to see.
struct ActiveDrain<'c, 'a> {
    context: &'c OperationContext<'c, 'a>,
    state_node: &'c StateNode<'a>,
    shared: &'c SharedDrainState<'c, 'a>,
    settled_at: Time,
    /// Whether the node's pods need nodes that are not usable yet.
    awaits_room: bool,
}

impl<'a> ActiveDrain<'_, 'a> {
    fn advance(&self, pods: &mut Evictor<'a>, pdbs: &mut PdbTracker<'a>, builder: &mut PlanBuilder) {
        let OperationContext { cluster_state, operation, drain_policy, .. } = *self.context;
        let (node, now) = (self.state_node.node, builder.now);
        let next = if operation.is_reboot() { Phase::Rebooting } else { Phase::Deleting };
        // Skip the drain only if the provider says that the machine is off. An unreachable node may still run pods.
        if self.state_node.is_switched_off()
            && !drain_policy.disruption_reason.is_scale_down()
            && drain_policy.disruption_reason != DisruptionReason::Taint
        {
            return self.context.enter(next, builder);
        }
        let force_at = operation.status.force_at.filter(|_| drain_policy.force_after.is_some());
        if let Some(force_after) = drain_policy.force_after.filter(|_| force_at.is_none() && !pods.running.is_empty()) {
            let status = OperationStatus { force_at: Some(now + force_after), ..operation.status.clone() };
            return builder.update(operation, status, Vec::new());
        }
        force_at.into_iter().for_each(|time| announce(self.context, self.state_node, time, builder));
        let forced = force_at.is_some_and(|time| builder.reached(time));
        let waited_out = force_at.is_some_and(|time| forced && (!node.ready || builder.reached(time + AFTER_FORCE)));
        if waited_out {
            // Keep waiting for pods whose deletion is not confirmed yet, because the request may be lost.
            pods.stopping.retain(|pod| pod.stops_by.is_none());
        }
        pods.stopping.iter().filter_map(|pod| blockers::given_up_at(pod)).for_each(|time| _ = builder.reached(time));

        // Nothing unmounts a volume on a NotReady node. Deleting the machine detaches the volume.
        let staying = self.state_node.pods.iter().filter(|pod| stays_to_the_end(pod));
        let waits = !waited_out
            && drain_policy.disruption_reason != DisruptionReason::Taint
            && (node.ready || drain_policy.disruption_reason.is_scale_down());
        let volumes = if waits { attached_volumes(cluster_state.snapshot, &node.name, staying) } else { 0 };
        let mut daemons = Evictor::of(cluster_state.snapshot, self.daemons_to_stop(pdbs).filter(|_| !forced));
        let missing = self.missing_replicas(pdbs);
        let steps = |pods: &Evictor<'_>| 2 * pods.running.len() + pods.stopping.len();
        let steps_left = (steps(pods) + steps(&daemons) + volumes) as u32;
        let deadline = self.deadline(steps_left, pods.stopping.iter().chain(&daemons.stopping), force_at, now);
        let overdue = deadline.is_none_or(|deadline| builder.reached(deadline));
        // Aborting a repair would only leave the broken node, so a repair keeps waiting and reports why.
        let gives_up =
            overdue && !(drain_policy.disruption_reason == DisruptionReason::Repair && operation.is_replacement());

        let grace = |pod: &Pod| match force_at {
            Some(time) => pod.options.grace.min(time.since(now)),
            None if drain_policy.disruption_reason.is_scale_down() => {
                pod.options.grace.min(cluster_state.settings.max_graceful_termination)
            }
            None => pod.options.grace,
        };
        let (event, message) = match drain_policy.disruption_reason.is_scale_down() {
            _ if forced => ("ForcedDeletion", "deleting pod: its node's maxTerminationGracePeriod is over"),
            true => ("ScaleDown", "deleting pod for node scale down"),
            false => ("Evicted", "its node is being drained"),
        };
        let evict_options = EvictOptions {
            reason: Reason::new(if forced { Code::Forced } else { operation.spec.cause }, message),
            event: Some(event),
            // A grace period of zero would delete the pod without waiting for it to stop.
            grace: &|pod| grace(pod).max(Duration::from_secs(1)),
            deletes: forced,
            // No room is kept for an expendable pod, so its replacement may never come.
            broken_before: &|pod| {
                let comes_later = (drain_policy.disruption_reason.is_scale_down() && cluster_state.is_expendable(pod))
                    || affinity::moves_with_its_siblings(cluster_state.snapshot, pod);
                (!comes_later).then(|| operation.spec.started - cluster_state.settings.max_drain_stall)
            },
            keeps_one_ready: drain_policy.disruption_reason == DisruptionReason::Cost,
            surges: true,
        };
        let actions = builder.plan.actions.len();
        let running = pods.running.clone();
        let objection = |pod: &Pod, builder: &mut PlanBuilder| {
            self.objection(pod, force_at.is_some(), builder)
                .or_else(|| capacity::awaits_its_turn(cluster_state, pod, &running))
        };
        let waiting = pods
            .advance(cluster_state.snapshot, pdbs, &evict_options, objection, builder)
            .or_else(|| waiting_for_volumes(volumes))
            .map(|waiting| self.awaits_operator(&waiting).unwrap_or(waiting))
            .or(missing.clone())
            .or_else(|| {
                (drain_policy.disruption_reason == DisruptionReason::Taint).then(|| {
                    Reason::new(
                        operation.spec.cause,
                        if operation.spec.cause == Code::PoolTaint { "adding the taint" } else { "moving the pods" },
                    )
                })
            })
            .or_else(|| {
                // DaemonSet pods go last, because the storage driver among them unmounts the volumes.
                daemons.running.drain(..).for_each(|pod| evict_options.remove(pod, builder));
                (steps_left > 0 && !overdue)
                    .then(|| Reason::new(Code::WaitingForPods, "waiting for DaemonSet pods to stop"))
            });
        match waiting {
            None => self.context.enter(next, builder),
            Some(waiting) if gives_up => {
                builder.plan.actions.truncate(actions);
                let stalled = Reason::new(Code::DrainStalled, format!("no progress: {}", waiting.message));
                let is_alone = |pod: &&&Pod| {
                    pod.released.is_some() && surge::successors(cluster_state.snapshot, pod).next().is_none()
                };
                match running.iter().find(is_alone) {
                    Some(pod) => self.context.abort(Phase::Cancelled, surge::no_room_to_surge(pod), builder),
                    None => {
                        let mut reason = missing.unwrap_or(stalled);
                        if let Some(pod) = running.iter().find(|pod| pod.released.is_some() && pod.ready) {
                            let (pod, mark) = (&pod.key, well_known::SURGE_ANNOTATION);
                            reason.message +=
                                &format!("; if {pod} cannot run twice, annotate its Deployment {mark}=false");
                        }
                        self.context.abort(Phase::Failed, reason, builder)
                    }
                }
            }
            Some(Reason { code, message }) => {
                if overdue {
                    let stuck = Reason::new(
                        code,
                        format!("its repair waits: {message}. Set maxTerminationGracePeriod to limit the wait"),
                    );
                    builder.plan.events.push(Event::on_node(node, "RepairBlocked", &stuck).warning());
                }
                let steps_left = Some(operation.status.steps_left.map_or(steps_left, |before| before.min(steps_left)));
                builder.update(
                    operation,
                    OperationStatus { code, message, deadline, steps_left, force_at, ..operation.status.clone() },
                    Vec::new(),
                );
            }
        }
    }

    /// Why a pod is not evicted now, although it does not abort the drain. A forced deletion ignores this.
    fn objection(&self, pod: &Pod, has_deadline: bool, builder: &mut PlanBuilder) -> Option<Reason> {
        let unfinished = (has_deadline && pod.safe_to_evict == Some(SafeToEvict::OnCompletion))
            .then(|| Reason::new(Code::WaitingForCompletion, format!("{} has not finished", pod.key)));
        // The pod was put straight back on the node, so evicting it again would never end.
        let returned = (pod.created > self.settled_at && self.state_node.node.ready)
            .then(|| Reason::new(Code::LateArrival, format!("{} arrived after the drain began", pod.key)));
        let roomless = self.awaits_room.then(|| Reason::new(Code::WaitingForNewNode, "its pods need a new node first"));
        let job = || {
            blockers::would_fail_its_job(self.context.cluster_state.snapshot, pod)
                .filter(|_| self.state_node.node.ready)
        };
        let own = blockers::protection(pod, builder).or(unfinished).or_else(job).or(returned);
        own.or(roomless).or_else(|| self.shared.batch.objection(pod))
    }

    /// Names the operator whose PDB refuses an eviction. Otherwise the refusal would look like an eviction in progress.
    fn awaits_operator(&self, waiting: &Reason) -> Option<Reason> {
        let (snapshot, disruption_reason) =
            (self.context.cluster_state.snapshot, self.context.drain_policy.disruption_reason);
        let asked =
            self.state_node.pods.iter().filter(|_| matches!(waiting.code, Code::WaitingForPods | Code::PdbBlocks));
        let mut asked = asked.filter(|pod| {
            pod.stops_by.is_none() && !stays_to_the_end(pod) && self.state_node.evicts(pod, disruption_reason)
        });
        asked.find_map(|pod| {
            let (budget, operator) = managed_budget(snapshot, pod)?;
            let message = format!("waiting for {operator}, which manages the PDB {budget}, to let {} go", pod.key);
            Some(Reason::new(Code::PdbBlocks, message))
        })
    }

    /// When to give up if the drain makes no more progress.
    fn deadline<'p>(
        &self,
        steps_left: u32,
        stopping: impl Iterator<Item = &'p &'a Pod>,
        force_at: Option<Time>,
        now: Time,
    ) -> Option<Time>
    where
        'a: 'p,
    {
        let OperationContext { cluster_state, operation, drain_policy, .. } = *self.context;
        let progressed = operation.status.steps_left.is_none_or(|before| steps_left < before);
        // A pod within its grace period counts as progress, however long that period is. So do launches for the pods of
        // this drain.
        let launches = cluster_state.launches().filter(|launch| {
            let began = launch.spec.started.since(self.settled_at);
            !drain_policy.disruption_reason.is_scale_down()
                && launch.is_open()
                && (self.awaits_room || launch.spec.cause == Code::PendingPods)
                && (began < cluster_state.settings.max_node_provision_time
                    || launch.spec.swaps.contains(&self.state_node.node.name))
        });
        // The replacement of an only replica gets `maxNodeProvisionTime` to start.
        let starting = self.state_node.pods.iter().flat_map(|pod| surge::successors(cluster_state.snapshot, pod));
        let starting = starting
            .filter(|pod| !pod.ready && pod.created.since(self.settled_at) < cluster_state.settings.max_drain_stall);
        // The replacements of evicted pods get the same time, unless the drain is a scale-down.
        let moved = self.workloads().filter(|_| !drain_policy.disruption_reason.is_scale_down()).flat_map(|(id, _)| {
            cluster_state
                .snapshot
                .pods
                .of_owner(&id.key.namespace, &model::Owner { kind: Some(id.kind), name: id.key.name })
        });
        let starting = starting.chain(moved.filter(|pod| {
            let is_new =
                pod.created >= self.settled_at.whole_seconds() && pod.created < self.settled_at + SLOW_STARTS_FOR;
            is_new && !pod.ready && pod.node.is_some()
        }));
        let jobs = self
            .state_node
            .pods
            .iter()
            .filter(|pod| blockers::would_fail_its_job(cluster_state.snapshot, pod).is_some());
        let busy_until = stopping
            .filter_map(|pod| pod.stops_by)
            .chain(
                jobs.filter_map(|pod| blockers::job_awaited_until(cluster_state, self.state_node, pod, drain_policy)),
            )
            .chain(starting.map(|pod| pod.created + cluster_state.settings.max_node_provision_time))
            .chain(launches.map(|launch| launch.spec.started + cluster_state.settings.max_node_provision_time));
        let moves = busy_until.chain(progressed.then_some(now)).chain(force_at.map(|time| time + AFTER_FORCE));
        moves
            .max()
            .map(|time| time + cluster_state.settings.max_drain_stall)
            .max(operation.status.deadline.filter(|_| !progressed))
    }

    /// The controllers of the node's pods when the operation began, and how many Ready pods each had then.
    fn workloads(&self) -> impl Iterator<Item = (ObjectRef, u32)> {
        self.context.operation.spec.workloads.iter().filter_map(|(workload, &before)| {
            let [kind, namespace, name] = workload.split('/').collect::<Vec<_>>()[..] else { return None };
            Some((ObjectRef { kind: Kind::named(kind)?, key: Key::new(&namespace.into(), &name.into()) }, before))
        })
    }

    /// A roll keeps the machine until each workload that it moved has 90% of its Ready replicas back.
    fn missing_replicas(&self, pdbs: &PdbTracker<'a>) -> Option<Reason> {
        let snapshot = self.context.cluster_state.snapshot;
        self.workloads().filter(|_| self.context.drain_policy.disruption_reason == DisruptionReason::Roll).find_map(
            |(id, before)| {
                let (wanted, ready) = (before.min(snapshot.controllers.get(&id)?.replicas), pdbs.ready(&id));
                // These pods have room, and a spread keeps them pending only until this node is deleted.
                let due = self.shared.scale_up_result.awaiting_deletion.get(&id).copied().unwrap_or(0);
                (ready + due < wanted - wanted / 10).then(|| {
                    Reason::new(
                        Code::MovedPodsNotReady,
                        format!("{id} has {ready} Ready pods, and had {before} before the drain"),
                    )
                })
            },
        )
    }

    /// DaemonSet pods are stopped on a node that had other pods, so that agents can flush those pods' data. This is
    /// best effort: a DaemonSet pod that gets recreated, or that a PDB protects, is left running.
    fn daemons_to_stop(&self, pdbs: &PdbTracker<'a>) -> impl Iterator<Item = &'a Pod> {
        let (operation, snapshot) = (self.context.operation, self.context.cluster_state.snapshot);
        let stops_any = self.state_node.node.ready && operation.deletes();
        self.state_node.pods.iter().filter(move |pod| {
            let stoppable = pod.created < self.settled_at.whole_seconds()
                && (snapshot.is_terminating(pod) || pdbs.blocks(pod).is_none());
            stops_any
                && pod.role == PodRole::Daemon
                && pod.evict_daemon.unwrap_or(!operation.spec.pods.is_empty())
                && stoppable
        })
    }
}
