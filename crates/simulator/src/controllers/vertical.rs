//! VerticalPodAutoscalers, for a workload's main container. Memory is treated as CPU is, not by its daily peaks.

use std::{collections::BTreeMap, time::Duration};

use model::{Key, Kind, ObjectRef, Quantity, Symbol, Time, VerticalAutoscaler, VerticalMode};

use crate::{
    Rank,
    world::{World, app::AppId, pods::PodId},
};

const PERIOD: Duration = Duration::from_mins(1);
/// By which a sample outweighs that of a minute before: its weight halves in a day.
const GROWTH: f64 = 1.000_481_468;
const MARGIN: f64 = 1.15;
/// A pod this old is evicted for a tenth of difference, even within the bounds.
const LONG_LIVED: Duration = Duration::from_hours(12);

#[derive(Default)]
struct Histogram {
    /// By the bucket's upper end, in thousandths. Each is a twentieth wider than the one before.
    weights: BTreeMap<i64, f64>,
    minutes: u32,
}

struct Recommendation {
    target: f64,
    /// A request within these is left alone. They are wide while there is little history.
    bounds: std::ops::RangeInclusive<f64>,
}

impl Histogram {
    fn add(&mut self, millis: f64, pods: u32) {
        self.weights.values_mut().for_each(|weight| *weight /= GROWTH);
        let end = std::iter::successors(Some(10.0), |end| Some(end * 1.05 + 10.0)).find(|end| millis < *end);
        *self.weights.entry(end.unwrap_or(millis) as i64).or_default() += f64::from(pods);
        self.minutes += 1;
    }

    fn percentile(&self, share: f64) -> f64 {
        let mut left = share * self.weights.values().sum::<f64>();
        let found = self.weights.iter().find(|(_, weight)| {
            left -= **weight;
            left <= 0.0
        });
        found.map_or(0.0, |(end, _)| *end as f64 * MARGIN)
    }

    fn recommend(&self, least: f64, most: f64) -> Recommendation {
        let (days, bounded) = (f64::from(self.minutes) / 1440.0, |amount: f64| amount.max(least).min(most).floor());
        let (lower, upper) =
            (self.percentile(0.5) / (1.0 + 0.001 / days).powi(2), self.percentile(0.95) * (1.0 + 1.0 / days));
        Recommendation { target: bounded(self.percentile(0.9)), bounds: bounded(lower)..=bounded(upper) }
    }
}

pub(crate) struct Vertical {
    pub spec: VerticalAutoscaler,
    usage: BTreeMap<Symbol, Histogram>,
    pub recommended: Vec<(Symbol, Quantity)>,
    next_run: Time,
}

impl World {
    pub fn set_vertical(&mut self, key: Key, spec: VerticalAutoscaler) {
        let usage =
            self.controllers.vertical.get_mut(&key).map(|known| std::mem::take(&mut known.usage)).unwrap_or_default();
        self.remove_vertical(&key);
        self.controllers
            .vertical
            .insert(key, Vertical { spec, usage, recommended: Vec::new(), next_run: self.now + PERIOD });
    }

    pub fn remove_vertical(&mut self, key: &Key) -> bool {
        let Some(gone) = self.controllers.vertical.remove(key) else { return false };
        if let Some(id) = self.scalable(gone.spec.target.as_ref()) {
            self.apps[id].recommended.clear();
            self.forget_stamps(id);
        }
        true
    }

    pub(super) fn sync_vertical(&mut self, key: &Key, autoscaler: &mut Vertical) {
        let Some(id) = self.scalable(autoscaler.spec.target.as_ref()).filter(|_| autoscaler.next_run <= self.now)
        else {
            return;
        };
        autoscaler.next_run = self.now + PERIOD;
        let recommendations = self.recommend(id, autoscaler);
        autoscaler.recommended = recommendations
            .iter()
            .map(|(resource, new)| (resource.clone(), Quantity::from_millis(new.target as i64)))
            .collect();
        if autoscaler.spec.mode != VerticalMode::Recommends && self.apps[id].recommended != autoscaler.recommended {
            self.apps[id].recommended.clone_from(&autoscaler.recommended);
            self.forget_stamps(id);
        }
        if autoscaler.spec.mode != VerticalMode::Evicts {
            return;
        }
        let evicted = self
            .misfitted_pods(id, autoscaler.spec.min_replicas, &recommendations)
            .into_iter()
            .filter(|&pod| self.evict(pod, None).is_ok())
            .count();
        if evicted > 0 {
            let amounts = Vec::from_iter(
                autoscaler.recommended.iter().map(|(resource, amount)| format!("{amount} of {resource}")),
            );
            let message =
                format!("it evicts {} to give them {}", model::counted(evicted, "pod"), amounts.join(" and "));
            self.note(
                Rank::Major,
                "vpa-evicts",
                &ObjectRef { kind: Kind::VerticalPodAutoscaler, key: key.clone() },
                message,
            );
        }
    }

    fn recommend(&mut self, id: AppId, autoscaler: &mut Vertical) -> Vec<(Symbol, Recommendation)> {
        self.take_census(id);
        let (app, serving) = (&self.apps[id], self.apps[id].census.as_ref().map_or(0, |census| census.serving));
        let floors = [("cpu", 25.0, 1.0), ("memory", 262_144_000_000.0, 1_048_576_000.0)];
        let recommendations = floors.into_iter().filter_map(|(resource, floor, unit): (&str, f64, f64)| {
            let resource = Symbol::from(resource);
            let (least, most) = autoscaler.spec.bounds(&app.spec.template.containers.first()?.name, &resource)?;
            if let Some(load) = self.load(id, &resource).filter(|_| serving > 0) {
                autoscaler.usage.entry(resource.clone()).or_default().add(load * 1000.0 / f64::from(serving), serving);
            }
            let (least, most) = (floor.max(least.millis() as f64), most.map_or(f64::MAX, |most| most.millis() as f64));
            let new = autoscaler.usage.get(&resource)?.recommend(least, most);
            Some((resource, Recommendation { target: (new.target / unit).floor() * unit, ..new }))
        });
        recommendations.collect()
    }

    /// As many of them as may go while half of the replicas run.
    fn misfitted_pods(&self, id: AppId, min_replicas: u32, recommendations: &[(Symbol, Recommendation)]) -> Vec<PodId> {
        let live = self.pods_under(id).filter(|pod| pod.is_active());
        let running = live.clone().filter(|pod| pod.pod.phase == model::PodPhase::Running);
        let (replicas, runs) = (self.apps[id].replicas() as usize, running.clone().count());
        let spare = runs.saturating_sub(replicas - replicas / 2).max((runs == replicas).into());
        let misfits = running.filter(|pod| {
            recommendations.iter().any(|(resource, new)| {
                let request = pod
                    .template
                    .containers
                    .first()
                    .and_then(|main| main.requests.get(resource))
                    .map_or(0.0, |amount| amount.millis() as f64);
                (!new.bounds.contains(&request) || pod.started + LONG_LIVED <= self.now)
                    && (request - new.target).abs() >= request / 10.0
            })
        });
        misfits
            .take(if live.count() < min_replicas as usize { 0 } else { spare })
            .map(|pod| self.pod_ids[&pod.pod.key])
            .collect()
    }
}
