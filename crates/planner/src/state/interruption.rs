//! Interruption notices: the provider, or a termination handler's taint, says that a machine is about to be taken away.

use std::time::Duration;

use model::{CapacityType, Pod, PodRole, Time};

use crate::{
    plan::builder::PlanBuilder,
    state::{cluster::ClusterState, node::StateNode, pool_config::PoolConfig},
};

/// A node that is still Ready this long after its deadline was not reclaimed after all.
const LAPSES_AFTER: Duration = Duration::from_mins(5);

#[derive(Clone, Copy)]
pub(crate) struct Notice {
    pub deadline: Time,
    /// Whether the provider gave the deadline. A taint has no time, and anyone can set one.
    pub is_certain: bool,
    /// A taint alone is no reason to delete a machine, unless it is a spot machine, which may go at any time.
    pub may_delete: bool,
}

impl StateNode<'_> {
    pub fn read_notice(&mut self, pool: Option<&PoolConfig<'_>>, builder: &mut PlanBuilder) {
        if pool.is_none_or(|pool| pool.unmanaged_reason.is_some()) || self.node.state_unreadable {
            return;
        }
        let node = self.node;
        let recalled =
            node.state.as_ref().and_then(|state| state.interrupted_at.filter(|_| state.interruption_is_certain));
        let told = self.machine.and_then(|machine| machine.interrupted_at.or(recalled));
        let stored = node.state.as_ref().and_then(|state| state.interrupted_at);
        let by_taint = node.notice().map(|left| stored.unwrap_or(builder.now + left));
        self.interrupted_at = told.or(by_taint).or(stored.filter(|_| self.machine.is_none()));
        if self.interrupted_at.is_none() {
            return;
        }
        let may_delete = told.is_some() || CapacityType::of(&node.labels) == CapacityType::Spot;
        // A machine that has stopped, and that the drain may not delete, is left to healing.
        let may_lapse = node.ready || (!may_delete && self.machine.is_some());
        let holds = self.interrupted_at.filter(|time| !(may_lapse && builder.reached(*time + LAPSES_AFTER)));
        self.notice = holds.map(|deadline| Notice { deadline, is_certain: told.is_some(), may_delete });
    }

    /// Whether the provider has taken the machine, or is about to. That says nothing about the cluster's health.
    pub fn is_reclaimed(&self, pool: Option<&PoolConfig<'_>>) -> bool {
        let is_unlisted = self.machine.is_none() && pool.is_some_and(|pool| pool.settled_group().is_some());
        self.notice.is_some()
            || self.node.notice().is_some()
            || (is_unlisted
                && self.node.listed_group().is_some()
                && CapacityType::of(&self.node.labels) == CapacityType::Spot)
    }
}

impl<'a> ClusterState<'a> {
    /// The node's pods that will need another node because of a notice. Scale-up treats them as pending.
    pub fn interrupted_pods(&self, state_node: &StateNode<'a>) -> impl Iterator<Item = &'a Pod> {
        let pods = state_node.notice.into_iter().flat_map(|_| state_node.pods.iter());
        pods.filter(|pod| self.comes_back(pod))
    }

    /// Whether a controller will start another such pod once this one is gone, and a node would be bought for that.
    pub fn comes_back(&self, pod: &Pod) -> bool {
        pod.role == PodRole::Ordinary
            && pod.owner.is_some()
            && pod.released.is_none()
            && self.snapshot.unmodelled(&pod.shape).is_none()
            && !self.snapshot.is_terminating(pod)
            && !self.is_expendable(pod)
    }

    pub fn is_interrupted(&self, pod: &Pod) -> bool {
        pod.node.as_ref().and_then(|node| self.nodes.index.get(node)).is_some_and(|&at| self.nodes[at].notice.is_some())
    }
}
