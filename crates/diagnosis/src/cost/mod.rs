//! What a cluster costs, who uses it, and what could be saved.

mod catalogue;
mod savings;
mod shares;
mod steady;
mod steps;

use model::{AtRest, ClusterReport, Description, Money, Symbol, Time, Usage};
pub use savings::{Method, Saving};
pub use shares::{NodeCost, Share, Shares};
pub use steps::Step;

use crate::{Policy, context::Context};

#[derive(Default)]
pub struct CostQuestion<'q> {
    /// The labels to divide the cost by.
    pub labels: &'q [String],
    /// Without it, rightsizing is not estimated.
    pub usage: Option<(&'q Usage, Policy)>,
}

pub struct CostReport {
    pub currency: Symbol,
    pub shares: Shares,
    /// Every step, the most valuable first.
    pub savings: Vec<Saving>,
    pub method: Method,
    pub pending: PendingCost,
    /// The parts of the cluster that could not be seen.
    pub unseen: Vec<String>,
}

/// What would be bought for the pending pods. No saving includes it.
pub struct PendingCost {
    pub pods: usize,
    pub nodes: u32,
    /// `None` if a node has no price.
    pub hourly: Option<Money>,
    /// The nodes that pools lack for their size. They would come in any case, and may hold some of the pods.
    pub nodes_for_size: u32,
}

/// `simulate` runs a cluster until it comes to rest.
pub fn cost(
    cluster_report: &ClusterReport,
    question: &CostQuestion<'_>,
    simulate: fn(Description) -> AtRest,
    now: Time,
) -> CostReport {
    let context = Context::new(cluster_report, now);
    let pods = context.snapshot.pods.pending().len();
    let launches = if pods > 0 { planner::growth(context.snapshot, context.now).launches } else { Vec::new() };
    let for_size =
        launches.iter().filter(|own| matches!(own.reason.code, model::Code::BelowMinimum | model::Code::BelowSize));
    let launches = launches.iter().filter(|launch| launch.reason.code == model::Code::PendingPods);
    let for_pods = |launch: &planner::Launch| launch.nodes.saturating_sub(launch.for_headroom);
    let (method, savings) = savings::estimate(&context, question, simulate);
    let mut unseen = crate::visibility::of_input(&context).0;
    let is_unpooled = |(node, summary): &(&&model::Node, &planner::NodeSummary)| {
        summary.pool.is_none() && !node.is_control_plane() && !node.is_virtual()
    };
    let unpooled = context.nodes.iter().zip(&context.summary.nodes).filter(is_unpooled).count();
    unseen.extend(
        (unpooled > 0).then(|| format!("what could be saved on {} in no NodePool", model::counted(unpooled, "node"))),
    );
    CostReport {
        currency: context.summary.settings.currency.clone(),
        shares: shares::divide(&context, question.labels),
        savings,
        method,
        pending: PendingCost {
            pods,
            nodes: launches.clone().map(for_pods).sum(),
            hourly: launches.map(|launch| Some(launch.hourly_price? * for_pods(launch).into())).sum(),
            nodes_for_size: for_size.map(|launch| launch.nodes).sum(),
        },
        unseen,
    }
}

/// The cost and its shares, without the savings.
pub fn shares(cluster_report: &ClusterReport, now: Time) -> Shares {
    shares::divide(&Context::new(cluster_report, now), &[])
}
