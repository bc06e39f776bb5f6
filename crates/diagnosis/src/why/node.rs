//! Why a node is not usable, not repaired or not removed.

use model::{Code, ConditionStatus, Kind, Node, ObjectRef, Phase, PodRole, Reason, some_of};
use serde_json::json;

use super::Inquiry;
use crate::{
    Finding, Fix, Prospect, Remedy, Severity,
    context::{named, roughly},
    fix::{command, describe, patch_spec},
};

const PRESSURES: [(&str, &str); 3] = [
    (
        "DiskPressure",
        "Delete unused images and logs from the node, set ephemeral-storage limits, or give its pool a larger \
         rootVolume",
    ),
    ("MemoryPressure", "Raise the memory requests of the node's pods to match their usage"),
    ("PIDPressure", "Find the pod that leaks processes"),
];

const REQUEST_WAITS: &str = "a `poolwright node` request for the node is waiting";

impl<'a> Inquiry<'_, 'a> {
    fn kept(&self, node: &Node) -> Option<&Reason> {
        self.context.plan().kept.iter().find(|(name, _)| *name == node.name).map(|(_, reason)| reason)
    }

    pub(super) fn of_node(&self, at: usize, is_asked: bool) -> Vec<Finding> {
        let (context, node) = (self.context, self.context.nodes[at]);
        let (id, operation) = (
            named(Kind::Node, &node.name),
            context.summary.nodes[at].operation.as_ref().map(|name| &context.snapshot.operations[name]),
        );
        let is_emptied = node.cordoned
            || node.request.is_some()
            || operation.is_some_and(|operation| operation.status.phase == Phase::Draining);
        let mut findings = if is_emptied || is_asked { self.drain_blockers(node) } else { Vec::new() };
        for finding in &mut findings {
            let symptom = match (operation, is_emptied) {
                (Some(_), true) => "its drain cannot finish",
                (None, true) if node.request.is_some() => REQUEST_WAITS,
                (None, true) => "the node is cordoned, and a drain would be blocked",
                (_, false) => "a drain of the node would be blocked",
            };
            finding.chain.insert(0, symptom.into());
            finding.severity = finding.severity.min(if is_emptied { Severity::Error } else { Severity::Warning });
        }
        match operation {
            Some(operation) if findings.is_empty() => {
                let (spec, status) = (&operation.spec, &operation.status);
                let message = format!(
                    "its {:?} operation ({}) has been in phase {:?} for {}: {}",
                    spec.r#type,
                    spec.cause,
                    status.phase,
                    roughly(context.now.since(status.since)),
                    status.message
                );
                findings.push(Finding::waiting(status.code, &id, message, self.launch_time(None)));
            }
            Some(_) => {}
            None => {
                findings.extend(self.unusable(at));
                let stays =
                    if (is_asked || node.request.is_some()) && node.ready { self.not_removed(at) } else { Vec::new() };
                findings.extend(
                    stays
                        .into_iter()
                        .filter(|new| !findings.iter().any(|known| known.code == new.code))
                        .collect::<Vec<_>>(),
                );
            }
        }
        findings
    }

    /// Why the node accepts no pods.
    pub(super) fn unusable(&self, at: usize) -> Option<Finding> {
        let (context, node, summary) = (self.context, self.context.nodes[at], &self.context.summary.nodes[at]);
        let (id, name) = (named(Kind::Node, &node.name), &node.name);
        if let Some(finding) = self.of_upcoming(node) {
            return Some(finding);
        }
        let pool = summary.pool.map(|pool| &context.summary.pools[pool]);
        let (age, usual) = (context.now.since(node.meta.created), self.launch_time(pool));
        let shown = |kind: &model::Symbol| {
            node.condition(kind).map_or(format!("nothing has reported {kind}"), |found| {
                format!("{kind} is {:?} since {}: {} {}", found.status, found.since, found.reason, found.message)
                    .trim_end_matches([' ', ':'])
                    .into()
            })
        };
        if let Some((rule, unmet)) = summary.gates.first().filter(|_| node.ready) {
            let message = if unmet.is_empty() {
                format!("node {name} meets readiness rule {rule}, but still has the rule's taint")
            } else {
                format!("readiness rule {rule} keeps pods off node {name} until the node reports {}", some_of(unmet, 3))
            };
            let advice = if unmet.is_empty() {
                "Check that the Poolwright operator is running"
            } else {
                "Check that the pod that reports the condition is running on the node, and tolerates the rule's taint"
            };
            let fix = Fix::new(
                advice,
                [command(
                    Remedy::ListNodePods,
                    &["kubectl", "get", "pods", "-A", "--field-selector", &format!("spec.nodeName={name}")],
                )],
            );
            let finding = if age < usual {
                Finding::waiting(Code::Gated, &id, message, usual - age)
            } else {
                Finding::new(Code::Gated, Severity::Error, &id, message, fix)
            };
            return Some(finding.showing(unmet.iter().map(shown)));
        }
        if let Some(lack) = &summary.lack {
            let message = format!("node {name} is {} old, and {}", roughly(age), lack.message);
            return Some(match lack.code {
                Code::Arriving => Finding::waiting(lack.code, &id, message, usual.saturating_sub(age)),
                _ => Finding::new(
                    lack.code,
                    Severity::Error,
                    &id,
                    message,
                    Fix::new("The node will be replaced. Find out what fails when it starts", [describe(&id)]),
                ),
            });
        }
        if node.has_overdue_reservation(context.now) {
            let message = format!(
                "Poolwright still keeps pods off the new node {name}, so its operator is not running or cannot write to nodes"
            );
            let fix = Fix::new("Start the operator again. If it is to stay off, run `poolwright release`", None);
            return Some(Finding::new(Code::ReservationOverdue, Severity::Error, &id, message, fix));
        }
        if let Some((unhealthy, since)) = &summary.unhealthy {
            let message = format!(
                "node {name} has been unhealthy for {}: {}",
                roughly(context.now.since(*since)),
                unhealthy.message
            );
            return Some(
                self.not_repaired(at, &id, message, *since).showing((!node.ready).then(|| shown(&"Ready".into()))),
            );
        }
        let holds =
            |kind: &str| node.condition(&kind.into()).is_some_and(|found| found.status == ConditionStatus::True);
        if let Some((kind, advice)) = PRESSURES.into_iter().find(|(kind, _)| holds(kind)) {
            let message = format!("node {name} reports {kind}, so it accepts no new pods and evicts some running ones");
            let finding =
                Finding::new(Code::NodePressure, Severity::Warning, &id, message, Fix::new(advice, [describe(&id)]));
            return Some(finding.showing([shown(&kind.into())]).showing(context.warnings(&id)));
        }
        let is_meant = summary.operation.is_some()
            || node.manual_drain(context.now).is_some()
            || node.state.as_ref().is_some_and(|state| state.cordoned);
        (node.cordoned && !is_meant).then(|| {
            let is_empty = context.cluster_report.visibility.covers_all(Kind::Pod)
                && context.snapshot.pods.on(name).iter().all(|pod| pod.role != PodRole::Ordinary);
            let message = format!(
                "node {name} is cordoned{}, and nothing will uncordon it automatically",
                if is_empty { " and empty" } else { "" }
            );
            Finding::stuck(
                Code::Cordoned,
                &id,
                message,
                Fix::new("Unless somebody is working on the node, uncordon it", context.uncordon(at)),
            )
            .at_most(Severity::Warning)
        })
    }

    fn not_repaired(&self, at: usize, id: &ObjectRef, message: String, since: model::Time) -> Finding {
        let (context, node) = (self.context, self.context.nodes[at]);
        let pool = context.summary.nodes[at]
            .pool
            .map(|pool| &context.summary.pools[pool])
            .filter(|pool| !context.spec(pool).is_inferred());
        let code = if node.ready { Code::Unhealthy } else { Code::NotReady };
        let Some((pool, spec)) = pool.map(|pool| (pool, context.spec(pool))) else {
            return Finding::new(
                code,
                Severity::Error,
                id,
                message,
                Fix::advice("Check its kubelet, its network and its machine, or replace it"),
            );
        };
        if !spec.autohealing {
            // Autohealing may replace every unhealthy node of the pool, so check them all for data.
            let mut broken = pool.nodes.iter().filter(|&&at| context.summary.nodes[at].unhealthy.is_some());
            let has_data = broken.any(|&at| {
                let mut pods = context.snapshot.pods.on(&context.nodes[at].name).iter();
                pods.any(|pod| {
                    pod.role == PodRole::Ordinary && (pod.options.local_volume.is_some() || !pod.claims.is_empty())
                })
            });
            let heal = patch_spec(Remedy::Autoheal, &named(Kind::NodePool, &pool.name), json!({"autohealing": true}));
            let fix = Fix::new(
                "Turn on autohealing, or use `poolwright node replace`. Replacing a machine deletes its disk",
                (context.sees_everything() && !has_data).then_some(heal),
            );
            return Finding::new(
                code,
                Severity::Error,
                id,
                format!("{message}. Pool {} has autohealing turned off", pool.name),
                fix,
            );
        }
        let step = if node.rebooted_at().is_some() {
            spec.healing.replace_after
        } else {
            spec.healing.reboot_after.min(spec.healing.replace_after)
        };
        let wait = (node.unhealthy_since().unwrap_or(since) + step).since(context.now) + self.launch_time(Some(pool));
        let finding = match self.kept(node).filter(|reason| reason.code != Code::Unhealthy) {
            Some(reason) => self.of_reason(at, reason).into_iter().next().map(|cause| {
                Finding { severity: Severity::Error, ..cause }
                    .behind(id, format!("{message}, and is not being repaired"))
            }),
            None => None,
        };
        let next = self.kept(node).map_or("its repair is due", |reason| &reason.message);
        finding.unwrap_or_else(|| Finding {
            severity: Severity::Warning,
            ..Finding::waiting(code, id, format!("{message}; {next}"), wait)
        })
    }

    pub(super) fn not_removed(&self, at: usize) -> Vec<Finding> {
        let (context, node) = (self.context, self.context.nodes[at]);
        let (id, settings) = (named(Kind::Node, &node.name), &context.summary.settings);
        if !context.sees_room() || !context.cluster_report.visibility.covers_all(Kind::Pod) {
            return Vec::new();
        }
        if let Some(reason) = self.kept(node) {
            let (symptom, severity) = match node.request {
                Some(_) => (REQUEST_WAITS, Severity::Warning),
                None => ("the node is not being removed", Severity::Info),
            };
            return self
                .of_reason(at, reason)
                .into_iter()
                .map(|cause| cause.behind(&id, symptom).at_most(severity))
                .collect();
        }
        let Some(removal) = context.plan().removals.iter().find(|removal| removal.node == node.name) else {
            return Vec::new();
        };
        if !context.has_node_pools() {
            let fix = Fix::advice(
                "No NodePool manages the node, so drain it with `poolwright drain` and delete its machine manually",
            );
            return vec![Finding::new(
                removal.reason.code,
                Severity::Info,
                &id,
                format!("the node could be removed: {}", removal.reason.message),
                fix,
            )];
        }
        let launched = context
            .snapshot
            .operations
            .values()
            .filter(|own| own.is_launch() && own.status.phase == Phase::Succeeded)
            .map(|own| own.status.since)
            .max();
        let (timer, quiet) = (
            node.unneeded_since().unwrap_or(context.now) + context.unneeded_time(node),
            launched.map(|time| time + settings.scale_down_delay_after_add),
        );
        let (mut code, mut until, mut why) =
            (Code::NotUnneededLongEnough, timer, "it must stay unneeded for scaleDownUnneededTime".to_string());
        if let Some(quiet) = quiet.filter(|quiet| *quiet > timer) {
            (code, until, why) = (
                Code::RecentScaleUp,
                quiet,
                "scale-down waits for scaleDownDelayAfterAdd after the last scale-up".into(),
            );
        }
        let pool = context.summary.nodes[at].pool.map(|pool| &context.spec(&context.summary.pools[pool]).schedule);
        if let Some((closed, opens)) = pool
            .into_iter()
            .chain([&settings.schedule])
            .find_map(|schedule| schedule.closed(model::Activity::ScaleDown, until.max(context.now)))
        {
            (code, until, why) = (closed.code, opens, closed.message);
        }
        vec![Finding::waiting(
            code,
            &id,
            format!("the node is unneeded, because {}; {why}", removal.reason.message),
            until.since(context.now),
        )]
    }

    /// The highest minSize under which this node goes.
    fn lower_minimum(&self, pool: &planner::PoolSummary, node: &Node) -> Fix {
        let (context, (least, most)) = (self.context, pool.bounds);
        let removes = |min: u32| {
            context.removes(&node.name, |snapshot| {
                let spec = snapshot.pools.get_mut(&pool.name).and_then(|own| own.spec.as_mut().ok());
                spec.into_iter().for_each(|spec| {
                    (spec.sizing, spec.size_schedule) = (model::Sizing::Autoscaled { min, max: most }, Vec::new())
                });
            })
        };
        let tried = removes(0);
        if tried == Some(false) {
            return Fix::advice("Lowering minSize would not help, since the node would stay at any minSize");
        }
        let min = Vec::from_iter(0..least)
            .partition_point(|&min| tried.is_some() && removes(min) == Some(true))
            .saturating_sub(1);
        let lower = patch_spec(Remedy::LowerMinSize, &named(Kind::NodePool, &pool.name), json!({"minSize": min}));
        let is_exact = tried.is_some() && context.spec(pool).size_schedule.is_empty();
        Fix { is_checked: is_exact, ..Fix::new("Lower minSize", is_exact.then_some(lower)) }
    }

    /// Turns the planner's reason for keeping the node into findings with a fix.
    pub(crate) fn of_reason(&self, at: usize, reason: &Reason) -> Vec<Finding> {
        let (context, node) = (self.context, self.context.nodes[at]);
        let (id, autoscaler) = (named(Kind::Node, &node.name), named(Kind::Autoscaler, &"default".into()));
        let is_spent = |pod: &&model::Pod| {
            context
                .snapshot
                .budgets
                .covering(&pod.shape)
                .iter()
                .any(|key| reason.message.contains(&format!("PDB {key} ")))
        };
        let is_named = |pod: &&model::Pod| reason.message.split(' ').any(|word| word == pod.key.to_string());
        let pods = context.snapshot.pods.on(&node.name).iter();
        if let Some(pod) = pods.clone().find(is_named).or_else(|| pods.clone().find(is_spent)) {
            return self.of_blocking_pod(&id, pod, reason);
        }
        let pool = context.summary.nodes[at]
            .pool
            .map(|pool| &context.summary.pools[pool])
            .filter(|pool| !context.spec(pool).is_inferred());
        let in_settings =
            |remedy, spec| context.snapshot.autoscaler.as_ref().map(|_| patch_spec(remedy, &autoscaler, spec));
        // These commands only let the planner consider the node. None deletes a node, or removes a hold or an
        // annotation from one.
        let fix = match reason.code {
            Code::Utilized => {
                let settings = || model::Settings { consolidation: true, ..context.summary.settings.clone() };
                let consolidating = || model::Autoscaler {
                    meta: Default::default(),
                    settings: Ok(settings()),
                    status: Default::default(),
                };
                match context.removes(&node.name, |snapshot| snapshot.autoscaler = Some(consolidating())) {
                    Some(false) => Fix::advice("Nothing needs fixing. The node would stay with consolidation too"),
                    tried => Fix {
                        is_checked: tried.is_some(),
                        ..Fix::new(
                            "Turn on consolidation, which also removes well-used nodes if their pods fit elsewhere",
                            in_settings(Remedy::Consolidate, json!({"consolidation": true})),
                        )
                    },
                }
            }
            Code::PoolAtMinimum => pool.map_or(Fix::advice("Lower minSize"), |pool| self.lower_minimum(pool, node)),
            Code::DoNotDisrupt => Fix::advice(format!(
                "If the node may be replaced, remove its annotation {}",
                model::well_known::DO_NOT_DISRUPT
            )),
            Code::RollPaused => Fix::new(
                "Resume the roll",
                pool.map(|pool| command(Remedy::ResumeRoll, &["poolwright", "pool", "resume", &pool.name])),
            ),
            Code::BudgetExhausted => Fix::advice("Raise the disruptionBudget of the pool or of the Autoscaler"),
            Code::AutoscalerLimit | Code::PoolLimit => {
                Fix::advice("Raise that limit by one node for the time of the roll")
            }
            Code::LocalData => {
                Fix::advice("Move the data first, or mark it disposable if it is a cache or has replicas elsewhere")
            }
            Code::AtSize => {
                Fix::advice("Lower the pool's size, which may remove a different node, or turn on autoscaling")
            }
            Code::PoolScaleUpOnly | Code::PoolObserveOnly => Fix::advice(
                "To let Poolwright manage the pool, set its mode to Manage. Run `poolwright plan` first to see \
                 which nodes would be removed or replaced",
            ),
            Code::ScaleDownDisabled => Fix::new(
                "Turn scale-down on",
                in_settings(Remedy::EnableScaleDown, json!({"scaleDownDisabled": false})),
            ),
            Code::ScaleDownDisabledAnnotation => Fix::advice(
                "Find out why the node was annotated. If it may be removed, delete its annotation \
                 cluster-autoscaler.kubernetes.io/scale-down-disabled",
            ),
            Code::Held => Fix::advice(format!(
                "Once the hold is no longer needed, run `poolwright node release {}` so that the node can be repaired \
                 or removed",
                node.name
            )),
            Code::Paused if context.summary.settings.paused => {
                Fix::new("End the pause", in_settings(Remedy::Unpause, json!({"paused": false})))
            }
            Code::Paused => Fix::new("End the pause", [command(Remedy::EndPause, &["poolwright", "resume"])]),
            Code::MassFailure => Fix::advice(
                "Look for a common cause: the nodes' zone, their network or the API server. \
                 `poolwright node replace` still works",
            ),
            Code::Headroom => Fix::advice("If you do not need the spare capacity, lower the Autoscaler's headroom"),
            Code::NotInAPool => {
                Fix::advice("Poolwright does not manage this node. Remove it manually, or import its pool")
            }
            _ => Fix::advice(format!("See {} in the manual's reason codes", reason.code)),
        };
        let is_passing = matches!(
            reason.code,
            Code::NeededForPods
                | Code::RecentlyFailed
                | Code::MassFailure
                | Code::Leaving
                | Code::Arriving
                | Code::Utilized
        ) || (reason.code == Code::Held && node.held_until != Some(model::Time::NEVER));
        vec![Finding {
            prospect: (!is_passing).then_some(Prospect::Never),
            ..Finding::stuck(reason.code, &id, &reason.message, fix)
        }]
    }
}
