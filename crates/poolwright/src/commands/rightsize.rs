//! `poolwright rightsize`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use diagnosis::{Fleet, Policy, Recommendation, Rightsizing};
use model::{ClusterReport, Usage, counted, format_duration, some_of};
use objects::Notes;
use operator::Prometheus;
use serde_json::{Value, json};

use super::{plan::HOURS_A_MONTH, positive_duration};
use crate::{
    input::{self, Input, Origin},
    terminal::{self, Format, Page},
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// Read usage from this Prometheus, with PROMETHEUS_TOKEN if that is set [default: sample the metrics API]
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
    /// How far back to read Prometheus
    #[arg(long, value_name = "DURATION", default_value = "168h", value_parser = positive_duration, requires = "prometheus")]
    history: Duration,
    /// How long to sample the metrics API
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = model::parse_duration, conflicts_with = "prometheus")]
    duration: Duration,
    /// The time between samples
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = positive_duration, conflicts_with = "prometheus")]
    interval: Duration,
    /// The percentile of CPU usage that the request should cover
    #[arg(long, value_name = "PERCENT", default_value_t = Policy::USUAL.cpu_percentile, value_parser = percentage::<100>)]
    cpu_percentile: f64,
    /// The percentile of memory usage that the request should cover. Memory cannot be throttled
    #[arg(long, value_name = "PERCENT", default_value_t = Policy::USUAL.memory_percentile, value_parser = percentage::<100>)]
    memory_percentile: f64,
    /// The safety margin to add to those percentiles
    #[arg(long, value_name = "PERCENT", default_value_t = Policy::USUAL.margin, value_parser = percentage::<1000>)]
    margin: f64,
}

fn percentage<const MOST: u32>(text: &str) -> Result<f64, String> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=f64::from(MOST)).contains(number)).ok_or(format!("write a number from 0 to {MOST}"))
}

/// The usage of the pods of one namespace, or of all.
pub(super) async fn read_prometheus(
    url: &str,
    history: Duration,
    only: Option<&str>,
    snapshot: &model::Snapshot,
) -> Result<Usage> {
    ensure!(
        url.starts_with("http://") || url.starts_with("https://"),
        "--prometheus takes a URL, like http://localhost:9090"
    );
    let (prometheus, mut usage) =
        (Prometheus { url: url.into(), token: std::env::var("PROMETHEUS_TOKEN").ok() }, Usage::default());
    let namespaces = BTreeSet::from_iter(snapshot.pods.keys().map(|pod| &pod.namespace));
    for namespace in namespaces.into_iter().filter(|namespace| only.is_none_or(|only| *namespace == only)) {
        prometheus.read(namespace, history, super::now(), &mut usage).await?;
    }
    Ok(usage)
}

async fn measure(arguments: &Arguments, origin: &Origin, cluster_report: &ClusterReport) -> Result<Usage> {
    let (mut usage, only) = (Usage::default(), origin.namespace.as_deref());
    if let Some(url) = &arguments.prometheus {
        return read_prometheus(url, arguments.history, only, &cluster_report.description.snapshot).await;
    }
    let connection = operator::Connection::open(&origin.cluster.target()).await?;
    let namespaces: Vec<Option<&str>> = match (only, cluster_report.visibility.denied.get(&model::Kind::Pod)) {
        (None, Some(seen)) => seen.iter().map(|namespace| Some(namespace.as_str())).collect(),
        _ => vec![only],
    };
    terminal::note(&format!(
        "sampling the metrics API for {}; Ctrl-C ends that early",
        format_duration(arguments.duration)
    ));
    let end = tokio::time::Instant::now() + arguments.duration;
    loop {
        for namespace in &namespaces {
            connection.sample_usage(*namespace, &mut usage).await?;
        }
        let left = end.saturating_duration_since(tokio::time::Instant::now());
        if left.is_zero() || tokio::time::timeout(arguments.interval.min(left), super::interrupted()).await.is_ok() {
            return Ok(usage);
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (origin, output) = (&arguments.input.source()?.origin, arguments.input.source.output);
    ensure!(
        origin.is_live() || arguments.prometheus.is_some(),
        "files hold no usage; give --prometheus, or --live to sample the cluster"
    );
    let (cluster_report, _, mut notes) = origin.report()?;
    let usage = super::runtime()?.block_on(measure(arguments, origin, &cluster_report))?;
    let policy = Policy {
        cpu_percentile: arguments.cpu_percentile,
        memory_percentile: arguments.memory_percentile,
        margin: arguments.margin,
    };
    let outcome = diagnosis::rightsize(&cluster_report, &usage, origin.namespace.as_deref(), policy, super::now());
    if outcome.history < diagnosis::A_DAY && !outcome.recommendations.is_empty() {
        let advice = if arguments.prometheus.is_some() { "" } else { ". Use --prometheus for a longer history" };
        notes.warn(format!(
            "only {} of history was measured, which misses daily peaks, so no patch lowers a memory request{advice}",
            spelt(outcome.history)
        ));
    }
    if !cluster_report.visibility.denied.is_empty() {
        notes.warn(format!(
            "not all {} may be listed",
            some_of(&Vec::from_iter(cluster_report.visibility.denied.keys().map(|kind| kind.plural())), 5)
        ));
    }
    input::report(&notes);
    match output {
        Format::Json => terminal::print_json(&document(&outcome, &notes)),
        Format::Text => page(&outcome, policy).print(),
    }
}

fn spelt(history: Duration) -> String {
    model::roughly(history)
}

fn document(outcome: &Rightsizing, notes: &Notes) -> Value {
    let names = |ids: &[model::ObjectRef]| Value::from_iter(ids.iter().map(ToString::to_string));
    let recommendations = outcome.recommendations.iter().map(|own| {
        json!({
            "workload": own.workload.to_string(), "container": own.container, "resource": own.resource, "current": own.current, "observed": own.observed,
            "recommended": own.recommended, "samples": own.samples, "historySeconds": own.history.as_secs(), "hpaTarget": own.kept_for_target,
        })
    });
    let fleet = |fleet: Fleet| json!({"nodes": fleet.nodes, "hourlyCost": fleet.hourly_cost.map(model::Money::as_f64), "unplacedPods": fleet.unplaced_pods});
    json!({
        "recommendations": Value::from_iter(recommendations), "historySeconds": outcome.history.as_secs(),
        "patches": Value::from_iter(outcome.patches.iter().map(|(id, command)| json!({"workload": id.to_string(), "command": command.to_string()}))),
        "fleet": outcome.fleets.map(|[before, after]| json!({"before": fleet(before), "after": fleet(after), "currency": outcome.currency})),
        "unchanged": outcome.unchanged, "unmeasured": names(&outcome.unmeasured), "managedByVpa": names(&outcome.managed), "input": notes,
    })
}

fn row(own: &Recommendation) -> Vec<String> {
    let (current, note) = (
        own.current.map_or("none".into(), |current| current.to_string()),
        own.kept_for_target.map_or(String::new(), |target| format!(" (HPA at {target}%)")),
    );
    vec![
        own.container.to_string(),
        own.resource.to_string(),
        own.observed.to_string(),
        format!("{current} -> {}{note}", own.recommended),
        spelt(own.history),
    ]
}

fn page(outcome: &Rightsizing, policy: Policy) -> Page {
    let mut page = Page::default();
    for changes in outcome.recommendations.chunk_by(|a, b| a.workload == b.workload) {
        page.heading(&changes[0].workload.to_string());
        page.table(&Vec::from_iter(
            [["CONTAINER", "RESOURCE", "USED", "REQUEST", "HISTORY"].map(String::from).to_vec()]
                .into_iter()
                .chain(changes.iter().map(row)),
        ));
        outcome
            .patches
            .iter()
            .filter(|(id, _)| *id == changes[0].workload)
            .for_each(|(_, patch)| page.command(2, &patch.words));
    }
    page.heading(&format!(
        "Based on {} of history: percentile {} of CPU and percentile {} of memory, plus {}%. No change is needed for {}.",
        spelt(outcome.history),
        policy.cpu_percentile,
        policy.memory_percentile,
        policy.margin,
        counted(outcome.unchanged, "workload")
    ));
    for (label, ids) in [("No usage was found for: ", &outcome.unmeasured), ("Left to their VPA: ", &outcome.managed)]
        .into_iter()
        .filter(|(_, ids)| !ids.is_empty())
    {
        page.paragraph(0, &format!("{label}{}.", some_of(ids, 5)));
    }
    if let Some([before, after]) = outcome.fleets {
        let monthly = |fleet: Fleet| fleet.hourly_cost.map(|cost| (cost * HOURS_A_MONTH).as_f64());
        let cost = monthly(before).zip(monthly(after)).map_or(String::new(), |(before, after)| {
            format!(", {before:.2} -> {after:.2} {} a month", outcome.currency)
        });
        page.paragraph(
            0,
            &format!(
                "Repacked from scratch and ignoring the pools' limits, the pods need {} -> {}{cost}.",
                before.nodes,
                counted(after.nodes as usize, "node")
            ),
        );
        if after.unplaced_pods > before.unplaced_pods {
            page.paragraph(
                0,
                &format!("{} would fit no pool any more.", counted(after.unplaced_pods - before.unplaced_pods, "pod")),
            );
        }
    }
    page
}
