//! ReplicaSet sizes and PDB statuses after each move of a rollout. The test plays the kubelet, so no timing matters.

use std::time::{Duration, Instant};

use model::Time;
use sandbox::Options;
use serde_json::{Value, json};

use self::Move::*;
use crate::live::cluster::*;

#[derive(Clone, Copy, Debug)]
enum Move {
    /// Every existing pod turns Ready, unless its image is broken.
    Wave,
    Roll(&'static str),
    Scale(u32),
    Pause(bool),
    Undo(&'static str, Option<u32>),
}

struct Case {
    name: String,
    replicas: u32,
    strategy: Value,
    moves: &'static [Move],
}

impl Case {
    fn objects(&self) -> Vec<Value> {
        let mut own = deployment(&self.name, self.replicas, json!({"cpu": "100m"}));
        own["spec"]["strategy"] = self.strategy.clone();
        let limits = [
            ("minAvailable", json!("55%")),
            ("maxUnavailable", json!("30%")),
            ("minAvailable", json!(3)),
            ("maxUnavailable", json!(1)),
        ];
        let budgets = limits.into_iter().enumerate().map(|(at, (field, limit))| {
            let mut budget = min_available(&format!("{}-{at}", self.name), 0);
            budget["spec"] = json!({field: limit, "selector": own["spec"]["selector"]});
            budget
        });
        budgets.chain([own.clone()]).collect()
    }

    /// Each revision's replicas and available replicas, and each PDB's status.
    fn simulated(&self, moves: &[Move]) -> Value {
        let (workload, mut now, mut events) = (format!("deployment/{}", self.name), 1, Vec::new());
        for step in moves {
            let mut event = match step {
                Wave => {
                    now += 100;
                    continue;
                }
                Roll(image) => {
                    json!({"rollout": {"workload": workload, "image": image, "fault": (*image == "broken").then_some("ImagePull")}})
                }
                Scale(replicas) => json!({"scale": {"workload": workload, "replicas": replicas}}),
                Pause(paused) => json!({if *paused { "pause" } else { "resume" }: workload}),
                Undo(_, revision) => json!({"undo": {"workload": workload, "toRevision": revision}}),
            };
            event["at"] = json!(format!("{now}s"));
            events.push(event);
        }
        let scenario = json!({"duration": format!("{}s", now + 5), "workloads": [{"startTime": "100s", "stopTime": "0"}], "events": events});
        let outcome = super::simulate(&[self.objects(), vec![fixed("p", 3, json!({}))]].concat(), scenario);
        let mut sets = Vec::from_iter(
            outcome["workloads"][0]["revisions"]
                .as_array()
                .unwrap()
                .iter()
                .map(|set| ["revision", "replicas", "available"].map(|field| set[field].as_u64().unwrap())),
        );
        sets.sort();
        json!([sets, Value::from_iter(outcome["final"]["budgets"].as_array().unwrap().iter().map(status))])
    }

    /// `None` while a controller has yet to catch up.
    async fn real(&self, cluster: &Cluster) -> Option<Value> {
        let (name, count) = (&self.name, |value: &Value| value.as_u64().unwrap_or(0));
        let pods = cluster.list(&format!("pods?labelSelector=app%3D{name}")).await;
        let sets = cluster.list(&format!("replicasets?labelSelector=app%3D{name}")).await;
        let own = cluster.get(&format!("deployments/{name}")).await;
        let is_current = |object: &Value| object["status"]["observedGeneration"] == object["metadata"]["generation"];
        let totals = [pods.len(), pods.iter().filter(|pod| is_serving(pod)).count()].map(|total| total as u64);
        let sum = |part: &str, field: &str| sets.iter().map(|set| count(&set[part][field])).sum::<u64>();
        let is_steady = sets.iter().chain([&own]).all(is_current)
            && [sum("spec", "replicas"), sum("status", "availableReplicas")] == totals
            && [count(&own["status"]["replicas"]), count(&own["status"]["availableReplicas"])] == totals;
        let revision = |set: &Value| {
            text(&set["metadata"]["annotations"]["deployment.kubernetes.io/revision"]).parse().unwrap_or(0)
        };
        let mut sizes =
            Vec::from_iter(sets.iter().map(|set| {
                [revision(set), count(&set["spec"]["replicas"]), count(&set["status"]["availableReplicas"])]
            }));
        sizes.sort();
        let budgets = cluster.list("poddisruptionbudgets").await;
        let budgets = budgets.iter().filter(|budget| budget["spec"]["selector"] == own["spec"]["selector"]);
        is_steady.then(|| json!([sizes, Value::from_iter(budgets.map(|budget| status(&budget["status"])))]))
    }

    async fn play(&self, cluster: &Cluster, step: Move) {
        let spec = match step {
            Wave => return self.wave(cluster).await,
            Roll(image) | Undo(image, _) => {
                json!({"template": {"spec": {"containers": [{"name": "main", "image": image, "resources": {"limits": {"cpu": "100m"}}}]}}})
            }
            Scale(replicas) => json!({"replicas": replicas}),
            Pause(paused) => json!({"paused": paused}),
        };
        // The controller orders ReplicaSets by the second of their creation, and within one second by their hash.
        let sets = cluster.list(&format!("replicasets?labelSelector=app%3D{}", self.name)).await;
        let newest = sets.iter().map(|set| text(&set["metadata"]["creationTimestamp"]).parse::<Time>().unwrap()).max();
        eventually("a new ReplicaSet would be the newest", async || Some(now().whole_seconds()) > newest).await;
        cluster.patch(&format!("deployments/{}", self.name), json!({"spec": spec})).await;
    }

    async fn wave(&self, cluster: &Cluster) {
        let mut pods = cluster.list(&format!("pods?labelSelector=app%3D{}", self.name)).await;
        let image = |pod: &Value| text(&pod["spec"]["containers"][0]["image"]);
        pods.retain(|pod| !is_serving(pod) && image(pod) != "broken");
        pods.sort_by_key(image);
        for pod in pods {
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now()}]});
            // The pod may have been deleted since it was listed.
            let _ = cluster
                .send("PATCH", &format!("pods/{}/status", text(&pod["metadata"]["name"])), json!({"status": status}))
                .await;
            eventually("the controllers have caught up", async || self.real(cluster).await.is_some()).await;
        }
    }

    async fn agree(&self, cluster: &Cluster, moves: &[Move]) {
        let (expected, deadline) = (Some(self.simulated(moves)), Instant::now() + Duration::from_mins(1));
        // Check twice, so that a transient state does not count.
        while [self.real(cluster).await, self.real(cluster).await] != [expected.clone(), expected.clone()] {
            assert!(
                Instant::now() < deadline,
                "{} after {moves:?}: real {}, simulated {}",
                self.strategy,
                json!(self.real(cluster).await),
                json!(expected)
            );
            // A pod's change triggers a sync of only one of the PDBs that cover it.
            for name in (0..4).map(|at| format!("poddisruptionbudgets/{}-{at}", self.name)) {
                let nudge = json!({"metadata": {"annotations": {"nudged": format!("{:?}", Instant::now())}}});
                cluster.patch(&name, nudge).await;
            }
        }
    }
}

fn status(budget: &Value) -> Value {
    json!(["expectedPods", "currentHealthy", "desiredHealthy", "disruptionsAllowed"].map(|field| &budget[field]))
}

#[tokio::test]
async fn replica_sets_and_budgets_are_as_the_real_controllers_make_them() {
    let rolling =
        |surge: Value, unavailable: Value| json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
    let cases: [(u32, Value, &[Move]); 9] = [
        (10, json!({}), &[Roll("b"), Wave, Wave, Wave]),
        (3, rolling(json!(1), json!(0)), &[Roll("broken"), Wave, Undo("app", None), Roll("b"), Wave, Wave, Wave]),
        (5, rolling(json!(0), json!("30%")), &[Roll("b"), Wave, Wave, Roll("c"), Wave, Wave]),
        (3, rolling(json!(0), json!("10%")), &[Roll("b"), Wave, Undo("app", Some(1)), Wave, Wave]),
        (4, rolling(json!("150%"), json!("50%")), &[Roll("b"), Wave]),
        (10, rolling(json!(3), json!(2)), &[Roll("broken"), Scale(15), Wave, Scale(6), Roll("c"), Wave, Wave]),
        (9, json!({}), &[Roll("b"), Pause(true), Scale(13), Wave, Scale(5), Pause(false), Wave, Scale(0)]),
        (6, rolling(json!("40%"), json!(1)), &[Roll("b"), Wave, Scale(11), Wave, Wave]),
        (3, json!({"type": "Recreate"}), &[Pause(true), Roll("b"), Scale(4), Pause(false), Wave]),
    ];
    let cluster = Cluster::start_with(&Options { without_scheduler: true, ..Options::default() }).await;
    for (at, (replicas, strategy, moves)) in cases.into_iter().enumerate() {
        let case = Case { name: format!("case{at}"), replicas, strategy, moves };
        cluster.apply(case.objects()).await;
        eventually("its pods are made", async || {
            case.real(&cluster).await.is_some_and(|seen| seen[0][0][1] == replicas)
        })
        .await;
        case.wave(&cluster).await;
        case.agree(&cluster, &[]).await;
        for (done, step) in case.moves.iter().enumerate() {
            case.play(&cluster, *step).await;
            case.agree(&cluster, &case.moves[..=done]).await;
        }
    }
}
