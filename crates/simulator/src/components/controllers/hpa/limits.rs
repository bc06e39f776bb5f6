//! The limits on an HPA's scaling: its stabilisation windows, its policies, and its minimum and maximum.

use std::{collections::VecDeque, time::Duration};

use model::{HorizontalAutoscaler, ScalingRules, SelectPolicy, Time};

const LONGEST_PERIOD: Duration = Duration::from_mins(30);

#[derive(Default)]
pub(crate) struct Memory {
    /// Oldest first. Of consecutive equal recommendations, only the last is kept.
    recommendations: VecDeque<(Time, u32)>,
    changes: VecDeque<(Time, i64)>,
}

impl Memory {
    /// A new HPA counts the present replicas as a recommendation, so it does not scale down at once.
    pub fn begin(&mut self, current: u32, now: Time) {
        if self.recommendations.is_empty() {
            self.recommendations.push_back((now, current));
        }
    }

    /// For an HPA that has slept, and would last have repeated its recommendation at this time.
    pub fn repeat(&mut self, time: Time) {
        self.recommendations.back_mut().into_iter().for_each(|last| last.0 = time);
    }

    pub fn scaled(&mut self, from: u32, to: u32, now: Time) {
        self.changes.retain(|(time, _)| now < *time + LONGEST_PERIOD);
        self.changes.push_back((now, i64::from(to) - i64::from(from)));
    }

    pub fn limit(&mut self, spec: &HorizontalAutoscaler, current: u32, proposed: u32, now: Time) -> u32 {
        let [up, down] = spec
            .behavior
            .as_ref()
            .map_or([HorizontalAutoscaler::DOWN_WINDOW; 2], |[up, down]| [up.window, down.window]);
        self.recommendations.pop_back_if(|(_, last)| *last == proposed);
        while self.recommendations.pop_front_if(|(time, _)| *time + up.max(down) <= now).is_some() {}
        let within = |window: Duration| {
            self.recommendations.iter().filter(move |(time, _)| now < *time + window).map(|(_, replicas)| *replicas)
        };
        let (lowest, highest) = (within(up).fold(proposed, u32::min), within(down).fold(proposed, u32::max));
        self.recommendations.push_back((now, proposed));
        let limited = match (&spec.behavior, current.clamp(lowest, highest)) {
            (None, _) => highest.min(current.saturating_mul(2).max(4)),
            (Some([up, _]), stable) if stable > current => stable.min(self.furthest(up, 1, current, now).max(current)),
            (Some([_, down]), stable) if stable < current => {
                stable.max(self.furthest(down, -1, current, now).min(current))
            }
            _ => current,
        };
        limited.clamp(spec.min, spec.max)
    }

    /// The furthest replica count that the policies allow in a direction. Each policy counts from the replicas at the
    /// start of its period.
    fn furthest(&self, rules: &ScalingRules, direction: i64, current: u32, now: Time) -> u32 {
        let reaches = rules.policies.iter().map(|policy| {
            let since = self.changes.iter().filter(|(time, _)| now < *time + policy.period).map(|(_, change)| change);
            let (start, step) = (i64::from(current) - since.sum::<i64>(), direction * i64::from(policy.value));
            let scaled = start as f64 * (1.0 + step as f64 / 100.0);
            match policy.is_percent {
                true if direction > 0 => scaled.ceil() as i64,
                true => scaled as i64,
                false => start + step,
            }
        });
        let chosen = match rules.select {
            SelectPolicy::Max => reaches.max_by_key(|reach| reach.saturating_mul(direction)),
            SelectPolicy::Min => reaches.min_by_key(|reach| reach.saturating_mul(direction)),
            SelectPolicy::Disabled => None,
        };
        chosen.map_or(current, |reach| reach.clamp(0, u32::MAX.into()) as u32)
    }
}
