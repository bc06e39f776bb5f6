//! How fast the cluster may grow. Each new node lists and watches, and starts its DaemonSets' pods.

use std::time::Duration;

use model::{Code, Filling, Operation, Phase, Reason, Settings, Snapshot, counted};

use crate::{Pace, draft::Draft, fleet::PoolView, scale_up::Order};

const PERIOD: Duration = Duration::from_mins(1);
const OVERLOAD_DIVISOR: u32 = 4;

pub(crate) struct Pacing {
    /// How many machines may be ordered now.
    left: u32,
    /// Why that is none.
    pub pause: Option<Reason>,
}

impl Pacing {
    pub fn of(snapshot: &Snapshot, settings: &Settings, pace: Pace, draft: &mut Draft) -> Self {
        let most = match settings.limits.max_nodes_per_minute {
            _ if pace == Pace::Preview => return Self { left: u32::MAX, pause: None },
            most if snapshot.overload.is_some() => most.div_ceil(OVERLOAD_DIVISOR),
            most => most,
        };
        // An order that has failed must not keep its pods from the next pool.
        let counts = |launch: &&Operation| {
            launch.is_launch()
                && !matches!(launch.status.phase, Phase::Failed | Phase::Cancelled)
                && draft.now < launch.spec.started + PERIOD
        };
        let recent = Vec::from_iter(snapshot.operations.values().filter(counts));
        let left = recent.iter().fold(most, |left, launch| left.saturating_sub(launch.count()));
        let pause = (left == 0).then(|| {
            recent.iter().for_each(|launch| _ = draft.reached(launch.spec.started + PERIOD));
            let why = snapshot.overload.map_or("by limits.maxNodesPerMinute".into(), |overload| {
                format!("while {}", overload.reason().message)
            });
            Reason::new(
                Code::ScaleUpPaced,
                format!("the cluster grows by at most {} a minute, {why}", counted(most as usize, "node")),
            )
        });
        Self { left, pause }
    }

    /// How many of each pool's wanted machines may be ordered now. They are dealt out in turn, beginning with the smallest
    /// pool, so that zones keep in step and a small order does not wait for a large one.
    pub fn share(&self, wanted: &[u32], pools: &[PoolView<'_>]) -> Vec<u32> {
        if wanted.iter().copied().map(u64::from).sum::<u64>() <= self.left.into() {
            return wanted.into();
        }
        let mut turns = Vec::from_iter((0..wanted.len()).filter(|&at| wanted[at] > 0));
        turns.sort_by_key(|&at| pools[at].target);
        let (mut given, mut left) = (vec![0; wanted.len()], self.left);
        while left > 0 && !turns.is_empty() {
            let each = (left / turns.len() as u32).max(1);
            for &at in &turns {
                let more = each.min(wanted[at] - given[at]).min(left);
                (given[at], left) = (given[at] + more, left - more);
            }
            turns.retain(|&at| given[at] < wanted[at]);
        }
        given
    }
}

impl<'a> Order<'a> {
    /// Its first machines only.
    pub(crate) fn first(&self, nodes: u32) -> Order<'a> {
        let mut left = nodes;
        let layout = self.layout.iter().map_while(|filling| {
            let nodes = filling.nodes.min(left);
            left -= nodes;
            (nodes > 0).then(|| Filling { nodes, pods: filling.pods.clone() })
        });
        let (pods, swaps) = (self.pods.clone(), self.swaps.clone());
        Order { nodes, pods, layout: layout.collect(), swaps, is_for_headroom: self.is_for_headroom }
    }
}
