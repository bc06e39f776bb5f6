//! Rolls on the sandbox.

use std::time::Duration;

use model::Time;
use serde_json::{Value, json};

use super::cluster::*;

async fn change(cluster: &Cluster, spec: Value) {
    cluster.patch("nodepools/p", json!({"spec": spec})).await;
}

async fn versions(cluster: &Cluster) -> Vec<String> {
    cluster.list("nodes").await.iter().map(|node| text(&node["status"]["nodeInfo"]["kubeletVersion"])).collect()
}

#[tokio::test]
async fn a_kill_in_each_phase_of_a_roll_buys_one_machine_for_each_node() {
    let mut cluster = Cluster::serving_on(3, json!({"providerOptions": {"bootTime": "1s", "answerTime": "1s"}})).await;
    cluster.protect("web", 2).await;
    // A new machine takes longer to boot than an old Node takes to disappear, so that each phase can be observed.
    change(&cluster, json!({"version": version(14), "providerOptions": {"bootTime": "15s"}})).await;
    let machines = |cluster: &Cluster| cluster.sandbox.statistics().machines["p"];
    // The canary is bought before the old node is drained.
    cluster.crash_in("Replace", "Surging", async |cluster| cluster.machines_created() == 4).await;
    cluster.crash_in("Replace", "Draining", Cluster::is_evicting).await;
    cluster.crash_in("Replace", "Deleting", async |cluster| machines(cluster) == 3).await;
    // The next replacement is bought after the drain.
    cluster.crash_in("Replace", "Draining", Cluster::is_evicting).await;
    cluster.crash_in("Replace", "Deleting", async |cluster| machines(cluster) == 2).await;
    cluster.crash_in("Replace", "Restoring", async |cluster| cluster.machines_created() == 5).await;

    cluster.usable("p", 3).await;
    cluster.serving(3).await;
    let statistics = cluster.sandbox.statistics();
    assert_eq!((cluster.machines_created(), statistics.most_machines_at_once, statistics.pods_killed.len()), (6, 4, 0));
    assert_eq!(versions(&cluster).await, [kubelet_version(14).as_str(); 3]);
    assert!(cluster.our_taints().await.is_empty());
}

#[tokio::test]
async fn a_bad_image_halts_the_roll_and_it_can_be_resumed_paused_and_reverted() {
    let cluster = Cluster::serving_on(2, json!({"version": version(13)})).await;
    cluster.apply([settings(json!({"maxNodeProvisionTime": "5s", "scaleUpBackoff": "1s"}))]).await;
    change(&cluster, json!({"version": version(14), "providerOptions": {"fault": "NeverReady"}})).await;
    assert!(cluster.condition("p", "Rolling", "RollHalted").await.contains("never-usable"));
    cluster.settled_at(2).await;
    assert_eq!(cluster.nodes_where(|_| true).await, ["p-1", "p-2"]);

    assert!(cluster.succeeds("pool resume p").await.contains("from a canary"));
    eventually("it tries another", async || cluster.machines_created() == 4).await;
    cluster.succeeds("pool pause p").await;
    cluster.condition("p", "Rolling", "RollPaused").await;

    assert!(cluster.succeeds("pool revert p").await.contains(&format!("version is {:?} again", version(13))));
    assert!(cluster.succeeds("pool revert p").await.contains("reverted already"));
    cluster.usable("p", 2).await;
    assert_eq!(cluster.nodes_where(|_| true).await, ["p-1", "p-2"]);
}

#[tokio::test]
async fn a_blocked_roll_names_its_blocker_and_under_force_passes_it_at_the_deadline() {
    let cluster = Cluster::serving_on(1, json!({"maxTerminationGracePeriod": "3s"})).await;
    cluster.protect("web", 1).await;
    cluster.annotate("deployments/web", model::well_known::SURGE_ANNOTATION, Some("false")).await;
    change(&cluster, json!({"rootVolume": {"size": "50G"}})).await;
    assert!(cluster.condition("p", "RollBlocked", "PdbBlocks").await.contains("default/web"));
    cluster
        .metric(r#"poolwright_roll_blocked{pool="p",code="pdb-blocks",blocker="PodDisruptionBudget/default/web"} 1.0"#)
        .await;
    assert_eq!(cluster.machines_created(), 1);

    change(&cluster, json!({"upgradePolicy": {"onBlocked": "Force"}})).await;
    cluster.event("ForcedDeletion").await;
    let sent = async |reason: &str| {
        let events = cluster.list(&format!("events?fieldSelector=reason={reason}")).await;
        text(&events[0]["firstTimestamp"]).parse::<Time>().unwrap()
    };
    assert!(sent("DeadlineSet").await < sent("ForcedDeletion").await);
    cluster.usable("p", 1).await;
    assert_eq!(cluster.serving(1).await[0]["spec"]["nodeName"], "p-2");
}

#[tokio::test]
async fn an_old_node_waits_for_the_window_the_freeze_and_the_emergency_stop() {
    let cluster = Cluster::serving_on(1, json!({})).await;
    let later = (now() + Duration::from_hours(3)).to_string();
    let window = json!({"start": later[11..16], "duration": "1h", "timeZone": "UTC"});
    change(&cluster, json!({"maxNodeAge": "10s", "maintenanceWindows": [window]})).await;
    cluster.condition("p", "Rolling", "WindowClosed").await;
    change(&cluster, json!({"maintenanceWindows": null, "freezes": [{"until": later, "reason": "the sale"}]})).await;
    assert!(cluster.condition("p", "Rolling", "Frozen").await.contains("the sale"));

    cluster.succeeds("pause --reason incident").await;
    // A GitOps sync of the Autoscaler leaves the Pause in place.
    cluster.apply([settings(json!({"paused": false}))]).await;
    assert!(cluster.condition("p", "Rolling", "Paused").await.contains("incident"));
    change(&cluster, json!({"freezes": null})).await;
    assert_eq!(cluster.machines_created(), 1);
    cluster.succeeds("resume").await;
    assert_eq!(cluster.operation("Replace", "Succeeded").await["spec"]["cause"], "expired");
}

#[tokio::test]
async fn pool_replace_warns_of_pods_that_name_the_old_pool_and_then_moves_everything() {
    let cluster = Cluster::serving_on(2, json!({})).await;
    let mut tied = deployment("tied", 1, json!({"cpu": "100m"}));
    tied["spec"]["template"]["spec"]["nodeSelector"] = json!({"poolwright.dev/pool": "p"});
    cluster.apply([pool("new", json!({"nodeType": "POP2-8C-32G"})), tied]).await;
    cluster.serving(3).await;
    let refused = cluster.command("pool replace p new").await;
    assert!(refused.status == 1 && refused.stderr.contains("they select poolwright.dev/pool=p"), "{}", refused.stderr);

    cluster.scale("tied", 0).await;
    cluster.serving(2).await;
    assert!(cluster.succeeds("pool replace p new").await.contains("Pool p is empty"));
    assert!(cluster.serving(2).await.iter().all(|pod| pod["spec"]["nodeName"] == "new-1"));
    assert_eq!((cluster.machines_created(), cluster.sandbox.statistics().pods_killed.len()), (3, 0));
}
