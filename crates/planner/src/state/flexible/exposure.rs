//! How much of a pool's CPU is on spot machines, against `spot.maxShare` and `spot.maxSharePerType`.

use std::collections::BTreeMap;

use model::{CapacityType, Code, Reason, Snapshot, SpotPolicy, Symbol};

use crate::state::{node::StateNode, pool::PoolState, state_nodes::StateNodes};

#[derive(Clone)]
pub(crate) struct Exposure {
    policy: SpotPolicy,
    /// Without on-demand machines, a small pool could not keep a share for each type. Each type may then have one node.
    is_spot_only: bool,
    millicores: i64,
    /// By type: the spot machines and their millicores.
    spot: BTreeMap<Symbol, (i64, i64)>,
}

impl Exposure {
    /// Counts the machines that stay, ordered ones included. `None` if the pool has no cap.
    pub fn of(pools: &[PoolState<'_>], at: usize) -> Option<Self> {
        let flexible = pools[at].flexible().filter(|flexible| flexible.spot.is_capped())?;
        let is_spot_only = !flexible.accepts(CapacityType::OnDemand);
        let mut exposure = Self { policy: flexible.spot, is_spot_only, millicores: 0, spot: BTreeMap::new() };
        for group in pools[at].groups.iter().map(|&own| &pools[own]) {
            exposure.add(group, group.target.saturating_sub(group.leaving).into());
        }
        Some(exposure)
    }

    pub fn add(&mut self, group: &PoolState<'_>, machines: i64) {
        let millicores = group.template.capacity.cpu.saturating_mul(machines);
        self.millicores = self.millicores.saturating_add(millicores);
        if let Some(offering) = group.offering.as_ref().filter(|_| group.is_spot() && machines != 0) {
            let own = self.spot.entry(offering.node_type.clone()).or_default();
            *own = (own.0 + machines, own.1.saturating_add(millicores));
        }
    }

    pub fn with(&self, group: &PoolState<'_>, machines: i64) -> Self {
        let mut after = self.clone();
        after.add(group, machines);
        after
    }

    /// The millicores above the caps. A change is allowed if it does not raise this.
    pub fn excess(&self) -> i64 {
        let above = |used: i64, share: u32| (used - self.millicores.saturating_mul(share.into()) / 100).max(0);
        let counted = self.spot.values().filter(|(machines, _)| *machines > i64::from(self.is_spot_only));
        let by_type = counted.map(|(_, used)| above(*used, self.policy.max_share_per_type));
        by_type.sum::<i64>().max(above(self.spot.values().map(|(_, used)| used).sum(), self.policy.max_share))
    }

    pub fn allows(&self, group: &PoolState<'_>) -> bool {
        self.with(group, 1).excess() <= self.excess()
    }
}

pub(crate) fn cap_reached() -> Reason {
    Reason::new(Code::SpotShare, "another spot node would exceed spot.maxShare or spot.maxSharePerType")
}

/// Has a roll replace one spot node at a time while the pool is a whole node above a cap.
pub(crate) fn mark_excess(pools: &[PoolState<'_>], at: usize, state_nodes: &mut StateNodes<'_>, snapshot: &Snapshot) {
    let Some(exposure) = Exposure::of(pools, at).filter(|_| pools[at].unmanaged_reason.is_none()) else { return };
    let own = || pools[at].node_ids.iter().map(|&node_id| (node_id, &state_nodes[node_id]));
    let is_chosen =
        |(_, own): &(usize, &StateNode<'_>)| own.operation.is_some_and(|own| own.spec.cause == Code::AboveSpotShare);
    // The shares are off for a while whenever nodes are coming or going.
    let is_changing = snapshot.operations.values().any(|own| own.is_open() && own.spec.pool == *pools[at].name())
        || state_nodes.not_at_rest(&pools[at].node_ids).any(|own| own.node.unneeded_since().is_some());
    let is_over = |(_, own): &(usize, &StateNode<'_>)| {
        own.pool.map(|group| &pools[group]).filter(|group| group.is_spot() && own.is_settled()).is_some_and(|group| {
            let size = group.template.capacity.cpu;
            let without = Exposure { millicores: exposure.millicores, ..exposure.with(group, -1) };
            size > 0 && without.excess() + size <= exposure.excess()
        })
    };
    let may_choose = !is_changing && !exposure.is_spot_only && exposure.excess() > 0;
    let next = || may_choose.then(|| own().filter(is_over).min_by_key(|(_, own)| own.pods.iter().len())).flatten();
    let mut not_at_rest = pools[at].node_ids.iter().filter_map(|&id| Some((id, state_nodes.unless_at_rest(id)?)));
    if let Some((node_id, _)) = not_at_rest.find(is_chosen).or_else(next) {
        let reason = Reason::new(Code::AboveSpotShare, "its pool is above spot.maxShare or spot.maxSharePerType");
        state_nodes[node_id].drift.get_or_insert(reason);
        state_nodes[node_id].is_at_rest = false;
    }
}
