//! Turns actions into requests. The executor makes no decisions: it only avoids repeating a request that is in flight
//! or has just failed.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use model::{
    GroupCall, Key, Kind, Node, NodeCheck, NodeState, ObjectRef, Phase, Pod, Pool, Snapshot, Symbol, Taint, Time,
};
use planner::{Action, STEERING_PAUSE, Step};

use crate::{ApiError, ApiFault, Output, Reply, RequestId, cache::Cache, groups::Groups};

const MAX_IN_FLIGHT: usize = 64;
/// Low-priority writes may use at most 32 of the 64 request slots.
const MAX_WAITING: usize = 32;
/// Steering and queued writes leave the other slots to more urgent requests.
const MAX_BULK: usize = 48;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// How long to wait for the watch to report a write whose reply is not cached.
const SETTLE: Duration = Duration::from_secs(2);

/// This many server errors in a row on adding one pod's toleration count as a refusal.
const REFUSED_AFTER: u32 = 3;
/// A rule's status is large, and changes with every node that joins.
const BETWEEN_RULE_STATUSES: Duration = Duration::from_secs(1);

/// The target of a step. Each subject has at most one request in flight.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Operation(Symbol),
    Node(Symbol),
    Check(Symbol),
    /// An object's status or finalizers.
    Resource(ObjectRef),
    AutoscalerStatus,
    Pod(Key),
    PodMarks(Key),
    GroupSpec(Symbol),
    GroupSize(Symbol),
    Machine(Symbol),
}

impl Subject {
    pub fn of(step: &Step) -> Subject {
        match step {
            Step::StartOperation(operation) | Step::UpdateOperation(operation) => {
                Subject::Operation(operation.name.clone())
            }
            Step::ForgetOperation { name, .. } => Subject::Operation(name.clone()),
            Step::PatchNode(patch) => Subject::Node(patch.node.clone()),
            Step::DeleteNode { node, .. } => Subject::Node(node.clone()),
            Step::CheckNode { operation, .. }
            | Step::CheckMachine { operation, .. }
            | Step::ReadEvents { operation, .. } => Subject::Check(operation.clone()),
            Step::WritePoolStatus { pool, .. } => Subject::Resource(ObjectRef::cluster_scoped(Kind::NodePool, pool)),
            Step::WriteRuleStatus { rule, .. } => {
                Subject::Resource(ObjectRef::cluster_scoped(Kind::NodeReadinessRule, rule))
            }
            Step::SetFinalizers { object, .. } => Subject::Resource(object.clone()),
            Step::AnswerRequest { request, .. } => {
                Subject::Resource(ObjectRef { kind: Kind::ProvisioningRequest, key: request.clone() })
            }
            Step::WriteAutoscalerStatus { .. } => Subject::AutoscalerStatus,
            Step::Evict { pod, .. } | Step::DeletePod { pod, .. } => Subject::Pod(pod.clone()),
            Step::ReleasePod { pod, .. }
            | Step::RestorePod { pod, .. }
            | Step::SteerPod { pod, .. }
            | Step::SetDeletionCost { pod, .. } => Subject::PodMarks(pod.clone()),
            Step::ConfigureGroup { pool, .. } | Step::DeleteGroup { pool } => Subject::GroupSpec(pool.clone()),
            Step::ResizeGroup { pool, .. } => Subject::GroupSize(pool.clone()),
            Step::DeleteMachine { operation, .. } | Step::RebootMachine { operation, .. } => {
                Subject::Machine(operation.clone())
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Executor {
    last_id: RequestId,
    in_flight: BTreeMap<RequestId, (Action, Time)>,
    /// The low-priority requests among those in flight.
    waiting: BTreeSet<RequestId>,
    /// By subject: how many times in a row it has failed, and when it may be tried again.
    retries: BTreeMap<Subject, (u32, Time)>,
    /// Operations that may or may not have been stored. They count as started until the API server gives a clear
    /// answer.
    unconfirmed: Vec<Action>,
    /// The last plan's writes to nodes and pending pods that found no free slot. They go out as slots become free, so
    /// that a large scale-up needs no plan for every few of them.
    queue: VecDeque<Action>,
    /// Whether any other action of the last plan was held back.
    has_held_back: bool,
}

impl Executor {
    pub fn next_id(&mut self) -> RequestId {
        self.last_id += 1;
        self.last_id
    }

    pub fn step(&self, id: RequestId) -> Option<&Step> {
        self.in_flight.get(&id).map(|(action, _)| &action.step)
    }

    pub fn can_wait(&self, id: RequestId) -> bool {
        self.waiting.contains(&id)
    }

    pub fn next_retry(&self, after: Time) -> Option<Time> {
        self.retries
            .values()
            .filter(|(failures, _)| self.has_held_back || *failures > 0)
            .map(|(_, time)| *time)
            .filter(|time| *time > after)
            .min()
    }

    /// Whether the cache reflects every request that was sent, apart from evictions.
    pub fn is_idle(&self, now: Time) -> bool {
        let mut marks = self.retries.iter().filter(|(subject, _)| !matches!(subject, Subject::Pod(_)));
        self.in_flight.is_empty() && self.queue.is_empty() && marks.all(|(_, (_, time))| *time <= now)
    }

    pub fn execute(
        &mut self,
        actions: Vec<Action>,
        snapshot: &mut Snapshot,
        groups: &mut Groups,
        now: Time,
        outbox: &mut Vec<Output>,
    ) {
        let is_unsent = |action: &Action| match &action.step {
            Step::StartOperation(new) => snapshot.operations.get(&new.name).is_some_and(|known| !known.is_stored()),
            _ => false,
        };
        self.unconfirmed.retain(is_unsent);
        let actions: Vec<Action> = self.unconfirmed.iter().cloned().chain(actions).collect();
        let mut busy: BTreeSet<Subject> =
            self.in_flight.values().map(|(action, _)| Subject::of(&action.step)).collect();
        // Keep a failure for a while after its retry time, because not every plan asks for the step again.
        self.retries.retain(|subject, (_, time)| now < *time + LONGEST_RETRY || busy.contains(subject));

        snapshot.unwritable.retain(|node, _| self.retries.contains_key(&Subject::Node(node.clone())));
        snapshot.reservations_refused.retain(|_, time| now < *time + STEERING_PAUSE);
        self.has_held_back = false;
        self.queue.clear();
        for action in actions {
            let subject = Subject::of(&action.step);
            let resting = self.retries.get(&subject).is_some_and(|(_, time)| now < *time);
            let is_full = !self.has_slot_for(&action.step, snapshot);
            let may_queue = matches!(action.step, Step::SteerPod { .. } | Step::PatchNode(_));
            // Once an action is held back, every reply triggers a new plan, which asks for the action again.
            if resting || (is_full && !may_queue) || !busy.insert(subject) {
                self.has_held_back = true;
            } else if is_full {
                self.queue.push_back(action);
            } else {
                self.send(action, snapshot, groups, now, outbox);
            }
        }
    }

    fn has_slot_for(&self, step: &Step, snapshot: &Snapshot) -> bool {
        match step {
            Step::SteerPod { .. } => self.in_flight.len() < MAX_BULK,
            _ => {
                self.in_flight.len() < MAX_IN_FLIGHT && (self.waiting.len() < MAX_WAITING || !can_wait(step, snapshot))
            }
        }
    }

    fn send(
        &mut self,
        action: Action,
        snapshot: &mut Snapshot,
        groups: &mut Groups,
        now: Time,
        outbox: &mut Vec<Output>,
    ) {
        let (id, can_wait) = (self.next_id(), can_wait(&action.step, snapshot));
        if let Some(request) = request(id, &action.step, snapshot, groups, now) {
            outbox.push(request);
            self.in_flight.insert(id, (action, now));
            self.waiting.extend(can_wait.then_some(id));
        }
    }

    pub fn send_queued(&mut self, snapshot: &mut Snapshot, groups: &mut Groups, now: Time, outbox: &mut Vec<Output>) {
        while self.in_flight.len() < MAX_BULK
            && self.queue.front().is_some_and(|next| self.has_slot_for(&next.step, snapshot))
            && let Some(action) = self.queue.pop_front()
        {
            let is_moot = matches!(&action.step, Step::SteerPod { pod, .. } if !snapshot.pods.get(pod).is_some_and(Pod::is_pending));
            if !is_moot {
                self.send(action, snapshot, groups, now, outbox);
            }
        }
    }

    /// Returns whether to plan again.
    pub fn reply(
        &mut self,
        id: RequestId,
        reply: Reply,
        cache: &mut Cache,
        now: Time,
        outbox: &mut Vec<Output>,
    ) -> bool {
        let Some((mut action, asked)) = self.in_flight.remove(&id) else { return false };
        self.waiting.remove(&id);
        let subject = Subject::of(&action.step);
        self.unconfirmed.retain(|unconfirmed| Subject::of(&unconfirmed.step) != subject);
        let matters = self.has_held_back || !self.queue.is_empty() || !only_reports(&action.step, &cache.snapshot);
        let failure = match reply {
            Reply::ApiFailed(error) => Some((error.fault, error.message)),
            Reply::ProviderFailed(error) => Some((ApiFault::Unknown, error.message)),
            Reply::Stored(id, object) => {
                cache.written(&id, object);
                None
            }
            Reply::Checked { node, pods } => {
                if let Subject::Check(name) = &subject {
                    cache
                        .snapshot
                        .checks
                        .insert(name.clone(), NodeCheck { at: asked, node: node.map(|node| *node), pods });
                }
                None
            }
            Reply::Events(events) => {
                if let Subject::Check(name) = &subject {
                    cache.snapshot.events.insert(name.clone(), events);
                }
                None
            }
            Reply::Done | Reply::Group(_) | Reply::Offerings(_) => None,
        };
        let Some((fault, message)) = failure else {
            // The effect of these steps may not show at once, so delay a repeat to avoid a tight loop.
            match action.step {
                Step::DeleteNode { .. }
                | Step::ForgetOperation { .. }
                | Step::DeleteGroup { .. }
                | Step::DeleteMachine { .. }
                | Step::RebootMachine { .. }
                | Step::ResizeGroup { operation: None, .. }
                | Step::ReleasePod { .. }
                | Step::RestorePod { .. } => self.retries.insert(subject, (0, now + SETTLE)),
                Step::WriteRuleStatus { .. } => self.retries.insert(subject, (0, now + BETWEEN_RULE_STATUSES)),
                Step::ConfigureGroup { .. } | Step::ResizeGroup { .. } => {
                    self.retries.insert(subject, (0, now + FIRST_RETRY))
                }
                _ => self.retries.remove(&subject),
            };
            outbox.extend(std::mem::take(&mut action.events).into_iter().map(Output::Event));
            outbox.push(Output::Did(action));
            return matters;
        };

        // The queued writes may fail for the same reason.
        self.has_held_back |= !std::mem::take(&mut self.queue).is_empty();
        let (failures, time) = self.retries.entry(subject).or_insert((0, now));
        let first = if fault == ApiFault::Outdated { FIRST_RETRY } else { FIRST_RETRY * 10 };
        (*time, *failures) = (now + first.saturating_mul(1 << (*failures).min(10)).min(LONGEST_RETRY), *failures + 1);
        match &action.step {
            Step::Evict { pod, .. } | Step::DeletePod { pod, .. } => drop(cache.snapshot.evicting.remove(pod)),
            Step::SteerPod { pod, .. } => {
                cache.snapshot.reserving.remove(pod);
                // PodTolerationRestriction refuses with a server error, which looks like a timeout unless it repeats.
                if fault == ApiFault::Refused || (fault == ApiFault::Unknown && *failures >= REFUSED_AFTER) {
                    cache.snapshot.reservations_refused.insert(pod.namespace.clone(), now);
                }
            }
            Step::PatchNode(patch) if fault != ApiFault::Outdated => {
                drop(cache.snapshot.unwritable.insert(patch.node.clone(), message.clone()))
            }
            Step::StartOperation(_) if fault == ApiFault::Unknown => self.unconfirmed.push(action.clone()),
            Step::StartOperation(operation)
                if cache.snapshot.operations.get(&operation.name).is_some_and(|known| !known.is_stored()) =>
            {
                cache.forget(&ObjectRef::cluster_scoped(Kind::NodeOperation, &operation.name));
            }
            _ => {}
        }
        if fault != ApiFault::Outdated {
            outbox.push(Output::Failed(action, ApiError { fault, message }));
        }
        true
    }
}

/// Whether the step is low priority: it does not change where pods may run, and no launch or drain waits for it.
fn can_wait(step: &Step, snapshot: &Snapshot) -> bool {
    match step {
        Step::PatchNode(patch) => snapshot.nodes.get(&patch.node).is_some_and(|node| {
            let keeps_taints = |new: &Vec<Taint>| {
                new.iter().filter(|taint| taint.repels()).eq(node.taints.iter().filter(|taint| taint.repels()))
            };
            patch.cordoned.is_none() && patch.drain_mark.is_none() && patch.taints.as_ref().is_none_or(keeps_taints)
        }),
        Step::WriteRuleStatus { .. } => true,
        _ => only_reports(step, snapshot),
    }
}

/// The next plan must see any other timer, in order to wake for it.
fn records_only_arrival(state: &NodeState) -> bool {
    state.timers().into_iter().flatten().count()
        == [state.reserved_until, state.daemons_until].into_iter().flatten().count()
}

/// Whether the step only reports status, so that no decision waits for it.
fn only_reports(step: &Step, snapshot: &Snapshot) -> bool {
    match step {
        Step::WritePoolStatus { pool, status: new, .. } => {
            snapshot.pools.get(pool).is_some_and(|Pool { status: old, .. }| {
                (&old.desired_size, &old.learned, &old.registration_metadata, &old.unmatched, &old.roll)
                    == (&new.desired_size, &new.learned, &new.registration_metadata, &new.unmatched, &new.roll)
                    && old.observed_generation == new.observed_generation
                    && old.learned_types == new.learned_types
                    && old
                        .offerings
                        .iter()
                        .map(|own| (&own.offering, &own.unmatched))
                        .eq(new.offerings.iter().map(|own| (&own.offering, &own.unmatched)))
                    && (&old.undeclared_taints, &old.version, old.expiry_round, old.target == 0)
                        == (&new.undeclared_taints, &new.version, new.expiry_round, new.target == 0)
            })
        }
        Step::UpdateOperation(new) => snapshot.operations.get(&new.name).is_some_and(|old| {
            [old, new].iter().all(|own| own.status.phase == Phase::Draining)
                && (old.status.force_at, &old.status.evidence) == (new.status.force_at, &new.status.evidence)
        }),
        // Plans already take a new node to be as it will be, except for its cordon and for the rules' taints.
        Step::PatchNode(patch) => {
            let is_arriving = |node: &&Node| node.state.as_ref().map_or(!node.ready, |state| !state.arrived);
            let node = snapshot.nodes.get(&patch.node).filter(is_arriving);
            snapshot.rules.is_empty()
                && patch.drain_mark.is_none()
                && patch.state.as_ref().is_some_and(records_only_arrival)
                && node.is_some_and(|node| patch.cordoned.is_none() || !node.ready)
        }
        Step::WriteAutoscalerStatus { .. } | Step::ForgetOperation { .. } => true,
        _ => false,
    }
}

/// Builds the step's request. Also records the step's effect in the snapshot, where the next plan needs to see it.
fn request(id: RequestId, step: &Step, snapshot: &mut Snapshot, groups: &mut Groups, now: Time) -> Option<Output> {
    match step {
        Step::ConfigureGroup { pool, spec } => {
            return groups.change(pool, id, GroupCall::Configure(spec.clone()), snapshot);
        }
        &Step::ResizeGroup { ref pool, ref operation, from, to } => {
            let launch = operation.as_ref().and_then(|name| snapshot.operations.get(name));
            let decided = launch.map_or(now, |launch| crate::groups::first_asked(launch, snapshot, now));
            let token = launch.map(|launch| launch.meta.uid.clone());
            return groups.change(pool, id, GroupCall::Resize { from, to, decided, token }, snapshot);
        }
        Step::DeleteGroup { pool } => return groups.change(pool, id, GroupCall::DeleteGroup, snapshot),
        Step::DeleteMachine { pool, machine, operation } => {
            let removal = snapshot.operations.get(operation)?;
            let call = GroupCall::DeleteMachine {
                machine: machine.clone(),
                node: removal.spec.node.clone(),
                decided: removal.status.since,
            };
            let request = groups.change(pool, id, call, snapshot)?;
            // Each attempt to delete the machine needs a fresh check of its node.
            snapshot.checks.remove(operation);
            return Some(request);
        }
        Step::StartOperation(operation) => {
            drop(snapshot.operations.insert(operation.name.clone(), (**operation).clone()))
        }
        Step::RebootMachine { pool, machine, token, .. } => {
            return groups.change(
                pool,
                id,
                GroupCall::Reboot { machine: machine.clone(), token: token.clone() },
                snapshot,
            );
        }
        Step::Evict { pod, .. } | Step::DeletePod { pod, .. } => drop(snapshot.evicting.insert(pod.clone())),
        Step::SteerPod { pod, slot, .. } => drop(snapshot.reserving.insert(pod.clone(), slot.clone())),
        _ => {}
    }
    Some(Output::Api(id, step.clone()))
}

#[cfg(test)]
mod tests {
    use planner::NodePatch;

    use super::*;

    #[test]
    fn a_write_to_a_new_node_needs_another_plan_unless_it_only_records_the_arrival() {
        let (node, mut snapshot) = (Node { name: "n".into(), ..Node::default() }, Snapshot::default());
        snapshot.nodes.insert(node.name.clone(), node.clone());
        let recording = |state: NodeState| NodePatch { state: Some(state), ..NodePatch::of(&node) };
        let patches = [
            recording(NodeState { reserved_until: Some(Time(1)), ..NodeState::default() }),
            recording(NodeState { removing_since: Some(Time(1)), ..NodeState::default() }),
            recording(NodeState { unhealthy_since: Some(Time(1)), ..NodeState::default() }),
            // `poolwright drain` takes its mark off.
            NodePatch { drain_mark: Some(None), ..NodePatch::of(&node) },
        ];
        assert_eq!(
            patches.map(|own| only_reports(&Step::PatchNode(own.into()), &snapshot)),
            [true, false, false, false]
        );
    }

    #[test]
    fn one_server_error_on_a_toleration_is_no_refusal_and_a_refusal_holds_for_its_namespace_only() {
        for (fault, tries) in [(ApiFault::Refused, 1), (ApiFault::Unknown, REFUSED_AFTER)] {
            let (mut executor, mut cache, mut now) = (Executor::default(), Cache::new(&[]), Time(0));
            let pod = Key::new(&"shop".into(), &"web".into());
            let step = Step::SteerPod { pod, uid: String::new(), slot: "a".into(), has_tolerations: false };
            let action = Action { step, reason: model::Reason::new(model::Code::Steered, ""), events: Vec::new() };
            for _ in 0..tries {
                assert!(cache.snapshot.reservations_refused.is_empty());
                executor.execute(
                    vec![action.clone()],
                    &mut cache.snapshot,
                    &mut Groups::default(),
                    now,
                    &mut Vec::new(),
                );
                let failure = Reply::ApiFailed(ApiError { fault, message: String::new() });
                executor.reply(executor.last_id, failure, &mut cache, now, &mut Vec::new());
                now = now + Duration::from_secs(10);
            }
            assert_eq!(Vec::from_iter(cache.snapshot.reservations_refused.into_keys()), ["shop"]);
        }
    }
}
