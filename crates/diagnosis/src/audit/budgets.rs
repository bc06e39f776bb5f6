//! PodDisruptionBudgets that can never allow an eviction, overlap, or are missing.

use model::{Code, IntOrPercent, Key, Kind, ObjectRef, PodRole, counted, some_of};
use serde_json::json;

use crate::{
    Finding, Fix, Severity,
    apps::App,
    case::Case,
    finding::warning_if,
    fix::{command, patch_spec},
};

fn budget_id(key: &Key) -> ObjectRef {
    ObjectRef { kind: Kind::PodDisruptionBudget, key: key.clone() }
}

pub(super) fn check(case: &Case<'_>) -> Vec<Finding> {
    let of_budgets = case.snapshot.budgets.keys().filter_map(|key| {
        let at_minimum = || {
            blocks_all(case, key, App::least)
                .map(|finding| finding.showing(["that is at the minReplicas of its HPA".into()]))
        };
        blocks_all(case, key, |app| app.replicas().max(app.least()))
            .or_else(at_minimum)
            .or_else(|| selects_nothing(case, key))
    });
    of_budgets.chain(case.apps.values().filter_map(|app| overlap(case, app).or_else(|| missing(case, app)))).collect()
}

/// Whether it refuses even with every pod Ready, when each workload has so many replicas.
pub(crate) fn blocks_all<'a>(case: &Case<'a>, key: &Key, replicas: fn(&App<'a>) -> u32) -> Option<Finding> {
    let (budget, apps) = (&case.snapshot.budgets[key], case.selected_by(key));
    let counted_pods = apps.iter().map(|app| replicas(app)).fold(0, u32::saturating_add);
    // The input may lack some of the workloads that the controller has counted.
    let uncounted = budget
        .expected_pods
        .unwrap_or(0)
        .saturating_sub(apps.iter().map(|app| app.replicas()).fold(0, u32::saturating_add));
    let pods = Some(counted_pods.saturating_add(uncounted))
        .filter(|pods| *pods > 0 && !(uncounted == 0 && apps.iter().all(|app| app.is_per_node())))?;
    let of = counted(pods as usize, "pod");
    let needs_scale = !matches!(budget.min_available, Some(IntOrPercent::Count(_)));
    let unscalable = apps.iter().find(|app| matches!(app.id.kind, Kind::Job | Kind::CronJob | Kind::DaemonSet));
    let failure =
        case.facts(&budget_id(key)).condition("DisruptionAllowed=False").filter(|said| said.reason == "SyncFailed");
    let why = match (budget.min_available, budget.max_unavailable) {
        _ if needs_scale && apps.iter().all(|app| app.is_bare()) && !apps.is_empty() => {
            "only a whole-number minAvailable works for pods without a controller".into()
        }
        _ if needs_scale && let Some(app) = unscalable => {
            format!("only a whole-number minAvailable works for the pods of a {}", app.id.kind)
        }
        _ if needs_scale && let Some(failure) = failure => {
            format!("its controller cannot count its pods ({})", failure.message)
        }
        (Some(IntOrPercent::Count(least)), _) if least >= pods => format!("minAvailable is {least}, of {of}"),
        (Some(least @ IntOrPercent::Percent(percent)), _) if least.of(pods) >= pods => {
            format!("minAvailable of {percent}% rounds up to all of {of}")
        }
        (_, Some(most)) if most.of(pods) == 0 => "maxUnavailable is 0".into(),
        (None, None) => "it gives neither minAvailable nor maxUnavailable".into(),
        _ => return None,
    };
    let spec = if unscalable.is_some() || failure.is_some() || apps.iter().any(|app| app.is_bare()) {
        json!({"minAvailable": pods - 1, "maxUnavailable": null})
    } else {
        json!({"minAvailable": null, "maxUnavailable": 1})
    };
    let advice = if pods == 1 {
        "Run a second replica, or accept that it is down while it moves"
    } else {
        "Allow one at a time, or run more replicas"
    };
    let message = format!("{why}, so it never allows an eviction, and no node of its pods can be drained");
    Some(Finding::new(
        Code::PdbBlocksAll,
        Severity::Error,
        &budget_id(key),
        message,
        Fix::new(advice, [patch_spec(&budget_id(key), spec)]),
    ))
}

fn selects_nothing(case: &Case<'_>, key: &Key) -> Option<Finding> {
    let (sight, budget) = (&case.survey.sight, &case.snapshot.budgets[key]);
    let is_hidden = sight.denied.contains_key(&Kind::Pod) && !sight.covers(Kind::Pod, &key.namespace);
    if is_hidden || budget.expected_pods.is_some_and(|pods| pods > 0) || !case.selected_by(key).is_empty() {
        return None;
    }
    let is_sure = sight.is_listing || case.apps.keys().any(|id| id.key.namespace == key.namespace);
    let message = if budget.selector.is_none() {
        "it has no selector, so it protects nothing"
    } else {
        "its selector matches no pod or template that was read, so it protects nothing"
    };
    Some(Finding::new(
        Code::PdbSelectsNothing,
        warning_if(is_sure),
        &budget_id(key),
        message,
        Fix::advice("Make its selector and namespace match the pods', or delete it"),
    ))
}

fn overlap<'a>(case: &Case<'a>, app: &App<'a>) -> Option<Finding> {
    if app.is_per_node() || case.budgets_of(app).len() < 2 {
        return None;
    }
    let keys = app
        .running()
        .chain([app.pod()])
        .map(|pod| case.snapshot.budgets.covering(&pod.shape))
        .find(|keys| keys.len() > 1)?;
    let message = format!(
        "its pods are under the budgets {}, and the API server evicts no pod that is under two",
        some_of(&Vec::from_iter(keys.iter().map(|key| &key.name)), 3)
    );
    let finding = Finding::new(
        Code::PdbOverlap,
        Severity::Error,
        &app.id,
        message,
        Fix::advice("Delete one, or narrow its selector"),
    );
    Some(finding.affecting(keys.into_iter().map(budget_id)))
}

fn missing<'a>(case: &Case<'a>, app: &App<'a>) -> Option<Finding> {
    let (sight, pod, Key { namespace, name }) = (&case.survey.sight, app.pod(), &app.id.key);
    let is_hidden =
        sight.denied.contains_key(&Kind::PodDisruptionBudget) && !sight.covers(Kind::PodDisruptionBudget, namespace);
    if is_hidden
        || !app.serves()
        || app.replicas() == 0
        || app.is_bare()
        || pod.role != PodRole::Ordinary
        || !case.budgets_of(app).is_empty()
    {
        return None;
    }
    let is_own = |key: &str| {
        ![
            "pod-template-hash",
            "controller-revision-hash",
            "statefulset.kubernetes.io/pod-name",
            "apps.kubernetes.io/pod-index",
        ]
        .contains(&key)
    };
    let labels = Vec::from_iter(
        pod.shape
            .labels
            .iter()
            .filter(|(key, _)| is_own(key) && !key.contains("version") && !key.contains("chart"))
            .map(|(key, value)| format!("{key}={value}")),
    );
    let create = command(&[
        "kubectl",
        "create",
        "pdb",
        "-n",
        namespace,
        &format!("--selector={}", labels.join(",")),
        "--max-unavailable=1",
        "--",
        name,
    ]);
    let (fix, none) = (
        Fix::new("Add one", (!labels.is_empty()).then_some(create)),
        if sight.is_listing { "no PodDisruptionBudget" } else { "no PodDisruptionBudget in the input" },
    );
    if namespace == "kube-system" && pod.safe_to_evict.is_none() && case.outlook.settings.skip_nodes_with_system_pods {
        let message =
            format!("{none} covers it, so each of these system pods keeps its node from scale-down in its first hour");
        return Some(Finding::new(Code::SystemPodWithoutPdb, Severity::Info, &app.id, message, fix));
    }
    let replicas = app.replicas().max(app.least());
    (replicas > 1).then(|| {
        Finding::new(
            Code::NoPdb,
            Severity::Info,
            &app.id,
            format!("{none} covers it, so other tools' drains may evict all {replicas} replicas at once"),
            fix,
        )
    })
}
