//! `fit` against the real kube-scheduler, on seeded random clusters.
//!
//! A filter extender is shown the nodes that passed every built-in filter. It records them and rejects them all,
//! so no pod is ever bound and each is judged alone on the same cluster.

mod devices;
mod generator;

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, routing::post};
use model::Kind;
use sandbox::{ControlPlane, Options, Process};
use serde_json::{Value, json};

use self::generator::Generated;
use crate::{
    command::run,
    live::{eventually, request},
};

type Feasible = BTreeMap<String, BTreeSet<String>>;

fn collection(kind: Kind, namespace: Option<&str>) -> String {
    let root = if kind.api_version().contains('/') { "apis" } else { "api" };
    format!(
        "/{root}/{}{}/{}",
        kind.api_version(),
        namespace.map_or(String::new(), |name| format!("/namespaces/{name}")),
        kind.plural()
    )
}

fn pod_name(metadata: &Value) -> String {
    format!("{}/{}", metadata["namespace"].as_str().unwrap(), metadata["name"].as_str().unwrap())
}

async fn list(client: &kube::Client, kind: Kind) -> Value {
    request(client, "GET", &collection(kind, None), &Value::Null).await.unwrap()
}

async fn create(client: &kube::Client, object: &Value) -> String {
    let kind = Kind::find(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap()).unwrap();
    let path = collection(kind, object["metadata"]["namespace"].as_str());
    // Admission refuses a pod until it has seen the ServiceAccount and the classes.
    eventually("an object is admitted", async || match request(client, "POST", &path, object).await {
        Err(kube::Error::Api(status)) if status.code == 403 && !status.message.contains("Overhead") => false,
        result => result.unwrap_or_else(|error| panic!("{error}\n{object}")).is_object(),
    })
    .await;
    format!("{path}/{}", object["metadata"]["name"].as_str().unwrap())
}

async fn set_up(client: &kube::Client, objects: &[Value]) {
    for object in objects {
        let path = create(client, object).await;
        if object["kind"] == "Node" {
            // Admission has added the not-ready taint, and there is no kubelet to get it removed.
            request(client, "PATCH", &path, &json!({"spec": {"taints": object["spec"]["taints"]}})).await.unwrap();
        }
    }
}

async fn populate(client: &kube::Client, cluster: &Generated) {
    set_up(client, &cluster.setting).await;
    for (at, pod) in cluster.running.iter().enumerate() {
        let path = create(client, pod).await;
        let phase = if at % 10 == 0 { "Succeeded" } else { "Running" };
        request(client, "PATCH", &format!("{path}/status"), &json!({"status": {"phase": phase}})).await.unwrap();
        if at % 10 == 1 {
            request(client, "DELETE", &path, &Value::Null).await.unwrap();
        }
    }
    for pod in &cluster.probes {
        create(client, pod).await;
    }
    let ephemeral = cluster
        .probes
        .iter()
        .chain(&cluster.running)
        .filter(|pod| pod.to_string().contains("volumeClaimTemplate"))
        .count();
    let claims = cluster.setting.iter().filter(|object| object["kind"] == "PersistentVolumeClaim").count() + ephemeral;
    eventually("claims and volumes have settled", async || {
        let (found, volumes) =
            (list(client, Kind::PersistentVolumeClaim).await, list(client, Kind::PersistentVolume).await);
        let found = found["items"].as_array().unwrap();
        found.len() == claims
            && found.iter().all(|claim| claim["spec"]["volumeName"].is_null() || claim["status"]["phase"] == "Bound")
            && volumes["items"].as_array().unwrap().iter().all(|volume| volume["status"]["phase"] != "Pending")
    })
    .await;
}

/// Runs a scheduler until it has tried every pod.
async fn schedule(control_plane: &ControlPlane, gates: &str, extenders: Value) {
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "percentageOfNodesToScore": 100,
        "leaderElection": {"leaderElect": false},
        "clientConnection": {"kubeconfig": control_plane.kubeconfig(), "qps": 1000, "burst": 1000},
        "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
        "extenders": extenders,
    });
    let [path, log] = ["oracle.json", "oracle.log"].map(|name| control_plane.directory().join(name));
    std::fs::write(&path, config.to_string()).unwrap();
    let mut command = Command::new(control_plane.tools().path("kube-scheduler"));
    command.arg("--secure-port=0").args(gates.split_whitespace()).arg("--config").arg(path);
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .stderr(std::fs::File::create(&log).unwrap());
    let mut scheduler = Process::spawn(command).unwrap();

    let (client, untried) = (control_plane.client(), |pod: &Value| {
        pod["spec"]["nodeName"].is_null() && pod["status"]["conditions"].is_null()
    });
    eventually("every pod has been tried", async || {
        assert!(scheduler.exited().is_none(), "{}", std::fs::read_to_string(&log).unwrap());
        !list(&client, Kind::Pod).await["items"].as_array().unwrap().iter().any(untried)
    })
    .await;
}

async fn ask_the_scheduler(control_plane: &ControlPlane, gates: &str) -> Feasible {
    let recorded = Arc::new(Mutex::new(Feasible::new()));
    let shared = recorded.clone();
    let filter = async move |Json(body): Json<Value>| {
        shared
            .lock()
            .unwrap()
            .insert(pod_name(&body["Pod"]["metadata"]), serde_json::from_value(body["NodeNames"].clone()).unwrap());
        Json(json!({"NodeNames": []}))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, Router::new().route("/filter", post(filter))).await });
    schedule(control_plane, gates, json!([{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": true}])).await;
    recorded.lock().unwrap().clone()
}

/// Whether each pod's status names a claim for each of its templates. The controller of 1.34 can get stuck replacing one
/// of a pod's entries with the other, so this also writes the entries of the claims that exist.
async fn have_their_claims(client: &kube::Client) -> bool {
    let templates = |pod: &Value| {
        let entries = pod["spec"]["resourceClaims"].as_array().into_iter().flatten();
        entries.filter(|own| own["resourceClaimName"].is_null()).count()
    };
    let named = |pod: &Value| pod["status"]["resourceClaimStatuses"].as_array().map_or(0, Vec::len);
    let pods = list(client, Kind::Pod).await;
    let pods = pods["items"].as_array().unwrap();
    for pod in pods.iter().filter(|pod| (1..templates(pod)).contains(&named(pod))) {
        let claims = list(client, Kind::ResourceClaim).await;
        let claims = claims["items"].as_array().unwrap().iter().map(|claim| &claim["metadata"]);
        let by_entry = BTreeMap::from_iter(
            (claims.filter(|claim| claim["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]))
                .map(|claim| (claim["annotations"]["resource.kubernetes.io/pod-claim-name"].as_str(), &claim["name"])),
        );
        let entries = by_entry.iter().map(|(entry, claim)| json!({"name": entry, "resourceClaimName": claim}));
        let name = pod["metadata"]["name"].as_str().unwrap();
        let status = json!({"status": {"resourceClaimStatuses": Value::from_iter(entries)}});
        request(client, "PATCH", &format!("{}/{name}/status", collection(Kind::Pod, Some("default"))), &status)
            .await
            .unwrap();
    }
    pods.iter().all(|pod| named(pod) == templates(pod))
}

/// The feasible and infeasible pairs of a pod and a node, and the codes that the model refused with.
type Agreement = (usize, usize, BTreeSet<String>);

async fn compare_claims(seed: u64) -> Agreement {
    let gates = "--feature-gates=DRAPartitionableDevices=true,DRAExtendedResource=true,DRADeviceTaints=true";
    let options = Options {
        without_scheduler: true,
        controllers: Some("serviceaccount-controller,resourceclaim-controller".into()),
        controller_flags: gates.into(),
        api_server_flags: format!("{gates} --runtime-config=resource.k8s.io/v1alpha3=true"),
        ..Options::default()
    };
    let control_plane = ControlPlane::start(&options).await.unwrap();
    let (client, cluster) = (control_plane.client(), devices::generate(seed));
    let label = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    request(&client, "PATCH", "/api/v1/namespaces/default", &label).await.unwrap();
    set_up(&client, &cluster.setting).await;
    let create_with_claims = async |pods: &[Value]| {
        set_up(&client, pods).await;
        eventually("claims are made", async || have_their_claims(&client).await).await;
    };
    create_with_claims(&cluster.running).await;
    schedule(&control_plane, gates, json!([])).await;
    for pod in list(&client, Kind::Pod).await["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|pod| pod["spec"]["nodeName"].is_null())
    {
        let path = format!("{}/{}", collection(Kind::Pod, Some("default")), pod["metadata"]["name"].as_str().unwrap());
        request(&client, "DELETE", &path, &Value::Null).await.unwrap();
    }
    create_with_claims(&cluster.probes).await;
    agreement(&control_plane, &cluster, ask_the_scheduler(&control_plane, gates).await, seed).await
}

async fn compare(seed: u64) -> Agreement {
    let controllers = "serviceaccount-controller,persistentvolume-binder-controller,ephemeral-volume-controller";
    let control_plane = ControlPlane::start(&Options {
        without_scheduler: true,
        controllers: Some(controllers.into()),
        ..Options::default()
    })
    .await
    .unwrap();
    let (client, cluster) = (control_plane.client(), generator::generate(seed));
    populate(&client, &cluster).await;
    agreement(&control_plane, &cluster, ask_the_scheduler(&control_plane, "").await, seed).await
}

async fn agreement(control_plane: &ControlPlane, cluster: &Generated, truth: Feasible, seed: u64) -> Agreement {
    let client = control_plane.client();

    // Once from the live cluster, and once with the probes as manifests, which tests our admission too.
    let live = run(&["fit", "-o", "json", "--kubeconfig", control_plane.kubeconfig().to_str().unwrap()], "").json();
    let mut files = json!({"kind": "List", "items": cluster.probes}).to_string();
    for &kind in Kind::WATCHED.iter().filter(|kind| !kind.is_ours()) {
        let Ok(mut dump) = request(&client, "GET", &collection(kind, None), &Value::Null).await else {
            assert!(kind.is_optional(), "{kind} cannot be listed");
            continue;
        };
        dump["items"]
            .as_array_mut()
            .unwrap()
            .retain(|object| kind != Kind::Pod || object["spec"]["nodeName"].is_string());
        files += &dump.to_string();
    }
    let from_files = run(&["fit", "-o", "json", "-f", "-"], &files).json();

    let (mut codes, mut declined) = (BTreeSet::new(), BTreeSet::new());
    for (source, fit) in [("live", live), ("from files", from_files)] {
        assert_eq!(fit["pods"].as_array().unwrap().len(), cluster.probes.len());
        for pod in fit["pods"].as_array().unwrap() {
            let (name, nodes): (_, BTreeSet<String>) =
                (pod["pod"].as_str().unwrap(), serde_json::from_value(pod["nodes"].clone()).unwrap());
            let manifest = cluster.probes.iter().find(|probe| pod_name(&probe["metadata"]) == name).unwrap();
            codes.extend(
                pod["refusals"].as_array().unwrap().iter().map(|refusal| refusal["code"].as_str().unwrap().to_string()),
            );
            // The model declines to answer for these, so it must find no node.
            if pod["refusals"].to_string().contains("allocationMode All") {
                assert!(nodes.is_empty());
                declined.insert(name.to_string());
                continue;
            }
            assert_eq!(
                nodes,
                truth.get(name).cloned().unwrap_or_default(),
                "seed {seed}, {source}\n{manifest}\n{}\n{}",
                pod["refusals"],
                Value::from_iter(
                    cluster
                        .setting
                        .iter()
                        .filter(|own| manifest.to_string().contains(&own["metadata"]["name"].to_string()))
                        .cloned()
                )
            );
        }
    }
    assert!(declined.len() * 10 < cluster.probes.len(), "the model answers for too few pods");
    let feasible = truth.iter().filter(|(pod, _)| !declined.contains(*pod)).map(|(_, nodes)| nodes.len()).sum();
    (feasible, (cluster.probes.len() - declined.len()) * generator::NODES - feasible, codes)
}

/// `ORACLE_SEEDS=1-50` compares other clusters. Each of `filters` must have refused some node.
async fn agrees(usual_seeds: &str, filters: &str, compare: impl AsyncFn(u64) -> Agreement) {
    let seeds = std::env::var("ORACLE_SEEDS").unwrap_or(usual_seeds.into());
    let (first, last) = seeds.split_once('-').unwrap();
    let (mut feasible, mut infeasible, mut codes) = (0, 0, BTreeSet::new());
    for seed in first.parse().unwrap()..=last.parse().unwrap() {
        let found = compare(seed).await;
        (feasible, infeasible) = (feasible + found.0, infeasible + found.1);
        codes.extend(found.2);
    }
    println!("clusters {seeds}: {feasible} feasible and {infeasible} infeasible pairs, and no disagreement");
    assert!(feasible * 10 > infeasible, "too few pairs are feasible to prove much");
    assert_eq!(codes, filters.split_whitespace().map(String::from).collect(), "some filter never decided anything");
}

#[tokio::test]
async fn fit_agrees_with_kube_scheduler_on_every_pod_and_node() {
    let filters = "scheduling-gated cordoned untolerated-taint node-selector insufficient-resources host-port-taken pod-affinity pod-anti-affinity \
                   topology-spread claim-missing claim-unbound claim-in-use volume-elsewhere volume-unavailable volume-limit disk-conflict";
    // In cluster 7 a pod's own volume is still attached to a node that is at its limit.
    agrees("4-7", filters, compare).await;
}

#[tokio::test]
async fn fit_agrees_with_kube_scheduler_on_device_claims() {
    if !crate::live::is_before(34) {
        let filters =
            "no-such-device devices-taken devices-elsewhere device-class-missing insufficient-resources not-modelled";
        agrees("1-1", filters, compare_claims).await;
    }
}
