//! Why something is stuck. Each symptom is traced to its root cause, and findings with the same cause are merged.

mod autoscaler;
mod budget;
mod candidate_fixes;
mod containers;
mod creation;
mod daemons;
mod drain;
mod foreign;
mod gangs;
mod karpenter;
mod node;
mod pending;
mod pool;
mod remedies;
mod rollout;
mod startup;
mod updates;

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeSet,
};

use model::{ClusterReport, Code, Kind, ObjectRef, Pod, Shape, Strategy, Symbol, Time, counted};
use rustc_hash::FxHashMap;

use crate::{
    Finding, Fix, Remedy, Report, Severity,
    context::{Context, named},
    fix::kubectl,
    workload_info::top_of,
};

pub(crate) struct Inquiry<'c, 'a> {
    context: &'c Context<'a>,
    /// Whether the drains in question are those of a roll.
    pub is_upgrade: bool,
    placement: OnceCell<RefCell<pending::Placement<'a>>>,
    /// By set of pools: the plan if their maximum size were raised.
    raised: RefCell<FxHashMap<Vec<usize>, Option<planner::Plan>>>,
    /// By pod that the plan cannot place: its index in `Plan::unplaceable`.
    unplaced: OnceCell<FxHashMap<model::Key, usize>>,
    working_architectures: RefCell<FxHashMap<Shape, BTreeSet<&'a Symbol>>>,
}

/// Explains `subject`, or everything that is stuck if there is no subject. `None` if the subject does not exist.
pub fn why(cluster_report: &ClusterReport, subject: Option<&ObjectRef>, now: Time) -> Option<Report> {
    let context = Context::new(cluster_report, now);
    let inquiry = Inquiry::new(&context);
    let findings = match subject {
        Some(id) => inquiry.of(id)?,
        None => inquiry.of_everything(),
    };
    Some(context.report(fold(findings), 0))
}

/// Merges the findings that the same commands would fix.
fn fold(findings: Vec<Finding>) -> Vec<Finding> {
    let (mut folded, mut positions) = (Vec::<Finding>::new(), FxHashMap::default());
    for finding in findings {
        // Two requirements of one pool have the same fix, but are two causes.
        let is_shared = (!finding.fix.commands.is_empty() && finding.code != Code::ExcludedByRequirement)
            || finding.code == Code::Arriving;
        let root = (
            finding.code,
            finding.fix.commands.clone(),
            (!is_shared).then(|| (finding.object.clone(), finding.message.clone())),
        );
        match *positions.entry(root).or_insert(folded.len()) {
            at if at == folded.len() => folded.push(finding),
            at => {
                folded[at].severity = folded[at].severity.max(finding.severity);
                folded[at].affects.extend([finding.object].into_iter().chain(finding.affects));
            }
        }
    }
    for Finding { object, affects, .. } in &mut folded {
        affects.sort_by(|a, b| (a.kind == Kind::Pod, a).cmp(&(b.kind == Kind::Pod, b)));
        affects.dedup();
        affects.retain(|other| other != object);
    }
    folded
}

impl<'c, 'a> Inquiry<'c, 'a> {
    pub(crate) fn new(context: &'c Context<'a>) -> Self {
        let (placement, raised, unplaced, working_architectures) = Default::default();
        Self { context, is_upgrade: false, placement, raised, unplaced, working_architectures }
    }

    fn of(&self, id: &ObjectRef) -> Option<Vec<Finding>> {
        let (context, snapshot) = (self.context, self.context.snapshot);
        Some(match id.kind {
            Kind::Pod => {
                let pod = snapshot.pods.get(&id.key)?;
                let job = pod.controller().filter(|_| pod.phase == model::PodPhase::Finished);
                let own = self.ended_by_kubelet(pod).map_or_else(|| self.of_pods(id, &[pod]), |finding| vec![finding]);
                own.into_iter().chain(job.and_then(|job| self.of_failed_job(&job))).collect()
            }
            Kind::Job if self.of_failed_job(id).is_some() => Vec::from_iter(self.of_failed_job(id)),
            Kind::Node => {
                self.of_node(context.nodes.binary_search_by_key(&&id.key.name, |node| &node.name).ok()?, true)
            }
            Kind::NodePool => {
                let pool = snapshot.pools.get(&id.key.name)?;
                if let Some(name) = pool.spec.as_ref().ok().and_then(|spec| spec.karpenter.as_ref()) {
                    return self.of(&named(Kind::KarpenterNodePool, name));
                }
                let own = self.of_pool(pool);
                if own.is_empty() { self.of_pods_waiting_for(id) } else { own }
            }
            Kind::KarpenterNodePool | Kind::NodeClaim | Kind::EC2NodeClass => {
                context.cluster_report.facts.get(id)?;
                self.of_karpenters(id).into_iter().chain(self.of_pods_waiting_for(id)).collect()
            }
            Kind::PodDisruptionBudget => self.of_budget(snapshot.budgets.get_key_value(&id.key)?.0),
            Kind::HorizontalPodAutoscaler => {
                self.of_autoscaler(id, context.cluster_report.description.horizontal.get(&id.key)?, true)
            }
            Kind::ProvisioningRequest => {
                Vec::from_iter(self.of_request(&id.key, snapshot.provisioning_requests.get(&id.key)?))
            }
            Kind::NodeOperation => {
                let operation = snapshot.operations.get(&id.key.name)?;
                let node = operation.spec.node.as_ref().and_then(|node| self.of(&named(Kind::Node, node)));
                node.or_else(|| self.of(&named(Kind::NodePool, &operation.spec.pool)))?
            }
            _ => self.of_workload(context.workloads.get(&top_of(context.cluster_report, id))?),
        })
    }

    fn of_everything(&self) -> Vec<Finding> {
        let (context, snapshot) = (self.context, self.context.snapshot);
        let mut findings = Vec::from_iter(context.workloads.values().flat_map(|info| self.of_workload(info)));
        findings.extend((0..context.nodes.len()).flat_map(|at| self.of_node(at, false)));
        findings.extend(snapshot.pools.values().flat_map(|pool| self.of_pool(pool)));
        findings.extend(self.of_headroom());
        findings.extend(snapshot.provisioning_requests.iter().filter_map(|(key, own)| self.of_request(key, own)));
        let theirs = context.cluster_report.facts.keys().filter(|id| id.kind.is_karpenters());
        findings.extend(theirs.filter_map(|id| self.of_karpenters(id)));
        let autoscalers = context.cluster_report.description.horizontal.iter().flat_map(|(key, autoscaler)| {
            self.of_autoscaler(&ObjectRef { kind: Kind::HorizontalPodAutoscaler, key: key.clone() }, autoscaler, false)
        });
        findings.extend(autoscalers.filter(|finding| finding.severity > Severity::Info));
        findings.extend(
            snapshot
                .budgets
                .keys()
                .filter_map(|key| self.never_allows(key))
                .map(|finding| finding.at_most(Severity::Warning)),
        );
        findings
    }

    /// Pending pods may be waiting for a pool even when the pool is at its desired size.
    fn of_pods_waiting_for(&self, pool: &ObjectRef) -> Vec<Finding> {
        let workloads = self.context.workloads.values().filter(|info| info.pods.iter().any(|pod| pod.is_pending()));
        let concerns = |finding: &Finding| {
            finding.object == *pool || finding.fix.commands.iter().any(|command| command.target.as_ref() == Some(pool))
        };
        workloads.flat_map(|info| self.of_workload(info)).filter(concerns).collect()
    }

    fn of_headroom(&self) -> Option<Finding> {
        let is_wanted = !self.context.summary.settings.headroom.is_empty() && self.context.sees_room();
        let short = is_wanted.then(|| self.context.plan().headroom_short.as_ref())??;
        let (id, fix) = (
            named(Kind::Autoscaler, &model::Autoscaler::NAME.into()),
            Fix::advice("Add a pool or raise a limit, or keep less headroom"),
        );
        Some(Finding::new(short.code, Severity::Warning, &id, &short.message, fix))
    }

    /// Why some of these pods are pending, not Ready or stuck terminating. All belong to one workload.
    fn of_pods(&self, subject: &ObjectRef, pods: &[&'a Pod]) -> Vec<Finding> {
        let (pending, bound): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(|pod| pod.is_pending());
        let mut findings = self.of_pending(subject, &pending);
        let mut alike: Vec<(Finding, Vec<ObjectRef>)> = Vec::new();
        for pod in bound.into_iter().filter(|pod| !pod.ready || pod.stops_by.is_some()) {
            let Some(finding) = self.of_bound(subject, pod) else { continue };
            match alike.iter_mut().find(|(known, _)| {
                known.code == finding.code
                    && (known.message == finding.message
                        || matches!(known.code, Code::PodStarting | Code::StuckTerminating))
            }) {
                Some((_, pods)) => pods.push(pod.reference()),
                None => alike.push((finding, vec![pod.reference()])),
            }
        }
        findings.extend(alike.into_iter().map(|(mut finding, pods)| {
            let state = if matches!(finding.code, Code::Finalizer | Code::StuckTerminating) {
                "stuck terminating"
            } else {
                "not Ready"
            };
            finding.chain.insert(0, format!("{} {state}", pods_are(pods.len())));
            finding.affecting(pods)
        }));
        findings.iter_mut().for_each(|finding| self.replace_stuck_member(finding, pods));
        findings
    }

    /// An ordered StatefulSet rolls out no new template until its stuck pod is Ready or deleted.
    fn replace_stuck_member(&self, finding: &mut Finding, pods: &[&'a Pod]) {
        let info = pods.first().and_then(|pod| self.context.workload_of_pod(&pod.key));
        let Some(info) = info.filter(|info| info.id.kind == Kind::StatefulSet) else { return };
        let waits = info.workload.is_none_or(|set| !set.identity.is_parallel || set.strategy == Strategy::OnDelete);
        let is_patched = finding
            .fix
            .commands
            .iter()
            .any(|command| command.remedy.changes_something() && command.target.as_ref() == Some(&info.id));
        let is_stuck = |pod: &&&Pod| {
            !pod.ready && self.context.exists(pod) && (pods.len() == 1 || finding.affects.contains(&pod.reference()))
        };
        if let Some(pod) = pods.iter().filter(|_| waits && is_patched).find(is_stuck) {
            finding.fix.advice += ". Then delete the pod, because a StatefulSet does not update a stuck pod";
            // A pod below the partition comes back with the old template, and deleting a pod erases its emptyDir.
            let is_safe = !pod.empty_dir && info.workload.is_some_and(|set| set.identity.partition == 0);
            finding
                .fix
                .commands
                .extend(is_safe.then(|| kubectl(Remedy::DeleteStuckPod, "delete", &pod.reference(), &[])));
        }
    }
}

fn pods_are(count: usize) -> String {
    format!("{} {}", counted(count, "pod"), if count == 1 { "is" } else { "are" })
}
