//! Moving from other controllers, and away again.

use serde_json::{Value, json};

use super::cluster::*;
use crate::command::documents;

fn running(name: &str, image: &str) -> Value {
    let mut rival = deployment(name, 1, json!({}));
    let container = &mut rival["spec"]["template"]["spec"]["containers"][0];
    (container["image"], container["command"]) =
        (json!(image), json!(["./run", "--expander=price", "--scan-interval", "1s"]));
    rival
}

#[tokio::test]
async fn rivals_are_named_and_what_cluster_autoscaler_left_is_taken_over_once_it_has_stopped() {
    let mut cluster = Cluster::serving_on(1, json!({})).await;
    let upstream = running("readiness", "example.com/node-readiness-controller:v0.5.0");
    cluster.apply([running("autoscaler", "example.com/cluster-autoscaler:v1.34.0"), upstream]).await;
    assert!(
        cluster.condition("p", "NeedsAttention", "RivalController").await.contains("Cluster Autoscaler is running")
    );
    cluster.metric(r#"poolwright_rival_running{rival="ReadinessController"} 1.0"#).await;
    let imported = cluster.command("import --provider virtual").await;
    // The pool is managed already, so only the Autoscaler is written.
    let specs = Vec::from_iter(documents(&imported.stdout).iter().map(|document| document["spec"].clone()));
    assert_eq!(specs, [json!({"expander": "price"})]);
    assert!(imported.stderr.contains("the nodes of p, because Poolwright already manages them"));
    assert!(imported.stderr.contains("no equivalent: --scan-interval=1s"));

    let left = json!([{"key": "ToBeDeletedByClusterAutoscaler", "value": "1700000000", "effect": "NoSchedule"}]);
    cluster.patch("nodes/p-1", json!({"spec": {"taints": left}})).await;
    cluster.apply([rule("r", "continuous")]).await;
    eventually("the rule is left to upstream", async || cluster.log().contains("rules are left to it")).await;

    // A Cluster Autoscaler that a platform runs is visible only through its status ConfigMap.
    cluster.kill_operator();
    cluster.scale("autoscaler", 0).await;
    let written = now().to_string().replace('T', " ").replace('Z', " +0000 UTC");
    let metadata = json!({"name": "cluster-autoscaler-status", "annotations": {"cluster-autoscaler.kubernetes.io/last-updated": written}});
    let (config_maps, data) =
        ("/api/v1/namespaces/kube-system/configmaps", json!({"status": "nodeGroups:\n- name: other\n"}));
    cluster.send("POST", config_maps, json!({"metadata": metadata, "data": data})).await.unwrap();
    cluster.start_operator(&["--listen", "127.0.0.1:0"]);
    cluster.condition("p", "NeedsAttention", "Healthy").await;
    cluster.metric(r#"poolwright_rival_running{rival="ClusterAutoscaler"} 1.0"#).await;
    assert_eq!(cluster.get("nodes/p-1").await["spec"]["taints"], left);

    cluster.kill_operator();
    cluster.send("DELETE", &format!("{config_maps}/cluster-autoscaler-status"), Value::Null).await.unwrap();
    cluster.start_operator(&[]);
    cluster.scale("readiness", 0).await;
    cluster.tainted("ToBeDeletedByClusterAutoscaler", &[]).await;
    cluster.tainted(GATE, &["p-1"]).await;
}

#[tokio::test]
async fn a_pool_goes_back_to_observe_and_release_frees_what_a_dead_operator_held() {
    let mut cluster = Cluster::serving_on(2, json!({"deletionPolicy": "Delete"})).await;
    cluster.kill_operator();
    let operator = cluster.spawn_operator("operator", &cluster.sandbox.kubeconfig(), &["--lease-duration", "3s"]);
    cluster.apply([settings(json!({"drainDelayAfterTaint": "1h"}))]).await;
    cluster.succeeds("node delete p-1").await;
    for (mode, draining) in [("Manage", &["p-1"][..]), ("Observe", &[]), ("Manage", &["p-1"])] {
        cluster.patch("nodepools/p", json!({"spec": {"mode": mode}})).await;
        cluster.tainted("poolwright.dev/removing", draining).await;
    }
    let mut gating = rule("r", "continuous");
    gating["spec"]["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": "p-1"}});
    cluster.apply([gating]).await;
    cluster.tainted(GATE, &["p-1"]).await;
    assert!(cluster.command("release").await.stderr.contains("stop it first"));

    drop(operator);
    cluster.send("DELETE", "nodepools/p", Value::Null).await.unwrap();
    assert!(cluster.succeeds("release --dry-run").await.contains("would update node p-1: remove taint"));
    cluster.tainted(GATE, &["p-1"]).await;
    eventually("the Lease has run out", async || cluster.command("release").await.status == 0).await;
    let (nodes, rules) = (cluster.list("nodes").await, cluster.list("nodereadinessrules").await);
    for node in &nodes {
        let metadata = json!([node["metadata"]["labels"], node["metadata"]["annotations"]])
            .to_string()
            .replace("poolwright.dev/pool", "");
        assert!(
            node["spec"]["taints"].is_null() && !metadata.contains("poolwright") && !metadata.contains("exclude-from"),
            "{node}"
        );
    }
    assert!(cluster.list("nodepools").await.is_empty() && rules[0]["metadata"]["finalizers"].is_null());
    cluster.settled_at(2).await;
}
