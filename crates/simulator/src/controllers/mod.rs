//! kube-controller-manager 1.34, and the Vertical Pod Autoscaler. Each module is one controller.

mod daemon_set;
mod deployment;
mod disruption;
mod horizontal;
mod job;
mod node_lifecycle;
mod quota;
mod replica_set;
mod revisions;
mod stateful_set;
mod vertical;

use std::{collections::BTreeMap, time::Duration};

use model::{Key, Kind, Symbol};

pub(crate) use self::revisions::Rollout;
use crate::world::{Event, World, app::AppId};

/// How often HPAs look, and how old a pod is when it first has a metric.
pub(crate) const METRICS_PERIOD: Duration = Duration::from_secs(15);

pub(crate) struct Controllers {
    pub daemon_sets: Vec<AppId>,
    pub budgets: disruption::Budgets,
    pub quotas: quota::Quotas,
    pub horizontal: BTreeMap<Key, horizontal::Horizontal>,
    pub vertical: BTreeMap<Key, vertical::Vertical>,
    unreachable: node_lifecycle::Unreachable,
    /// Interned once.
    pub cpu: Symbol,
}

impl Default for Controllers {
    fn default() -> Self {
        let (daemon_sets, budgets, quotas, horizontal, vertical, unreachable) = Default::default();
        Self { daemon_sets, budgets, quotas, horizontal, vertical, unreachable, cpu: "cpu".into() }
    }
}

impl World {
    pub fn sync(&mut self, id: AppId) {
        if let Some(parent) = self.apps[id].parent {
            self.wake(parent);
        }
        match self.apps[id].id.kind {
            Kind::Deployment => self.sync_deployment(id),
            Kind::StatefulSet => self.sync_stateful_set(id),
            Kind::DaemonSet => self.sync_daemon_set(id),
            Kind::Job => self.sync_job(id),
            Kind::CronJob => self.sync_cron_job(id),
            Kind::Pod => self.sync_bare_pod(id),
            _ => self.sync_replica_set(id),
        }
    }

    pub fn read_metrics(&mut self) {
        self.after(METRICS_PERIOD, Event::Metrics);
        self.note_loads();
        let mut horizontal = std::mem::take(&mut self.controllers.horizontal);
        horizontal.iter_mut().for_each(|(key, autoscaler)| self.sync_horizontal(key, autoscaler));
        self.controllers.horizontal = horizontal;
        let mut vertical = std::mem::take(&mut self.controllers.vertical);
        vertical.iter_mut().for_each(|(key, autoscaler)| self.sync_vertical(key, autoscaler));
        self.controllers.vertical = vertical;
    }
}
