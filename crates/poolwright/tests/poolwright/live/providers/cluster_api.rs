//! Behaviour that is specific to Cluster API.

use model::{Group, GroupCall, GroupRef, MachineState, Provider, ProviderFault, Time};
use providers::{Providers, Settings};
use serde_json::json;

use super::{management_cluster::Management, *};
use crate::command::documents;

/// Reads the group through a new provider, which has nothing cached.
async fn read(cluster: &Cluster) -> Group {
    let providers = Providers::new(&Settings { cluster: Some(cluster.client.clone()), ..Settings::default() }).unwrap();
    providers.call(&GroupRef::named(Provider::ClusterApi, "default/p"), GroupCall::Read).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_flexible_pool_is_told_that_cluster_api_has_no_offerings() {
    let pool = crate::live::flexible::flexible(json!({"provider": "clusterapi", "providerOptions": {}}));
    let cluster = Cluster::with_operator([pool]).await;
    assert!(cluster.condition("p", "Ready", "ProviderUnsupported").await.contains("requirements"));
}

#[tokio::test]
async fn gpus_failures_and_a_topology_are_read_as_cluster_api_means_them() {
    let cluster = Cluster::start().await;
    let management = Management::start(&cluster, &cluster, "v1beta2").await;
    let deployment = format!("{}/machinedeployments/p", management.root);
    let hint = async |name: &str, value: &str| {
        cluster.annotate(&deployment, &format!("capacity.cluster-autoscaler.kubernetes.io/{name}"), Some(value)).await;
        json!(read(&cluster).await.provider_template)["capacity"].clone()
    };
    hint("dra-driver", "gpu.nvidia.com").await;
    assert_eq!(hint("gpu-count", "2").await, json!({"cpu": "4", "memory": "16Gi"}));
    assert_eq!(hint("gpu-type", "amd.com/gpu").await, json!({"cpu": "4", "memory": "16Gi", "amd.com/gpu": "2"}));

    cluster.patch(&format!("{deployment}?fieldManager=capi-topology"), json!({"spec": {"replicas": 3}})).await;
    let advice = read(&cluster).await.conflicts.remove(0).message;
    for part in ["in one edit", "node-group-min-size (at most 3)", "node-group-max-size (at least 3)"] {
        assert!(advice.contains(part), "{advice}");
    }

    eventually("there are three", async || read(&cluster).await.machines.len() == 3).await;
    let unready = |reason: &str, message: &str| json!({"conditions": [{"type": "InfrastructureReady", "status": "False", "reason": reason, "message": message}]});
    for (status, expected) in [
        (
            unready("InstanceProvisionFailed", "InsufficientInstanceCapacity: try another zone"),
            Some(ProviderFault::OutOfStock),
        ),
        (json!({"v1beta2": unready("InstanceStateError", "Quota exceeded for cores")}), Some(ProviderFault::Quota)),
        (unready("OutOfCapacity", ""), Some(ProviderFault::OutOfStock)),
        (json!({"deprecated": {"v1beta1": {"failureMessage": "no such image"}}}), Some(ProviderFault::Misconfigured)),
        (unready("InstanceProvisionFailed", "RequestLimitExceeded"), None),
        (unready("NotReady", "waiting for the capacity reservation"), None),
    ] {
        let patch = json!([{"op": "replace", "path": "/status", "value": status}]);
        cluster.send("PATCH", &format!("{}/machines/p-1", management.root), patch).await.unwrap();
        let fault = match read(&cluster).await.machines[0].state.clone() {
            MachineState::Failed(error) => Some(error.fault),
            _ => None,
        };
        assert_eq!(fault, expected, "{status}");
    }
}

#[tokio::test]
async fn an_imported_v1beta1_deployment_in_another_cluster_grows_from_zero_and_a_health_check_is_pointed_out() {
    let (other, mut cluster) = (Cluster::start().await, Cluster::start().await);
    let management = Management::start(&other, &cluster, "v1beta1").await;
    let flag = format!("--clusterapi-kubeconfig={}", other.sandbox.kubeconfig().display());
    let imported = documents(&cluster.command(&format!("import --from clusterapi --mode Manage {flag}")).await.stdout);
    assert_eq!(
        [&imported[0]["spec"]["providerGroup"], &imported[0]["spec"]["maxSize"]],
        [&json!("default/p"), &json!(5)]
    );
    cluster.apply(imported).await;
    cluster.start_operator(&[&flag]);
    grows_from_zero_and_shrinks_by_name(&cluster).await;

    let check = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "MachineHealthCheck", "metadata": {"name": "all"},
        "spec": {"clusterName": "main", "selector": {"matchLabels": {"cluster.x-k8s.io/deployment-name": "p"}}},
    });
    other.send("POST", &format!("{}/machinehealthchecks", management.root), check).await.unwrap();
    cluster.patch("nodepools/p", json!({"spec": {"autohealing": true}})).await;
    assert!(cluster.condition("p", "Ready", "RivalController").await.contains("MachineHealthCheck all"));
}

#[tokio::test]
async fn no_decrement_is_made_while_another_machine_could_be_its_victim() {
    let cluster = Cluster::start().await;
    let management = Management::start(&cluster, &cluster, "v1beta2").await;
    let (deployment, first) =
        (format!("{}/machinedeployments/p", management.root), format!("{}/machines/p-1", management.root));
    cluster.patch(&deployment, json!({"spec": {"replicas": 2}})).await;
    eventually("there are two", async || cluster.list(&format!("{}/machines", management.root)).await.len() == 2).await;
    let providers = Providers::new(&Settings { cluster: Some(cluster.client.clone()), ..Settings::default() }).unwrap();
    let delete = async || {
        let call = GroupCall::DeleteMachine { machine: "p-2".into(), node: None, decided: Time(0) };
        providers.call(&GroupRef::named(Provider::ClusterApi, "default/p"), call).await
    };

    let set = |name: &str| json!({"metadata": {"labels": {"cluster.x-k8s.io/set-name": name}}});
    cluster.patch(&first, set("p-older")).await;
    assert!(delete().await.unwrap_err().message.contains("rolling"));
    assert!(read(&cluster).await.cannot_delete.unwrap().contains("(p-abcde, p-older)"));
    cluster.patch(&deployment, json!({"spec": {"rollout": {"strategy": {"type": "OnDelete"}}}})).await;
    let Group { cannot_delete, limits, .. } = read(&cluster).await;
    assert!(cannot_delete.unwrap().contains("until you delete the old Machines") && limits.is_none());
    cluster.patch(&first, set("p-abcde")).await;
    cluster.annotate(&first, "cluster.x-k8s.io/delete-machine", Some("yes")).await;
    assert!(delete().await.unwrap_err().message.contains("p-1 is marked"));
    assert!(read(&cluster).await.cannot_delete.unwrap().contains("remove that annotation"));
    assert_eq!(cluster.get(&deployment).await["spec"]["replicas"], 2);

    // The state after a crash between annotating the Machine and lowering the replicas.
    cluster.annotate(&first, "cluster.x-k8s.io/delete-machine", Some("poolwright")).await;
    assert_eq!(read(&cluster).await.cannot_delete, None);
    assert_eq!(delete().await.unwrap().unwrap().target, 1);
    eventually("one is left", async || cluster.sandbox.statistics().machines["p"] == 1).await;
    assert!(cluster.get(&first).await["metadata"]["deletionTimestamp"].is_null());

    let annotations =
        json!({"cluster.x-k8s.io/cluster-namespace": "default", "cluster.x-k8s.io/cluster-name": "other"});
    cluster.send("POST", "nodes", json!({"metadata": {"name": "a", "annotations": annotations}})).await.unwrap();
    assert!(delete().await.unwrap_err().message.contains("another cluster"));
    assert!(providers.groups(Provider::ClusterApi).await.unwrap().is_empty());
}
