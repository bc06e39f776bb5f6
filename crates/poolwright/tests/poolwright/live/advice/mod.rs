//! Pastes every kind of command that a finding can print into a shell with the real kubectl. The finding must
//! disappear, no new finding may appear, and only the intended fields may change.

mod stage;
mod troubles;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use diagnosis::{Command, Finding, Policy, Prospect, Remedy, Severity};
use model::{ClusterReport, Code, Kind, ObjectRef, Usage};
use objects::{Inventory, Notes};
use operator::{Connection, Target};
use serde_json::Value;

use self::{stage::Stage, troubles::Trouble};
use super::cluster::*;

/// The collections that users write, as opposed to the objects that controllers derive from them.
const WRITTEN: [&str; 10] = [
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/statefulsets",
    "/apis/apps/v1/daemonsets",
    "/apis/policy/v1/poddisruptionbudgets",
    "/apis/autoscaling/v2/horizontalpodautoscalers",
    "/api/v1/resourcequotas",
    "/api/v1/persistentvolumeclaims",
    "nodepools",
    "autoscalers",
    "nodereadinessrules",
];
/// Annotations in which controllers count revisions.
const COUNTERS: [&str; 2] = ["deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"];

fn flatten(path: String, value: &Value, leaves: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, own)| flatten(format!("{path}.{key}"), own, leaves)),
        Value::Array(items) => items.iter().zip(0..).for_each(|(own, at)| flatten(format!("{path}.{at}"), own, leaves)),
        _ => drop(leaves.insert(path, value.clone())),
    }
}

/// Every value in the objects that users write and in the bystander's pods, by its path.
async fn belongings(cluster: &Cluster) -> BTreeMap<String, Value> {
    let mut leaves = BTreeMap::new();
    for collection in WRITTEN.into_iter().chain(["/api/v1/namespaces/bystander/pods"]) {
        for object in cluster.list(collection).await {
            for part in ["/spec", "/metadata/uid", "/metadata/labels", "/metadata/annotations"] {
                let path = format!("{collection}/{}{}", text(&object["metadata"]["name"]), part.replace('/', "."));
                object.pointer(part).into_iter().for_each(|value| flatten(path.clone(), value, &mut leaves));
            }
        }
    }
    leaves
}

async fn cluster_report(connection: &Connection) -> ClusterReport {
    let (mut inventory, mut notes) = (Inventory::new("default").reporting(), Notes::default());
    connection.read_into(&mut inventory, &mut notes).await.unwrap();
    inventory.report(&mut notes).unwrap()
}

/// The findings of `audit` and `why`, and separately the findings of `why` about the trouble's node.
fn findings(cluster_report: &ClusterReport, trouble: &Trouble) -> [Vec<Finding>; 2] {
    let why = |subject: Option<&ObjectRef>| diagnosis::why(cluster_report, subject, now()).unwrap().findings;
    let node = trouble.node.map(|name| ObjectRef::cluster_scoped(Kind::Node, &name.into()));
    [
        [diagnosis::audit(cluster_report, now()).findings, why(None)].concat(),
        node.map_or(Vec::new(), |id| why(Some(&id))),
    ]
}

/// As if the main container of each pod of `web` had been seen to use 20m.
fn rightsizing(cluster_report: &ClusterReport) -> Vec<Command> {
    let mut usage = Usage::default();
    for key in cluster_report.description.snapshot.pods.keys().filter(|key| key.name.starts_with("web-")) {
        usage.add(key, &"main".into(), &"cpu".into(), now(), 0.02);
    }
    let policy = Policy { cpu_percentile: 95.0, memory_percentile: 100.0, margin: 15.0 };
    diagnosis::rightsize(cluster_report, &usage, None, policy, now())
        .patches
        .into_iter()
        .map(|(_, patch)| patch)
        .collect()
}

fn identity(finding: &Finding) -> (Code, ObjectRef) {
    (finding.code, finding.object.clone())
}

/// Like `eventually`, but a timeout reports what was still wrong.
async fn until<T>(remedy: Remedy, mut attempt: impl AsyncFnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + Duration::from_mins(2);
    loop {
        match attempt().await {
            Ok(outcome) => return outcome,
            Err(wrong) => assert!(Instant::now() < deadline, "{remedy:?}: {wrong}"),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn paste(cluster: &Cluster, command: &Command) {
    let setting = format!("export KUBE_EDITOR=true; poolwright() {{ '{}' \"$@\"; }}", env!("CARGO_BIN_EXE_poolwright"));
    // No kubelet serves logs here, so kubectl only checks the flags.
    let ending = if command.remedy == Remedy::Logs { " --help" } else { "" };
    cluster.shell(&format!("{setting}; {command}{ending}")).await;
}

async fn try_out(stage: &mut Stage, connection: &Connection, remedy: Remedy) {
    let trouble = troubles::cause(stage, remedy).await;
    let cluster = &stage.cluster;
    let (mended, commands, known) = until(remedy, async || {
        let cluster_report = cluster_report(connection).await;
        let all = findings(&cluster_report, &trouble).concat();
        let known = BTreeSet::from_iter(all.iter().map(identity));
        match all.iter().find(|finding| finding.fix.commands.iter().any(|command| command.remedy == remedy)) {
            Some(finding) => Ok((Some(identity(finding)), finding.fix.commands.clone(), known)),
            None if remedy == Remedy::Rightsize => Ok((None, rightsizing(&cluster_report), known)),
            None => Err(format!("no finding prints it: {all:#?}")),
        }
    })
    .await;
    assert!(commands.iter().any(|command| command.remedy == remedy), "{remedy:?}");
    let before = belongings(cluster).await;
    for command in &commands {
        paste(cluster, command).await;
    }
    if remedy.changes_something() {
        stage.settled().await;
        until(remedy, async || {
            let cluster_report = cluster_report(connection).await;
            let [general, of_node] = findings(&cluster_report, &trouble);
            let passes =
                |own: &Finding| own.severity == Severity::Info && matches!(own.prospect, Some(Prospect::Wait(_)));
            let stays = general.iter().chain(&of_node).filter(|own| Some(identity(own)) == mended);
            let new = general.iter().filter(|own| !passes(own) && !known.contains(&identity(own)));
            let wrong = Vec::from_iter(stays.chain(new));
            let is_done = wrong.is_empty() && (mended.is_some() || rightsizing(&cluster_report).is_empty());
            is_done.then_some(()).ok_or_else(|| format!("after {commands:?} there is {wrong:#?}"))
        })
        .await;
    }
    let after = belongings(cluster).await;
    let is_meant = |path: &str| trouble.changes.iter().chain(&COUNTERS).any(|ending| path.ends_with(ending));
    let lost = Vec::from_iter(before.iter().filter(|(path, value)| after.get(*path) != Some(value) && !is_meant(path)));
    assert!(lost.is_empty(), "{commands:?} lost {lost:#?}");
    stage.clear().await;
}

/// Each test tries a third of the commands, so that the tests can run in parallel.
async fn try_share(share: usize) {
    let mut stage = Stage::set().await;
    let target = Target { kubeconfig: Some(stage.cluster.sandbox.kubeconfig()), ..Target::default() };
    let connection = Connection::open(&target).await.unwrap();
    for remedy in Remedy::ALL.iter().skip(share).step_by(3) {
        eprintln!("trying {remedy:?}");
        try_out(&mut stage, &connection, *remedy).await;
    }
}

#[tokio::test]
async fn the_first_third_of_the_commands_mend_and_do_no_harm() {
    try_share(0).await;
}

#[tokio::test]
async fn the_second_third_of_the_commands_mend_and_do_no_harm() {
    try_share(1).await;
}

#[tokio::test]
async fn the_last_third_of_the_commands_mend_and_do_no_harm() {
    try_share(2).await;
}
