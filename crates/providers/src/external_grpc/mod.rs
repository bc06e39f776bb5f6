//! A client of Cluster Autoscaler's `externalgrpc` protocol.

mod connection;
mod ledger;
mod messages;
mod offerings;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::core::v1::Node;
use model::{
    Capability, Group, GroupRef, LATEST_INCREASE, Machine, Money, ProviderError, ProviderFault, ProviderTemplate,
    Symbol, Time,
};
use tokio::time::Instant;

use self::{
    connection::Connection,
    ledger::{Change, Ledger, Reply},
    messages::*,
};
use crate::{
    contract::{Order, Provider},
    errors::{Outcome, try_again},
    support::{lock, now},
};

pub use connection::GrpcSettings;
/// Servers answer from a cache that only Refresh renews, and some list their whole cloud for it.
const REFRESH_LASTS: Duration = Duration::from_secs(5);
const TEMPLATE_LASTS: Duration = Duration::from_mins(10);
const TEMPLATE_RETRY: Duration = Duration::from_mins(1);
/// The minimum time to wait for a deletion or a decrease to show in the target. Some servers cache the target for a
/// minute.
const SHORTEST_DOUBT: Duration = Duration::from_secs(90);

#[derive(Default)]
struct Known {
    ledger: Arc<Mutex<Ledger>>,
    /// The last template that was read, and when to read it again.
    provider_template: Option<(Instant, Option<ProviderTemplate>)>,
    has_machines: Option<(Instant, bool)>,
}

pub(crate) struct ExternalGrpc {
    connection: Arc<Connection>,
    cluster: Option<kube::Client>,
    started: Time,
    deadline: Duration,
    groups: tokio::sync::Mutex<Option<(Instant, Vec<NodeGroup>)>>,
    /// Keeps reads out of a Refresh. Cluster Autoscaler never overlaps them, so servers may not be safe against that.
    reading: tokio::sync::RwLock<()>,
    known: Mutex<BTreeMap<Symbol, Known>>,
}

impl ExternalGrpc {
    pub fn new(grpc: &GrpcSettings, cluster: Option<kube::Client>, deadline: Duration) -> anyhow::Result<Self> {
        Ok(Self {
            connection: Connection::new(grpc, deadline)?.into(),
            cluster,
            started: now(),
            deadline,
            groups: Default::default(),
            reading: Default::default(),
            known: Default::default(),
        })
    }

    fn known<T>(&self, group: &GroupRef, with: impl FnOnce(&mut Known) -> T) -> T {
        with(lock(&self.known).entry(group.name.clone()).or_default())
    }

    fn ledger(&self, group: &GroupRef) -> Arc<Mutex<Ledger>> {
        self.known(group, |known| known.ledger.clone())
    }

    async fn ask<A: prost::Message + Default + 'static>(
        &self,
        method: &str,
        question: impl prost::Message + 'static,
    ) -> Outcome<A> {
        let _reading = self.reading.read().await;
        let answer = self.connection.call(method, question, Some(self.deadline)).await;
        answer.map_err(|status| connection::failure(&status, ProviderFault::Retry))
    }

    async fn refresh(&self) -> Outcome {
        // A read that hangs must not hold up every other group.
        let _alone = tokio::time::timeout(self.deadline / 3, self.reading.write()).await;
        let answer = self.connection.call("Refresh", (), Some(self.deadline)).await;
        answer.map_err(|status| connection::failure(&status, ProviderFault::Retry))
    }

    async fn refreshed_groups<T>(&self, fresh: bool, with: impl FnOnce(&[NodeGroup]) -> T) -> Outcome<T> {
        let mut cached = self.groups.lock().await;
        let current = match cached.take().filter(|(at, _)| !fresh && at.elapsed() < REFRESH_LASTS) {
            Some(current) => current,
            None => {
                self.refresh().await?;
                (Instant::now(), self.ask::<NodeGroups>("NodeGroups", ()).await?.groups)
            }
        };
        Ok(with(&cached.insert(current).1))
    }

    /// Templates and prices are optional, so failing to read them does not fail the read of the group.
    async fn provider_template(&self, group: &GroupRef) -> Option<ProviderTemplate> {
        let (due, last) = self.known(group, |known| known.provider_template.clone()).unwrap_or((Instant::now(), None));
        if Instant::now() < due {
            return last;
        }
        self.known(group, |known| known.provider_template = Some((Instant::now() + TEMPLATE_RETRY, last.clone())));
        let template =
            self.ask::<Template>("NodeGroupTemplateNodeInfo", Named { id: group.name.to_string() }).await.ok();
        let Some((mut provider_template, node)) =
            template.and_then(|own| Some(own.serialised.or(own.embedded)?.into_template()))
        else {
            return last;
        };
        let [start, end] = [0, 3600].map(|later| Some(Seconds { since_epoch: now().0 / 1000 + later }));
        let question = PriceQuestion { node: Some(node), old_start: start, old_end: end, start, end };
        let price = self.ask("PricingNodePrice", question).await.ok().map(|Price { price }| price);
        provider_template.hourly_price = price
            .filter(|price| *price > 0.0 && *price < 1e9)
            .map(|price| Money((price * 1e6).round() as i64))
            .or(last.and_then(|last| last.hourly_price));
        self.known(group, |known| {
            known.provider_template = Some((Instant::now() + TEMPLATE_LASTS, Some(provider_template.clone())))
        });
        Some(provider_template)
    }

    /// Changes are relative, so none is sent while an earlier change may still take effect, even one from the previous
    /// operator.
    async fn change(
        &self,
        group: &GroupRef,
        decided: Time,
        (change, target): (Change, u32),
        question: impl prost::Message + 'static,
    ) -> Outcome {
        let doubt = SHORTEST_DOUBT.max(self.deadline.saturating_mul(4));
        // An increase has no deadline: servers carry it out even if it is cancelled, and only the reply says when they
        // have.
        let (method, deadline, inherited_until) = match change {
            Change::Increase => ("NodeGroupIncreaseSize", None, decided + LATEST_INCREASE),
            Change::Decrease => ("NodeGroupDecreaseTargetSize", Some(self.deadline), self.started + doubt),
            Change::Delete(_) => ("NodeGroupDeleteNodes", Some(self.deadline), self.started + doubt),
        };
        if decided < self.started && now() < inherited_until {
            return Err(try_again(format!(
                "the last operator may have sent a change that has yet to take effect, so none is sent until the target shows it, or until {}",
                inherited_until.whole_seconds()
            )));
        }
        let (connection, ledger) = (self.connection.clone(), self.ledger(group));
        let number = lock(&ledger).send(change, target, doubt, now())?;
        // The call runs in its own task, so that it continues after our caller times out.
        let call = tokio::spawn(async move {
            let answer = connection.call::<_, ()>(method, question, deadline).await;
            let reply = match &answer {
                Ok(()) => Reply::Accepted,
                Err(status) if connection::is_unanswered(status) => Reply::Lost,
                Err(_) => Reply::Refused,
            };
            lock(&ledger).hear(number, reply, now());
            answer.map_err(|status| connection::failure(&status, ProviderFault::Misconfigured))
        });
        call.await.map_err(|error| try_again(error.to_string()))?
    }

    /// Some servers find the machine by the node's name, labels or annotations.
    async fn identity(&self, machine: &Machine, node: Option<&Symbol>) -> Outcome<NodeIdentity> {
        let id = machine.id.to_string();
        let stored = match node.zip(self.cluster.clone()) {
            Some((name, cluster)) => kube::Api::<Node>::all(cluster).get_opt(name).await,
            None => Ok(None),
        };
        let metadata =
            stored.map_err(|error| try_again(format!("cannot read the node: {error}")))?.unwrap_or_default().metadata;
        Ok(NodeIdentity {
            name: node.map_or(id.clone(), Symbol::to_string),
            provider_id: id,
            labels: metadata.labels.unwrap_or_default(),
            annotations: metadata.annotations.unwrap_or_default(),
        })
    }
}

impl Provider for ExternalGrpc {
    async fn read(&self, group: &GroupRef, fresh: bool) -> Outcome<Option<Group>> {
        let name = group.name.as_str();
        let limits = self.refreshed_groups(fresh, |groups| {
            let own = groups.iter().find(|listed| listed.id == name).ok_or_else(|| {
                let known = model::some_of(&Vec::from_iter(groups.iter().map(|listed| &listed.id)), 5);
                ProviderError::new(
                    ProviderFault::Gone,
                    format!("the provider has no group {name}, and cannot make one; it has: {known}"),
                )
            })?;
            Outcome::Ok((own.min_size.max(0).unsigned_abs(), own.max_size.max(0).unsigned_abs()))
        });
        let (limits, named) = (limits.await??, Named { id: name.into() });
        let (TargetSize { size }, Instances { instances }) =
            futures::try_join!(self.ask("NodeGroupTargetSize", named.clone()), self.ask("NodeGroupNodes", named))?;
        let (target, ledger) = (size.max(0).unsigned_abs(), self.ledger(group));
        self.known(group, |known| known.has_machines = Some((Instant::now(), target > 0)));
        let machines = lock(&ledger).machines(target, instances, now());
        let cannot_delete = lock(&ledger).awaited_increase(now());
        Ok(Some(Group {
            target,
            machines: machines.into_iter().map(Into::into).collect(),
            lacks: vec![Capability::Reboot, Capability::RegistrationTaints, Capability::ChangeMachineSpec],
            provider_template: self.provider_template(group).await,
            limits: Some(limits),
            cannot_delete,
            ..Group::default()
        }))
    }

    async fn resize(&self, group: &GroupRef, Order { from, to, decided, .. }: Order<'_>) -> Outcome {
        let change = if to > from { Change::Increase } else { Change::Decrease };
        let delta = Delta { delta: to.wrapping_sub(from).cast_signed(), id: group.name.to_string() };
        self.change(group, decided, (change, to), delta).await
    }

    async fn delete(&self, group: &GroupRef, machine: &Machine, node: Option<&Symbol>, decided: Time) -> Outcome {
        let deletion = Deletion { nodes: vec![self.identity(machine, node).await?], id: group.name.to_string() };
        let target = lock(&self.ledger(group)).target.saturating_sub(1);
        self.change(group, decided, (Change::Delete(machine.id.to_string()), target), deletion).await
    }

    async fn offerings(&self, _: &GroupRef) -> Outcome<model::Catalogue> {
        self.catalogue().await
    }

    async fn groups(&self) -> Outcome<Vec<Symbol>> {
        self.refreshed_groups(true, |groups| groups.iter().map(|listed| listed.id.as_str().into()).collect()).await
    }
}
