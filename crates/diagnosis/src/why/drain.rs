//! What keeps a node from being emptied.

use std::time::Duration;

use model::{
    Code, Kind, Node, ObjectRef, Pod, PodRole, Reason, Symbol, counted, well_known, well_known::SAFE_TO_EVICT,
};
use planner::by_hand::{Options, forecast};
use serde_json::json;

use super::Inquiry;
use crate::{
    Finding, Fix, Severity,
    case::named,
    fix::{command, kubectl},
};

/// After this, Kubernetes detaches a volume from a node that is down without its word.
const DETACH_TIMEOUT: Duration = Duration::from_mins(6);

impl<'a> Inquiry<'_, 'a> {
    /// What to do about a pod that keeps its node for this reason.
    pub(super) fn of_blocking_pod(&self, node: &ObjectRef, pod: &'a Pod, reason: &Reason) -> Vec<Finding> {
        let (case, id) = (self.case, pod.reference());
        if matches!(reason.code, Code::PdbBlocks | Code::LastReadyReplica) {
            let causes = match case.snapshot.budgets.covering(&pod.shape).first() {
                Some(budget) => self.of_budget(budget),
                None => case.app_of(&pod.key).map_or(Vec::new(), |app| self.of_app(app)),
            };
            if !causes.is_empty() {
                return causes
                    .into_iter()
                    .map(|cause| cause.behind(node, format!("{} cannot be evicted", pod.key)))
                    .collect();
            }
        }
        let mark = |key: &str, value: serde_json::Value| {
            let live = kubectl(
                "annotate",
                &id,
                &[&value.as_str().map_or(format!("{key}-"), |value| format!("{key}={value}")), "--overwrite"],
            );
            let lasting = case
                .app_of(&pod.key)
                .and_then(|app| app.patch_template(json!({"metadata": {"annotations": {key: value}}})));
            [lasting.unwrap_or(live)]
        };
        let fix = match reason.code {
            Code::BarePod => Fix::new(
                "Run it from a Deployment or a Job; or if it may be lost, say so",
                mark(SAFE_TO_EVICT, json!("true")),
            ),
            Code::LocalStorage => Fix::new(
                "If the data in all its local volumes may be lost, say so, or drain with --delete-emptydir-data",
                mark(SAFE_TO_EVICT, json!("true")),
            ),
            Code::SystemPod | Code::CustomController | Code::Singleton | Code::ToleratesRemoval => {
                Fix::new("If it may be moved, say so", mark(SAFE_TO_EVICT, json!("true")))
            }
            Code::NotSafeToEvict => {
                Fix::new("If it may be moved after all, remove the mark", mark(SAFE_TO_EVICT, json!(null)))
            }
            Code::DoNotDisrupt => {
                Fix::new("If it may be moved after all, remove the mark", mark(well_known::DO_NOT_DISRUPT, json!(null)))
            }
            Code::PdbOverlap => Fix::advice("Narrow the budgets' selectors, so that each pod is under one"),
            Code::NoPlaceToMovePods | Code::ZoneSpread => {
                Fix::advice("Make room for it first: add a node that it fits, or raise a pool's maxSize")
            }
            _ => Fix::new("Move it yourself, if it may go", [kubectl("delete", &id, &[])]),
        };
        vec![Finding::stuck(reason.code, node, &reason.message, fix).affecting([id])]
    }

    pub(super) fn drain_blockers(&self, node: &'a Node) -> Vec<Finding> {
        let (case, id, pods) = (self.case, named(Kind::Node, &node.name), self.case.snapshot.pods.on(&node.name));
        let mut findings = Vec::from_iter(pods.iter().filter_map(|pod| self.overdue(&id, pod)));
        let staying = Vec::from_iter(pods.iter().filter(|pod| pod.role == PodRole::Ordinary && pod.stops_by.is_none()));
        if !staying.is_empty() && case.may_try() {
            let options = Options { ignore_daemon_sets: true, ..Options::default() };
            for objection in forecast(case.snapshot, std::slice::from_ref(&node.name), &options, case.now).objections {
                let is_known = case.sees_room() || objection.reason.code != Code::NoPlaceToMovePods;
                let pod = case
                    .snapshot
                    .pods
                    .get(&objection.pod)
                    .filter(|_| is_known && objection.reason.code != Code::PdbBlocks);
                findings.extend(pod.into_iter().flat_map(|pod| self.of_blocking_pod(&id, pod, &objection.reason)));
            }
        }
        let mut seen = Vec::new();
        for pod in staying.iter().filter(|pod| pod.ready) {
            let budget = case.snapshot.budgets.covering(&pod.shape).first().copied();
            if let Some(key) = budget.filter(|key| !seen.contains(key)) {
                seen.push(key);
                findings.extend(
                    self.of_budget(key)
                        .into_iter()
                        .map(|cause| cause.behind(&id, format!("{} cannot be evicted", pod.key))),
                );
            }
        }
        findings.extend(self.undetached(node).filter(|_| staying.is_empty()));
        findings
    }

    fn undetached(&self, node: &Node) -> Option<Finding> {
        let (snapshot, id) = (self.case.snapshot, named(Kind::Node, &node.name));
        if snapshot.pods.on(&node.name).iter().any(|pod| !pod.claims.is_empty()) {
            return None;
        }
        let attachments: Vec<&Symbol> = snapshot
            .storage
            .attachments
            .iter()
            .filter(|(_, own)| own.node == node.name)
            .map(|(name, _)| name)
            .collect();
        let first = named(Kind::VolumeAttachment, attachments.first()?);
        let message =
            format!("no pod there uses them, and it still has {} attached", counted(attachments.len(), "volume"));
        let finding = match node.ready {
            true => Finding::new(
                Code::WaitingForVolumes,
                Severity::Warning,
                &id,
                message,
                Fix::new("If that lasts, see what the storage driver says", [kubectl("describe", &first, &[])]),
            ),
            false => {
                let taint = command(&[
                    "kubectl",
                    "taint",
                    &format!("node/{}", node.name),
                    "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute",
                ]);
                Finding {
                    fix: Fix::new("Wait; or only if the machine is surely off, declare that", [taint]),
                    ..Finding::waiting(Code::WaitingForVolumes, &id, message, DETACH_TIMEOUT)
                }
            }
        };
        Some(finding.showing(self.case.warnings(&first)))
    }
}
