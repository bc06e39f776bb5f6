//! Counts a pool's nodes, machines and replacements, and learns from its nodes.

use model::{Code, Group, MachineState, Operation, Phase, Settings, Snapshot, Symbol, Time};
use rustc_hash::FxHashSet;

use crate::{
    plan::{builder::PlanBuilder, mode::PlanMode},
    state::{
        flexible::{
            commitments::Commitments,
            exposure,
            shortages::{self, Shortages},
        },
        history::Failures,
        node::{NodePhase, StateNode},
        pool::PoolState,
        roll,
        state_nodes::StateNodes,
        undeclared_taints,
    },
};

const LISTED_WITHIN: std::time::Duration = std::time::Duration::from_mins(1);

impl<'a> PoolState<'a> {
    /// Flags the Nodes whose machines are gone. Flags none while a machine or a Ready node is unmatched, because the
    /// providerIDs may then be wrong.
    pub fn find_gone_machines(&self, all: &mut StateNodes<'a>, settings: &Settings, builder: &mut PlanBuilder) {
        let is_unmatched = |state_node: &StateNode<'a>| {
            state_node.machine.is_none()
                && state_node.operation.is_none()
                && state_node
                    .node
                    .state
                    .as_ref()
                    .and_then(|state| state.group.as_ref())
                    .is_none_or(|own| *own == self.group_name || own.is_empty())
        };
        let is_unready = |at: &usize| all.unless_at_rest(*at).is_some_and(|own| !own.node.ready);
        let unready = Vec::from_iter(self.node_ids.iter().copied().filter(is_unready));
        let is_complete = self.group.filter(|_| self.outage.is_none() && !unready.is_empty()).map(|group| {
            group.live_machines().count() >= group.target as usize
                && self.unregistered.iter().all(|machine| matches!(machine.state, MachineState::Failed(_)))
                && !all.not_at_rest(&self.node_ids).any(|own| is_unmatched(own) && own.node.ready)
        });
        for at in unready {
            let (node, lacks_machine) = (all[at].node, is_unmatched(&all[at]));
            let was_gone = node.state.as_ref().is_some_and(|state| state.machine_gone_since.is_some());
            all[at].machine_is_gone = lacks_machine
                && node.state.as_ref().and_then(|state| state.group.as_ref()).is_none_or(|group| !group.is_empty())
                && node.provider_id.is_some()
                && is_complete.unwrap_or(was_gone)
                && builder.reached(node.meta.created + settings.max_node_provision_time);
        }
    }

    /// Counts the machines of one group. A flexible pool must come before its groups, whose counts are added to it.
    pub fn count_machines_of(
        pools: &mut [Self],
        at: usize,
        snapshot: &'a Snapshot,
        all: &StateNodes<'a>,
        settings: &Settings,
        builder: &mut PlanBuilder,
    ) {
        let state_nodes = Vec::from_iter(pools[at].samples.iter().map(|sample| &all[sample.node_id]));
        pools[at].undeclared_taints = match pools[at].parent {
            Some(parent) => pools[parent].undeclared_taints.clone(),
            None => undeclared_taints::learn(&pools[at], &state_nodes, builder),
        };
        pools[at].count_own(&state_nodes, snapshot, settings, builder);
        let Ok([group, pool]) = pools.get_disjoint_mut([at, pools[at].owner]) else { return };
        pool.target = pool.target.saturating_add(group.target);
        pool.without_node = pool.without_node.saturating_add(group.without_node);
        pool.expected = pool.expected.saturating_add(group.expected);
        (pool.leaving, pool.interrupted) = (pool.leaving + group.leaving, pool.interrupted + group.interrupted);
        pool.capacity.add(&group.capacity, 1);
        pool.unregistered.extend(&group.unregistered);
    }

    /// Works out what holds for a whole NodePool, once its groups are counted.
    pub fn take_stock(
        pools: &mut [Self],
        at: usize,
        snapshot: &'a Snapshot,
        all: &mut StateNodes<'a>,
        settings: &Settings,
        mode: PlanMode,
        builder: &mut PlanBuilder,
    ) {
        if pools[at].is_flexible() {
            pools[at].groups_answered =
                mode == PlanMode::Preview || pools[at].groups.iter().all(|&own| pools[own].view.is_some());
            pools[at].failures = shortages::of_whole_pool(&pools[at], settings, builder);
            pools[at].shortages = Shortages::of(pools, at, snapshot, settings, builder);
            pools[at].commitments = Commitments::left(pools, at, all);
            exposure::mark_excess(pools, at, all, snapshot);
        }
        let groups = Vec::from_iter(pools[at].groups.iter().filter_map(|&own| pools[own].group));
        let pool = &mut pools[at];
        let state_nodes = Vec::from_iter(pool.node_ids.iter().filter_map(|&node_id| all.unless_at_rest(node_id)));
        pool.expiry_round = round(pool, &state_nodes, builder.now);
        pool.desired_size = pool.desired_size(mode);
        pool.surged = pool.interrupted;
        if pool.groups_answered && (pool.is_flexible() || !groups.is_empty()) {
            pool.count_replacements(&groups, all, snapshot, settings);
        }
        pool.roll = roll::roll_status(pool, &state_nodes, snapshot, builder.now);
        pool.stop_if_machines_pile_up(all);
    }

    /// `state_nodes` are those of the samples.
    fn count_own(
        &mut self,
        state_nodes: &[&StateNode<'a>],
        snapshot: &'a Snapshot,
        settings: &Settings,
        builder: &mut PlanBuilder,
    ) {
        let current: Vec<_> = state_nodes.iter().copied().filter(|state_node| self.is_current(state_node)).collect();

        self.config.template.add_taints(self.undeclared_taints.iter().flat_map(|learned| &learned.taints));
        if self.is_flexible() {
            // The nodes that are in none of its groups.
            let others = state_nodes.iter().filter(|own| own.pool == Some(self.owner) && !own.machine_is_gone);
            return others.for_each(|own| self.capacity.add(&own.node.capacity, 1));
        }
        let sample = current.iter().copied().find(|state_node| state_node.phase == NodePhase::Usable);
        self.config.template.add_daemon_pods(sample, snapshot);

        current
            .iter()
            .filter(|state_node| state_node.is_arriving())
            .for_each(|state_node| self.config.template.promise_at_most(state_node.node));
        self.failures = Failures::of(self.pool, &self.launches, settings, builder);
        match self.group {
            Some(group) => self.count_machines(group, state_nodes, snapshot, settings, builder),
            None => self.count_nodes(state_nodes, builder),
        }
        // An unanswered order may have succeeded, so it counts towards the limits until the provider answers.
        if let Some(to) = self
            .launches
            .last()
            .and_then(|launch| launch.spec.to)
            .filter(|_| self.view.is_some_and(|view| view.error.is_some()))
        {
            self.without_node = self.without_node.max(to.saturating_sub(self.node_ids.len() as u32));
        }
        self.capacity.add(&self.config.template.capacity, self.without_node.into());
        let samples = state_nodes.iter().zip(&self.samples);
        for (state_node, sample) in
            samples.filter(|(own, _)| own.machine.is_some() || own.node.ready || self.config.group.is_none())
        {
            // A device counts before its plugin has reported it.
            let mut size = state_node.node.capacity.clone();
            let devices = self.config.template.capacity.extended.iter().filter(|_| state_node.is_of_type(&self.config));
            devices.for_each(|(name, amount)| size.set(name, size.get(name).max(*amount)));
            self.capacity.add(&size, sample.nodes.into());
        }
    }

    fn count_machines(
        &mut self,
        group: &'a Group,
        state_nodes: &[&StateNode<'a>],
        snapshot: &Snapshot,
        settings: &Settings,
        builder: &mut PlanBuilder,
    ) {
        let has_node = std::mem::take(&mut self.has_node);
        // A provider may list a machine twice.
        let machines = || group.machines.iter().zip(&has_node);
        let mut not_joined = FxHashSet::from_iter(machines().filter(|(_, has)| !**has).map(|(own, _)| &own.id));
        machines()
            .filter(|(_, has)| **has)
            .for_each(|(own, _)| _ = !not_joined.is_empty() && not_joined.remove(&own.id));
        let removals = snapshot
            .operations
            .values()
            .filter(|removal| removal.is_open() && removal.deletes() && removal.spec.pool == self.config.pool.name);
        let interrupted = state_nodes.iter().filter(|own| own.notice.is_some() && !own.machine_is_deleting());
        let interrupted = Vec::from_iter(interrupted.filter_map(|own| Some(&own.machine?.id)));
        self.interrupted = interrupted.len() as u32;
        let being_removed: FxHashSet<&Symbol> =
            removals.filter_map(|removal| removal.spec.machine.as_ref()).chain(interrupted).collect();
        self.target = self.ordering().and_then(|launch| launch.spec.to).map_or(group.target, |to| to.max(group.target));
        // A provider that has accepted an order may not list its machines at once, and a restart forgets their IDs.
        let is_recent = |launch: &&&Operation| {
            group.resumes_orders
                && launch.status.phase == Phase::Arriving
                && !builder.reached(launch.status.since + LISTED_WITHIN)
        };
        let unlisted =
            self.launches.iter().filter(is_recent).map(|own| own.count().saturating_sub(group.made_for(&own.meta.uid)));
        self.target = self.target.max(group.target + unlisted.sum::<u32>());
        let mut unfilled = self.target;
        for (machine, &has_node) in machines() {
            let has_node = has_node || !not_joined.contains(&machine.id);
            self.without_node += u32::from(!has_node);
            if machine.state == MachineState::Deleting {
                continue;
            }
            unfilled = unfilled.saturating_sub(1);
            if being_removed.contains(&machine.id) {
                self.leaving += 1;
            } else if has_node {
                continue;
            } else if matches!(machine.state, MachineState::Failed(_))
                || self.ordered_at(machine).is_none_or(|time| builder.reached(time + settings.max_node_provision_time))
            {
                self.unregistered.push(machine);
            } else {
                self.expected += 1;
                self.booting.push(machine);
            }
        }
        self.timed_out = self.find_timed_out();
        self.without_node += unfilled;
        if self.launches.iter().any(|launch| launch.is_open()) {
            self.expected += unfilled;
        }
    }

    /// Without the provider's list of machines, the counts come from the nodes and the open launches.
    fn count_nodes(&mut self, state_nodes: &[&StateNode<'a>], builder: &mut PlanBuilder) {
        let nodes = if self.is_duplicate() { 0 } else { state_nodes.len() as u32 };
        let ordered = self
            .launches
            .iter()
            .filter(|launch| launch.is_open() && !builder.is_overdue(launch))
            .filter_map(|launch| launch.spec.to)
            .next_back();
        self.target = nodes.max(ordered.unwrap_or(0));
        self.leaving = state_nodes.iter().filter(|state_node| state_node.phase == NodePhase::Leaving).count() as u32;
        self.expected = self.target - nodes;
        self.interrupted = state_nodes.iter().filter(|state_node| state_node.notice.is_some()).count() as u32;
        let (target, nodes) = match self.stored_offering() {
            Some(stored) => (stored.target, stored.nodes),
            None if self.offering.is_some() => (0, 0),
            None => (self.pool.status.target, self.pool.status.nodes),
        };
        self.without_node = self.expected.max(target.saturating_sub(nodes));
    }

    /// Finds the replacements that have yet to be ordered, and how far surges have taken the pool above its size.
    fn count_replacements(
        &mut self,
        groups: &[&Group],
        all: &StateNodes<'a>,
        snapshot: &'a Snapshot,
        settings: &Settings,
    ) {
        let paused = settings.paused || !snapshot.pauses.is_empty();
        let own = snapshot.operations.values().filter(|operation| operation.spec.pool == self.config.pool.name);
        for operation in
            own.filter(|operation| operation.is_open() && operation.is_replacement() && operation.is_stored())
        {
            let is_its_node = |own: &StateNode<'a>| own.operation.is_some_and(|own| own.name == operation.name);
            // The notice cancels the operation, and has its own replacement.
            if self.interrupted > 0 && all.samples().any(|(own, _)| own.notice.is_some() && is_its_node(own)) {
                continue;
            }
            let in_target = groups
                .iter()
                .flat_map(|group| group.live_machines())
                .any(|machine| Some(&machine.id) == operation.spec.machine.as_ref());
            self.inherited.extend(self.launch_left_for(operation, snapshot).map(|launch| (&operation.name, launch)));
            let ordered = self.launch_for(operation).is_some();
            let due = match operation.status.phase {
                Phase::Surging if paused && !ordered => continue,
                Phase::Surging => true,
                _ => !operation.spec.surge && !in_target,
            };
            self.surged += u32::from(operation.spec.surge && in_target);
            if due && !ordered && self.pending_replacements.len() < Operation::MAX_REPLACES {
                self.pending_replacements.push(&operation.name);
            }
        }
    }

    /// The pool's last launch, if it bought a machine for a cancelled surge of the same node and that machine remains.
    fn launch_left_for(&self, surge: &Operation, snapshot: &Snapshot) -> Option<&'a Operation> {
        let launch = *self.launches.iter().rfind(|launch| launch.spec.started < surge.spec.started)?;
        let mut earlier = launch.spec.replaces.iter().filter_map(|name| snapshot.operations.get(name));
        let is_left =
            earlier.any(|old| old.status.phase == Phase::Cancelled && old.spec.node_uid == surge.spec.node_uid);
        let stands = matches!(launch.status.phase, Phase::Arriving | Phase::Succeeded)
            && launch.spec.to <= Some(self.target)
            && launch.spec.pool_generation == self.pool.meta.generation;
        (surge.spec.surge && is_left && stands && !self.is_flexible()).then_some(launch)
    }
}

/// When the latest round of expiry began. A new round begins when a node that was created since then expires.
pub(crate) fn round(pool: &PoolState<'_>, state_nodes: &[&StateNode<'_>], now: Time) -> Option<Time> {
    let stored = pool.pool.status.expiry_round;
    let begins_a_round = |state_node: &&StateNode<'_>| {
        state_node.drift.as_ref().is_some_and(|drift| drift.code == Code::Expired)
            && Some(state_node.node.meta.created) >= stored
    };
    if state_nodes.iter().any(begins_a_round) { Some(now.whole_seconds()) } else { stored }
}
