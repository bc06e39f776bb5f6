//! Fixes for pending pods. Each idea is tried in the planner, and the first that works is reported.

use std::time::Duration;

use model::{Code, Kind, MachineSpec, ObjectRef, Pod, Reason, Shape, Sizing, Snapshot, counted, some_of};
use planner::Plan;
use scheduling::{FilterFailure, NodeInfo};
use serde_json::json;

use super::{
    Inquiry,
    candidate_fixes::{Idea, gone_nodes, reselect, shrink, soften, tolerate},
    pending::FitResult,
};
use crate::{
    Finding, Fix, Remedy, Severity,
    context::named,
    fix::{edit, patch_spec},
};

const ANY_SIZE: u32 = 10_000;

fn advice(code: Code, pod: &Pod) -> String {
    match code {
        Code::TooLarge | Code::ResourceUndeclared => {
            "Add a pool whose nodes have enough of that resource, or declare the resource in the pool's allocatable"
                .into()
        }
        Code::NodeSelector => {
            "Add a pool with the labels that the pod selects, or correct the pod's node affinity".into()
        }
        Code::VolumeUnavailable => format!(
            "Claim {} has no volume yet, and none is free or can be made where the pod may run. Create a PersistentVolume \
             of its StorageClass, add a node that brings one, or widen the class's allowedTopologies",
            some_of(&pod.claims, 2)
        ),
        Code::VolumeElsewhere => {
            format!(
                "Add a pool in the zone of the volume of {}, or bring back the node that holds it; a volume cannot \
                 move",
                some_of(&pod.claims, 2)
            )
        }
        Code::PodAntiAffinity => {
            "Run fewer replicas, add a pool in another topology domain, or make the anti-affinity preferred \
             instead of required"
                .into()
        }
        Code::PodAffinity => {
            "Start the pods that its affinity selects, make room next to them, or make the affinity preferred \
             instead of required"
                .into()
        }
        Code::HostPortTaken => "Use another host port, or use a Service instead".into(),
        Code::Expendable => "If the pod should trigger a scale-up, give it a higher priority".into(),
        Code::AutoscalerLimit | Code::PriceUnknown => "Raise that limit of the Autoscaler, if you can afford it".into(),
        Code::ExcludedByRequirement => "Widen that requirement of the pool, or add a pool for such pods".into(),
        Code::NoOffering => "Correct that requirement of the pool".into(),
        Code::OfferingsUnknown => {
            "Read the pod's events. For a whole catalogue, give --prices what `poolwright prices` writes".into()
        }
        Code::PoolLimit => "Raise that limit of the pool, if you can afford it".into(),
        Code::SpotShare => {
            "Allow on-demand machines or more types in the pool's requirements, or raise that share".into()
        }
        Code::PoolObserveOnly => "To let the pool grow, set its mode to ScaleUpOnly or Manage".into(),
        Code::NoPools => "Add a node, or a NodePool that may grow".into(),
        Code::NotModelled => "Check what the pod's scheduler or device driver reports".into(),
        _ => "Fix or add a pool that can run the pod".into(),
    }
}

impl<'a> Inquiry<'_, 'a> {
    /// Whether the plan places all these pods, without relying on new nodes that no autoscaler would add.
    pub(super) fn places(&self, plan: &Plan, pods: &[&Pod]) -> bool {
        let can_grow = self.context.has_node_pools() || self.context.other_autoscaler().is_some();
        let unplaced = rustc_hash::FxHashSet::from_iter(plan.unplaceable.iter().flat_map(|(pods, _)| pods));
        let bought = |plan: &Plan| plan.launches.iter().map(|launch| launch.nodes).sum::<u32>();
        pods.iter().all(|pod| !unplaced.contains(&pod.key))
            && (can_grow || bought(plan) == 0 || bought(plan) < bought(self.context.plan()))
    }

    fn ideas(&self, pod: &'a Pod, verdict: &FitResult) -> Vec<Idea> {
        let (context, shape) = (self.context, &*pod.shape);
        let info = context.workload_of_pod(&pod.key);
        let labels = Vec::from_iter(
            context
                .summary
                .node_groups
                .iter()
                .map(|pool| &pool.new_node.node_info.labels)
                .chain(context.nodes.iter().map(|node| &node.labels)),
        );
        let of_pools = context.summary.node_groups.iter().zip(&verdict.pools).filter_map(|(pool, (failure, _))| {
            Some((failure.as_ref()?, format!("pool {}", pool.name), NodeInfo::clone(&pool.new_node.node_info)))
        });
        let of_nodes = verdict.refusals.iter().map(|(failure, node_ids)| {
            (
                failure,
                format!("node {}", context.nodes[node_ids[0]].name),
                NodeInfo::of(context.nodes[node_ids[0]], context.snapshot),
            )
        });
        let (mut ideas, mut seen) = (Vec::new(), Vec::new());
        for (failure, place, node_info) in of_pools.chain(of_nodes) {
            let is_selected = shape.filter.selects(&node_info.name, &node_info.labels);
            if seen.contains(&(failure, is_selected)) {
                continue;
            }
            seen.push((failure, is_selected));
            ideas.extend(match failure {
                FilterFailure::Taint(taint)
                    if is_selected && !taint.is_passing() && !taint.key.starts_with("node-role.") =>
                {
                    Some(tolerate(context, info, shape, taint, &place))
                }
                FilterFailure::NodeSelector(_) | FilterFailure::Taint(_) => {
                    shape.filter.unmet(&node_info.labels).and_then(|unmet| reselect(context, pod, unmet, &labels))
                }
                FilterFailure::Resource(name) if verdict.suitable().next().is_none() => {
                    shrink(info, shape, name, verdict)
                }
                FilterFailure::Spread(key) => soften(info, shape, key),
                _ => None,
            });
        }
        // A pod that selects no nodes is more likely too large than meant for a dedicated pool.
        let names_nodes = !shape.filter.selector.0.is_empty() || shape.filter.affinity.is_some();
        ideas.sort_by_key(|idea| (idea.code == Code::UntoleratedTaint) != names_nodes);
        ideas
    }

    pub(super) fn remedy(
        &self,
        subject: &ObjectRef,
        pods: &[&'a Pod],
        verdict: &FitResult,
        refusal: Option<&Reason>,
    ) -> Finding {
        let (context, pod) = (self.context, pods[0]);
        if let Some(names) = gone_nodes(context, pod) {
            let message = format!(
                "the pod may run only on node {}, which {}",
                some_of(names, 3),
                if context.cluster_report.visibility.is_listing { "is gone" } else { "is gone, or not in the input" }
            );
            let advice =
                "Bring that node back. On any other node, the pod would start without the data that it kept there";
            return Finding::stuck(Code::NodeSelector, subject, message, Fix::advice(advice));
        }
        let Some(refusal) = refusal else {
            let foreign =
                self.behind_karpenter(subject, verdict).or_else(|| self.behind_cluster_autoscaler(subject, pods));
            return foreign.unwrap_or_else(|| self.without_pools(subject, verdict));
        };
        match refusal.code {
            Code::WaitingForPreemption => {
                return Finding::waiting(
                    refusal.code,
                    subject,
                    &refusal.message,
                    pod.options.grace.max(Duration::from_secs(30)),
                );
            }
            Code::ExcludedByRequirement | Code::NoOffering | Code::PoolLimit | Code::SpotShare => {
                let is_named = |pool: &&planner::PoolSummary| refusal.message.starts_with(&format!("{}:", pool.name));
                let pool = context.summary.pools.iter().find(is_named);
                let raised =
                    pool.filter(|_| refusal.code == Code::PoolLimit).and_then(|pool| self.raise_limits(pool, pods));
                let fix = raised.unwrap_or_else(|| {
                    Fix::new(advice(refusal.code, pod), pool.map(|pool| edit(&context.pool_id(pool))))
                });
                return Finding::stuck(refusal.code, subject, &refusal.message, fix);
            }
            Code::Expendable | Code::NotModelled | Code::OfferingsUnknown => {
                return Finding::new(
                    refusal.code,
                    Severity::Warning,
                    subject,
                    &refusal.message,
                    Fix::advice(advice(refusal.code, pod)),
                );
            }
            _ => {}
        }
        if let Some(finding) = self.backed_off(subject, verdict).or_else(|| self.raise_pools(subject, pods, verdict)) {
            return finding;
        }
        for Idea { code, message, mut fix, shape } in self.ideas(pod, verdict) {
            let is_change = shape != *pod.shape;
            let shape = Shape::new(shape);
            let reshape = |snapshot: &mut Snapshot| {
                pods.iter().for_each(|pod| _ = snapshot.pods.insert(Pod { shape: shape.clone(), ..(*pod).clone() }))
            };
            let trial = context.trial(reshape);
            fix.is_checked = trial.as_ref().is_some_and(|plan| self.places(plan, pods));
            if fix.is_checked || trial.is_none() || code == refusal.code || code == Code::NodeSelector {
                // A command that would restart the pods and leave them pending is not worth printing.
                let left = trial
                    .iter()
                    .flat_map(|plan| &plan.unplaceable)
                    .find(|(keys, _)| is_change && keys.contains(&pod.key));
                if let Some((_, why)) = left {
                    fix = Fix::advice(format!("{}. That alone is not enough, since then {}", fix.advice, why));
                }
                return Finding::stuck(code, subject, message, fix);
            }
        }
        let nearest =
            verdict.refusals.first().map(|(failure, _)| failure.reason()).filter(|_| refusal.code == Code::NoPools);
        let Reason { code, message } = nearest.as_ref().unwrap_or(refusal);
        let command = (*code == Code::AutoscalerLimit).then(|| edit(&named(Kind::Autoscaler, &"default".into())));
        Finding::stuck(*code, subject, message, Fix::new(advice(*code, pod), command))
    }

    /// More nodes would help, and there is no NodePool to add them.
    fn without_pools(&self, subject: &ObjectRef, verdict: &FitResult) -> Finding {
        let (context, code) =
            (self.context, verdict.refusals.first().map_or(Code::NoPools, |(failure, _)| failure.code()));
        let launches = context
            .plan()
            .launches
            .iter()
            .filter(|launch| verdict.suitable().any(|at| context.summary.node_groups[at].name == launch.pool));
        let launches = Vec::from_iter(
            launches.map(|launch| format!("{} to {}", counted(launch.nodes as usize, "node"), launch.pool)),
        );
        let fix = Fix {
            is_checked: !launches.is_empty(),
            ..Fix::advice(format!("Add {}", if launches.is_empty() { "a node".into() } else { launches.join(" and ") }))
        };
        let why = verdict
            .refusals
            .first()
            .map_or("there is no node".into(), |(failure, _)| format!("the pod fits on no existing node: {failure}"));
        match context.other_autoscaler() {
            Some(autoscaler) => Finding::new(
                code,
                Severity::Warning,
                subject,
                format!(
                    "{why}. The pod would fit on a new node, so {autoscaler} should add one unless the pool is at \
                     its limit"
                ),
                fix,
            ),
            None => Finding::stuck(
                code,
                subject,
                format!(
                    "{why}. No autoscaler was found in the cluster; if the platform runs one, it may still add a node"
                ),
                fix,
            ),
        }
    }

    /// The limits that the pool needs for these pods, if nothing else stops them.
    fn raise_limits(&self, pool: &planner::PoolSummary, pods: &[&Pod]) -> Option<Fix> {
        let (context, spec) = (self.context, self.context.spec(pool));
        let unlimited = context.trial(|snapshot| {
            let spec = snapshot.pools.get_mut(&pool.name).and_then(|own| own.spec.as_mut().ok());
            spec.into_iter().for_each(|spec| spec.limits.clear());
        });
        let plan = unlimited.filter(|plan| self.places(plan, pods))?;
        let mut needed = model::Resources::default();
        pool.nodes.iter().for_each(|&at| needed.add(&context.nodes[at].capacity, 1));
        needed.add(&pool.capacity, i64::from(pool.size.saturating_sub(pool.nodes.len() as u32)));
        plan.launches
            .iter()
            .filter(|launch| launch.pool == pool.name)
            .for_each(|launch| needed.add(&launch.capacity, launch.nodes.into()));
        let short = spec.limits.iter().filter(|(name, most)| needed.get(name) > *most);
        let limits =
            serde_json::Map::from_iter(short.map(|(name, _)| (name.to_string(), json!(needed.quantity(name)))));
        let id = context.pool_id(pool);
        let raise = patch_spec(Remedy::RaisePool, &id, json!({"limits": limits}));
        (!limits.is_empty())
            .then(|| Fix { is_checked: true, ..Fix::new("Raise the pool's limits, if you can afford it", [raise]) })
    }

    fn backed_off(&self, subject: &ObjectRef, verdict: &FitResult) -> Option<Finding> {
        let pools = verdict.suitable().map(|at| &self.context.summary.node_groups[at]);
        let failing = pools.filter(|pool| pool.retry_at.is_some()).min_by_key(|pool| pool.retry_at)?;
        let finding = self.failed_launch(failing)?;
        let symptom = format!("they would fit on a new node of pool {}", failing.name);
        Some(finding.behind(subject, symptom))
    }

    fn raise_pools(&self, subject: &ObjectRef, pods: &[&Pod], verdict: &FitResult) -> Option<Finding> {
        let context = self.context;
        // Include pools that only this plan fills, and pools whose new node fails the spread for now: the spread may
        // need their zone later.
        let could_help = |&at: &usize| {
            let (pool, spec) = (&context.summary.node_groups[at], context.spec(&context.summary.node_groups[at]));
            matches!(verdict.pools[at].0, None | Some(FilterFailure::Spread(_)))
                && !spec.is_inferred()
                && pool
                    .refusal
                    .as_ref()
                    .is_none_or(|refusal| matches!(refusal.code, Code::PoolAtMaximum | Code::PoolNotAutoscaled))
        };
        let mut candidates = Vec::from_iter((0..verdict.pools.len()).filter(could_help));
        let is_fixed = |at: &usize| context.spec(&context.summary.node_groups[*at]).sizing == Sizing::Fixed;
        if !candidates.iter().all(is_fixed) && pods[0].shape.spreads.is_empty() {
            candidates.retain(|at| !is_fixed(at));
        }
        let first = &context.summary.node_groups[*candidates.iter().find(|&&at| verdict.pools[at].0.is_none())?];
        let raise = |snapshot: &mut Snapshot| {
            for pool in candidates.iter().map(|&at| &context.summary.node_groups[at]) {
                let spec = snapshot.pools.get_mut(&pool.name).and_then(|pool| pool.spec.as_mut().ok());
                spec.into_iter().for_each(|spec| {
                    (spec.sizing, spec.size_schedule) =
                        (Sizing::Autoscaled { min: pool.bounds.0, max: ANY_SIZE }, Vec::new())
                });
            }
        };
        let mut raised = self.raised.borrow_mut();
        let plan = raised.entry(candidates.clone()).or_insert_with(|| context.trial(raise)).as_ref();
        let mut sizes = Vec::from_iter(plan.iter().flat_map(|plan| &plan.launches).filter_map(|launch| {
            let pool =
                candidates.iter().map(|&at| &context.summary.node_groups[at]).find(|pool| pool.name == launch.pool)?;
            Some((pool, launch.from + launch.nodes)).filter(|(_, size)| *size > pool.bounds.1)
        }));
        // A flexible pool has several launches, and the last one ends at its new size.
        sizes.sort_by_key(|(pool, size)| (&pool.name, std::cmp::Reverse(*size)));
        sizes.dedup_by_key(|(pool, _)| &pool.name);
        match plan {
            Some(plan) if sizes.is_empty() || !self.places(plan, pods) => return None,
            Some(_) => {}
            None => sizes.push((first, first.bounds.1 + 1)),
        }
        let field = |pool| if context.spec(pool).sizing == Sizing::Fixed { "size" } else { "maxSize" };
        let full = sizes.iter().map(|(pool, _)| match field(pool) {
            "size" => format!(
                "pool {} is fixed at {}, because its autoscaling is off",
                pool.name,
                counted(pool.bounds.1 as usize, "node")
            ),
            _ => format!("pool {} is at its maxSize of {}", pool.name, pool.bounds.1),
        });
        let added: Option<model::Money> =
            sizes.iter().map(|(pool, size)| Some(pool.price? * (size - pool.bounds.1).into())).sum();
        let by_plan = || Some(plan?.cost.after + context.plan().cost.after * -1);
        let added = if sizes.iter().any(|(pool, _)| pool.is_flexible) { by_plan() } else { added };
        let cost = added.map_or(String::new(), |added| {
            format!(", which costs {:.2} {} more per hour", added.as_f64(), context.summary.settings.currency)
        });
        let scheduled = if sizes.iter().any(|(pool, _)| !context.spec(pool).size_schedule.is_empty()) {
            ", and its sizeSchedule"
        } else {
            ""
        };
        // A fixed size computed from only some of a pool's nodes could shrink the pool.
        let is_safe = sizes.iter().all(|(pool, size)| {
            let is_grouped =
                context.spec(pool).machine_spec.placement_group.as_ref().is_some_and(|group| !group.is_empty());
            (field(pool) == "maxSize" || context.sees_everything())
                && context.spec(pool).size_schedule.is_empty()
                && (!is_grouped || *size <= MachineSpec::PLACEMENT_GROUP_SIZE)
        });
        let commands = sizes.iter().filter(|_| is_safe).map(|(pool, size)| {
            patch_spec(Remedy::RaisePool, &named(Kind::NodePool, &pool.name), json!({field(pool): size}))
        });
        let fix = Fix {
            is_checked: plan.is_some(),
            ..Fix::new(format!("Raise {}{scheduled}{cost}", field(sizes[0].0)), commands)
        };
        let code = if field(sizes[0].0) == "size" { Code::PoolNotAutoscaled } else { Code::PoolAtMaximum };
        Some(Finding::stuck(code, subject, Vec::from_iter(full).join(", and "), fix))
    }

    /// For pods that the planner places on a node that is upcoming, or is about to be ordered.
    pub(super) fn of_growth(&self, subject: &ObjectRef, verdict: &FitResult) -> Finding {
        let context = self.context;
        let pools = verdict.suitable().map(|at| &context.summary.node_groups[at]);
        let is_ordered =
            |pool: &&planner::PoolSummary| context.plan().launches.iter().any(|launch| launch.pool == pool.name);
        let coming = pools
            .clone()
            .find_map(|pool| self.paced(pool))
            .or_else(|| pools.clone().find_map(|pool| self.open_launch(pool)))
            .or_else(|| pools.clone().filter(is_ordered).find_map(|pool| self.not_acted_on(pool)));
        let soon = || {
            Finding::waiting(
                Code::Arriving,
                subject,
                "a node is about to be ordered or to become usable",
                self.launch_time(None),
            )
        };
        coming.map_or_else(soon, |finding| finding.behind(subject, "they fit on no existing node yet"))
    }
}
