//! Whether a saving is worth the evictions that consolidation needs for it.
//!
//! While workloads are being scaled, a small saving does not last: scale-ins empty nodes and scale-outs fill gaps by
//! themselves. So the more evictions a saving takes, the longer its pods' workloads, and nearly all others, must have
//! kept their size.

use std::time::Duration;

use model::{Code, Money, Pod, Reason, Time, counted};

use crate::state::cluster::ClusterState;

/// An eviction that saves this many times the cost of the cluster's average pod is worth it at once.
const WORTH_IT_AT_ONCE: f64 = 1.4;
/// The wait for a saving just below that, in multiples of `scaleDownUnneededTime`. Half the saving waits twice as long.
const SHORTEST_WAIT: f64 = 4.0;
const LONGEST_WAIT: f64 = 36.0;

#[derive(Clone, Copy, Default)]
pub(crate) struct Effort {
    evictions: usize,
    /// When one of the pods' workloads was last scaled.
    scaled: Option<Time>,
}

pub(crate) enum Objection {
    TooSmall,
    LoadChanging,
}

impl Effort {
    pub fn of<'p>(cluster_state: &ClusterState<'_>, pods: impl Iterator<Item = &'p Pod>) -> Self {
        let scaled = |pod: &Pod| cluster_state.snapshot.scaled.get(&pod.controller()?).copied();
        pods.map(|pod| Effort { evictions: 1, scaled: scaled(pod) }).fold(Effort::default(), Effort::plus)
    }

    pub fn plus(self, other: Effort) -> Effort {
        Effort { evictions: self.evictions + other.evictions, scaled: self.scaled.max(other.scaled) }
    }

    pub fn objection(self, cluster_state: &ClusterState<'_>, saving: Money) -> Option<Objection> {
        if saving <= Money(0) || saving < cluster_state.settings.min_saving_per_eviction * self.evictions as i64 {
            return Some(Objection::TooSmall);
        }
        let scaled = self.scaled.max(cluster_state.load_changed())?;
        let shortfall = WORTH_IT_AT_ONCE * cluster_state.cost_per_pod() * self.evictions as f64 / saving.as_f64();
        let until = scaled + wait(cluster_state, (SHORTEST_WAIT * shortfall).min(LONGEST_WAIT));
        (shortfall > 1.0 && cluster_state.now < until).then(|| {
            cluster_state.next_saving.update(|next| Some(next.map_or(until, |next| next.min(until))));
            Objection::LoadChanging
        })
    }
}

fn wait(cluster_state: &ClusterState<'_>, times: f64) -> Duration {
    Duration::try_from_secs_f64(cluster_state.settings.scale_down_unneeded_time.as_secs_f64() * times)
        .unwrap_or_default()
}

impl Objection {
    pub fn reason(self, saving: Money, effort: Effort) -> Reason {
        let offer = format!("{saving} an hour for {}", counted(effort.evictions, "eviction"));
        match self {
            Objection::TooSmall => Reason::new(Code::SavingTooSmall, format!("{offer} is below minSavingPerEviction")),
            Objection::LoadChanging => {
                Reason::new(Code::LoadChanging, format!("{offer} is too little while its workloads are being scaled"))
            }
        }
    }
}
