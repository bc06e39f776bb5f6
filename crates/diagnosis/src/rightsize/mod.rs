//! Recommends requests from the containers' observed usage.

mod fleet;

use std::{collections::BTreeMap, time::Duration};

pub use fleet::Fleet;
pub(crate) use fleet::reshaped;
use model::{
    ClusterReport, Container, Key, Kind, MetricSource, MetricTarget, ObjectRef, Quantity, Symbol, Time, Usage,
    VerticalMode,
};

use crate::{Command, Remedy, context::Context, workload_info::WorkloadInfo};

/// A smaller change is not worth a rollout.
const LEAST_CHANGE: f64 = 0.1;
/// A shorter history misses daily peaks.
pub const A_DAY: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// From 0 to 100.
    pub cpu_percentile: f64,
    pub memory_percentile: f64,
    /// In percent.
    pub margin: f64,
}

impl Policy {
    pub const USUAL: Policy = Policy { cpu_percentile: 95.0, memory_percentile: 100.0, margin: 15.0 };
}

#[derive(Clone, Debug)]
pub struct Recommendation {
    pub workload: ObjectRef,
    pub container: Symbol,
    pub resource: Symbol,
    pub current: Option<Quantity>,
    /// The usage at the policy's percentile.
    pub observed: Quantity,
    pub recommended: Quantity,
    pub samples: usize,
    pub history: Duration,
    /// The HPA's target in percent, if it made the request higher.
    pub kept_for_target: Option<u32>,
}

impl Recommendation {
    /// Whether it lowers memory on too short a history to be applied.
    pub(crate) fn is_rash(&self) -> bool {
        self.resource == "memory" && self.history < A_DAY && self.current.is_some_and(|now| self.recommended < now)
    }
}

#[derive(Debug, Default)]
pub struct Rightsizing {
    pub recommendations: Vec<Recommendation>,
    /// One patch for each workload whose template can be changed safely. A patch lowers memory only if there is at
    /// least a day of history.
    pub patches: Vec<(ObjectRef, Command)>,
    /// Workloads without a recommendation: `unchanged` are about right, `unmeasured` have no samples, and `managed`
    /// belong to a VPA.
    pub unchanged: usize,
    pub unmeasured: Vec<ObjectRef>,
    pub managed: Vec<ObjectRef>,
    /// The longest history of any container.
    pub history: Duration,
    /// The nodes that the planner would launch for all pods from scratch, with the current and the recommended
    /// requests.
    pub fleets: Option<[Fleet; 2]>,
    pub currency: Symbol,
}

/// The workload of a pod, which may be long gone and known only by its name.
fn owner<'c, 'a>(context: &'c Context<'a>, pod: &Key) -> Option<&'c WorkloadInfo<'a>> {
    let by_name = |kind: Kind, suffixes: usize| {
        let name = pod.name.rsplitn(suffixes + 1, '-').nth(suffixes)?;
        context.workloads.get(&ObjectRef { kind, key: Key::new(&pod.namespace, &name.into()) })
    };
    let is_ordinal = pod.name.rsplit('-').next().is_some_and(|last| last.parse::<u16>().is_ok());
    let kinds =
        [(Kind::Deployment, 2), (Kind::CronJob, 2), (if is_ordinal { Kind::StatefulSet } else { Kind::DaemonSet }, 1)];
    match context.snapshot.pods.contains_key(pod) {
        true => context.workload_of_pod(pod).or_else(|| by_name(Kind::CronJob, 2)),
        false => kinds.into_iter().find_map(|(kind, suffixes)| by_name(kind, suffixes)),
    }
}

/// Rounds up to a multiple of 5m CPU (at least 10m) or 1Mi of memory (at least 16Mi).
fn rounded(resource: &str, amount: f64) -> Quantity {
    match resource {
        "cpu" => Quantity::from_millis(((amount * 200.0).ceil() as i64).saturating_mul(5).max(10)),
        _ => Quantity::from_units(((amount / f64::from(1 << 20)).ceil() as i64).max(16).saturating_mul(1 << 20)),
    }
}

fn recommend(
    info: &WorkloadInfo<'_>,
    container: &Container,
    resource: &Symbol,
    readings: &mut [(Time, f64)],
    policy: Policy,
) -> Option<Recommendation> {
    let times = || readings.iter().map(|(time, _)| *time);
    let history = times().max()?.since(times().min()?);
    readings.sort_by(|a, b| a.1.total_cmp(&b.1));
    let percentile = if resource == "cpu" { policy.cpu_percentile } else { policy.memory_percentile };
    let observed =
        readings[((percentile / 100.0 * readings.len() as f64).ceil() as usize).clamp(1, readings.len()) - 1].1;
    let (current, plain) = (container.requests.get(resource).copied(), observed * (1.0 + policy.margin / 100.0));
    // An HPA divides usage by the request. A request that put this usage above its target would only add replicas.
    let target = info.autoscaler.iter().flat_map(|(_, autoscaler)| &autoscaler.metrics).find_map(|metric| {
        match (&metric.source, metric.target) {
            (MetricSource::Resource(only), MetricTarget::Utilization(percent))
                if metric.name == *resource && only.as_ref().is_none_or(|name| *name == container.name) =>
            {
                Some(percent)
            }
            _ => None,
        }
    });
    let for_target = target
        .map_or(0.0, |percent| (observed * 100.0 / f64::from(percent)).min(current.map_or(f64::MAX, Quantity::as_f64)));
    Some(Recommendation {
        workload: info.id.clone(),
        container: container.name.clone(),
        resource: resource.clone(),
        current,
        observed: if resource == "cpu" {
            Quantity::from_millis((observed * 1000.0).ceil() as i64)
        } else {
            Quantity::from_units(((observed / f64::from(1 << 20)).ceil() as i64).saturating_mul(1 << 20))
        },
        recommended: rounded(resource, plain.max(for_target)),
        samples: readings.len(),
        history,
        kept_for_target: target.filter(|_| for_target > plain),
    })
}

fn patch(context: &Context<'_>, info: &WorkloadInfo<'_>, changes: &[Recommendation]) -> Option<Command> {
    let changes = Vec::from_iter(changes.iter().filter(|own| !own.is_rash()));
    let (before, after) = (&info.pod().shape, fleet::reshaped(&info.pod().shape, &changes));
    let fits = |shape: &model::Shape| {
        let mut node_ids = context.summary.node_groups.iter().map(|pool| &pool.new_node.node_info);
        node_ids.any(|node_info| node_info.admits(&shape.filter) && node_info.allocatable.covers(&shape.requests))
    };
    if changes.is_empty() || (fits(before) && !fits(&after)) {
        return None;
    }
    let mut amounts = Vec::new();
    for Recommendation { container, resource, recommended, .. } in changes {
        amounts.push((container, "requests", resource.as_str(), *recommended));
        let limit = info.template.containers.iter().find(|own| own.name == *container)?.limits.get(resource);
        amounts.extend(
            limit.filter(|limit| *limit < recommended).map(|_| (container, "limits", resource.as_str(), *recommended)),
        );
    }
    info.set_resources(Remedy::Rightsize, &amounts).filter(|command| context.objection(command).is_none())
}

/// If `namespace` is given, only its workloads get recommendations.
pub fn rightsize(
    cluster_report: &ClusterReport,
    usage: &Usage,
    namespace: Option<&str>,
    policy: Policy,
    now: Time,
) -> Rightsizing {
    let context = Context::new(cluster_report, now);
    let mut outcome = recommend_all(&context, usage, namespace, policy);
    outcome.fleets = (context.sees_room() && !outcome.recommendations.is_empty())
        .then(|| [&[][..], &outcome.recommendations].map(|changes| fleet::from_nothing(&context, changes)));
    outcome
}

pub(crate) fn recommend_all(
    context: &Context<'_>,
    usage: &Usage,
    namespace: Option<&str>,
    policy: Policy,
) -> Rightsizing {
    let mut readings = BTreeMap::<&ObjectRef, BTreeMap<&(Symbol, Symbol), Vec<(Time, f64)>>>::new();
    for (info, all) in usage.0.iter().filter_map(|(pod, all)| Some((owner(context, pod)?, all))) {
        all.iter().for_each(|(of, series)| readings.entry(&info.id).or_default().entry(of).or_default().extend(series));
    }
    let mut outcome = Rightsizing { currency: context.summary.settings.currency.clone(), ..Rightsizing::default() };
    for info in
        context.workloads.values().filter(|info| namespace.is_none_or(|namespace| info.id.key.namespace == namespace))
    {
        let mut vertical = context.cluster_report.description.vertical.values();
        if vertical.any(|own| own.target.as_ref() == Some(&info.id) && own.mode != VerticalMode::Recommends) {
            outcome.managed.push(info.id.clone());
            continue;
        }
        let mut own = readings.remove(&info.id).unwrap_or_default();
        let wanted = info
            .template
            .containers
            .iter()
            .flat_map(|container| ["cpu", "memory"].map(|resource| (container, Symbol::from(resource))));
        let mut all = Vec::from_iter(wanted.filter_map(|(container, resource)| {
            recommend(info, container, &resource, own.get_mut(&(container.name.clone(), resource.clone()))?, policy)
        }));
        outcome.history = all.iter().map(|own| own.history).fold(outcome.history, Duration::max);
        outcome.unmeasured.extend((all.is_empty() && !info.pods.is_empty()).then(|| info.id.clone()));
        let is_measured = !all.is_empty();
        all.retain(|own| {
            own.current.is_none_or(|current| {
                (own.recommended.as_f64() - current.as_f64()).abs() > LEAST_CHANGE * current.as_f64()
            })
        });
        outcome.unchanged += usize::from(is_measured && all.is_empty());
        outcome.patches.extend(patch(context, info, &all).map(|patch| (info.id.clone(), patch)));
        outcome.recommendations.extend(all);
    }
    outcome
}
