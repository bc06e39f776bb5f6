//! How each pool stands: what it may do, how large it is, and how large it should be.

use model::{
    Code, Group, GroupView, HeldSize, Kind, Learned, Machine, MachineState, Mode, ObjectRef, Operation, Phase, Pool,
    PoolSpec, Reason, Settings, Sizing, Snapshot, Symbol,
};
use rustc_hash::FxHashSet;

use super::{
    Member, Standing,
    template::{self, Template},
};
use crate::{Notice, Pace, draft::Draft, history::Failures};

pub(crate) struct PoolView<'a> {
    pub pool: &'a Pool,
    pub spec: &'a PoolSpec,
    pub view: Option<&'a GroupView>,
    pub group: Option<&'a Group>,
    /// Why Poolwright leaves the pool and its nodes alone.
    pub hands_off: Option<Reason>,
    /// Why its provider cannot be relied on just now.
    pub outage: Option<Reason>,
    pub template: Template,
    pub learned: Option<Learned>,
    /// Indices into the fleet's members.
    pub members: Vec<usize>,
    /// Oldest first.
    pub launches: Vec<&'a Operation>,
    pub failures: Failures,
    /// The provider's target, or what it will be once a recorded order is placed.
    pub target: u32,
    /// The part of `target` that is being removed.
    pub leaving: u32,
    /// Machines, ordered or being deleted, that have no node.
    pub without_node: u32,
    /// The part of `without_node` that is still expected to join.
    pub expected: u32,
    /// Machines without a node that have failed or are overdue, and that nothing is removing yet.
    pub strays: Vec<&'a Machine>,
    /// `None` until the provider has said whether the group exists.
    pub held: Option<HeldSize>,
}

pub(super) fn list<'a>(snapshot: &'a Snapshot, settings: &Settings, pace: Pace) -> Vec<PoolView<'a>> {
    let valid = || snapshot.pools.values().filter_map(|pool| Some((pool, pool.spec.as_ref().ok()?)));
    let views = valid().map(|(pool, spec)| {
        let view = snapshot.groups.get(&pool.name);
        let elder = valid().find(|(other, other_spec)| {
            (other_spec.provider, &other_spec.provider_group) == (spec.provider, &spec.provider_group)
                && (other.meta.created, &other.name) < (pool.meta.created, &pool.name)
        });
        let hands_off = if let Some((elder, _)) = elder {
            Some(Reason::new(
                Code::DuplicateGroup,
                format!("pool {} already has the group {}", elder.name, spec.provider_group),
            ))
        } else if pool.meta.deleting {
            Some(Reason::new(Code::PoolDeleted, "the pool is being deleted"))
        } else if spec.provider.is_none() && pace == Pace::Live {
            Some(Reason::new(Code::NoProvider, "the pool has no provider; set spec.provider"))
        } else {
            (spec.mode == Mode::Observe).then(|| Reason::new(Code::PoolObserveOnly, "the pool's mode is Observe"))
        };
        let template = Template::declared(pool, spec, settings);
        // A configuration whose reply was lost may have taken effect all the same.
        let is_configured =
            |view: &&GroupView| view.group.as_ref().is_some_and(|group| group.revision == template.group_spec.revision);
        let refused_group = view
            .filter(|view| !is_configured(view))
            .and_then(|view| view.refusal.as_ref())
            .filter(|(operation, _)| operation.is_none());
        let error = view.and_then(|view| view.error.as_ref()).or(refused_group.map(|(_, error)| error));
        let mut launches: Vec<_> =
            snapshot.operations.values().filter(|launch| launch.is_launch() && launch.spec.pool == pool.name).collect();
        launches.sort_by_key(|launch| launch.spec.started);
        PoolView {
            pool,
            spec,
            view,
            group: view.and_then(|view| view.group.as_ref()).filter(|_| elder.is_none()),
            hands_off,
            outage: error.map(|error| Reason::new(error.fault.code(), &error.message)),
            template,
            learned: None,
            members: Vec::new(),
            launches,
            failures: Failures::default(),
            target: 0,
            leaving: 0,
            without_node: 0,
            expected: 0,
            strays: Vec::new(),
            held: None,
        }
    });
    views.collect()
}

impl<'a> PoolView<'a> {
    pub fn name(&self) -> &'a Symbol {
        &self.pool.name
    }

    pub fn notice(&self, event: &'static str, why: &Reason) -> Notice {
        Notice::new(ObjectRef::cluster_scoped(Kind::NodePool, self.name()), &self.pool.meta.uid, event, why)
    }

    pub(super) fn is_duplicate(&self) -> bool {
        self.hands_off.as_ref().is_some_and(|reason| reason.code == Code::DuplicateGroup)
    }

    pub fn ordering(&self) -> Option<&'a Operation> {
        self.launches.iter().copied().find(|launch| launch.status.phase == Phase::Ordering)
    }

    /// The group, if it is known to be as the provider has it now.
    pub fn settled_group(&self) -> Option<&'a Group> {
        self.group.filter(|_| self.view.is_some_and(|view| !view.busy && view.error.is_none()))
    }

    /// Whether the size that decisions rest on is stored.
    pub fn size_is_recorded(&self) -> bool {
        self.held.is_some() && self.held == self.pool.status.held_size
    }

    /// The fewest and the most nodes that it should have.
    pub fn bounds(&self) -> (u32, u32) {
        let held = self.held.as_ref().and_then(|held| held.nodes);
        match self.spec.sizing {
            Sizing::Fixed => (held.unwrap_or(self.staying()), held.unwrap_or(self.staying())),
            Sizing::Autoscaled { min, max } => (held.unwrap_or(0).clamp(min, max), max),
        }
    }

    pub fn staying(&self) -> u32 {
        self.target.saturating_sub(self.leaving)
    }

    /// Why none of its nodes may be removed.
    pub fn removal_veto(&self, pace: Pace) -> Option<Reason> {
        let scale_up_only = || {
            (self.spec.mode == Mode::ScaleUpOnly)
                .then(|| Reason::new(Code::PoolScaleUpOnly, "the pool's mode is ScaleUpOnly"))
        };
        let unavailable = || {
            let message =
                self.outage.as_ref().map_or("the provider has not listed the group yet", |outage| &outage.message);
            (pace == Pace::Live && (self.group.is_none() || self.outage.is_some()))
                .then(|| Reason::new(Code::ProviderUnavailable, message))
        };
        self.hands_off.clone().or_else(scale_up_only).or_else(unavailable)
    }

    pub(super) fn take_stock(
        &mut self,
        snapshot: &Snapshot,
        all: &[Member<'a>],
        settings: &Settings,
        pace: Pace,
        draft: &mut Draft,
    ) {
        let members: Vec<&Member<'a>> = self.members.iter().map(|&at| &all[at]).collect();
        let is_current = |member: &&Member<'a>| {
            member.is_of_type(self)
                && member.node.allocatable.cpu > 0
                && member.node.state.as_ref().is_none_or(|state| state.fingerprint == self.spec.fingerprint)
        };
        let current: Vec<_> = members.iter().copied().filter(is_current).collect();
        let typical: Vec<_> = current.iter().copied().filter(|member| member.standing == Standing::Usable).collect();
        let stored = self.pool.status.learned.clone().filter(|learned| learned.fingerprint == self.spec.fingerprint);
        self.learned = template::learn(self.spec, &typical, snapshot).or(stored);
        self.template.complete(self.spec, self.learned.as_ref(), typical.first().copied(), snapshot);
        current
            .iter()
            .filter(|member| member.is_arriving())
            .for_each(|member| self.template.promise_at_most(&member.node.allocatable));
        self.failures = Failures::of(self.pool, &self.launches, settings, draft);
        match self.group {
            Some(group) => self.count_machines(group, &members, snapshot, settings, draft),
            None => self.count_nodes(&members, draft),
        }
        // An order that got no answer may have gone through, and counts towards the limits until the provider says.
        if let Some(to) = self
            .launches
            .last()
            .and_then(|launch| launch.spec.to)
            .filter(|_| self.view.is_some_and(|view| view.error.is_some()))
        {
            self.without_node = self.without_node.max(to.saturating_sub(members.len() as u32));
        }
        self.held = self.held_size(pace);
    }

    fn count_machines(
        &mut self,
        group: &'a Group,
        members: &[&Member<'a>],
        snapshot: &Snapshot,
        settings: &Settings,
        draft: &mut Draft,
    ) {
        let joined: FxHashSet<&Symbol> = members.iter().filter_map(|member| Some(&member.machine?.id)).collect();
        let removals =
            snapshot.operations.values().filter(|removal| removal.is_open() && removal.spec.pool == self.pool.name);
        let being_removed: FxHashSet<&Symbol> = removals.filter_map(|removal| removal.spec.machine.as_ref()).collect();
        self.target = self.ordering().and_then(|launch| launch.spec.to).map_or(group.target, |to| to.max(group.target));
        let mut unfilled = self.target;
        for machine in &group.machines {
            let has_node = joined.contains(&machine.id);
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
                || draft.reached(machine.created + settings.max_node_provision_time)
            {
                self.strays.push(machine);
            } else {
                self.expected += 1;
            }
        }
        self.without_node += unfilled;
        if self.launches.iter().any(|launch| launch.is_open()) {
            self.expected += unfilled;
        }
    }

    /// Without a provider's word, the nodes and the open launches are all there is to go by.
    fn count_nodes(&mut self, members: &[&Member<'a>], draft: &mut Draft) {
        let nodes = if self.is_duplicate() { 0 } else { members.len() as u32 };
        let ordered = self
            .launches
            .iter()
            .filter(|launch| launch.is_open() && !draft.is_overdue(launch))
            .filter_map(|launch| launch.spec.to)
            .next_back();
        self.target = nodes.max(ordered.unwrap_or(0));
        self.leaving = members.iter().filter(|member| member.standing == Standing::Leaving).count() as u32;
        self.expected = self.target - nodes;
        self.without_node = self.expected.max(self.pool.status.target.saturating_sub(self.pool.status.nodes));
    }

    fn held_size(&self, pace: Pace) -> Option<HeldSize> {
        // Whoever had the group meanwhile may have resized it, so it is adopted afresh.
        if self.hands_off.is_some() {
            return None;
        }
        let (spec, stored) = (self.spec, self.pool.status.held_size.as_ref());
        let exists = match pace {
            Pace::Live if self.view.is_none_or(|view| view.error.is_some()) => return stored.cloned(),
            Pace::Live => self.group.is_some(),
            Pace::Preview => self.target > 0,
        };
        let nodes = match (stored.filter(|stored| stored.group == spec.provider_group), spec.sizing) {
            (None, Sizing::Fixed) if exists => Some(self.staying()),
            (None, Sizing::Fixed) => Some(spec.size.unwrap_or(0)),
            (None, Sizing::Autoscaled { .. }) => spec.size.filter(|size| !exists && *size > 0),
            (Some(stored), Sizing::Fixed) => {
                spec.size.filter(|_| spec.size != stored.spec_size).or(stored.nodes).or(Some(self.staying()))
            }
            (Some(stored), Sizing::Autoscaled { max, .. }) => {
                stored.nodes.filter(|first| self.target < max.min(*first))
            }
        };
        Some(HeldSize { group: spec.provider_group.clone(), spec_size: spec.size, nodes })
    }
}
