//! The parts of a workload that only simulating it needs: its strategy, its timing and its schedule.

use std::{collections::BTreeMap, time::Duration};

use jiff::tz::TimeZone;
use model::{Batch, Behaviour, Concurrency, Cron, IntOrPercent, Kind, PodFault, Strategy, Symbol};
use serde::Deserialize;
use serde_json::Value;

use super::{meta::Metadata, requests::ResourceList, workload::Workload};
use crate::problem::{Problem, ensure, parse};

wire! {
    struct Detailed {
        metadata: Identity,
        spec: Detail,
    }
    struct Identity {
        uid: String,
    }
    struct Detail {
        strategy: Update,
        update_strategy: Update,
        min_ready_seconds: u32,
        progress_deadline_seconds: Option<u32>,
        paused: bool,
        revision_history_limit: Option<u32>,
        pod_management_policy: String,
        backoff_limit: Option<u32>,
        active_deadline_seconds: Option<u32>,
        template: Revised,
    }
    struct Update {
        r#type: Option<Way>,
        rolling_update: RollingUpdate,
    }
    struct RollingUpdate {
        max_surge: Option<Surge>,
        max_unavailable: Option<IntOrPercent>,
        partition: u32,
    }
    struct Revised {
        metadata: Annotated,
        spec: Programs,
    }
    struct Annotated {
        annotations: BTreeMap<String, Value>,
    }
    struct Programs {
        containers: Vec<Program>,
        init_containers: Vec<Program>,
    }
    struct Program {
        image: String,
        command: Vec<Value>,
        args: Vec<Value>,
        env: Vec<Variable>,
    }
    struct Variable {
        name: String,
        value: Option<Value>,
    }
    struct CronJob {
        metadata: Metadata,
        spec: CronSpec,
    }
    struct CronSpec {
        schedule: String,
        time_zone: Option<String>,
        concurrency_policy: Concurrency,
        suspend: bool,
        job_template: Workload,
    }
    struct DetailedCronJob {
        spec: DetailedCronSpec,
    }
    struct DetailedCronSpec {
        job_template: Detailed,
    }
    struct Quota {
        spec: QuotaSpec,
    }
    struct QuotaSpec {
        hard: ResourceList,
        scopes: Vec<String>,
        scope_selector: Option<Value>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) enum Way {
    RollingUpdate,
    Recreate,
    OnDelete,
}

/// `maxSurge`, which unlike other percentages may be above 100.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Surge(IntOrPercent);

impl TryFrom<Value> for Surge {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let percent = value.as_str().and_then(|text| text.strip_suffix('%')?.parse::<u16>().ok());
        let percent = percent.map(|percent| Ok(IntOrPercent::Percent(percent.into())));
        percent.unwrap_or_else(|| IntOrPercent::deserialize(value)).map(Surge).map_err(|error| error.to_string())
    }
}

/// A workload's detail, and what a CronJob adds to its Job's.
#[derive(Clone, Default)]
pub(crate) struct Particulars {
    detail: Detail,
    cron: Option<(Cron, Concurrency)>,
}

/// The sandbox reads the same annotations, so a manifest behaves alike there and in the simulator.
pub(crate) fn behaviour(metadata: &Metadata) -> Behaviour {
    let text = |name: &str| metadata.annotation(&format!("sandbox.poolwright.dev/{name}"));
    let time = |name: &str| model::parse_duration(text(name)?).ok();
    let fault = text("fault").and_then(|fault| PodFault::deserialize(Value::from(fault)).ok());
    Behaviour { start_time: time("start-time"), stop_time: time("stop-time"), run_time: time("run-time"), fault }
}

impl Particulars {
    pub fn of(kind: Kind, json: &str) -> Result<Self, Problem> {
        let Detailed { metadata, spec: mut detail } = parse(json)?;
        // The field is behind a feature gate that is off by default, so only a stored object shows that it works.
        if kind == Kind::StatefulSet && metadata.uid.is_empty() {
            detail.update_strategy.rolling_update.max_unavailable = None;
        }
        let RollingUpdate { max_surge, max_unavailable, .. } = detail.strategy.rolling_update;
        let is_stuck = [max_surge.map(|surge| surge.0), max_unavailable]
            .iter()
            .all(|limit| limit.is_some_and(|limit| limit.of(1) == 0));
        let message = "it and maxSurge are both 0, so no pod could be replaced; raise one";
        ensure(kind != Kind::Deployment || !is_stuck, "spec.strategy.rollingUpdate.maxUnavailable", message)?;
        Ok(Self { detail, cron: None })
    }

    /// Also returns its Job, under the CronJob's own metadata.
    pub fn of_cron_job(json: &str) -> Result<(Self, Workload), Problem> {
        let CronJob { metadata, spec } = parse(json)?;
        let zone = spec.time_zone.as_deref().map_or(Ok(TimeZone::UTC), crate::time_zone::time_zone);
        let cron = Cron::new(&spec.schedule, zone.map_err(|problem| problem.within("spec"))?);
        let cron = cron.map_err(|message| Problem::new("spec.schedule", message))?;
        let mut job = Workload { metadata, ..spec.job_template };
        job.validate().map_err(|problem| problem.within("spec.jobTemplate"))?;
        job.spec.suspend = spec.suspend;
        let detail = parse::<DetailedCronJob>(json)?.spec.job_template.spec;
        Ok((Self { detail, cron: Some((cron, spec.concurrency_policy)) }, job))
    }

    fn strategy(&self, kind: Kind) -> Strategy {
        let (update, defaults) = match kind {
            Kind::Deployment => (&self.detail.strategy, [IntOrPercent::Percent(25); 2]),
            Kind::StatefulSet | Kind::DaemonSet => (&self.detail.update_strategy, [0, 1].map(IntOrPercent::Count)),
            _ => return Strategy::OnDelete,
        };
        match update.r#type.unwrap_or(Way::RollingUpdate) {
            Way::Recreate => Strategy::Recreate,
            Way::OnDelete => Strategy::OnDelete,
            Way::RollingUpdate => Strategy::Rolling {
                max_surge: update.rolling_update.max_surge.map_or(defaults[0], |surge| surge.0),
                max_unavailable: update.rolling_update.max_unavailable.unwrap_or(defaults[1]),
            },
        }
    }

    /// Hashes the pod template. Fields that the API server fills in are left out, so a manifest and its stored form
    /// agree.
    fn digest(&self) -> u64 {
        let Revised { metadata, spec } = &self.detail.template;
        let programs = spec.containers.iter().chain(&spec.init_containers).flat_map(|program| {
            let set = program
                .env
                .iter()
                .filter_map(|variable| Some((&variable.name, variable.value.as_ref().filter(|value| *value != "")?)));
            let words = program.command.iter().chain(&program.args).map(Value::to_string);
            [program.image.clone()].into_iter().chain(words).chain(set.map(|(name, value)| format!("{name}={value}")))
        });
        model::stable_hash(programs.chain(metadata.annotations.iter().map(|(key, value)| format!("{key}={value}"))))
    }

    pub fn to_model(
        &self,
        kind: Kind,
        workload: &Workload,
        template: model::PodTemplate,
        claims: Vec<(Symbol, model::Claim)>,
    ) -> model::Workload {
        let (detail, spec, metadata) = (&self.detail, &workload.spec, &workload.metadata);
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        model::Workload {
            created: metadata.creation_timestamp.unwrap_or_default(),
            controller: workload.to_model(if kind == Kind::CronJob { Kind::Job } else { kind }),
            sets_replicas: spec.replicas.is_some(),
            owner: metadata.owner(),
            template: model::PodTemplate { digest: self.digest(), ..template },
            strategy: self.strategy(kind),
            min_ready: seconds(detail.min_ready_seconds),
            progress_deadline: seconds(detail.progress_deadline_seconds.unwrap_or(600)),
            paused: detail.paused || spec.suspend,
            history_limit: detail.revision_history_limit.unwrap_or(10),
            revision: metadata
                .annotation("deployment.kubernetes.io/revision")
                .and_then(|text| text.parse::<u32>().ok())
                .unwrap_or(0)
                .into(),
            identity: model::Identity {
                is_parallel: detail.pod_management_policy == "Parallel",
                first_ordinal: spec.ordinals.start,
                partition: detail.update_strategy.rolling_update.partition,
                claims,
            },
            batch: Batch {
                parallelism: spec.parallelism.unwrap_or(1),
                completions: spec.completions,
                succeeded: workload.status.succeeded,
                failed: workload.status.failed,
                backoff_limit: detail.backoff_limit.unwrap_or(6),
                deadline: detail.active_deadline_seconds.map(seconds),
            },
            cron: self.cron.clone(),
        }
    }
}
