//! Checks the invariants that must hold under any fault. The checker looks only at the true cluster state and at the
//! requests that reach it, and shares no logic with the planner.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use engine::{Event, Input, Output, Reply, Step};
use model::{
    Code, GroupCall, Kind, MachineState, Operation, Phase, PodRole, Sizing, Snapshot, Symbol, Time, well_known,
};

use crate::{
    cluster::SimulatedCluster,
    components::cloud::SimGroup,
    faults::{
        QUIET,
        mess::LASTING_TAINT,
        outcomes::{Outcomes, is_refused, local_volume},
    },
    store::nodes::SimNode,
};

pub(crate) const FOREIGN_TAINT: &str = "example.com/foreign";
/// A decision may still be based on a limit that was in force this recently.
const LATELY: Duration = Duration::from_mins(4);
/// The time from the last check of a node until the provider acts. The operator cannot see changes in this window.
const BLIND_SPOT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rule {
    PodsAreSafe,
    CapsHold,
    BudgetHolds,
    NothingIsBoughtTwice,
    NothingLeaks,
    ForeignMarksStay,
    ItSettles,
    DataIsKept,
    JobsSurvive,
    WorkloadsStayUp,
    RoomComesFirst,
    SpendingIsBounded,
    PodsGetNodes,
    RollsEnd,
    VersionsAreValid,
}

#[derive(Debug)]
pub(crate) struct Violation(pub Rule, #[expect(dead_code, reason = "it is printed")] pub String);

pub(crate) fn require(
    holds: bool,
    rule: Rule,
    cluster: &SimulatedCluster,
    message: impl FnOnce() -> String,
) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation(rule, format!("{}: {}", cluster.store.now, message()))) }
}

/// The checker's notes on a request, taken before the request is served.
pub(crate) struct Before {
    description: String,
    /// The violation that the request causes if it succeeds.
    verdict: Result<(), Violation>,
    /// For a resize: the group, its current target and the requested size.
    resize: Option<(Symbol, u32, u32)>,
    start: Option<Operation>,
    /// The replacements of a flexible pool's launch whose machine the provider has failed to make.
    failed_replacements: Vec<Symbol>,
}

#[derive(Default)]
pub(crate) struct Checker {
    pub outcomes: Outcomes,
    machines_lost: Vec<Time>,
    /// By UID, because a name can be used again.
    pub foreign_cordons: Vec<String>,
    pub last_write: (Time, String),
    /// How many pods there are, and since when.
    pub pod_count: (usize, Time),
    pub seen: BTreeMap<String, u64>,
    /// By pool: when the latest replacement of an expired node began, and the latest one that followed a quiet period.
    pub expiry: BTreeMap<Symbol, (Time, Time)>,
    /// By pool: each maximum size that it has had, and until when. The key `None` has the cluster's node counts.
    limits: BTreeMap<Option<Symbol>, BTreeMap<u32, Time>>,
    announced: BTreeSet<Symbol>,
    /// By node: when it was last seen past its deadline for a forced drain.
    overdue: BTreeMap<Symbol, Time>,
    /// By the launch's UID: how many machines it has added.
    bought: BTreeMap<String, u32>,
    /// The replacements for which a machine has been bought.
    replaced: BTreeSet<Symbol>,
    /// By machine: the deadline of its interruption notice.
    noticed: BTreeMap<Symbol, Time>,
}

pub(crate) fn describe_request(request: &Output) -> String {
    match request {
        Output::Provider(_, group, GroupCall::Configure(_)) => format!("configure {}", group.name),
        Output::Provider(_, group, call) => format!("{} {call:?}", group.name),
        Output::Api(_, Step::StartOperation(own) | Step::UpdateOperation(own)) => {
            let Operation { name, spec, status, .. } = &**own;
            format!(
                "{name} {:?} {:?} {:?}->{:?} for {}: {:?} {}",
                spec.r#type, spec.node, spec.from, spec.to, spec.cause, status.phase, status.message
            )
        }
        Output::Api(_, Step::PatchNode(patch)) => format!("patch {}", patch.node),
        Output::Api(_, Step::WritePoolStatus { pool, .. }) => format!("status of {pool}"),
        other => format!("{other:?}").chars().take(120).collect(),
    }
}

/// Whether the group's pool was deleted, and has not been created again with the same group.
fn is_let_go(store: &crate::store::state::Store, group: &Symbol, pool: &Symbol) -> bool {
    store.stored.pools.get(pool).is_none_or(|pool| {
        let spec = pool.spec.as_ref().unwrap();
        let is_its = match spec.flexible {
            Some(_) => pool.status.offerings.iter().any(|own| own.offering.group == *group),
            None => store.stored.group_of(pool, spec) == group,
        };
        pool.meta.created > super::START && !is_its
    })
}

fn failed_replacements(cluster: &SimulatedCluster, request: &Output) -> Vec<Symbol> {
    let Output::Api(_, Step::UpdateOperation(launch)) = request else { return Vec::new() };
    let group = launch.group().and_then(|group| cluster.cloud.groups.get(group));
    let machines = group.into_iter().flat_map(|known| &known.virtual_group.group.machines);
    let failed = machines
        .filter(|own| own.token.as_ref() == Some(&launch.meta.uid) && matches!(own.state, MachineState::Failed(_)));
    if failed.count() > 0 { launch.spec.replaces.clone() } else { Vec::new() }
}

fn is_repair(operation: &Operation) -> bool {
    operation.spec.cause == Code::Unhealthy
}

/// Whether the operation takes a working node out of service. Repairs and interruptions do not count.
fn is_planned(operation: &Operation) -> bool {
    operation.spec.node.is_some()
        && !is_repair(operation)
        && !matches!(operation.spec.cause, Code::NeverUsable | Code::Interrupted)
}

impl Checker {
    pub fn new(now: Time) -> Self {
        Self { last_write: (now, String::new()), ..Self::default() }
    }

    pub fn count(&mut self, what: &str) {
        *self.seen.entry(what.into()).or_default() += 1;
    }

    /// If a machine disappears while a resize is unanswered, the group looks as if the resize had not happened.
    pub fn note_lost_machine(&mut self, cluster: &SimulatedCluster) {
        self.machines_lost.push(cluster.store.now);
        let unanswered =
            cluster.store.stored.operations.values().filter(|launch| launch.status.phase == Phase::Ordering);
        unanswered.flat_map(|launch| &launch.spec.replaces).for_each(|name| _ = self.replaced.remove(name));
    }

    fn follow_notices(&mut self, cluster: &SimulatedCluster) {
        if cluster.store.now < cluster.cloud.last_deadline + LATELY {
            for known in cluster.cloud.groups.values() {
                for machine in &known.virtual_group.group.machines {
                    let mut is_new = |time| self.noticed.insert(machine.id.clone(), time).is_none();
                    if let Some(time) = machine.interrupted_at.filter(|time| is_new(*time)) {
                        self.machines_lost.push(time);
                        self.count("machine reclaimed");
                    }
                }
            }
            self.outcomes.disturbed = self.outcomes.disturbed.max(cluster.cloud.last_deadline.min(cluster.store.now));
        }
        if self.noticed.values().any(|deadline| *deadline == cluster.store.now) {
            self.note_lost_machine(cluster);
        }
    }

    pub fn hear(&mut self, event: &Event) {
        if event.reason == "DeadlineSet" && event.object.kind == Kind::Node {
            self.announced.insert(event.object.key.name.clone());
        }
    }

    pub fn look(&mut self, cluster: &SimulatedCluster) {
        self.outcomes.look(cluster);
        self.follow_notices(cluster);
        if self.pod_count.0 != cluster.store.pods.len() {
            self.pod_count = (cluster.store.pods.len(), cluster.store.now);
        }
        let past = cluster
            .store
            .stored
            .operations
            .values()
            .filter(|operation| operation.status.force_at.is_some_and(|time| time <= cluster.store.now));
        self.overdue.extend(past.filter_map(|operation| Some((operation.spec.node.clone()?, cluster.store.now))));
        let sizes = cluster.store.stored.pools.values().filter_map(|pool| {
            let spec = pool.spec.as_ref().ok()?;
            let held = pool.status.desired_size.as_ref().and_then(|held| held.nodes);
            Some((
                Some(pool.name.clone()),
                if let Sizing::Autoscaled { max, .. } = spec.sizing { max } else { spec.size.max(held)? },
            ))
        });
        for (of, value) in sizes.chain([(None, cluster.store.nodes_by_name.len() as u32)]) {
            self.limits.entry(of).or_default().insert(value, cluster.store.now);
        }
    }

    fn lately(&self, of: Option<&Symbol>, now: Time) -> u32 {
        let values = self.limits.get(&of.cloned()).into_iter().flatten();
        values.filter(|(_, until)| now < **until + LATELY).map(|(value, _)| *value).max().unwrap_or(0)
    }

    fn is_past_deadline(&self, cluster: &SimulatedCluster, node: &Symbol) -> bool {
        self.announced.contains(node)
            && self.overdue.get(node).is_some_and(|seen| cluster.store.now < *seen + BLIND_SPOT)
    }

    /// Whether the machine may be switched off.
    fn is_vacated(&self, cluster: &SimulatedCluster, machine: &Symbol, doing: &str) -> Result<(), Violation> {
        let node = cluster.store.nodes_by_name.get(machine).map(|&node_id| &cluster.store.nodes[node_id]);
        let Some(SimNode { pods, .. }) =
            node.filter(|node| node.is_up && node.down_since + BLIND_SPOT < cluster.store.now)
        else {
            return Ok(());
        };
        let mut pods = pods.iter().map(|&pod| &cluster.store.pods[pod].pod).filter(|pod| pod.role == PodRole::Ordinary);
        let harmed = pods.find(|pod| {
            pod.stops_by.is_none_or(|end| cluster.store.now < end && !self.is_past_deadline(cluster, machine))
        });
        require(harmed.is_none(), Rule::PodsAreSafe, cluster, || {
            format!("{machine} is {doing} under {}", harmed.unwrap().key)
        })
    }

    pub fn before(&mut self, cluster: &SimulatedCluster, request: &Output) -> Before {
        let (mut resize, mut start) = (None, None);
        let machine = |group: &Symbol, id: &Symbol| {
            cluster.cloud.groups.get(group)?.virtual_group.group.live_machines().find(|machine| machine.id == *id)
        };
        let verdict = match request {
            Output::Provider(_, group, GroupCall::Resize { to, .. }) => {
                resize = cluster
                    .cloud
                    .groups
                    .get(&group.name)
                    .map(|known| (group.name.clone(), known.virtual_group.group.target, *to));
                Ok(())
            }
            Output::Provider(_, group, GroupCall::DeleteMachine { machine: id, .. })
                if machine(&group.name, id).is_some() =>
            {
                self.count("machine deleted");
                self.is_vacated(cluster, id, "deleted")
            }
            Output::Provider(_, group, GroupCall::Reboot { machine: id, token })
                if machine(&group.name, id).is_some_and(|found| found.last_reboot.as_ref() != Some(token)) =>
            {
                self.count("reboot");
                self.is_vacated(cluster, id, "rebooted")
            }
            Output::Provider(_, group, GroupCall::DeleteGroup) => {
                self.count("group deleted");
                let known = cluster.cloud.groups.get(&group.name);
                let left = known.and_then(|known| known.virtual_group.group.live_machines().next());
                require(left.is_none(), Rule::PodsAreSafe, cluster, || {
                    format!("{} is deleted with {left:?}", group.name)
                })
            }
            Output::Api(_, Step::SteerPod { .. }) => {
                self.count("pod steered");
                Ok(())
            }
            Output::Api(_, Step::DeleteNode { node, .. }) => self.is_vacated(cluster, node, "unregistered"),
            Output::Api(_, Step::DeletePod { pod, .. }) => {
                self.count("forced deletion");
                let node = cluster.store.pods_by_key.get(pod).and_then(|&id| cluster.store.pods[id].pod.node.as_ref());
                require(
                    node.is_none_or(|node| self.is_past_deadline(cluster, node)),
                    Rule::PodsAreSafe,
                    cluster,
                    || format!("{pod} is deleted without a deadline"),
                )
            }
            Output::Api(_, Step::PatchNode(patch)) => {
                let is_foreign = |taint: &&model::Taint| {
                    taint.key == FOREIGN_TAINT
                        || taint.key.starts_with("node.kubernetes.io/")
                        || taint.key == "example.com/starting"
                        || taint.key == LASTING_TAINT
                };
                let present = cluster
                    .store
                    .nodes_by_name
                    .get(&patch.node)
                    .map_or(&[][..], |&node_id| &cluster.store.nodes[node_id].node.taints);
                let keeps_taints = patch
                    .taints
                    .as_ref()
                    .is_none_or(|taints| taints.iter().filter(is_foreign).eq(present.iter().filter(is_foreign)));
                let keeps_cordon = patch.cordoned != Some(false) || !self.foreign_cordons.contains(&patch.meta.uid);
                require(keeps_taints && keeps_cordon, Rule::ForeignMarksStay, cluster, || format!("{patch:?}"))
            }
            Output::Api(_, Step::StartOperation(operation))
                if !cluster.store.stored.operations.contains_key(&operation.name) =>
            {
                start = Some((**operation).clone());
                Ok(())
            }
            _ => Ok(()),
        };
        let verdict = verdict.and_then(|()| self.outcomes.before(cluster, request));
        let is_read = matches!(request, Output::Provider(_, _, GroupCall::Read));
        Before {
            description: if is_read { String::new() } else { describe_request(request) },
            verdict,
            resize,
            start,
            failed_replacements: failed_replacements(cluster, request),
        }
    }

    pub fn after(
        &mut self,
        cluster: &SimulatedCluster,
        before: Before,
        reply: Option<&Input>,
        is_read: bool,
    ) -> Result<(), Violation> {
        if !is_read {
            self.last_write = (cluster.store.now, before.description);
        }

        for name in before.failed_replacements {
            self.replaced.remove(&name);
        }
        if let Some((group, from, to)) = before.resize {
            self.check_purchase(cluster, &group, from, to)?;
        }
        if matches!(reply, Some(Input::Reply(_, Reply::ApiFailed(_)))) {
            return Ok(());
        }
        before.start.map_or(Ok(()), |operation| self.check_start(cluster, &operation)).and(before.verdict)
    }

    fn check_purchase(
        &mut self,
        cluster: &SimulatedCluster,
        group: &Symbol,
        from: u32,
        to: u32,
    ) -> Result<(), Violation> {
        let (known, stored) = (&cluster.cloud.groups[group], &cluster.store.stored);
        let (target, pool) = (known.virtual_group.group.target, &known.pool);
        if target == from {
            return Ok(());
        }
        *self.seen.entry("machine bought".into()).or_default() += u64::from(target - from);
        let own = || stored.operations.values().filter(|operation| operation.spec.pool == *pool);
        let of_group = own().filter(|launch| launch.group().is_none_or(|own| own == group));
        let launch = of_group.filter(|launch| launch.spec.to == Some(to)).max_by_key(|launch| launch.spec.started);
        let is_ordered = launch.is_some_and(|launch| {
            let bought = self.bought.entry(launch.meta.uid.clone()).or_default();
            let lost = self.machines_lost.iter().filter(|time| **time >= launch.spec.started).count() as u32;
            let is_first = std::mem::replace(bought, *bought + target - from) == 0;
            let replaced = launch.spec.replaces.iter().take((target - from) as usize).filter(|_| is_first);
            *bought <= launch.count() + lost && replaced.cloned().all(|name| self.replaced.insert(name))
        });
        require(is_ordered, Rule::NothingIsBoughtTwice, cluster, || {
            format!("{pool} grows from {from} to {target} on {launch:?}")
        })?;
        self.outcomes.bought(cluster, group, target - from, launch.unwrap().spec.cause)?;
        let surges = own()
            .filter(|own| own.spec.surge && (own.is_open() || cluster.store.now < own.status.since + LATELY))
            .count() as u32;
        let most = self.lately(Some(pool), cluster.store.now) + surges;
        // A machine with a notice is as good as gone, and is replaced even in a full pool.
        let siblings = cluster.cloud.groups.iter().filter(|(name, own)| {
            *name == group || (known.offering.is_some() && own.pool == *pool && !is_let_go(&cluster.store, name, pool))
        });
        let staying = |own: &SimGroup| {
            own.virtual_group.group.live_machines().filter(|machine| machine.interrupted_at.is_none()).count() as u32
        };
        let target: u32 = siblings.clone().map(|(_, own)| staying(own)).sum();
        let cores =
            siblings.filter_map(|(_, own)| Some(own.virtual_group.spec()?.capacity.cpu * i64::from(staying(own))));
        let limits = stored.pools.get(pool).and_then(|pool| pool.spec.as_ref().ok()).map(|spec| &spec.limits);
        let (cores, limit) = (cores.sum::<i64>(), limits.and_then(|limits| limits.first()));
        require(limit.is_none_or(|(_, most)| cores <= *most), Rule::CapsHold, cluster, || {
            format!("{pool} has {cores} millicores, above {limit:?}")
        })?;
        require(target <= most, Rule::CapsHold, cluster, || format!("{pool} has {target} machines, above {most}"))?;
        let cap = stored.settings().and_then(|settings| settings.limits.max_nodes);
        // The operator cannot see the machines of a deleted pool until they register.
        let unseen = cluster.cloud.groups.iter().filter(|(name, known)| is_let_go(&cluster.store, name, &known.pool));
        let unseen = unseen.flat_map(|(_, known)| &known.virtual_group.group.machines).filter(|machine| {
            cluster.store.now < machine.created.unwrap() + LATELY
                || !cluster.store.nodes_by_name.contains_key(&machine.id)
        });
        let machines = (cluster.cloud.machines() - unseen.count()) as u32;
        require(cap.is_none_or(|cap| machines <= cap), Rule::CapsHold, cluster, || {
            format!("there are {machines} machines, above {cap:?}: {:?}", cluster.cloud.prices.keys())
        })
    }

    fn check_start(&mut self, cluster: &SimulatedCluster, started: &Operation) -> Result<(), Violation> {
        self.count(&format!("{:?}", started.spec.r#type));
        self.count(&format!("for {}", started.spec.cause));
        started.spec.follows.iter().for_each(|_| self.count("fallback"));
        if started.spec.cause == Code::Expired {
            let (last, rested) = self.expiry.entry(started.spec.pool.clone()).or_default();
            *rested = if *last + QUIET < cluster.store.now { cluster.store.now } else { *rested };
            *last = cluster.store.now;
        }
        let settings = cluster.store.stored.settings();
        let limit =
            settings.map_or(u32::MAX, |settings| settings.disruption_budget.of(self.lately(None, cluster.store.now)));
        let open = cluster.store.stored.operations.values().filter(|operation| operation.is_open());
        // A repair whose drain is stuck does not block other repairs.
        let is_stuck = |repair: &Operation| {
            repair.status.phase == Phase::Draining
                && repair.status.deadline.is_some_and(|end| end <= cluster.store.now + LATELY)
        };
        let alike = match started {
            _ if is_repair(started) => open.filter(|other| is_repair(other) && !is_stuck(other)).count(),
            _ if is_planned(started) => open.filter(|other| is_planned(other)).count(),
            _ => 0,
        };
        require(alike as u32 <= limit, Rule::BudgetHolds, cluster, || {
            format!("{} is one of {alike} at once, above {limit}", started.name)
        })
    }

    pub fn has_settled(&self, cluster: &SimulatedCluster, is_quiet: bool) -> Result<(), Violation> {
        require(is_quiet, Rule::ItSettles, cluster, || format!("it goes on writing: {}", self.last_write.1))?;
        let open = cluster.store.stored.operations.values().find(|operation| operation.is_open());
        require(open.is_none(), Rule::ItSettles, cluster, || format!("still open: {open:?}"))
    }

    /// `view` is the operator's snapshot.
    pub fn is_clean(&self, cluster: &SimulatedCluster, view: &Snapshot) -> Result<(), Violation> {
        // A Node that is kept for its local data keeps its group, though its machine is gone.
        let holds_data = |group: &Symbol| {
            let mut nodes = cluster.store.nodes_by_name.values().map(|&node_id| &cluster.store.nodes[node_id].node);
            nodes.any(|node| node.listed_group() == Some(group) && local_volume(cluster, &node.name).is_some())
        };
        for (name, known) in
            cluster.cloud.groups.iter().filter(|(name, known)| !is_let_go(&cluster.store, name, &known.pool))
        {
            let idle = known.virtual_group.group.machines.iter().find(|machine| {
                machine.state != MachineState::Running || !cluster.store.nodes_by_name.contains_key(&machine.id)
            });
            require(idle.is_none(), Rule::NothingLeaks, cluster, || format!("{idle:?} has no node"))?;
            let is_unused =
                known.offering.is_some() && known.virtual_group.group.machines.is_empty() && !holds_data(name);
            require(!is_unused, Rule::NothingLeaks, cluster, || format!("the group of {:?} is empty", known.offering))?;
        }
        // A Node without a machine is unusable anyway, so its taints do not matter.
        let mut nodes = cluster
            .store
            .nodes_by_name
            .values()
            .map(|&node_id| &cluster.store.nodes[node_id])
            .filter(|own| !own.is_off)
            .map(|own| &own.node);
        let marked = nodes.find(|node| {
            node.has_taint(well_known::REMOVING_TAINT)
                || node.has_taint(well_known::RESERVED_TAINT)
                || node.is_cordoned_for_daemons()
                || node.state.as_ref().is_some_and(|state| state.daemons_until.is_some())
                || !node.gates.is_empty()
        });
        require(marked.is_none(), Rule::NothingLeaks, cluster, || format!("it is still out of use: {marked:?}"))?;
        let released = cluster
            .store
            .pods
            .values()
            .find(|pod| pod.pod.released.is_some() && cluster.store.has_kubelet(pod))
            .map(|pod| &pod.pod.key);
        require(released.is_none(), Rule::NothingLeaks, cluster, || format!("{released:?} is still released"))?;
        let plan = planner::plan(view, cluster.store.now, planner::PlanMode::Live);
        require(plan.actions.is_empty(), Rule::ItSettles, cluster, || {
            format!("the next plan has {:?}", plan.actions[0].reason)
        })?;
        let refused = view.pods.pending().filter(|pod| is_refused(pod)).count();
        require(plan.placed_pods <= refused, Rule::ItSettles, cluster, || {
            format!("it counts on room for {} pods that stay pending", plan.placed_pods)
        })
    }
}
