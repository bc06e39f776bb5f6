//! How fast the cluster may grow. Each new node lists and watches, and starts its DaemonSets' pods.

use std::time::Duration;

use model::{Code, Filling, Phase, Reason, counted};

use crate::{Pace, draft::Draft, fleet::Fleet, scale_up::Order};

const PERIOD: Duration = Duration::from_mins(1);
const OVERLOAD_DIVISOR: u32 = 4;

fn pace(fleet: &Fleet<'_>) -> u32 {
    let most = fleet.settings.limits.max_nodes_per_minute;
    if fleet.snapshot.overload.is_some() { most.div_ceil(OVERLOAD_DIVISOR) } else { most }
}

/// How many of each pool's wanted machines may be ordered now. The pools share alike, which keeps zones in step.
pub(crate) fn allowed(fleet: &Fleet<'_>, wanted: &[u32], draft: &mut Draft) -> Vec<u32> {
    let total: u64 = wanted.iter().copied().map(u64::from).sum();
    if fleet.pace == Pace::Preview || total == 0 {
        return wanted.into();
    }
    // An order that has failed must not keep its pods from the next pool.
    let launches = fleet.pools.iter().flat_map(|pool| &pool.launches);
    let recent = launches.filter(|launch| {
        !matches!(launch.status.phase, Phase::Failed | Phase::Cancelled) && !draft.reached(launch.spec.started + PERIOD)
    });
    let room = u64::from(pace(fleet)).saturating_sub(recent.map(|launch| u64::from(launch.count())).sum()).min(total);
    // Rounded on the running sum, so that the shares add up.
    let (mut asked, mut given) = (0, 0);
    let share = |&wanted: &u32| {
        asked += u64::from(wanted);
        let due = (asked * room).div_ceil(total);
        (due - std::mem::replace(&mut given, due)) as u32
    };
    wanted.iter().map(share).collect()
}

pub(crate) fn reason(fleet: &Fleet<'_>, waiting: u32) -> Reason {
    let why = fleet
        .snapshot
        .overload
        .map_or("by limits.maxNodesPerMinute".into(), |overload| format!("while {}", overload.reason().message));
    let message =
        format!("{} yet to be ordered, at {} a minute {why}", counted(waiting as usize, "machine"), pace(fleet));
    Reason::new(Code::ScaleUpPaced, message)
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
