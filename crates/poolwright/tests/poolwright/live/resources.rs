//! The CRDs, pool specs, dry runs, and the read-only commands on a live cluster.

use serde_json::{Value, json};

use super::cluster::*;

#[tokio::test]
async fn bad_pools_are_refused_or_set_aside_while_the_others_carry_on() {
    let mut cluster = Cluster::start().await;
    for (spec, expected) in [
        (json!({"minSize": 10}), "minSize must not be above maxSize"),
        (json!({"maxSize": null}), "autoscaling needs maxSize"),
        (json!({"size": -5}), "greater than or equal to 0"),
        (json!({"mode": "Watch"}), "Unsupported value"),
        (json!({"allocatable": {"memory": "16GB"}}), "should match"),
        (json!({"maxTerminationGracePeriod": "2h"}), "at most 1h"),
    ] {
        let refusal = cluster.send("POST", "nodepools", pool("p", spec)).await.unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
    let mut misnamed = settings(json!({}));
    misnamed["metadata"]["name"] = json!("main");
    assert!(cluster.send("POST", "autoscalers", misnamed).await.unwrap_err().to_string().contains("name it default"));

    // An older CRD let a negative size in.
    let minimum = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/size/minimum";
    cluster
        .patch("customresourcedefinitions/nodepools.poolwright.dev", json!([{"op": "remove", "path": minimum}]))
        .await;
    eventually("a negative size is stored", async || {
        cluster.send("POST", "nodepools", pool("negative", json!({"size": -5}))).await.is_ok()
    })
    .await;
    cluster
        .apply([
            pool("good", json!({"minSize": 1})),
            pool("typo", json!({"providerOptions": {"bootTme": "1s"}})),
            pool("cloud", json!({"provider": "scaleway", "providerOptions": {}})),
        ])
        .await;
    cluster.start_operator(&[]);
    assert!(cluster.condition("negative", "Ready", "InvalidSpec").await.contains("spec.size"));
    assert!(cluster.condition("typo", "Ready", "InvalidSpec").await.contains("did you mean bootTime?"));
    assert!(cluster.condition("cloud", "Ready", "ProviderRefused").await.contains("no Scaleway key"));
    cluster.settled_at(1).await;

    // A pool that turns unreadable keeps its nodes.
    cluster.apply([settings(json!({})), pool("good", json!({"size": -5}))]).await;
    cluster.condition("good", "Ready", "InvalidSpec").await;
    assert_eq!(cluster.run(&["plan", "-o", "json"], "").json()["keep"][0]["code"], "invalid-spec");
}

#[tokio::test]
async fn a_fixed_pool_follows_its_size_labels_and_taints() {
    let fixed = |size: u32, labels: Value, taints: Value| {
        pool(
            "p",
            json!({
                "autoscaling": false, "size": size, "labels": labels, "taints": taints,
                "startupTaints": [{"key": "cni", "effect": "NoSchedule"}],
            }),
        )
    };
    let cluster = Cluster::with_operator([
        fixed(2, json!({"old": "1"}), json!([{"key": "old", "effect": "NoSchedule"}])),
        settings(json!({})),
    ])
    .await;
    cluster.settled_at(2).await;
    cluster
        .patch(
            "nodes/p-2",
            json!({
                "metadata": {
                    "labels": {"theirs": "1"},
                    "annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"},
                },
            }),
        )
        .await;
    cluster.apply([fixed(1, json!({"new": "1"}), json!([{"key": "new", "effect": "NoSchedule"}]))]).await;
    cluster.settled_at(1).await;

    let node = cluster.get("nodes/p-2").await;
    assert_eq!(["old", "new", "theirs"].map(|key| node["metadata"]["labels"][key].is_string()), [false, true, true]);
    assert_eq!(node["spec"]["taints"], json!([{"key": "new", "effect": "NoSchedule"}]));
    eventually("the status has caught up", async || {
        cluster.get("nodepools/p").await["status"]["hourlyCost"] == "0.147"
    })
    .await;
    assert_eq!(cluster.get("nodepools/p").await["metadata"]["generation"], 2);
    // A field that the schema pruned would be written again and again.
    assert!(cluster.log().matches("write the status of p").count() < 25);
}

#[tokio::test]
async fn a_dry_run_and_the_read_only_commands_change_nothing() {
    let large = pool("large", json!({"nodeType": "POP2-16C-64G"}));
    let mut cluster = Cluster::with_operator([pool("p", json!({"size": 1})), large]).await;
    cluster.settled_at(1).await;
    cluster.kill_operator();
    cluster.apply([settings(json!({"scaleDownDelayAfterAdd": "0s"})), deployment("big", 1, json!({"cpu": 10}))]).await;
    let ours = async |cluster: &Cluster| {
        let node = cluster.get("nodes/p-1").await;
        let events = cluster.list("events?fieldSelector=reason=TriggeredScaleUp").await;
        json!([
            cluster.list("nodepools").await,
            cluster.list("autoscalers").await,
            cluster.list("nodeoperations").await,
            node["spec"],
            node["metadata"]["annotations"]["poolwright.dev/state"],
            events
        ])
    };
    let before = ours(&cluster).await;

    cluster.start_operator(&["--dry-run"]);
    for intention in ["dry run, would grow large from 0 to 1", "dry run, would remove node p-1"] {
        eventually(intention, async || cluster.log().contains(intention)).await;
    }
    let plan = cluster.run(&["plan", "-o", "json"], "").json();
    assert_eq!(
        json!([plan["scaleUp"][0]["pool"], plan["remove"][0]["node"], plan["hourlyCost"]["after"]]),
        json!(["large", "p-1", 0.59])
    );
    assert_eq!(cluster.run(&["plan", "-o", "json", "-n", "other"], "").json()["scaleUp"], json!([]));
    let scaled = cluster
        .run(&["plan", "-o", "json", "--live", "-f", "-"], &deployment("big", 3, json!({"cpu": 10})).to_string());
    assert_eq!(scaled.json()["scaleUp"][0]["nodes"], 3);
    assert_eq!(cluster.run(&["fit", "-o", "json"], "").json()["pods"][0]["pools"], json!(["large"]));
    assert_eq!((ours(&cluster).await, cluster.machines_created()), (before, 1));
}

#[tokio::test]
async fn a_stateful_set_comes_back_in_the_zone_of_its_volume() {
    let mut db = deployment("db", 1, json!({"cpu": 1}));
    db["kind"] = json!("StatefulSet");
    db["spec"]["volumeClaimTemplates"] = json!([{
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }]);
    let cluster =
        Cluster::with_operator([pool("dear", json!({"zone": "fr-par-2"})), settings(json!({})), db.clone()]).await;
    cluster.serving(1).await;
    let mut stopped = db.clone();
    stopped["spec"]["replicas"] = json!(0);
    cluster.apply([stopped]).await;
    cluster.settled_at(0).await;

    // The sandbox makes a namespace that a manifest takes for granted.
    cluster
        .apply([json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x", "namespace": "absent"}})])
        .await;
    cluster.apply([pool("cheap", json!({"hourlyPrice": "0.01"})), db]).await;
    assert_eq!(cluster.serving(1).await[0]["spec"]["nodeName"], "dear-2");
    assert_eq!(cluster.machines_created(), 2);
}

#[tokio::test]
async fn a_list_longer_than_a_page_is_read_whole() {
    let mut cluster = Cluster::start().await;
    let pod = |at: usize| {
        let spec = json!({
            "containers": [{"name": "main", "image": "app"}], "schedulingGates": [{"name": "example.com/wait"}],
        });
        cluster.send("POST", "pods", json!({"metadata": {"name": format!("pod-{at}")}, "spec": spec}))
    };
    for first in (0..520).step_by(20) {
        futures::future::try_join_all((first..first + 20).map(pod)).await.unwrap();
    }
    assert_eq!(cluster.run(&["plan", "-o", "json"], "").json()["input"]["read"]["Pod"], 520);
    cluster.start_operator(&[]);
    eventually("the operator has them all", async || cluster.log().contains("0 nodes, 520 pods")).await;
}
