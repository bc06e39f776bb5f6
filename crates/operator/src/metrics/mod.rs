//! The operator's metrics. Their names are a promise: `docs/metrics.md` lists them.

pub(crate) mod family;
mod rules;

use std::time::Duration;

use axum::Router;
use engine::{Action, Step};

use self::{
    family::{Exposition, Gauges, labels},
    rules::RuleMetrics,
};

pub(crate) struct Metrics {
    rules: RuleMetrics,
    roll_blocked: Gauges,
    /// What the gauges show.
    shown: engine::Gauges,
}

impl Metrics {
    pub fn new() -> (Self, Router) {
        let mut all = Exposition::default();
        let metrics = Self {
            rules: RuleMetrics::new(&mut all),
            roll_blocked: all.add(
                "poolwright_roll_blocked",
                "1 while a roll is blocked past its deadline",
                Gauges::default(),
            ),
            shown: engine::Gauges::default(),
        };
        (metrics, all.router())
    }

    pub fn planned(&mut self, gauges: &engine::Gauges, took: Duration) {
        self.rules.planned(&gauges.rules, took);
        if gauges.blocked_rolls != self.shown.blocked_rolls {
            self.roll_blocked.clear();
            for roll in &gauges.blocked_rolls {
                let (code, blocker) = (roll.code.to_string(), roll.blocker.to_string());
                self.roll_blocked
                    .get_or_create(&labels([("pool", &roll.pool), ("code", &code), ("blocker", &blocker)]))
                    .set(1.0);
            }
        }
        self.shown.clone_from(gauges);
    }

    pub fn did(&mut self, action: &Action) {
        if let Step::PatchNode(patch) = &action.step {
            patch.gate_changes.iter().for_each(|change| self.rules.changed(change));
        }
    }

    pub fn failed(&mut self, action: &Action) {
        if let Step::PatchNode(patch) = &action.step {
            patch.gate_changes.iter().for_each(|change| self.rules.failed(change));
        }
    }
}
