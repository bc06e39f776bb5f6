//! `provider: aws`.

use std::{collections::BTreeSet, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use model::{GroupRef, MachineState, Provider, ProviderFault};
use providers::Providers;
use serde_json::Value;

use super::{
    aws_groups::ScalingGroup,
    aws_server::*,
    contract::contract_for,
    hosts::{Host, Hosts},
    life_cycle::*,
    wire::Server,
    *,
};
use crate::{
    command::{command, documents, finish},
    live::flexible::{flexible, offerings},
};

pub const OURS: (&str, &str) = ("kubernetes.io/cluster/shop", "owned");

pub fn group(options: &Value) -> GroupRef {
    let mut group =
        GroupRef { zone: Some(ZONES[0].into()), options: options.to_string(), ..GroupRef::named(Provider::Aws, "p") };
    group.machine_spec.node_type = Some("m5.xlarge".into());
    group
}

pub fn order(from: u32, to: u32, token: &str) -> GroupCall {
    GroupCall::Resize { from, to, decided: Time(0), token: Some(token.into()) }
}

pub fn configure() -> GroupCall {
    GroupCall::Configure(Box::new(group_spec()))
}

fn with(more: Value) -> Value {
    let mut options = aws_options();
    options.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    options
}

async fn start() -> (Cluster, Server<Aws>) {
    let mut cluster = Cluster::start().await;
    let aws = Server::aws(Hosts::of(&cluster)).await;
    cluster.variables = aws.variables();
    (cluster, aws)
}

#[tokio::test]
async fn fleets_keep_the_contract() {
    let (cluster, aws) = start().await;
    aws.state().hosts.stock = Some(STOCK as usize);
    contract_for(&cluster, group(&aws_options()), aws_settings(&aws.url), aws.faults.clone()).await;
}

#[tokio::test]
async fn auto_scaling_groups_keep_the_contract() {
    let (cluster, aws) = start().await;
    aws.state().hosts.stock = Some(STOCK as usize);
    aws.state().groups.push(ScalingGroup::new("p", &[OURS]));
    contract_for(&cluster, group(&json!({})), aws_settings(&aws.url), aws.faults.clone()).await;
    aws.validate("aws_models.py").await;
}

#[tokio::test]
async fn a_pool_lives_its_life_though_the_operator_is_killed_at_each_call() {
    let (cluster, aws) = start().await;
    // Another cluster's machine in a group of the same name, and one of this cluster that Poolwright did not launch.
    for tags in
        [[("poolwright.dev/cluster", "other"), ("poolwright.dev/group", "p")], [OURS, ("karpenter.sh/nodepool", "p")]]
    {
        let host = Host {
            tags: tags.map(|(key, value)| (key.into(), value.into())).into(),
            ..aws.state().host("m5.large", ZONES[0])
        };
        aws.state().hosts.all.push(host);
    }
    let strangers = Vec::from_iter(aws.state().hosts.all.iter().map(|host| (host.tags.clone(), host.ended)));
    aws.state().delay = Duration::from_secs(2);
    aws.state().hosts.sold_out.push("spot m5.xlarge".into());
    let requirements = json!([
        {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["spot", "on-demand"]},
        {"key": "karpenter.k8s.aws/instance-hypervisor", "operator": "In", "values": ["nitro"]},
    ]);
    let spec = json!({
        "provider": "aws", "providerOptions": aws_options(), "requirements": requirements, "spot": {"diversify": false},
        "labels": {"node-role.kubernetes.io/worker": ""}, "healingPolicy": {"healthyAfter": "1s"},
    });
    cluster.apply([flexible(spec), settings(json!({})), deployment("web", 2, json!({"cpu": 3}))]).await;
    under_kills(&cluster, &aws.trap, &FLAGS, async {
        let nodes = at_rest(&cluster, 2, 2).await;
        assert!(offerings(&cluster).await.iter().all(|own| own.starts_with("spot m6i.xlarge")));
        assert_eq!(cluster.machines_created(), 2);

        aws.trap.set();
        aws.state().send("aws.ec2", "EC2 Instance Rebalance Recommendation", json!({"instance-id": &nodes[1][..19]}));
        aws.state().send("aws.ec2", "EC2 Spot Instance Interruption Warning", json!({"instance-id": &nodes[0][..19]}));
        assert_eq!(cluster.operation("Remove", "Succeeded").await["spec"]["cause"], "interrupted");
        assert!(!at_rest(&cluster, 2, 2).await.contains(&nodes[0]));
        assert_eq!(cluster.machines_created(), 3);

        aws.trap.set();
        cluster.scale("web", 1).await;
        at_rest(&cluster, 1, 1).await;
        aws.trap.set();
        aws.state().release = "v2";
        rolls(&cluster, json!({"imageVersion": "v2"})).await;
        let node = at_rest(&cluster, 1, 1).await.remove(0);
        assert_eq!((cluster.machines_created(), &*aws.state().hosts.all.last().unwrap().image), (4, "ami-v2"));

        cluster.patch("autoscalers/default", json!({"spec": {"scaleDownDisabled": true}})).await;
        cluster.scale("web", 0).await;
        cluster.serving(0).await;
        reboots(&cluster, &node).await;
        cluster.patch("autoscalers/default", json!({"spec": {"scaleDownDisabled": false}})).await;
        at_rest(&cluster, 0, 0).await;
    })
    .await;
    assert_eq!((cluster.machines_created(), cluster.sandbox.statistics().pods_killed.len()), (4, 0));
    assert_eq!(Vec::from_iter(aws.state().hosts.live().map(|host| (host.tags.clone(), host.ended))), strangers);
    let calls = BTreeSet::from_iter(aws.calls().into_keys());
    assert_eq!(*aws.trap.kills.lock().unwrap(), calls);
    let policy = cluster_policy(&["--node-role=arn:aws:iam::1:role/nodes", "--interruption-queue", QUEUE]);
    assert!(calls.len() > 15 && calls.iter().all(|call| policy.contains(&format!(":{call}\""))), "{calls:?}");
    assert!(!policy.contains("SetDesiredCapacity"));
    aws.validate("aws_models.py").await;
}

/// A group is only its machines' tags, so a new operator finds no group once the last of them has gone.
#[tokio::test]
async fn what_waits_for_the_last_machine_of_a_group_ends_though_it_went_while_the_operator_was_down() {
    let (mut cluster, aws) = start().await;
    let pool = flexible(json!({"provider": "aws", "providerOptions": aws_options()}));
    cluster.apply([pool, settings(json!({})), deployment("web", 1, json!({"cpu": 3}))]).await;
    let lose_the_machine = |cluster: &mut Cluster| {
        cluster.kill_operator();
        let id = aws.state().hosts.all[0].id.clone();
        aws.state().hosts.end(&id, "Client.UserInitiatedShutdown");
        aws.state().hosts.all.clear();
        cluster.start_operator(&FLAGS[..1]);
    };
    cluster.start_operator(&FLAGS[..1]);
    let node = format!("nodes/{}", at_rest(&cluster, 1, 1).await[0]);
    cluster.annotate(&node, "delay-deletion.cluster-autoscaler.kubernetes.io/test", Some("true")).await;
    cluster.scale("web", 0).await;
    cluster.operation("Remove", "Deleting").await;
    lose_the_machine(&mut cluster);
    cluster.operation("Remove", "Succeeded").await;
    cluster.settled_at(0).await;

    aws.state().hosts.cloud = None;
    cluster.patch("autoscalers/default", json!({"spec": {"maxNodeProvisionTime": "10s"}})).await;
    cluster.scale("web", 1).await;
    cluster.operation("Launch", "Arriving").await;
    lose_the_machine(&mut cluster);
    assert_eq!(cluster.operation("Launch", "Failed").await["status"]["code"], "never-joined");
}

fn cluster_policy(flags: &[&str]) -> String {
    crate::command::run(&[&["aws", "policy", "--region=us-east-1", "--cluster-name", CLUSTER], flags].concat(), "")
        .json()
        .to_string()
}

#[tokio::test]
async fn a_pruned_pool_or_a_restored_etcd_costs_no_node_and_only_a_machine_that_never_joined_goes() {
    let (mut cluster, aws) = start().await;
    let pool = flexible(
        json!({"provider": "aws", "providerOptions": with(json!({"imageFamily": "Bottlerocket"})), "minSize": 2}),
    );
    cluster.apply([pool.clone(), settings(json!({"scaleDownDisabled": true}))]).await;
    cluster.start_operator(&FLAGS[..1]);
    cluster.usable("p", 2).await;
    eventually("both are marked", async || {
        aws.state().hosts.live().all(|host| host.tags.contains_key("poolwright.dev/joined"))
    })
    .await;
    cluster.kill_operator();
    let [lost, kept] = [0, 1].map(|at| aws.state().hosts.all[at].clone());
    for resource in ["nodepools/p".into(), "nodeoperations".into(), format!("nodes/{}", lost.node())] {
        cluster.send("DELETE", &resource, Value::Null).await.unwrap();
    }
    let mut failed = Host { id: "i-never".into(), ..kept.clone() };
    failed.tags.remove("poolwright.dev/joined");
    aws.state().hosts.all.push(failed);
    aws.state().hosts.all.iter_mut().for_each(|host| host.created = host.created - Duration::from_hours(1));

    let changes = aws.changes();
    cluster.start_operator(&[FLAGS[0], "--listen=127.0.0.1:0"]);
    cluster
        .metric(&format!("poolwright_stray_machines{{pool=\"p\",group=\"{}\"}} 1.0", lost.tags["poolwright.dev/group"]))
        .await;
    assert!(cluster.log().contains(&format!("no pool has the aws machines {}", lost.id)) && aws.changes() == changes);

    cluster.apply([pool, settings(json!({"scaleDownDisabled": true, "maxNodeProvisionTime": "10s"}))]).await;
    assert!(cluster.condition("p", "NeedsAttention", "MachinesUnmatched").await.contains(&lost.id));
    eventually("a machine is terminated", async || aws.state().hosts.live().count() < 3).await;
    assert_eq!(Vec::from_iter(aws.state().hosts.live().map(|host| host.id.clone())), [lost.id, kept.id]);
    assert_eq!(cluster.machines_created(), 2);
}

#[tokio::test]
async fn a_managed_node_group_is_imported_and_shrinks_only_once_nothing_else_would_choose_a_victim() {
    let (mut cluster, aws) = start().await;
    let tags = [OURS, ("eks:nodegroup-name", "p"), ("k8s.io/cluster-autoscaler/node-template/label/tier", "web")];
    aws.state().groups.push(ScalingGroup { zones: ZONES.into(), ..ScalingGroup::new("eks-p-0123", &tags) });
    aws.state().groups.push(ScalingGroup::new("of-another-cluster", &[("kubernetes.io/cluster/other", "owned")]));
    let imported = documents(&cluster.command("import --from aws --mode Manage --aws-cluster-name shop").await.stdout);
    assert_eq!(
        Vec::from_iter(imported.iter().map(|own| (&own["metadata"]["name"], &own["spec"]["maxSize"]))),
        [(&json!("p"), &json!(9))]
    );
    cluster.apply(imported).await;
    cluster.start_operator(&FLAGS[..1]);
    eventually("it has a template", async || cluster.get("nodepools/p").await["status"]["offer"].is_object()).await;
    let template = cluster.get("nodepools/p").await["status"]["offer"].take();
    assert_eq!(
        json!([
            template["labels"]["team"],
            template["labels"]["tier"],
            template["taints"][0]["effect"],
            template["allocatable"]["pods"],
            template["volumeLimits"]
        ]),
        json!(["maps", "web", "PreferNoSchedule", "58", {"ebs.csi.aws.com": 25}])
    );
    let (providers, group) = (Providers::new(&aws_settings(&aws.url)).unwrap(), GroupRef::named(Provider::Aws, "p"));
    assert!(
        providers
            .call(&group, GroupCall::Read)
            .await
            .unwrap()
            .unwrap()
            .cannot_delete
            .unwrap()
            .contains("suspend-processes")
    );
    aws.state().groups[0].suspended.push("AZRebalance");
    grows_from_zero_and_shrinks_by_name(&cluster).await;
    let foreign = GroupRef::named(Provider::Aws, "of-another-cluster");
    assert!(providers.call(&foreign, order(0, 1, "a")).await.unwrap_err().message.contains("has no node group"));
    let policy = cluster_policy(&["--node-groups"]);
    assert!(
        aws.calls().keys().all(|call| policy.contains(&format!(":{call}\""))) && !policy.contains("CreateFleet"),
        "{:?}",
        aws.calls()
    );
    aws.validate("aws_models.py").await;

    aws.state().issuer = "https://oidc.eks.example/id/OTHER";
    let outcome = cluster.command("import --from aws --aws-cluster-name shop").await;
    assert!(outcome.status != 0 && outcome.stderr.contains("this is not the EKS cluster shop"), "{}", outcome.stderr);
}

#[tokio::test]
async fn a_thousand_machines_are_ordered_within_the_rate_limits_and_a_throttled_call_is_sent_again() {
    let mut cluster = Cluster::start().await;
    let aws = Server::aws(Hosts::default()).await;
    cluster.variables = aws.variables();
    let pools = TYPES[1..].iter().flat_map(|own| ZONES.map(|zone| (own.0, zone))).zip([100, 200, 300, 400]).map(|((node_type, zone), size)| {
        let spec = json!({"provider": "aws", "providerOptions": aws_options(), "nodeType": node_type, "zone": zone, "autoscaling": false, "size": size});
        pool(&format!("p{size}"), spec)
    });
    cluster.apply(pools.chain([settings(json!({"limits": {"maxNodesPerMinute": 2000}}))])).await;
    cluster.start_operator(&FLAGS[..1]);
    eventually("all are ordered", async || aws.state().hosts.all.len() >= 1000).await;
    println!("1,000 machines took {} calls: {:?}", aws.calls().values().sum::<usize>(), aws.calls());
    assert_eq!((aws.calls()["CreateFleet"], aws.state().throttled), (6, 0));

    aws.state().exhausted.insert("CreateFleet", 3);
    cluster.patch("nodepools/p100", json!({"spec": {"size": 101}})).await;
    eventually("one more is ordered", async || aws.state().hosts.all.len() > 1000).await;
    let operations = cluster.list("nodeoperations").await;
    assert_eq!(aws.state().exhausted["CreateFleet"], 0);
    assert!(operations.iter().all(|own| own["status"]["phase"] != "Failed"), "{operations:?}");
    assert_eq!((aws.state().hosts.all.len(), operations.len()), (1001, 5));
}

#[tokio::test]
async fn a_launch_is_locked_down_keeps_the_users_data_and_says_why_it_fell_short() {
    let aws = Server::aws(Hosts::default()).await;
    let providers = Providers::new(&aws_settings(&aws.url)).unwrap();
    let launch = async |options: Value, token: &str| {
        let group = group(&with(options));
        let from = providers.call(&group, configure()).await?.unwrap().target;
        providers.call(&group, order(from, from + 1, token)).await.map(Option::unwrap)
    };
    let template = || aws.state().templates.values().next().unwrap().clone();
    let user_data =
        || String::from_utf8(BASE64_STANDARD.decode(&template()["LaunchTemplateData.UserData"]).unwrap()).unwrap();
    let mime = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n\n--//\nContent-Type: text/x-shellscript\n\necho hi\n--//--\n";
    for (own, parts) in [(mime, "--//\n"), ("#!/bin/sh\necho hi", "--poolwright-part\n")] {
        launch(json!({"userData": own, "kubelet": {"maxPods": 99}, "publicIp": false, "volumes": [{"deviceName": "/dev/xvdc", "size": "1500M"}]}), parts).await.unwrap();
        assert!(
            user_data().matches(parts).count() == 2
                && user_data().contains("echo hi")
                && user_data().contains("\"maxPods\":99"),
            "{}",
            user_data()
        );
    }
    let fields = [
        "MetadataOptions.HttpTokens",
        "MetadataOptions.HttpPutResponseHopLimit",
        "BlockDeviceMapping.1.Ebs.VolumeSize",
        "BlockDeviceMapping.2.Ebs.Encrypted",
    ];
    assert_eq!(
        fields.map(|field| template()[&format!("LaunchTemplateData.{field}")].clone()),
        ["required", "1", "2", "true"]
    );
    let options = json!({"imageFamily": "Bottlerocket", "instanceStore": "RAID0", "userData": "[settings.kubernetes]\nkube-api-qps = 30\nmax-pods = 1"});
    let all = launch(options, "a").await.unwrap().machines;
    assert!(
        user_data().contains("kube-api-qps = 30")
            && user_data().contains("max-pods = 58")
            && user_data().contains("cluster-dns-ip = \"10.100.0.10\"")
            && aws.state().templates.len() == 1
    );
    assert_eq!(Vec::from_iter(all.iter().map(|own| own.outdated.is_some())), [true, true, false]);
    aws.validate("aws_models.py").await;

    for (options, fault) in [
        (json!({"subnets": [{"tags": {"discovery": "shpo"}}]}), "subnets selects nothing"),
        (json!({"imageVersion": "v9"}), "there is no image"),
        (json!({"imageFamily": "Bottlerocket", "userData": "token = secret"}), "not valid TOML"),
        (json!({"userData": "#".repeat(17_000)}), "EC2 takes 16384"),
    ] {
        let message = launch(options, "b").await.unwrap_err().message;
        assert!(message.contains(fault) && !message.contains("secret"), "{message}");
    }
    aws.state().vcpu_quota = Some(12);
    assert_eq!(launch(json!({}), "c").await.unwrap_err().fault, ProviderFault::Quota);
    aws.state().hosts.end(&all[0].id, "Client.InternalError");
    let after = providers.call(&group(&aws_options()), order(0, 0, "")).await.unwrap().unwrap();
    assert!(matches!(&after.machines[0].state, MachineState::Failed(error) if error.message.contains("InternalError")));
}

#[tokio::test]
async fn a_published_image_outdates_nothing_until_it_is_named_and_maintenance_outdates_one_machine() {
    let aws = Server::aws(Hosts::default()).await;
    let first = Providers::new(&aws_settings(&aws.url)).unwrap();
    for call in [configure(), order(0, 2, "a")] {
        first.call(&group(&aws_options()), call).await.unwrap();
    }
    aws.state().release = "v2";
    let providers = Providers::new(&aws_settings(&aws.url)).unwrap();
    let outdated = async |options: Value| {
        let machines = providers.call(&group(&with(options)), GroupCall::Read).await.unwrap().unwrap().machines;
        machines.iter().filter(|machine| machine.outdated.is_some()).count()
    };
    for (options, count) in [
        (json!({}), 0),
        (json!({"imageVersion": "latest", "tags": {"a": "b"}}), 0),
        (json!({"imageVersion": "v1"}), 0),
        (json!({"imageVersion": "v9"}), 0),
        (json!({"imageVersion": "v2"}), 2),
    ] {
        assert_eq!(outdated(options.clone()).await, count, "{options}");
    }
    let id = aws.state().hosts.all[0].id.clone();
    for entity in ["i-of-someone-else", &id] {
        aws.state().send("aws.health", "AWS Health Event", json!({"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": [{"entityValue": entity}]}));
    }
    providers.await_interruption().await;
    assert_eq!((outdated(json!({})).await, aws.state().messages.len()), (1, 1));
}

#[tokio::test]
async fn prices_writes_a_catalogue_that_plan_buys_from() {
    let aws = Server::aws(Hosts::default()).await;
    let mut prices = command(&["prices", "aws"]);
    prices.envs(aws.variables());
    let written = tokio::task::spawn_blocking(|| finish(prices, "")).await.unwrap();
    assert!(
        written.stdout.contains("\nm5.large,amd64,2,8192,0,3,10,0.096,0.0384,us-east-1a us-east-1b,karpenter.k8s.aws/"),
        "{}{}",
        written.stdout,
        written.stderr
    );
    let spec = json!({"provider": "aws", "providerOptions": aws_options()});
    assert_eq!(bought_from(&written.stdout, flexible(spec)), json!(["m5.xlarge", "us-east-1a", 0.192]));
}

/// The type, the zone and the price of the node that `plan` buys for one pod.
pub fn bought_from(catalogue: &str, pool: Value) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, catalogue).unwrap();
    let input = format!("{pool}\n{}", deployment("web", 1, json!({"cpu": 3})));
    let plan =
        crate::command::run(&["plan", "-f", "-", "-o", "json", "--prices", file.path().to_str().unwrap()], &input)
            .json();
    let machine = &plan["scaleUp"][0]["machines"][0];
    json!([machine["type"], machine["zone"], plan["hourlyCost"]["after"]])
}
