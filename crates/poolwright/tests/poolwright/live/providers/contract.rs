//! The contract that every provider must meet, however its API misbehaves.

use axum::{Json, Router, http::StatusCode, routing::post};
use model::{Capability, Group, GroupCall, GroupRef, MachineState, Provider, ProviderFault, Symbol};
use providers::{
    Providers, Settings,
    virtual_cloud::{Endpoint, Request},
};

use super::{
    faults::{DEADLINE, Fault, Faults},
    grpc_server::GrpcServer,
    kapsule_server::Kapsule,
    management_cluster::Management,
    *,
};

struct Subject {
    providers: Providers,
    group: GroupRef,
}

fn resize(from: u32, to: u32) -> GroupCall {
    GroupCall::Resize { from, to, decided: now(), token: None }
}

fn delete(machine: &Symbol) -> GroupCall {
    GroupCall::DeleteMachine { machine: machine.clone(), node: None, decided: now() }
}

impl Subject {
    /// Repeats the call while the provider answers `Retry`, as the engine would.
    async fn insist(&self, call: GroupCall) -> Result<Group, ProviderFault> {
        let mut answer = Err(ProviderFault::Retry);
        eventually(&format!("{call:?} is answered"), async || {
            answer =
                self.providers.call(&self.group, call.clone()).await.map(Option::unwrap).map_err(|error| error.fault);
            answer != Err(ProviderFault::Retry)
        })
        .await;
        answer
    }

    async fn settled_at(&self, count: u32) -> Vec<Symbol> {
        let mut ids = Vec::new();
        eventually(&format!("{count} machines run"), async || {
            let Group { target, machines, .. } = self.insist(GroupCall::Read).await.unwrap();
            ids = machines.iter().map(|machine| machine.id.clone()).collect();
            target == count
                && ids.len() == count as usize
                && machines.iter().all(|machine| machine.state == MachineState::Running)
        })
        .await;
        ids
    }
}

async fn contract(cluster: &Cluster, provider: Provider, settings: Settings, faults: Faults) {
    let mut group = GroupRef::named(provider, "p");
    (group.zone, group.machine_spec.node_type) = (Some("fr-par-1".into()), Some("POP2-4C-16G".into()));
    contract_for(cluster, group, settings, faults).await;
}

pub async fn contract_for(cluster: &Cluster, group: GroupRef, settings: Settings, faults: Faults) {
    let subject = Subject { providers: Providers::new(&Settings { deadline: DEADLINE, ..settings }).unwrap(), group };
    let configured = subject.insist(GroupCall::Configure(Box::new(group_spec()))).await.unwrap();
    assert_eq!((configured.target, configured.revision.as_str()), (0, "1"));

    for _ in 0..2 {
        assert_eq!(subject.insist(resize(0, 2)).await.unwrap().target, 2);
    }
    let first = subject.settled_at(2).await;
    assert_eq!(subject.insist(resize(2, 1)).await.unwrap().target, 2, "a lower target must not choose a victim");
    assert_eq!(subject.insist(delete(&"stranger".into())).await.unwrap().target, 2);

    for (round, fault) in (1..).zip([Fault::LostReply, Fault::Late, Fault::RateLimit]) {
        faults.arm(fault);
        subject.insist(resize(2, 3)).await.unwrap();
        faults.spent().await;
        let newest = subject.settled_at(3).await.into_iter().find(|id| !first.contains(id)).unwrap();
        assert_eq!(cluster.machines_created(), 2 + round, "{fault:?}");

        faults.arm(fault);
        for _ in 0..2 {
            subject.insist(delete(&newest)).await.unwrap();
        }
        faults.spent().await;
        assert_eq!(subject.settled_at(2).await, first, "{fault:?}");
    }

    for call in [resize(2, 1), delete(&"stranger".into())] {
        faults.arm(Fault::PartialList);
        let _either = subject.providers.call(&subject.group, call).await;
        faults.spent().await;
        assert_eq!(subject.settled_at(2).await, first);
    }

    let reboot = GroupCall::Reboot { machine: first[0].clone(), token: "once".into() };
    if configured.lacks.contains(&Capability::Reboot) {
        assert_eq!(subject.insist(reboot).await, Err(ProviderFault::Misconfigured));
    } else {
        faults.arm(Fault::LostReply);
        for _ in 0..2 {
            assert_eq!(subject.insist(reboot.clone()).await.unwrap().machines[0].last_reboot.as_deref(), Some("once"));
        }
        assert_eq!(cluster.sandbox.statistics().reboots.len(), 1);
    }

    // Either the resize is refused at once, or a machine fails later.
    let refusal = subject.insist(resize(2, STOCK + 1)).await.err();
    eventually("the lack of stock shows", async || {
        let Group { machines, failure, .. } = subject.insist(GroupCall::Read).await.unwrap();
        let failed = machines.into_iter().find_map(|machine| {
            if let MachineState::Failed(error) = &machine.state { Some(error.fault) } else { None }
        });
        refusal.or(failed).or(failure.map(|error| error.fault)) == Some(ProviderFault::OutOfStock)
    })
    .await;
    assert!(cluster.sandbox.statistics().pods_killed.is_empty());
}

#[tokio::test]
async fn the_virtual_cloud_keeps_it() {
    let (cluster, faults) = (Cluster::start().await, Faults::default());
    let (cloud, armed) = (cluster.sandbox.cloud(), faults.clone());
    let handler = async move |Json(request): Json<Request>| {
        let is_change = request.call != GroupCall::Read;
        let mut answer =
            armed.on(is_change, async move { cloud.call(request) }).await.map_err(|_| StatusCode::BAD_GATEWAY)?;
        answer.iter_mut().flatten().filter(|_| armed.cuts_list()).for_each(|group| group.machines.clear());
        Ok::<_, StatusCode>(Json(answer))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let virtual_cloud = Some(Endpoint { address: listener.local_addr().unwrap(), token: String::new() });
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(handler))).into_future());
    contract(&cluster, Provider::Virtual, Settings { virtual_cloud, ..Settings::default() }, faults).await;
}

#[tokio::test]
async fn scaleway_keeps_it() {
    let cluster = Cluster::start().await;
    let kapsule = Kapsule::serve(&cluster).await;
    kapsule.state.lock().unwrap().largest_page = 2;
    contract(&cluster, Provider::Scaleway, kapsule.settings(), kapsule.faults.clone()).await;
}

#[tokio::test]
async fn externalgrpc_keeps_it() {
    let cluster = Cluster::start().await;
    let server = GrpcServer::serve(&cluster, 2, None).await;
    contract(&cluster, Provider::ExternalGrpc, server.settings(), server.faults.clone()).await;
}

#[tokio::test]
async fn cluster_api_keeps_it() {
    let (cluster, faults) = (Cluster::start().await, Faults::default());
    let management = Management::start(&cluster, &cluster, "v1beta2").await;
    let settings = Settings { management: Some(management.faulty_client(faults.clone())), ..Settings::default() };
    contract(&cluster, Provider::ClusterApi, settings, faults).await;
}
