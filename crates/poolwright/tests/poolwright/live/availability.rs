//! Checks against the real controllers that a service stays up while its nodes change.

use serde_json::{Value, json};

use super::{cluster::*, specs::*};

#[tokio::test]
async fn a_no_execute_taint_waits_for_room_and_then_keeps_to_the_pdb() {
    let cluster = Cluster::serving_on(3, json!({})).await;
    cluster.protect("web", 2).await;
    let before = cluster.serving(3).await;
    cluster.patch("nodepools/p", json!({"spec": {"taints": [{"key": "out", "effect": "NoExecute"}]}})).await;
    cluster.condition("p", "NeedsAttention", "NoPlaceToMovePods").await;
    let uids = |pods: Vec<Value>| Vec::from_iter(pods.iter().map(|pod| text(&pod["metadata"]["uid"])));
    assert_eq!(uids(cluster.serving(3).await), uids(before));
    cluster.tainted("out", &[]).await;

    cluster.apply([pool("q", json!({}))]).await;
    eventually("every node has the taint", async || {
        assert!(cluster.list("pods").await.iter().filter(|pod| is_serving(pod)).count() >= 2);
        cluster.nodes_where(|node| node["spec"]["taints"].to_string().contains("\"out\"")).await.len() == 3
    })
    .await;
    assert!(cluster.serving(3).await.iter().all(|pod| text(&pod["spec"]["nodeName"]).starts_with("q-")));
}

#[tokio::test]
async fn a_node_under_an_operators_pdb_is_cordoned_and_goes_when_the_pdb_opens() {
    let cluster = Cluster::serving_on(2, json!({})).await;
    cluster.protect("web", 2).await;
    let managed = json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "strimzi-cluster-operator"}}});
    cluster.patch("poddisruptionbudgets/web", managed).await;
    cluster.succeeds("node replace p-1").await;
    eventually("the drain waits for the operator", async || {
        text(&cluster.operation("Replace", "Draining").await["status"]["message"]).contains("strimzi-cluster-operator")
    })
    .await;
    assert_eq!(cluster.nodes_where(|node| node["spec"]["unschedulable"] == true).await, ["p-1"]);
    cluster.serving(2).await;

    cluster.patch("poddisruptionbudgets/web", json!({"spec": {"minAvailable": 1}})).await;
    cluster.operation("Replace", "Succeeded").await;
    assert!(cluster.sandbox.statistics().pods_killed.is_empty());
}

#[tokio::test]
async fn a_version_ahead_of_the_api_server_rolls_nothing_and_the_pool_still_grows() {
    let cluster = Cluster::serving_on(1, json!({"version": version(13)})).await;
    for (version, size) in [("1.35.0", 2), ("latest", 3)] {
        cluster.patch("nodepools/p", json!({"spec": {"version": version, "size": size}})).await;
        cluster.usable("p", size).await;
        assert!(cluster.condition("p", "NeedsAttention", "VersionSkew").await.contains(version));
        let unchanged =
            cluster.nodes_where(|node| node["status"]["nodeInfo"]["kubeletVersion"] == kubelet_version(13)).await;
        assert_eq!((unchanged.len() as u32, cluster.machines_created()), (size, size));
    }
}

#[tokio::test]
async fn the_operator_does_not_start_on_a_crd_that_would_drop_what_it_stores() {
    let cluster = Cluster::start().await;
    for (plural, field) in [("nodeoperations", "spec.follows"), ("nodepools", "status.heldSize.minSize")] {
        let path = format!("/spec/versions/0/schema/openAPIV3Schema/properties/{}", field.replace('.', "/properties/"));
        let patch = json!([{"op": "remove", "path": path}]);
        cluster.shell(&format!("kubectl patch crd {plural}.poolwright.dev --type json -p '{patch}'")).await;
        let outcome = cluster.command("run").await;
        assert!(outcome.status != 0 && outcome.stderr.contains(&format!("lacks {field}")), "{}", outcome.stderr);
    }
}
