//! How many replicas each metric asks for. Pods without a usable metric can only dampen a change.

use std::fmt;

use model::{HorizontalAutoscaler, Metric, MetricSource, MetricTarget, Quantity};

use crate::store::{
    load::{Cohort, ObjectCounts},
    state::Store,
    workloads::WorkloadId,
};

pub(crate) struct Proposal<'m> {
    pub replicas: u32,
    metric: &'m Metric,
    /// The measured value divided by the target.
    ratio: f64,
}

impl fmt::Display for Proposal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.metric.name;
        match self.metric.target {
            MetricTarget::Utilization(target) => {
                write!(
                    f,
                    "{name} is at {:.0}% of its requests and the target is {target}%",
                    self.ratio * f64::from(target)
                )
            }
            MetricTarget::Average(target) | MetricTarget::Value(target) => {
                write!(f, "{name} is at {:.2} times its target of {target}", self.ratio)
            }
        }
    }
}

/// A number of pods, with their total usage and requests in thousandths.
#[derive(Clone, Copy, Default)]
struct Sum {
    pods: u32,
    usage: f64,
    requests: f64,
}

impl Sum {
    fn add(&mut self, pods: u32, usage: f64, request: f64) {
        *self = self.with(Sum { pods, usage: usage * f64::from(pods), requests: request * f64::from(pods) });
    }

    fn with(self, other: Sum) -> Sum {
        Sum { pods: self.pods + other.pods, usage: self.usage + other.usage, requests: self.requests + other.requests }
    }

    /// The controller rounds down to a whole percent, or to a thousandth.
    fn ratio(self, target: MetricTarget) -> f64 {
        match target {
            MetricTarget::Utilization(percent) => {
                (self.usage * 100.0 / self.requests.max(1.0)).floor() / f64::from(percent)
            }
            MetricTarget::Average(amount) | MetricTarget::Value(amount) => {
                (self.usage / f64::from(self.pods)).floor() / amount.millis() as f64
            }
        }
    }
}

/// `None` while no pod has a metric yet.
fn of_pods(
    spec: &HorizontalAutoscaler,
    metric: &Metric,
    load: f64,
    counts: &ObjectCounts,
    current: u32,
) -> Result<Option<(u32, f64)>, String> {
    let (share, [mut measured, mut unready, mut missing]) =
        ((load * 1000.0 / f64::from(counts.serving.max(1))).round(), [Sum::default(); 3]);
    for Cohort { template, cpu, pending, missing: unmeasured, idle, measured: ready } in &counts.cohorts {
        let container = if let MetricSource::Resource(container) = &metric.source { container.as_ref() } else { None };
        let is_cpu = metric.name == "cpu";
        let (request, assumed) = match metric.target {
            MetricTarget::Utilization(percent) => {
                let lacking = |name| format!("the container {name} has no {} request", metric.name);
                let known = cpu.0.filter(|_| is_cpu && container.is_none());
                let request =
                    known.map_or_else(|| template.request(&metric.name, container), Ok).map_err(lacking)?.millis()
                        as f64;
                (request, (request * f64::from(percent.max(100)) / 100.0).floor())
            }
            MetricTarget::Average(amount) | MetricTarget::Value(amount) => (0.0, amount.millis() as f64),
        };
        if let Some(name) = container.filter(|name| template.containers.iter().all(|own| own.name != **name)) {
            return Err(format!("its pods have no container {name}"));
        }
        let limit = if is_cpu { cpu.1 } else { template.limit(&metric.name) }
            .map_or(f64::INFINITY, |limit| limit.millis() as f64);
        measured.add(*ready, share.min(limit), request);
        // A running pod that is not Ready is skipped only for the CPU metric.
        if is_cpu { &mut unready } else { &mut measured }.add(*idle, 0.0, request);
        unready.add(*pending, 0.0, request);
        missing.add(*unmeasured, assumed, request);
    }
    if measured.pods == 0 {
        return Ok(None);
    }
    let ratio = measured.ratio(metric.target);
    let cautious = match ratio {
        _ if ratio > 1.0 => measured.with(unready).with(Sum { usage: 0.0, ..missing }),
        _ if ratio < 1.0 => measured.with(missing),
        _ => measured,
    };
    let second = cautious.ratio(metric.target);
    let replicas = (second * f64::from(cautious.pods)).ceil() as u32;
    let turns_round =
        (ratio < 1.0) != (second < 1.0) || (cautious.pods > measured.pods && (second < 1.0) != (replicas < current));
    Ok(Some((if spec.tolerates(second) || turns_round { current } else { replicas }, ratio)))
}

fn of_whole(
    spec: &HorizontalAutoscaler,
    target: MetricTarget,
    load: f64,
    counts: &ObjectCounts,
    current: u32,
) -> (u32, f64) {
    let existing: u32 =
        counts.cohorts.iter().map(|cohort| cohort.pending + cohort.missing + cohort.idle + cohort.measured).sum();
    let times = |amount: Quantity| (load * 1000.0).round() / amount.millis() as f64;
    match target {
        MetricTarget::Average(amount) => {
            let ratio = times(amount) / f64::from(existing.max(1));
            (if spec.tolerates(ratio) && existing > 0 { existing } else { times(amount).ceil() as u32 }, ratio)
        }
        MetricTarget::Value(amount) if current == 0 => (times(amount).ceil() as u32, times(amount)),
        MetricTarget::Value(amount) if !spec.tolerates(times(amount)) => {
            ((times(amount) * f64::from(counts.ready)).ceil() as u32, times(amount))
        }
        _ => (current, 1.0),
    }
}

/// The largest proposal of any metric. While any metric cannot be read, nothing is scaled down. A metric for which the
/// scenario gives no load is skipped. Every load is taken to be `factor` times as high as it is.
pub(crate) fn propose<'m>(
    store: &Store,
    id: WorkloadId,
    spec: &'m HorizontalAutoscaler,
    current: u32,
    factor: f64,
) -> Result<Option<Proposal<'m>>, String> {
    let Some(counts) = &store.workloads[id].counts else { return Ok(None) };
    let (mut best, mut doubt) = (None::<Proposal<'m>>, None);
    for (metric, load) in
        spec.metrics.iter().filter_map(|metric| Some((metric, store.load(id, &metric.name)? * factor)))
    {
        let reading = match metric.source {
            MetricSource::Whole => Ok(Some(of_whole(spec, metric.target, load, counts, current))),
            _ => of_pods(spec, metric, load, counts, current),
        };
        match reading {
            Ok(Some((replicas, _))) if best.as_ref().is_some_and(|best| best.replicas >= replicas) => {}
            Ok(Some((replicas, ratio))) => best = Some(Proposal { replicas, metric, ratio }),
            unread => doubt = Some(unread.map(|_| None)),
        }
    }
    doubt.filter(|_| best.as_ref().is_none_or(|best| best.replicas < current)).unwrap_or(Ok(best))
}
