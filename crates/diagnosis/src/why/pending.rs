//! Why pods are pending.

use std::{cell::RefCell, cmp::Reverse, sync::Arc, time::Duration};

use model::{Code, Kind, ObjectRef, Pod, Reason, Resources, Symbol, counted, some_of, well_known};
use rustc_hash::FxHashMap;
use scheduling::{Cluster, FilterFailure, NodeId, NodeInfo, PodInfo};

use super::{Inquiry, pods_are};
use crate::{
    Finding, Fix, Severity,
    context::{Context, roughly},
    fix::describe,
};

/// The scheduler tries every pending pod again at least this often.
const SCHEDULER_RETRIES: Duration = Duration::from_mins(5);

pub(super) struct Placement<'a> {
    /// The existing nodes, followed by one absent node for each pool.
    cluster: Cluster<'a>,
    /// The existing nodes without their cordons, readiness gates and temporary taints.
    mended: Cluster<'a>,
    daemons: Vec<Vec<PodInfo>>,
}

/// How one pod fits each node and each pool.
pub(super) struct FitResult {
    fits: Vec<NodeId>,
    /// The nodes that the pod would fit without their cordons, readiness gates and temporary taints.
    held_back: Vec<NodeId>,
    /// Each filter failure, with the nodes that fail that way. The nearest miss comes first.
    pub refusals: Vec<(FilterFailure, Vec<NodeId>)>,
    /// By pool: why the pod would not fit a new node, and that node's free resources.
    pub pools: Vec<(Option<FilterFailure>, Resources)>,
    obstacle: Option<FilterFailure>,
    nearest: Option<String>,
}

fn shortfall(cluster: &Cluster<'_>, node_id: NodeId, requests: &Resources) -> f64 {
    requests.iter().map(|(name, amount)| (1.0 - cluster.free(node_id).get(name) as f64 / amount as f64).max(0.0)).sum()
}

impl<'a> Placement<'a> {
    fn new(context: &Context<'a>) -> Self {
        let snapshot = context.snapshot;
        let mut cluster = Cluster::of(snapshot, |_, node| {
            let mut node_info = NodeInfo::of(node, snapshot);
            let is_overdue = node.has_overdue_reservation(context.now);
            node_info.taints.retain(|taint| is_overdue || taint.key != well_known::RESERVED_TAINT);
            node_info
        });
        let mended = Cluster::of(snapshot, |_, node| {
            let mut node_info = NodeInfo { cordoned: false, ..NodeInfo::of(node, snapshot) };
            node_info.taints.retain(|taint| !taint.is_passing() || taint.key == well_known::REMOVING_TAINT);
            node_info
        });
        let daemons = Vec::from_iter(context.summary.node_groups.iter().map(|pool| {
            let node_info = cluster.add_node(Arc::clone(&pool.new_node.node_info));
            cluster.set_present(node_info, false);
            pool.new_node.daemon_pods.iter().map(|shape| cluster.pod_info_of(shape)).collect()
        }));
        Self { cluster, mended, daemons }
    }

    fn judge(&mut self, pod: &Pod, nodes: usize) -> FitResult {
        let (cluster, requests) = (&mut self.cluster, &pod.shape.requests);
        let (pod_info, corrected_pod_info) = (cluster.pod_info(pod), self.mended.pod_info(pod));
        let (filter_state, mended) = (cluster.pre_filter(&pod_info), self.mended.pre_filter(&corrected_pod_info));
        let (mut fits, mut held_back, mut refusals) =
            (Vec::new(), Vec::new(), Vec::<(FilterFailure, Vec<NodeId>)>::new());
        for node_id in 0..nodes {
            let Some(failure) = filter_state.failure(node_id) else {
                fits.push(node_id);
                continue;
            };
            held_back.extend(
                (matches!(failure, FilterFailure::Cordoned | FilterFailure::Taint(_)) && mended.fits(node_id))
                    .then_some(node_id),
            );
            match refusals.iter_mut().find(|(known, _)| *known == failure) {
                Some((_, node_ids)) => node_ids.push(node_id),
                None => refusals.push((failure, vec![node_id])),
            }
        }
        let obstacle = filter_state.obstacle();
        refusals.sort_by_key(|(failure, _)| Reverse(failure.nearness()));
        let nearest = refusals.first().and_then(|(failure, node_ids)| {
            let node_id = *node_ids
                .iter()
                .min_by(|a, b| shortfall(cluster, **a, requests).total_cmp(&shortfall(cluster, **b, requests)))?;
            let detail = match failure {
                FilterFailure::Resource(name) if name != "pods" => format!(
                    "it has {} {name} free, and the pod requests {}",
                    cluster.free(node_id).shown(name),
                    requests.shown(name)
                ),
                other => other.to_string(),
            };
            Some(format!("the nearest miss is node {}: {detail}", cluster.node_info(node_id).name))
        });
        let pools = self.daemons.iter().zip(nodes..).map(|(daemons, node_id)| {
            cluster.set_present(node_id, true);
            daemons.iter().for_each(|daemon| cluster.place(daemon, node_id));
            let outcome = (cluster.pre_filter(&pod_info).failure(node_id), cluster.free(node_id).clone());
            daemons.iter().for_each(|daemon| cluster.unplace(daemon, node_id));
            cluster.set_present(node_id, false);
            outcome
        });
        FitResult { fits, held_back, refusals, pools: pools.collect(), obstacle, nearest }
    }
}

impl FitResult {
    /// The pools whose new node would take the pod.
    pub fn suitable(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.pools.len()).filter(|&at| self.pools[at].0.is_none())
    }

    fn evidence(&self, context: &Context<'_>) -> Vec<String> {
        let of_nodes = self.refusals.iter().map(|(failure, node_ids)| {
            let names = Vec::from_iter(node_ids.iter().map(|&node_id| &context.nodes[node_id].name));
            format!("{} ({}): {failure}", counted(node_ids.len(), "node"), some_of(&names, 2))
        });
        let mut by_reason: Vec<(String, Vec<&Symbol>)> = Vec::new();
        // Of a flexible pool's offerings, the one that came closest speaks for the pool.
        let mut nearest = Vec::from_iter(context.summary.node_groups.iter().zip(&self.pools));
        nearest.sort_by_key(|(pool, (failure, _))| {
            (&pool.name, failure.as_ref().map(|own| Reverse(own.nearness())), pool.refusal.is_some())
        });
        nearest.dedup_by_key(|(pool, _)| &pool.name);
        for (pool, (failure, free)) in nearest {
            let reason = match (failure, &pool.refusal) {
                _ if pool.is_flexible && !pool.is_known => {
                    pool.refusal.as_ref().map_or("no offering holds the pod".into(), |why| why.message.clone())
                }
                _ if !pool.is_known => "the size of its nodes is not known".into(),
                (Some(FilterFailure::Resource(name)), _) => {
                    format!("a new node has only {} {name} free", free.shown(name))
                }
                (Some(failure), _) => failure.to_string(),
                (None, Some(refusal)) => refusal.message.clone(),
                (None, None) => "the pod would fit on a new node".into(),
            };
            match by_reason.iter_mut().find(|(known, _)| *known == reason) {
                Some((_, pools)) => pools.push(&pool.name),
                None => by_reason.push((reason, vec![&pool.name])),
            }
        }
        let of_pools = by_reason.into_iter().map(|(reason, pools)| format!("pool {}: {reason}", some_of(&pools, 4)));
        of_nodes.chain(of_pools).chain(self.nearest.clone()).collect()
    }
}

impl<'a> Inquiry<'_, 'a> {
    /// Why the planner leaves the pod without a node, if it does.
    pub(super) fn refusal(&self, pod: &model::Key) -> Option<&Reason> {
        let groups = &self.context.plan().unplaceable;
        let positions = self.unplaced.get_or_init(|| {
            groups
                .iter()
                .enumerate()
                .flat_map(|(at, (pods, _))| pods.iter().map(move |pod| (pod.clone(), at)))
                .collect()
        });
        positions.get(pod).map(|&at| &groups[at].1)
    }

    pub(super) fn of_pending(&self, subject: &ObjectRef, pods: &[&'a Pod]) -> Vec<Finding> {
        let (mut groups, mut positions) = (Vec::<Vec<&Pod>>::new(), FxHashMap::default());
        for &pod in pods {
            let likeness = (&pod.shape, &pod.claims, self.refusal(&pod.key).map(|reason| reason.code));
            let at = *positions.entry(likeness).or_insert(groups.len());
            groups.extend((at == groups.len()).then(Vec::new));
            groups[at].push(pod);
        }
        let findings = groups.into_iter().filter_map(|group| {
            let mut finding = self.of_group(subject, &group)?;
            let state = if self.context.exists(group[0]) {
                format!("{} pending", pods_are(group.len()))
            } else {
                format!("{} would be pending", counted(group.len(), "pod"))
            };
            finding.chain.insert(0, state);
            Some(finding.affecting(group.iter().map(|pod| pod.reference())))
        });
        findings.collect()
    }

    fn of_group(&self, subject: &ObjectRef, pods: &[&'a Pod]) -> Option<Finding> {
        let (context, pod) = (self.context, pods[0]);
        if pod.gated {
            return Some(self.gated(subject, pod));
        }
        let placement = self.placement.get_or_init(|| RefCell::new(Placement::new(context)));
        let verdict = placement.borrow_mut().judge(pod, context.nodes.len());
        let refusal = self.refusal(&pod.key);
        let sees_claims = [Kind::PersistentVolumeClaim, Kind::PersistentVolume]
            .map(|kind| context.cluster_report.visibility.covers(kind, &pod.key.namespace));
        let is_blind = match &verdict.obstacle {
            Some(FilterFailure::ClaimMissing(_)) => sees_claims != [true; 2],
            Some(FilterFailure::DeviceClaimMissing(_)) => ![Kind::ResourceClaim, Kind::ResourceClaimTemplate]
                .iter()
                .any(|kind| context.cluster_report.visibility.covers(*kind, &pod.key.namespace)),
            Some(_) => false,
            None => !context.sees_room() && (context.nodes.is_empty() || !verdict.fits.is_empty()),
        };
        if is_blind {
            return context.exists(pod).then(|| self.unknown(subject, pod));
        }
        if let Some(obstacle) = &verdict.obstacle {
            return Some(self.of_claim(subject, pod, obstacle));
        }
        if let Some(why) = refusal.filter(|why| {
            pod.shape.gang.is_some()
                && matches!(why.code, Code::GangIncomplete | Code::GangDoesNotFit | Code::NotModelled)
        }) {
            return Some(super::gangs::refused(subject, why));
        }
        if let Some(why) = refusal.filter(|why| why.code == Code::DeviceClaimMissing) {
            let advice = "The pod's FailedResourceClaimCreation event says why. If a ResourceQuota on devices refuses \
                the claim, raise the quota or free some of it";
            let fix = Fix::new(advice, [describe(&pod.reference())]);
            return Some(Finding::stuck(why.code, subject, &why.message, fix));
        }
        if let Some(finding) = self.of_daemon(subject, pod, &verdict) {
            return Some(finding);
        }
        let can_grow = |at: usize| !context.spec(&context.summary.node_groups[at]).is_inferred();
        let is_karpenters = |at: usize| context.spec(&context.summary.node_groups[at]).karpenter.is_some();
        let awaits_karpenter = verdict.suitable().any(is_karpenters)
            && !verdict.suitable().any(|at| can_grow(at) && context.summary.node_groups[at].refusal.is_none());
        let will_grow = refusal.is_none() && context.has_node_pools() && !awaits_karpenter;
        let is_awaited = |&node_id: &NodeId| {
            !will_grow
                || !context.summary.nodes[node_id].gates.is_empty()
                || context.nodes[node_id].has_overdue_reservation(context.now)
        };
        let finding = if refusal.is_none() && !verdict.fits.is_empty() {
            return context.exists(pod).then(|| self.unscheduled(subject, pod, &context.nodes[verdict.fits[0]].name));
        } else if let Some(cause) =
            verdict.held_back.iter().copied().filter(is_awaited).find_map(|node_id| self.unusable(node_id))
        {
            let symptom = format!("{} has room", cause.object);
            cause.behind(subject, symptom)
        } else if will_grow {
            context.exists(pod).then(|| self.of_growth(subject, &verdict))?
        } else {
            let mut finding = self.remedy(subject, pods, &verdict, refusal);
            let step = verdict.refusals.first().filter(|(failure, _)| failure.code() != finding.code);
            finding.chain.splice(0..0, step.map(|(failure, _)| format!("they fit on no existing node: {failure}")));
            finding
        };
        let said = pods.iter().find_map(|pod| context.autoscaler_says(&pod.reference()));
        let troubles =
            context.cluster_report.autoscaler_troubles.iter().flatten().filter(|_| !context.has_node_pools());
        let said = said
            .into_iter()
            .chain(troubles.take(3).map(|trouble| format!("Cluster Autoscaler's status says: {trouble}")));
        Some(finding.showing(said).showing(verdict.evidence(context)))
    }

    fn scheduler_says(&self, pod: &Pod) -> Option<String> {
        let said = self.context.facts(&pod.reference()).condition("PodScheduled=False")?;
        Some(format!("the scheduler says: {}", said.message))
    }

    fn unknown(&self, subject: &ObjectRef, pod: &Pod) -> Finding {
        let message = "the nodes, pods or volumes needed to find the cause could not be seen";
        let fix = Fix::new(
            "Run this again with access to the whole cluster, or read the scheduler's events",
            [describe(&pod.reference())],
        );
        Finding::new(Code::IncompleteView, Severity::Warning, subject, message, fix).showing(self.scheduler_says(pod))
    }

    fn gated(&self, subject: &ObjectRef, pod: &Pod) -> Finding {
        let id = pod.reference();
        let message = format!(
            "the pod is blocked by its scheduling gates: {}",
            some_of(&self.context.facts(&id).scheduling_gates, 3)
        );
        let fix = Fix::new(
            "Find out what the controller that set the gate, such as a job queue, is waiting for",
            self.context.exists(pod).then(|| describe(&id)),
        );
        Finding::new(Code::SchedulingGated, Severity::Warning, subject, message, fix)
    }

    fn unscheduled(&self, subject: &ObjectRef, pod: &Pod, node: &Symbol) -> Finding {
        let age = self.context.now.since(pod.created);
        if age < SCHEDULER_RETRIES || pod.created == model::Time::default() {
            return Finding::waiting(
                Code::WaitingForScheduler,
                subject,
                format!("the pod fits on node {node}, but the scheduler has not bound it yet"),
                Duration::from_mins(1),
            );
        }
        let (code, message, advice) = match (self.context.snapshot.unmodelled(&pod.shape), pod.unschedulable) {
            (Some(model::Unmodelled::Scheduler(name)), false) => (
                Code::NotModelled,
                format!("the scheduler {name} has not tried to schedule the pod in {}", roughly(age)),
                "Start that scheduler, or remove schedulerName",
            ),
            (Some(unmodelled), _) => {
                (Code::NotModelled, unmodelled.to_string(), "Check what the pod's scheduler reports")
            }
            (None, false) => (
                Code::WaitingForScheduler,
                format!(
                    "the pod fits on node {node}, but kube-scheduler has not tried to schedule it in {}",
                    roughly(age)
                ),
                "Check that kube-scheduler is running and holds its Lease",
            ),
            (None, true) => {
                let message = format!(
                    "the pod fits on node {node} now. If it is still pending after the scheduler's next attempt, a \
                     scheduler plug-in that Poolwright does not model is rejecting it"
                );
                return Finding {
                    severity: Severity::Warning,
                    ..Finding::waiting(Code::WaitingForScheduler, subject, message, SCHEDULER_RETRIES)
                }
                .showing(self.scheduler_says(pod));
            }
        };
        Finding::stuck(code, subject, message, Fix::advice(advice)).showing(self.scheduler_says(pod))
    }

    fn of_claim(&self, subject: &ObjectRef, pod: &Pod, obstacle: &FilterFailure) -> Finding {
        let (FilterFailure::ClaimMissing(name) | FilterFailure::ClaimUnbound(name) | FilterFailure::ClaimInUse(name)) =
            obstacle
        else {
            return Finding::stuck(
                obstacle.code(),
                subject,
                obstacle.to_string(),
                Fix::advice(match obstacle {
                    FilterFailure::DeviceClaimMissing(_) => "Create it in the pod's namespace, or correct its name",
                    FilterFailure::DeviceClassMissing(_) => {
                        "Install the DRA driver, which brings its classes, or correct the name"
                    }
                    _ => {
                        "Guard a selector with has() where some devices lack an attribute. Otherwise add a node for the pod yourself"
                    }
                }),
            );
        };
        let (id, storage) = (
            ObjectRef { kind: Kind::PersistentVolumeClaim, key: model::Key::new(&pod.key.namespace, name) },
            &self.context.snapshot.storage,
        );
        let class = storage.claims.get(&id.key).map(|claim| claim.class.as_ref().filter(|class| !class.is_empty()));
        let classes = some_of(&Vec::from_iter(storage.classes.keys()), 5);
        let use_another = format!(
            "Recreate the claim with a StorageClass that exists ({})",
            if classes.is_empty() { "there is none" } else { &classes }
        );
        let (why, advice) = match (obstacle, class) {
            (FilterFailure::ClaimInUse(_), _) => {
                (String::new(), "Stop the other pod first, as the Recreate strategy does".into())
            }
            (_, None) => (String::new(), format!("Create the PersistentVolumeClaim {name}, or correct its name")),
            (FilterFailure::ClaimMissing(_), _) => (
                String::new(),
                "Before you recreate the claim, find out whether its PersistentVolume or its disk still holds the data"
                    .into(),
            ),
            (_, Some(None)) => (": it has no StorageClass, and no volume matches it".into(), use_another),
            (_, Some(Some(class))) => match storage.classes.get(class).map(|class| &class.driver) {
                None if self.context.cluster_report.visibility.covers_all(Kind::StorageClass) => {
                    (format!(": its StorageClass {class} does not exist"), use_another)
                }
                Some(Some(driver)) => (
                    format!(": {driver} has not provisioned a volume for it"),
                    format!("Check that the provisioner {driver} is running, and read its log"),
                ),
                _ => (
                    ": no volume matches it".into(),
                    "Create a PersistentVolume with the claim's StorageClass, size and access modes".into(),
                ),
            },
        };
        Finding::stuck(obstacle.code(), subject, format!("{obstacle}{why}"), Fix::advice(advice))
            .showing(self.context.warnings(&id))
    }
}
