//! Why a node cannot be drained.

use std::time::Duration;

use model::{
    Code, Kind, Node, ObjectRef, Pod, PodRole, Reason, Symbol, counted, well_known, well_known::SAFE_TO_EVICT,
};
use planner::manual_drain::{Options, forecast};
use serde_json::json;

use super::Inquiry;
use crate::{Finding, Fix, Remedy, Severity, context::named, fix::describe};

/// After this long, Kubernetes force-detaches volumes from a node that is down.
const DETACH_TIMEOUT: Duration = Duration::from_mins(6);

impl<'a> Inquiry<'_, 'a> {
    /// The findings for a pod that blocks its node's drain for this reason.
    pub(crate) fn of_blocking_pod(&self, node: &ObjectRef, pod: &'a Pod, reason: &Reason) -> Vec<Finding> {
        let (context, id) = (self.context, pod.reference());
        if reason.code == Code::StuckTerminating {
            return Vec::from_iter(self.overdue(node, pod));
        }
        if matches!(reason.code, Code::PdbBlocks | Code::LastReadyReplica) {
            let causes = match context.snapshot.budgets.covering(&pod.shape).first() {
                Some(budget) => self.of_budget(budget),
                None => context.workload_of_pod(&pod.key).map_or(Vec::new(), |info| self.of_workload(info)),
            };
            if !causes.is_empty() {
                return causes
                    .into_iter()
                    .map(|cause| cause.behind(node, format!("{} cannot be evicted", pod.key)))
                    .collect();
            }
        }
        // Offer no annotation for a pod with local data or one that would not be recreated: evicting it could lose data
        // or work that the input does not show.
        let info = context.workload_of_pod(&pod.key).filter(|info| info.serves() && pod.options.local_volume.is_none());
        let mark = |remedy, annotations| info.and_then(|info| info.annotate_template(remedy, annotations));
        let unmark = |key: &str, is_in_template: fn(&Pod) -> bool| {
            let command = info.filter(|info| is_in_template(&info.template.pod));
            Fix::new(
                format!("If the pod may be evicted after all, remove its annotation {key}"),
                command.and_then(|_| mark(Remedy::RemoveMark, json!({key: null}))),
            )
        };
        let fix = match reason.code {
            Code::BarePod => Fix::advice(format!(
                "Run the pod from a Deployment or a Job. If it may be deleted for good, annotate it with \
                 {SAFE_TO_EVICT}=true instead"
            )),
            Code::LocalStorage => Fix::giving_up(pod.options.local_volume.as_deref().unwrap_or("its local volume")),
            Code::CustomController => Fix::advice(format!(
                "If the pod's controller can move it safely, have the controller annotate its pods with \
                 {SAFE_TO_EVICT}=true"
            )),
            Code::Singleton => Fix::advice(format!(
                "Run a second replica. If downtime is acceptable while the pod moves, annotate it with \
                 {SAFE_TO_EVICT}=true instead"
            )),
            Code::JobWouldFail => Fix::advice(
                "Wait for the Job to finish. To let future Jobs be evicted, give them a podFailurePolicy that \
                 ignores DisruptionTarget",
            ),
            Code::SystemPod | Code::ToleratesRemoval => Fix::new(
                format!("If the pod may be evicted, annotate it with {SAFE_TO_EVICT}=true"),
                mark(Remedy::AllowEviction, json!({SAFE_TO_EVICT: "true"})),
            ),
            Code::NotSafeToEvict => unmark(SAFE_TO_EVICT, |own| own.safe_to_evict.is_some()),
            Code::DoNotDisrupt => unmark(well_known::DO_NOT_DISRUPT, |own| own.options.undisturbed_until.is_some()),
            Code::PdbOverlap => Fix::advice("Narrow the PDBs' selectors, so that only one PDB selects each pod"),
            Code::WaitingForCompletion => Fix::advice("Wait for the pod to finish"),
            Code::SurgeRefused => Fix::advice(format!(
                "Remove the annotation {}, and accept downtime while the pod moves",
                well_known::SURGE_ANNOTATION
            )),
            Code::NotModelled => {
                Fix::advice("Set the pool's upgradePolicy.maxSurge, so that a like node is added first")
            }
            Code::NoPlaceToMovePods if pod.shape.filter.pins_to_one_node() => Fix::advice(
                "The pod selects its node by name, and a new node has another. Select a label of the pool instead",
            ),
            Code::NoPlaceToMovePods if self.lacks_only_a_surge(pod) => Fix::advice(
                "Set the pool's upgradePolicy.maxSurge to 1, so that each node's replacement is there before its drain",
            ),
            Code::NoPlaceToMovePods | Code::ZoneSpread => {
                Fix::advice("Make room for the pod first: add a node that it fits on, or raise a pool's maxSize")
            }
            _ => Fix::new("Find out whether the pod may be evicted, and move it manually", [describe(&id)]),
        };
        vec![Finding::stuck(reason.code, node, &reason.message, fix).affecting([id])]
    }

    /// Whether the pod's pool is being replaced in place, and the pod would fit on a new node of it.
    fn lacks_only_a_surge(&self, pod: &Pod) -> bool {
        let context = self.context;
        let at = context.nodes.binary_search_by_key(&pod.node.as_ref(), |node| Some(&node.name));
        let pool = at.ok().and_then(|at| context.summary.nodes[at].pool).map(|at| &context.summary.pools[at]);
        pool.is_some_and(|pool| {
            let (spec, new) = (context.spec(pool), &pool.new_node.node_info);
            !spec.is_inferred()
                && (self.is_upgrade || context.snapshot.pools[&pool.name].status.roll.is_some())
                && spec.upgrade.max_surge.of(pool.size) == 0
                && new.admits(&pod.shape.filter)
                && new.allocatable.covers(&pod.shape.requests)
        })
    }

    pub(super) fn drain_blockers(&self, node: &'a Node) -> Vec<Finding> {
        let (context, id, pods) =
            (self.context, named(Kind::Node, &node.name), self.context.snapshot.pods.on(&node.name));
        // A finished pod takes no room on its node, but `kubectl drain` waits for it while a finalizer keeps it.
        let bound = context.snapshot.pods.values().filter(|pod| pod.node.as_ref() == Some(&node.name));
        let mut findings = Vec::from_iter(bound.filter_map(|pod| self.overdue(&id, pod)));
        let staying = Vec::from_iter(pods.iter().filter(|pod| pod.role == PodRole::Ordinary && pod.stops_by.is_none()));
        if !staying.is_empty() && context.may_try() {
            let options = Options { ignore_daemon_sets: true, ..Options::default() };
            for objection in
                forecast(context.snapshot, std::slice::from_ref(&node.name), &options, context.now).objections
            {
                let is_known = context.sees_room() || objection.reason.code != Code::NoPlaceToMovePods;
                let pod = context
                    .snapshot
                    .pods
                    .get(&objection.pod)
                    .filter(|_| is_known && objection.reason.code != Code::PdbBlocks);
                findings.extend(pod.into_iter().flat_map(|pod| self.of_blocking_pod(&id, pod, &objection.reason)));
            }
        }
        let mut seen = Vec::new();
        for pod in staying.iter().filter(|pod| pod.ready) {
            let budget = context.snapshot.budgets.covering(&pod.shape).first().copied();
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
        let (snapshot, id) = (self.context.snapshot, named(Kind::Node, &node.name));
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
        let message = format!(
            "the node still has {} attached, although no pod on it uses a volume claim",
            counted(attachments.len(), "volume")
        );
        let finding = match node.ready {
            true => Finding::new(
                Code::WaitingForVolumes,
                Severity::Warning,
                &id,
                message,
                Fix::new("If this continues, check what the storage driver reports", [describe(&first)]),
            ),
            // No command: the out-of-service taint on a running machine lets two nodes write to one volume.
            false => Finding {
                fix: Fix::advice(
                    "Wait, or confirm that the machine is powered off and then give the node Kubernetes' \
                     out-of-service taint",
                ),
                ..Finding::waiting(Code::WaitingForVolumes, &id, message, DETACH_TIMEOUT)
            },
        };
        Some(finding.showing(self.context.warnings(&first)))
    }
}
