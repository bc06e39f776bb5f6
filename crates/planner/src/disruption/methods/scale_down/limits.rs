//! How far pools and the cluster may shrink, and how long a removal must wait.

use model::{Code, Reason};

use crate::{
    disruption::methods::scale_down::candidates::Candidate,
    plan::{
        builder::PlanBuilder,
        disruption_reason::{evicts_for_cost, is_for_cost},
        mode::PlanMode,
    },
    state::{
        cluster::{self, ClusterState, Totals},
        flexible::exposure::Exposure,
        history::spelt_end,
        node::NodePhase,
    },
};

/// The nodes and resources that remain in each pool and in the cluster as removals are planned.
#[derive(Clone)]
pub(crate) struct ScaleDownLimits {
    /// By pool: how many nodes have arrived and stay, and how many of them are usable. An unusable node never justifies
    /// removing a usable node.
    staying: Vec<(u32, u32)>,
    totals: Totals,
    /// By pool with a cap: its spot shares, and by how much they exceeded the cap before any removal.
    exposures: Vec<Option<(Exposure, i64)>>,
}

impl ScaleDownLimits {
    pub fn new(cluster_state: &ClusterState<'_>, builder: &PlanBuilder) -> Self {
        // A node that this plan has claimed is taken out of the samples' sums again.
        let claimed = builder.claimed.iter().filter_map(|node| cluster_state.nodes.index.get(node));
        let claimed = claimed.map(|&node_id| (&cluster_state.nodes[node_id], -1));
        let samples = cluster_state.nodes.samples().map(|(state_node, nodes)| (state_node, nodes as i32));
        let (mut counts, mut totals) = (vec![(0, 0); cluster_state.node_pools().count()], Totals::default());
        for (state_node, nodes) in samples.chain(claimed) {
            if let Some((settled, usable)) =
                state_node.node_pool.filter(|_| state_node.is_settled()).map(|at| &mut counts[at])
            {
                *settled += nodes;
                *usable += if state_node.phase == NodePhase::Usable { nodes } else { 0 };
            }
            if !state_node.is_virtual() && state_node.phase != NodePhase::Leaving {
                totals.add(&state_node.node.capacity, None, nodes);
            }
        }
        let staying = cluster_state.node_pools().zip(counts).map(|((_, pool), (settled, usable))| {
            (pool.staying().min(settled as u32), pool.staying().min(usable as u32))
        });
        let exposures = cluster_state
            .node_pools()
            .map(|(at, _)| Exposure::of(&cluster_state.pools, at).map(|own| (own.clone(), own.excess())));
        Self { staying: staying.collect(), totals, exposures: exposures.collect() }
    }

    pub fn cause(&self, cluster_state: &ClusterState<'_>, candidate: &Candidate<'_>) -> Result<Reason, Reason> {
        let (state_node, pool) = (&cluster_state.nodes[candidate.node_id], &cluster_state.pools[candidate.pool]);
        let (settled, usable) = self.staying[pool.owner];
        let staying = if state_node.phase == NodePhase::Usable { usable } else { settled };
        if let NodePhase::NeverUsable(reason) = &state_node.phase {
            return Ok(reason.clone());
        }
        if let Some(surplus) = cluster::surplus(cluster_state, pool, staying) {
            return Ok(surplus);
        }
        let cause = candidate.saving.clone()?;
        let (least, limits, capacity) = (pool.bounds().0, &cluster_state.settings.limits, &state_node.node.capacity);
        if staying <= least {
            return Err(Reason::new(Code::PoolAtMinimum, format!("the pool is at its minSize of {least}")));
        }
        // An empty node takes no part in the shares that matter, and spot nodes are rolled if its going breaks a cap.
        let exposure = self.exposures[pool.owner].as_ref().filter(|_| !pool.is_spot() && !candidate.pods.is_empty());
        if exposure.is_some_and(|(own, before)| own.with(pool, -1).excess() > *before) {
            return Err(Reason::new(
                Code::SpotShare,
                "without it the pool would exceed spot.maxShare or spot.maxSharePerType",
            ));
        }
        for (field, min, left) in [
            ("minCpu", limits.min_cpu, self.totals.cpu - capacity.cpu),
            ("minMemory", limits.min_memory, self.totals.memory - capacity.memory),
        ] {
            if min.is_some_and(|min| left < min) {
                return Err(Reason::new(Code::AutoscalerLimit, format!("the cluster would fall below limits.{field}")));
            }
        }
        Ok(cause)
    }

    /// Counts machines that a swap adds, or with a negative count those that go.
    pub fn expose(&mut self, group: &crate::state::pool::PoolState<'_>, machines: i64) {
        self.exposures[group.owner].iter_mut().for_each(|(own, _)| own.add(group, machines));
    }

    pub fn keeps_spot_shares(&self) -> bool {
        self.exposures.iter().flatten().all(|(own, before)| own.excess() <= *before)
    }

    pub fn remove(&mut self, cluster_state: &ClusterState<'_>, candidate: &Candidate<'_>) {
        let (state_node, group) = (&cluster_state.nodes[candidate.node_id], &cluster_state.pools[candidate.pool]);
        self.expose(group, -1);
        let (settled, usable) = &mut self.staying[group.owner];
        *settled = settled.saturating_sub(state_node.is_settled().into());
        *usable = usable.saturating_sub((state_node.phase == NodePhase::Usable).into());
        self.totals.add(&state_node.node.capacity, None, -1);
    }
}

/// A removal may start this long before the machine's next billing period does.
const BEFORE_NEXT_BILL: std::time::Duration = std::time::Duration::from_mins(10);

/// Where a started hour is billed in full, removing the node earlier than this saves nothing.
fn paid_until(cluster_state: &ClusterState<'_>, candidate: &Candidate<'_>) -> Option<model::Time> {
    let period = cluster_state.pools[candidate.pool].group?.billing_period?;
    let created = cluster_state.nodes[candidate.node_id].machine?.created?;
    let started = cluster_state.now.since(created).as_secs().checked_div(period.as_secs())? as u32 + 1;
    Some(created + (period * started).saturating_sub(BEFORE_NEXT_BILL))
}

/// Why a removable node is not removed yet.
pub(crate) fn delay(
    cluster_state: &ClusterState<'_>,
    candidate: &Candidate<'_>,
    cause: Code,
    builder: &mut PlanBuilder,
) -> Option<Reason> {
    let (state_node, settings, history) =
        (&cluster_state.nodes[candidate.node_id], cluster_state.settings, &cluster_state.history);
    if let Some(pod) = candidate.pods.iter().find(|pod| pod.safe_to_evict == Some(model::SafeToEvict::OnCompletion)) {
        return Some(Reason::new(
            Code::WaitingForCompletion,
            format!("{} may not be evicted, and has not finished", pod.key),
        ));
    }
    if cluster_state.mode == PlanMode::Preview {
        return None;
    }
    let mut until = |time: Option<model::Time>, code: Code, text: &str| {
        time.filter(|time| !builder.reached(*time))
            .map(|time| Reason::new(code, format!("{text}, until {}", spelt_end(time))))
    };
    if is_for_cost(cause) {
        let wait = if cause == Code::EmptyUnready {
            settings.scale_down_unready_time
        } else {
            cluster_state.pools[candidate.pool]
                .spec
                .scale_down_unneeded_time
                .unwrap_or(settings.scale_down_unneeded_time)
        };
        let Some(since) = state_node.node.unneeded_since() else {
            return Some(Reason::new(Code::NotUnneededLongEnough, "it has just become unneeded"));
        };
        let since = if cause == Code::EmptyUnready { since.max(state_node.node.ready_changed) } else { since };
        let waiting = until(Some(since + wait), Code::NotUnneededLongEnough, "it is unneeded, and must stay unneeded")
            .or_else(|| {
                until(
                    history.quiet_until(cluster_state.pools[candidate.pool].name()),
                    Code::RecentScaleUp,
                    "nodes were added lately, so none is removed",
                )
            })
            .or_else(|| {
                until(
                    history.flapping_until.filter(|_| evicts_for_cost(cause)),
                    Code::Flapping,
                    "scale-ups keep undoing drains, so no drain is started",
                )
            })
            .or_else(|| {
                until(paid_until(cluster_state, candidate), Code::PaidFor, "its machine is paid for, and stays")
            });
        if waiting.is_some() {
            return waiting;
        }
    }
    // The launch must be recorded as failed before its unusable node is removed, or it would count as a success.
    let mut launches = cluster_state.pools[candidate.pool].launches.iter();
    let unjudged = cause == Code::NeverUsable
        && launches
            .any(|launch| launch.is_open() && launch.spec.started.whole_seconds() <= state_node.node.meta.created);
    unjudged.then(|| Reason::new(Code::WaitingForProvider, "the pool's size is changing"))
}
