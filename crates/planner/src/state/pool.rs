//! A pool's configuration together with the counts of its nodes, machines and replacements.

use model::{
    Code, DesiredSize, Learned, Machine, Operation, Phase, Reason, RollStatus, Symbol, Time, UndeclaredTaints,
};
use rustc_hash::FxHashSet;

use crate::state::{
    flexible::{commitments::Commitments, offers::Offers, shortages::Shortages},
    history::Failures,
    pool_config::{LET_GO, PoolConfig},
};

/// A pool's configuration, and the counts of its nodes and machines. A flexible pool has one such state with its sums,
/// and another for each of its groups.
pub(crate) struct PoolState<'a> {
    pub config: PoolConfig<'a>,
    /// The NodePool's position in `ClusterState::pools`, and those of its groups. A fixed pool is its own only group.
    pub owner: usize,
    pub groups: Vec<usize>,
    pub learned: Option<Learned>,
    pub undeclared_taints: Option<UndeclaredTaints>,
    pub expiry_round: Option<Time>,
    /// Indices into `ClusterState::nodes`.
    pub node_ids: Vec<usize>,
    pub samples: Vec<crate::state::samples::Sample>,
    /// By position in the provider's group: whether the machine has a node.
    pub has_node: Vec<bool>,
    pub failures: Failures,
    /// The provider's target, or what it will be once a recorded order is placed.
    pub target: u32,
    /// The part of `target` that is being removed.
    pub leaving: u32,
    /// Machines, ordered or being deleted, that have no node.
    pub without_node: u32,
    /// The part of `without_node` that is still expected to join.
    pub expected: u32,
    /// Machines without a node that have failed or are overdue, and that no operation is removing yet.
    pub unregistered: Vec<&'a Machine>,
    /// The unregistered machines whose launch has timed out.
    pub timed_out: FxHashSet<&'a Symbol>,
    /// Machines without a node that are not overdue yet.
    pub booting: Vec<&'a Machine>,
    /// `None` until the provider has said whether the group exists.
    pub desired_size: Option<DesiredSize>,
    /// The part of `target` that is above the pool's size until a replacement finishes.
    pub surged: u32,
    /// The operations whose new machine has yet to be ordered.
    pub pending_replacements: Vec<&'a Symbol>,
    /// By surge operation: the launch that it takes over from a cancelled surge for the same node.
    pub inherited: Vec<(&'a Symbol, &'a Operation)>,
    /// The spec's sizing, with the bounds that the size schedule sets now.
    pub sizing: model::Sizing,
    pub roll: Option<RollStatus>,
    /// The part of `leaving`, and of `surged`, that has an interruption notice.
    pub interrupted: u32,
    /// The capacity of all the NodePool's machines, which its `limits` apply to.
    pub capacity: model::Resources,
    /// Whether the provider has answered for each of the NodePool's groups.
    pub groups_answered: bool,

    /// A group of a flexible pool: how many of the whole pool's machines stay.
    pub staying_in_pool: Option<u32>,
    /// The group that replaces this group's nodes, if another does.
    pub substitute: Option<usize>,
    /// Other offerings are better for all pods, so the joint packing leaves this one out.
    pub stands_by: bool,

    /// A flexible pool: the offerings whose groups may have machines.
    pub in_use: Vec<model::OfferingRef>,
    /// Left empty while there is nothing to buy for.
    pub offers: Offers<'a>,
    pub shortages: Shortages<'a>,
    pub commitments: Commitments<'a>,
    /// Each launch that has just run out, with the group of its next alternative.
    pub fallbacks: Vec<(&'a Operation, usize)>,
}

impl<'a> std::ops::Deref for PoolState<'a> {
    type Target = PoolConfig<'a>;

    fn deref(&self) -> &PoolConfig<'a> {
        &self.config
    }
}

impl<'a> PoolState<'a> {
    /// A pool state with all counts at zero, at this position in `ClusterState::pools`.
    pub fn new(config: PoolConfig<'a>, position: usize) -> Self {
        Self {
            owner: config.parent.unwrap_or(position),
            groups: if config.is_flexible() { Vec::new() } else { vec![position] },
            interrupted: 0,
            capacity: Default::default(),
            groups_answered: true,
            staying_in_pool: None,
            substitute: None,
            stands_by: config.parent.is_some(),
            in_use: Vec::new(),
            offers: Default::default(),
            shortages: Shortages::default(),
            commitments: Commitments::default(),
            fallbacks: Vec::new(),
            undeclared_taints: None,
            expiry_round: None,
            timed_out: FxHashSet::default(),
            booting: Vec::new(),
            learned: None,
            node_ids: Vec::new(),
            samples: Vec::new(),
            has_node: vec![false; config.group.map_or(0, |group| group.machines.len())],
            failures: Failures::default(),
            target: 0,
            leaving: 0,
            without_node: 0,
            expected: 0,
            unregistered: Vec::new(),
            desired_size: None,
            surged: 0,
            pending_replacements: Vec::new(),
            inherited: Vec::new(),
            roll: None,
            sizing: config.spec.sizing,
            config,
        }
    }

    pub fn is_using(&self, offer: model::Offer<'_>) -> bool {
        self.in_use.iter().any(|offering| offer.is(offering))
    }

    /// Gives each group of a flexible pool what was decided for the whole pool.
    pub fn inherit(pools: &mut [PoolState<'a>], builder: &crate::plan::builder::PlanBuilder) {
        for at in 0..pools.len() {
            let Ok([group, pool]) = pools.get_disjoint_mut([at, pools[at].owner]) else { continue };
            (group.sizing, group.surged, group.staying_in_pool) = (pool.sizing, pool.surged, Some(pool.staying()));
            (group.desired_size, group.roll) = (pool.desired_size.clone(), pool.roll.clone());
            (group.expiry_round, group.groups_answered) = (pool.expiry_round, pool.groups_answered);
            let (own, whole) = (&mut group.failures, &pool.failures);
            let avoided = group.config.offer.is_some_and(|offer| pool.shortages.avoids(offer)).then_some(builder.now);
            (own.last, own.tripped) = (own.last.max(whole.last).max(avoided), own.tripped || whole.tripped);
            own.backoff = whole.backoff.clone().or(own.backoff.take());
        }
    }

    /// Why an edit of the pool's spec is not applied.
    pub fn withheld_edit(&self) -> Option<Reason> {
        let (name, old, new) = (self.name(), &self.group_name, &self.spec.provider_group);
        let group = (old != new).then(|| {
            let message = format!(
                "its providerGroup was changed to {new}, but it keeps the group {old} while that has machines; \
                 change that back and run `poolwright pool replace {name} NEW-POOL`, or {LET_GO}"
            );
            Reason::new(Code::GroupChanged, message)
        });
        self.unconfirmed_size().or(group).or(self.version_skew.clone()).filter(|_| self.unmanaged_reason.is_none())
    }

    /// The launch that buys an operation's replacement.
    pub fn launch_for(&self, operation: &Operation) -> Option<&'a Operation> {
        let own = self.launches.iter().copied().rfind(|launch| {
            launch.status.phase != Phase::Cancelled
// A flexible pool orders another offering then.
&& !(launch.ran_out() && self.is_flexible())
                && launch.spec.started >= operation.spec.started
                && launch.spec.replaces.contains(&operation.name)
        });
        own.or_else(|| self.inherited.iter().find(|(heir, _)| **heir == operation.name).map(|(_, launch)| *launch))
    }
}

pub(crate) fn may_order(pool: &PoolState<'_>) -> bool {
    // A flexible pool's group is made, or first read, once a launch needs it.
    let may_be_new = pool.offering.is_some() && pool.view.is_none_or(|view| !view.busy && view.error.is_none());
    pool.size_is_recorded()
        && pool.groups_answered
        && pool.ordering().is_none()
        && (pool.settled_group().is_some() || may_be_new)
}
