//! The cluster's size against what Kubernetes supports.

use model::{Code, supported};

use super::{Check, Subject};
use crate::Severity;

/// Scales a count from the sampled pods up to all pods.
fn in_all(subject: &Subject<'_>, count: u64) -> Option<f64> {
    let (read, pods) = (subject.counts.sampled_pods + subject.counts.finished_pods, subject.total("pods")?);
    (read > 0 || pods == 0.0).then(|| pods * count as f64 / read.max(1) as f64)
}

pub(super) fn containers(subject: &Subject<'_>) -> Option<f64> {
    in_all(subject, subject.counts.containers)
}

pub(super) fn check(subject: &Subject<'_>) -> Vec<Check> {
    let sizes = [
        ("nodes", subject.total("nodes"), supported::NODES),
        ("pods", subject.total("pods"), supported::PODS),
        ("containers", containers(subject), supported::CONTAINERS),
    ];
    let mean = in_all(subject, subject.counts.pods_by_node.values().sum())
        .zip(subject.total("nodes").filter(|nodes| *nodes > 0.0))
        .map_or(0.0, |(pods, nodes)| pods / nodes);
    let fullest = subject.counts.pods_by_node.values().max().map_or(0.0, |pods| *pods as f64);
    let mut parts = sizes
        .map(|(what, count, _)| {
            count.map_or(format!("an unknown number of {what}"), |count| {
                model::counted(count.round() as usize, what.trim_end_matches('s'))
            })
        })
        .to_vec();
    parts.extend(
        (mean.max(fullest) > 0.0)
            .then(|| format!("and a node with {} or more", model::counted(mean.max(fullest).round() as usize, "pod"))),
    );
    let threshold = "80% of 5,000 nodes, 150,000 pods or 300,000 containers; or over 110 pods on a node";
    let advice = "Kubernetes is tested only up to those sizes. Delete finished pods, prefer fewer and larger nodes \
        and pods, and split the cluster by team or region before it reaches them";
    let check = Check::new(Code::ClusterLimits, format!("the cluster has {}", parts.join(", ")), threshold, advice)
        .found_if(mean.max(fullest) > supported::PODS_ON_A_NODE as f64, Severity::Warning);
    let judge = |check: Check, (_, count, most): (&str, Option<f64>, u64)| {
        let (known, most) = (count.unwrap_or(0.0), most as f64);
        check
            .unknown_if(count.is_none())
            .warning_at(known, most * supported::NEAR_PERCENT as f64 / 100.0)
            .found_if(known > most, Severity::Error)
    };
    vec![sizes.into_iter().fold(check, judge)]
}
