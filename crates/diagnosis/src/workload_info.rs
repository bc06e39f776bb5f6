//! Workloads as users think of them, such as a Deployment with all its pods. The input may have the workload, its pods
//! or both.

use std::collections::BTreeMap;

use model::{ClusterReport, HorizontalAutoscaler, Key, Kind, ObjectRef, Pod, PodPhase, PodRole, PodTemplate, Workload};
use rustc_hash::FxHashMap;

pub(crate) struct WorkloadInfo<'a> {
    /// A group of pods with no known controller is named after its first pod.
    pub id: ObjectRef,
    pub workload: Option<&'a Workload>,
    /// The workload's template, or a sample pod if the workload is not in the input.
    pub template: &'a PodTemplate,
    /// The pods that have not finished.
    pub pods: Vec<&'a Pod>,
    pub autoscaler: Option<(ObjectRef, &'a HorizontalAutoscaler)>,
}

impl<'a> WorkloadInfo<'a> {
    /// A representative pod.
    pub fn pod(&self) -> &'a Pod {
        self.pods.first().copied().filter(|_| self.workload.is_none()).unwrap_or(&self.template.pod)
    }

    pub fn running(&self) -> impl Iterator<Item = &'a Pod> + Clone {
        self.pods.iter().copied().filter(|pod| pod.stops_by.is_none())
    }

    pub fn replicas(&self) -> u32 {
        let stated =
            self.workload.filter(|_| self.id.kind != Kind::DaemonSet).map(|workload| workload.controller.replicas);
        stated.unwrap_or(self.running().count() as u32)
    }

    /// The fewest replicas that the workload runs: its HPA's `minReplicas`, or else its replica count.
    pub fn least(&self) -> u32 {
        self.autoscaler
            .as_ref()
            .filter(|_| self.replicas() > 0)
            .map_or(self.replicas(), |(_, autoscaler)| autoscaler.min)
    }

    /// Whether the pods belong to their nodes and never move, as a DaemonSet's do.
    pub fn is_per_node(&self) -> bool {
        self.id.kind == Kind::DaemonSet || self.pod().role != PodRole::Ordinary
    }

    /// Whether the workload is a long-running service, rather than a Job or a per-node agent.
    pub fn serves(&self) -> bool {
        !self.is_per_node() && !self.template.runs_to_completion
    }

    pub fn is_bare(&self) -> bool {
        self.id.kind == Kind::Pod && self.pod().owner.is_none() && !self.is_per_node()
    }
}

fn parent(id: &ObjectRef, workload: &Workload) -> Option<ObjectRef> {
    let owner = workload.owner.as_ref()?;
    let kind = owner
        .kind
        .filter(|kind| matches!((kind, id.kind), (Kind::Deployment, Kind::ReplicaSet) | (Kind::CronJob, Kind::Job)))?;
    Some(ObjectRef { kind, key: Key::new(&id.key.namespace, &owner.name) })
}

/// The top-level workload: the Deployment of a ReplicaSet, the CronJob of a Job, or else `id` itself.
pub(crate) fn top_of(cluster_report: &ClusterReport, id: &ObjectRef) -> ObjectRef {
    cluster_report.description.workloads.get(id).and_then(|workload| parent(id, workload)).unwrap_or_else(|| id.clone())
}

fn workload_of(cluster_report: &ClusterReport, pod: &Pod) -> Option<ObjectRef> {
    let controller = pod.controller().filter(|id| id.kind != Kind::Node)?;
    let is_unknown =
        controller.kind == Kind::ReplicaSet && !cluster_report.description.workloads.contains_key(&controller);
    is_unknown.then(|| pod.deployment_by_name()).flatten().or_else(|| Some(top_of(cluster_report, &controller)))
}

pub(crate) fn gather(cluster_report: &ClusterReport) -> BTreeMap<ObjectRef, WorkloadInfo<'_>> {
    let (description, mut workloads) = (&cluster_report.description, BTreeMap::new());
    let info = |id: &ObjectRef, workload, template| WorkloadInfo {
        id: id.clone(),
        workload,
        template,
        pods: Vec::new(),
        autoscaler: None,
    };
    for (id, workload) in description.workloads.iter().filter(|(id, workload)| parent(id, workload).is_none()) {
        workloads.insert(id.clone(), info(id, Some(workload), &workload.template));
    }
    // Finding a pod's workload is slow, so group the pods and look it up once per group.
    let mut groups = FxHashMap::<_, Vec<&Pod>>::default();
    for pod in description.snapshot.pods.values().filter(|pod| pod.phase != PodPhase::Finished) {
        let stands_alone = || {
            workloads.contains_key(&pod.reference())
                || cluster_report.facts.get(&pod.reference()).is_some_and(|facts| !facts.ignored.is_empty())
        };
        let is_known = pod.controller().is_some_and(|id| id.kind != Kind::Node);
        let likeness = (!is_known).then(|| {
            (
                &pod.shape,
                pod.safe_to_evict.map(|mark| mark as u8),
                &pod.options.local_volume,
                stands_alone().then_some(&pod.key),
            )
        });
        groups.entry((&pod.key.namespace, &pod.owner, likeness)).or_default().push(pod);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|pods| &pods[0].key);
    for pods in groups {
        let id = workload_of(cluster_report, pods[0]).unwrap_or_else(|| pods[0].reference());
        if let Some((sample, _)) = cluster_report.samples.get(&pods[0].shape).filter(|_| !workloads.contains_key(&id)) {
            workloads.insert(id.clone(), info(&id, None, sample));
        }
        workloads.get_mut(&id).into_iter().for_each(|info| info.pods.extend(&pods));
    }
    // Another controller's old revisions are no workloads.
    workloads.retain(|id, info: &mut WorkloadInfo<'_>| {
        id.kind != Kind::ReplicaSet
            || !info.pods.is_empty()
            || info.workload.is_none_or(|own| own.owner.is_none() || own.controller.replicas > 0)
    });
    for (key, autoscaler) in &description.horizontal {
        // Argo Rollouts' target is known by the ReplicaSets that it owns.
        let by_owner = |target: &ObjectRef| {
            let own = workloads.range(target.clone()..).take_while(|(id, _)| {
                id.kind == Kind::ReplicaSet
                    && id.key.namespace == target.key.namespace
                    && id.key.name.starts_with(target.key.name.as_str())
            });
            let is_its = |info: &&WorkloadInfo<'_>| {
                info.workload.and_then(|own| own.owner.as_ref()).is_some_and(|owner| owner.name == target.key.name)
            };
            own.map(|(_, info)| info).filter(is_its).max_by_key(|info| info.replicas()).map(|info| info.id.clone())
        };
        let target = autoscaler.target.as_ref().map(|target| by_owner(target).unwrap_or(target.clone()));
        if let Some(info) = target.and_then(|target| workloads.get_mut(&target)) {
            info.autoscaler = Some((ObjectRef { kind: Kind::HorizontalPodAutoscaler, key: key.clone() }, autoscaler));
        }
    }
    workloads
}
