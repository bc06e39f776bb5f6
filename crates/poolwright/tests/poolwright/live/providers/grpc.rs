//! What is particular to externalgrpc.

use engine::{GroupCall, GroupRef};
use model::{Provider, ProviderFault, Time};
use providers::Providers;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::json;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use super::{grpc_server::GrpcServer, *};
use crate::command::documents;

#[tokio::test]
async fn the_older_template_is_read_and_a_missing_group_or_an_inherited_order_changes_nothing() {
    let cluster = Cluster::start().await;
    let providers = Providers::new(&GrpcServer::serve(&cluster, 1, None).await.settings()).unwrap();
    let call = async |name: &str, call| providers.call(&GroupRef::named(Provider::ExternalGrpc, name), call).await;
    let offer = json!(call("p", GroupCall::Read).await.unwrap().unwrap().offer);
    assert_eq!(offer["allocatable"], json!({"cpu": "4", "memory": "16Gi", "pods": "110"}));
    assert_eq!(
        [&offer["labels"], &offer["taints"][0]["key"], &offer["hourlyPrice"]],
        [&json!({"topology.kubernetes.io/zone": "fr-par-1"}), &json!("spot"), &json!("0.25")]
    );

    let missing = call("q", GroupCall::Read).await.unwrap_err();
    assert!(missing.fault == ProviderFault::Gone && missing.message.ends_with("it has: p"));
    let inherited = call("p", GroupCall::Resize { from: 0, to: 1, decided: Time(0) }).await.unwrap_err();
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
    let expected = json!({"provider": "externalgrpc", "mode": "Manage", "zone": "fr-par-1", "autoscaling": true, "minSize": 0, "maxSize": 50});
    assert_eq!(imported[0]["spec"], expected);

    cluster.apply(imported).await;
    cluster.start_operator(&Vec::from_iter(flags.iter().map(String::as_str)));
    grows_from_zero_and_shrinks_by_name(&cluster).await;
    assert_eq!(server.deleted_names(), ["p-2"]);
    assert_eq!(cluster.get("nodepools/p").await["status"]["providerLacks"], json!(["Reboot", "BirthTaints", "Remake"]));
}
