//! Behaviour that is specific to externalgrpc.

use std::time::Duration;

use model::{GroupCall, GroupRef, MachineState, Provider, ProviderFault};
use providers::{GrpcSettings, Providers, Settings};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::json;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use super::{
    faults::DEADLINE,
    grpc_server::{GrpcServer, Manner},
    *,
};
use crate::command::{documents, run};

async fn call(providers: &Providers, call: GroupCall) -> Result<Group, model::ProviderError> {
    providers.call(&GroupRef::named(Provider::ExternalGrpc, "p"), call).await.map(Option::unwrap)
}

fn resize(from: u32, to: u32) -> GroupCall {
    GroupCall::Resize { from, to, decided: now(), token: None }
}

#[tokio::test]
async fn the_older_template_is_read_and_a_missing_group_or_an_inherited_order_changes_nothing() {
    let cluster = Cluster::start().await;
    let providers = Providers::new(&GrpcServer::serve(&cluster, 1, None).await.settings()).unwrap();
    let call = async |name: &str, call| providers.call(&GroupRef::named(Provider::ExternalGrpc, name), call).await;
    let provider_template = json!(call("p", GroupCall::Read).await.unwrap().unwrap().provider_template);
    assert_eq!(provider_template["allocatable"], json!({"cpu": "4", "memory": "16Gi", "pods": "110"}));
    assert_eq!(
        [&provider_template["labels"], &provider_template["taints"][0]["key"], &provider_template["hourlyPrice"]],
        [&json!({"topology.kubernetes.io/zone": "fr-par-1"}), &json!("spot"), &json!("0.25")]
    );

    let missing = call("q", GroupCall::Read).await.unwrap_err();
    assert!(missing.fault == ProviderFault::Gone && missing.message.ends_with("it has: p"));
    let decided = now() - Duration::from_mins(10);
    let inherited = call("p", GroupCall::Resize { from: 0, to: 1, decided, token: None }).await.unwrap_err();
    assert_eq!((inherited.fault, cluster.machines_created()), (ProviderFault::Retry, 0));
}

#[tokio::test]
async fn an_imported_group_is_run_over_mutual_tls_from_its_template_alone() {
    let mut cluster = Cluster::start().await;
    let mut root = CertificateParams::default();
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    let issue = |name: &str| {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new([name.into()]).unwrap().signed_by(&key, &authority).unwrap().pem(), key.serialize_pem())
    };
    let (own, client) = (issue("127.0.0.1"), issue("poolwright"));
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(own.0, own.1))
        .client_ca_root(Certificate::from_pem(authority.pem()));
    let server = GrpcServer::serve(&cluster, 2, Some(tls)).await;
    let files = [("cacert", authority.pem()), ("cert", client.0), ("key", client.1)].map(|(name, pem)| {
        let path = cluster.sandbox.directory().join(name);
        std::fs::write(&path, pem).unwrap();
        format!("--externalgrpc-{name}={}", path.display())
    });
    let flags = [&[format!("--externalgrpc-address={}", server.address)][..], &files].concat();

    let import = async |flags: &[String]| {
        cluster.command(&format!("import --from externalgrpc --mode Manage {}", flags.join(" "))).await
    };
    assert_eq!([import(&flags[..1]).await.status, import(&flags[..2]).await.status], [2, 2]);
    let imported = documents(&import(&flags).await.stdout);
    let expected =
        json!({"provider": "externalgrpc", "mode": "Manage", "autoscaling": true, "minSize": 0, "maxSize": 50});
    assert_eq!(imported[0]["spec"], expected);

    cluster.apply(imported).await;
    cluster.start_operator(&Vec::from_iter(flags.iter().map(String::as_str)));
    grows_from_zero_and_shrinks_by_name(&cluster).await;
    assert_eq!(server.deleted_names(), ["p-2"]);
    assert_eq!(cluster.get("nodepools/p").await["status"]["providerLacks"], json!(["Reboot", "BirthTaints", "Remake"]));
}

#[tokio::test]
async fn a_flexible_pool_takes_the_servers_groups_for_its_offerings() {
    let mut cluster = Cluster::start().await;
    let server = GrpcServer::serve(&cluster, 2, None).await;
    cluster.apply([crate::live::flexible::flexible(json!({"provider": "externalgrpc", "providerOptions": {}}))]).await;
    cluster.start_operator(&[&format!("--externalgrpc-address={}", server.socket)]);
    grows_from_zero_and_shrinks_by_name(&cluster).await;
    let offering = &cluster.get("nodepools/p").await["status"]["offerings"][0];
    assert_eq!([&offering["group"], &offering["zone"], &offering["hourlyPrice"]], ["p", "fr-par-1", "0.25"]);
}

#[tokio::test]
async fn an_increase_that_outlasts_its_deadline_is_sent_once() {
    let cluster = Cluster::start().await;
    let server = GrpcServer::serve(&cluster, 2, None).await;
    let providers = Providers::new(&Settings { deadline: DEADLINE, ..server.settings() }).unwrap();
    let gate = server.gate.lock().await;
    assert!(call(&providers, resize(0, 2)).await.unwrap_err().message.contains("did not answer"));
    assert!(call(&providers, resize(0, 2)).await.unwrap_err().message.contains("until the server answers"));
    assert!(call(&providers, GroupCall::Read).await.unwrap().cannot_delete.is_some());
    drop(gate);
    eventually("it shows", async || call(&providers, resize(0, 2)).await.is_ok()).await;
    assert_eq!((server.increases(), cluster.machines_created()), (1, 2));
    assert_eq!(call(&providers, GroupCall::Read).await.unwrap().cannot_delete, None);

    server.behave(Manner::Impatient);
    for _ in 0..2 {
        assert_eq!(call(&providers, resize(2, 3)).await.unwrap_err().fault, ProviderFault::Retry);
    }
    assert_eq!(server.increases(), 2);
}

#[tokio::test]
async fn an_increase_that_outlasts_its_operator_and_its_launch_is_sent_once() {
    let mut cluster = Cluster::start().await;
    let server = GrpcServer::serve(&cluster, 2, None).await;
    let (flag, gate) = (format!("--externalgrpc-address={}", server.socket), server.gate.lock().await);
    let pool = pool("p", json!({"provider": "externalgrpc", "providerOptions": {}}));
    cluster.apply([pool, deployment("web", 1, json!({"cpu": 3}))]).await;
    cluster.start_operator(&[&flag]);
    eventually("the server is asked", async || server.increases() == 1).await;
    cluster.kill_operator();

    // As if no operator had run until the launch's deadline. The next operator plans the launch again.
    let name = text(&cluster.operation("Launch", "Ordering").await["metadata"]["name"]);
    let overdue = json!({"status": {"deadline": now().whole_seconds()}});
    cluster.patch(&format!("nodeoperations/{name}"), overdue).await;
    cluster.start_operator(&[&flag]);
    cluster.operation("Launch", "Cancelled").await;
    eventually("the new order is decided on", async || {
        server.increases() > 1 || cluster.log().contains("the last operator may have sent")
    })
    .await;
    drop(gate);
    cluster.serving(1).await;
    cluster.operation("Launch", "Succeeded").await;
    assert_eq!((server.increases(), cluster.machines_created()), (1, 1));
}

#[tokio::test]
async fn each_of_aws_stock_outs_shows_and_one_deletion_withdraws_it() {
    let cluster = Cluster::start().await;
    let server = GrpcServer::serve(&cluster, 2, None).await;
    let providers = Providers::new(&server.settings()).unwrap();
    server.behave(Manner::Aws);
    for _ in 0..2 {
        let machines = call(&providers, resize(0, 3)).await.unwrap().machines;
        let is_sold_out = |machine: &&model::Machine| matches!(&machine.state, MachineState::Failed(error) if error.fault == ProviderFault::OutOfStock);
        assert_eq!(machines.iter().map(AsRef::as_ref).filter(is_sold_out).count(), 3);
        for machine in machines {
            let delete = GroupCall::DeleteMachine { machine: machine.id.clone(), node: None, decided: now() };
            let after = call(&providers, delete).await.unwrap();
            assert_eq!((after.target, after.machines.len()), (0, 0));
        }
    }
}

#[tokio::test]
async fn a_decrease_that_azure_ignores_holds_up_no_order_and_nothing_is_read_during_a_refresh() {
    let cluster = Cluster::start().await;
    let server = GrpcServer::serve(&cluster, 2, None).await;
    let providers = Providers::new(&server.settings()).unwrap();
    server.behave(Manner::Azure);
    call(&providers, resize(0, 2)).await.unwrap();
    assert_eq!(call(&providers, resize(2, 0)).await.unwrap().target, 2);
    assert_eq!(call(&providers, resize(2, 3)).await.unwrap().target, 3);

    // Each call makes a fresh read, and finds nothing to do.
    futures::future::try_join_all((0..20).map(|_| call(&providers, resize(9, 10)))).await.unwrap();
    assert_eq!(server.reads_during_refresh(), 0);
}

/// Nothing here connects: the settings are only checked, and neither command has a cluster or a provider to ask.
#[test]
fn plaintext_stays_on_the_machine_unless_it_is_allowed() {
    let at = |address: &str| GrpcSettings { address: address.into(), ..GrpcSettings::default() };
    for local in ["localhost:1", "127.0.0.2:1", "[::1]:1", "unix:///run/provider.sock", "unix:provider.sock"] {
        at(local).check().unwrap();
    }
    for remote in ["provider.invalid:1", "192.0.2.1:1", "[2001:db8::1]:1", "localhost.invalid:1", "0.0.0.0:1", "unix:1"]
    {
        assert!(at(remote).check().unwrap_err().to_string().contains("--externalgrpc-insecure"), "{remote}");
        GrpcSettings { insecure: true, ..at(remote) }.check().unwrap();
        GrpcSettings { authority: Some("ca.crt".into()), ..at(remote) }.check().unwrap();
    }
    for (command, next_complaint) in [("run", "kubeconfig"), ("import -f -", "holds no pool")] {
        for (more, expected) in [("", "in plaintext"), (" --externalgrpc-insecure", next_complaint)] {
            let line = format!("{command} --externalgrpc-address=provider.invalid:1{more}");
            let outcome = run(&Vec::from_iter(line.split(' ')), "[]");
            assert!(outcome.status == 2 && outcome.stderr.contains(expected), "{line}: {}", outcome.stderr);
        }
    }
}
