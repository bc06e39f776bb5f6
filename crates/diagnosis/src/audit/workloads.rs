//! Mistakes in a single workload's spec.

use model::{Code, Container, Effect, Kind, Quantity, SafeToEvict, Symbol, Taint, some_of, well_known};
use serde_json::{Map, json};

use crate::{
    Finding, Fix, Remedy, Severity,
    context::Context,
    finding::{error_if, warning_if},
    workload_info::WorkloadInfo,
};

/// More than nearly any machine has.
const MOST_CORES: i64 = 100;

pub(super) fn check(context: &Context<'_>) -> Vec<Finding> {
    let checks = [no_requests, suspicious_quantity, pins_its_node, misplaced_annotations, tolerates_everything];
    context.workloads.values().flat_map(|info| checks.iter().filter_map(|check| check(context, info))).collect()
}

/// Builds a finding. For a group of pods without a known controller, the other pods are listed as affected.
fn about(info: &WorkloadInfo<'_>, code: Code, severity: Severity, message: String, fix: Fix) -> Option<Finding> {
    let others = info.pods.iter().filter(|_| info.id.kind == Kind::Pod).map(|pod| pod.reference());
    Some(Finding::new(code, severity, &info.id, message, fix).affecting(others))
}

fn no_requests<'a>(context: &Context<'a>, info: &WorkloadInfo<'a>) -> Option<Finding> {
    let template = context.as_run(info);
    let lacks = |container: &Container| {
        let names = ["cpu", "memory"]
            .into_iter()
            .filter(|name| [container, &template.whole].iter().all(|own| !own.requests.contains_key(&(*name).into())));
        Some(Vec::from_iter(names).join(" or "))
            .filter(|names| !names.is_empty())
            .map(|names| format!("container {} requests no {names}", container.name))
    };
    let lacking = Vec::from_iter(template.containers.iter().filter_map(lacks));
    let message = format!("{}, so scale-up and scale-down do not account for that usage", some_of(&lacking, 3));
    let fix = Fix::advice("Set requests that match the real usage, which `poolwright rightsize` measures");
    about(info, Code::NoRequests, warning_if(!info.is_per_node() && !template.runs_to_completion), message, fix)
        .filter(|_| !lacking.is_empty())
}

/// `Some` if the amount looks like a unit mistake, holding the intended amount if that can be guessed.
fn correction(resource: &Symbol, amount: Quantity) -> Option<Option<Quantity>> {
    match resource.as_str() {
        "memory" | "ephemeral-storage" if amount.millis() > 0 && amount.units() < 1 << 20 => {
            Some(match amount.millis() {
                millis if millis % 1000 != 0 => Some(Quantity::from_units(millis << 20)),
                millis if (32_000..=65_536_000).contains(&millis) => Some(Quantity::from_units((millis / 1000) << 20)),
                _ => None,
            })
        }
        "cpu" if amount.units() >= MOST_CORES => {
            Some((amount.units() < 100_000).then(|| Quantity::from_millis(amount.units())))
        }
        _ => None,
    }
}

fn suspicious_quantity<'a>(context: &Context<'a>, info: &WorkloadInfo<'a>) -> Option<Finding> {
    let is_offered =
        |amount: Quantity| context.summary.node_groups.iter().any(|pool| pool.capacity.cpu >= amount.millis());
    let (mut slips, mut corrections) = (Vec::new(), Vec::new());
    for container in info.template.containers.iter().chain(&info.template.initializers).chain([&info.template.whole]) {
        for (field, list) in [("requests", &container.requests), ("limits", &container.limits)] {
            for (resource, &amount) in
                list.iter().filter(|(resource, amount)| *resource != "cpu" || !is_offered(**amount))
            {
                let Some(meant) = correction(resource, amount) else { continue };
                let what = if resource == "cpu" {
                    format!("{} whole cores", amount.units())
                } else {
                    format!("{} bytes", amount.as_f64())
                };
                slips.push((
                    field,
                    format!(
                        "{field}.{resource} of {} is {amount}, which is {what}",
                        if container.name.is_empty() { "the pod" } else { &container.name }
                    ),
                ));
                // Do not lower the CPU of pods that already run, because they may really use that many cores.
                let is_used = resource == "cpu" && info.running().any(|pod| pod.node.is_some());
                corrections
                    .push(meant.filter(|_| !is_used).map(|meant| (&container.name, field, resource.as_str(), meant)));
            }
        }
    }
    let command = corrections
        .into_iter()
        .collect::<Option<Vec<_>>>()
        .and_then(|all| info.set_resources(Remedy::CorrectUnits, &all));
    let (is_fatal, slips) = (
        slips.iter().any(|(field, text)| *field == "limits" && text.ends_with("bytes")),
        Vec::from_iter(slips.into_iter().map(|(_, text)| text)),
    );
    let fix = Fix::new("Write the unit: Mi or Gi for memory, and m for thousandths of a core", command);
    about(info, Code::SuspiciousQuantity, error_if(is_fatal), some_of(&slips, 2), fix).filter(|_| !slips.is_empty())
}

fn pins_its_node<'a>(context: &Context<'a>, info: &WorkloadInfo<'a>) -> Option<Finding> {
    let (pod, settings, ends) = (info.pod(), &context.summary.settings, info.template.runs_to_completion);
    // A safe-to-evict annotation, true or false, means that the owner has already decided.
    if info.is_per_node()
        || pod.safe_to_evict.is_some()
        || pod.shape.priority < settings.expendable_pods_priority_cutoff
    {
        return None;
    }
    // A pod that is being replaced is released from its ReplicaSet only temporarily, so it is not a bare pod.
    if info.is_bare() && pod.released.is_none() {
        let message = format!(
            "the pod has no controller to recreate it, so it blocks scale-down and rolls of its node{}",
            if ends { " until it ends" } else { "" }
        );
        about(
            info,
            Code::BarePod,
            warning_if(!ends),
            message,
            Fix::advice(format!("Run it from a {}", if ends { "Job" } else { "Deployment" })),
        )
    } else if ends || info.replicas() == 0 {
        None
    } else {
        let volume = pod.options.local_volume.as_ref().filter(|_| settings.skip_nodes_with_local_storage)?;
        let message =
            format!("its volume {volume} is on the node's disk, so the nodes that run its pods are not scaled down");
        about(info, Code::LocalStorage, Severity::Info, message, Fix::giving_up(volume))
    }
}

fn misplaced_annotations<'a>(context: &Context<'a>, info: &WorkloadInfo<'a>) -> Option<Finding> {
    let misplaced = &context.facts(&info.id).misplaced;
    let (key, _) = misplaced.first()?;
    let annotations = Map::from_iter(misplaced.iter().map(|(key, value)| (key.clone(), json!(value))));
    let fix = Fix::new(
        "Move the annotation to the pod template",
        info.annotate_template(Remedy::MoveAnnotations, annotations.into()),
    );
    about(
        info,
        Code::AnnotationNotOnTemplate,
        Severity::Warning,
        format!("the annotation {key} is on the {}, where it has no effect: it is read only from pods", info.id.kind),
        fix,
    )
}

fn tolerates_everything<'a>(_: &Context<'a>, info: &WorkloadInfo<'a>) -> Option<Finding> {
    let (pod, cordon) = (info.pod(), Taint::new(well_known::UNSCHEDULABLE_TAINT, "", Effect::NoSchedule));
    let is_blanket =
        pod.shape.filter.tolerations.iter().any(|toleration| toleration.key.is_none() && toleration.tolerates(&cordon));
    let returns =
        is_blanket && info.serves() && !pod.repels_its_replacement() && pod.safe_to_evict != Some(SafeToEvict::No);
    let message = "its pods tolerate every taint, so they ignore cordons and readiness gates, and can be scheduled \
        back onto a node that is being drained"
        .into();
    about(
        info,
        Code::ToleratesEverything,
        Severity::Warning,
        message,
        Fix::advice("Give each toleration a key, so that the pods tolerate only the taints that they need to"),
    )
    .filter(|_| returns)
}
