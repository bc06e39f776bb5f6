//! The audit: checks for problems that will show up later.

mod autoscalers;
mod budgets;
mod capacity;
mod capacity_simulation;
mod dedicated_pools;
pub(crate) mod pools;
mod rules;
mod suspicious_values;
mod unprotected;
mod volumes;
mod workloads;
mod zones;

pub(crate) use autoscalers::lacks_requests;
pub(crate) use budgets::blocks_all;
use model::{ClusterReport, Code, Time};
pub(crate) use volumes::recreate;

use crate::{Report, context::Context};

/// Every code that [`audit`] can report.
pub const AUDIT_CODES: [Code; 38] = {
    use Code::*;
    [
        NoRequests,
        BarePod,
        LocalStorage,
        SystemPodWithoutPdb,
        PdbBlocksAll,
        PdbOverlap,
        PdbSelectsNothing,
        NoPdb,
        RolloutDeadlock,
        GangDoesNotFit,
        HpaWithoutRequests,
        HpaReplicasConflict,
        HpaVpaConflict,
        HpaExceedsCapacity,
        ZoneLoss,
        ZonalVolumeTrap,
        StatefulOnAutoscaledPool,
        TaintWithoutLabel,
        LabelWithoutTaint,
        TolerationWithoutSelector,
        PodFitsNoPool,
        ToleratesEverything,
        AnnotationNotOnTemplate,
        SuspiciousQuantity,
        PoolUnbounded,
        SuspiciousSize,
        ShortNodeAge,
        VersionSkew,
        GroupChanged,
        GpuPoolUngated,
        SmallRootVolume,
        SimilarPoolsUnbalanced,
        MixedArchitectures,
        OldNode,
        ForgottenCordon,
        ReadinessRuleRisk,
        InvalidSpec,
        IncompleteView,
    ]
};

pub fn audit(cluster_report: &ClusterReport, now: Time) -> Report {
    let context = Context::new(cluster_report, now);
    let checks = [
        workloads::check,
        budgets::check,
        unprotected::check,
        autoscalers::check,
        capacity::check,
        volumes::check,
        dedicated_pools::check,
        pools::check,
        suspicious_values::check,
        rules::check,
    ];
    let mut findings = Vec::from_iter(checks.iter().flat_map(|check| check(&context)));
    let ignored = context.without_ignored(&mut findings);
    context.report(findings, ignored)
}
