//! A client of Cluster Autoscaler's `externalgrpc` protocol.

mod connection;
mod messages;

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

pub use connection::GrpcSettings;
use engine::GroupRef;
use k8s_openapi::api::core::v1::Node;
use model::{Ability, Group, Machine, MachineState, Money, Offer, ProviderError, ProviderFault, Symbol, Time};
use tokio::time::Instant;

use self::{connection::Connection, messages::*};
use crate::{Outcome, Settings, contract::Provider, lock, now, try_again};

/// Servers answer from a cache that only Refresh renews, and some list their whole cloud for it.
const REFRESH_LASTS: Duration = Duration::from_secs(5);
const OFFER_LASTS: Duration = Duration::from_mins(10);
/// How long a change may take to show in the target, at the least. Some servers cache that for a minute.
const SHORTEST_DOUBT: Duration = Duration::from_secs(90);
/// Some servers list a machine as running well after they have accepted its deletion, and would accept it again.
const DELETION_LASTS: Duration = Duration::from_mins(30);

struct Sent {
    at: Time,
    /// What it makes the target.
    target: u32,
    victim: Option<String>,
}

#[derive(Default)]
struct Known {
    target: u32,
    /// The protocol gives no time of creation, so the first sighting stands for it.
    seen: BTreeMap<String, Time>,
    offer: Option<(Instant, Option<Offer>)>,
    /// A change that has not shown in the target yet.
    unconfirmed: Option<Sent>,
    deleted: BTreeMap<String, Time>,
}

pub(crate) struct ExternalGrpc {
    connection: Connection,
    cluster: Option<kube::Client>,
    started: Time,
    doubt: Duration,
    groups: tokio::sync::Mutex<Option<(Instant, Vec<NodeGroup>)>>,
    known: Mutex<BTreeMap<Symbol, Known>>,
}

fn state(status: InstanceStatus) -> MachineState {
    match (status.state, status.error.filter(|error| !error.code.is_empty())) {
        (DELETING, _) => MachineState::Deleting,
        (CREATING, Some(InstanceError { code, message, class })) => {
            let mut error = crate::creation_failure(&format!("{code}: {message}"));
            if class == OUT_OF_RESOURCES && error.fault == ProviderFault::Misconfigured {
                error.fault = ProviderFault::OutOfStock;
            }
            MachineState::Failed(error)
        }
        (CREATING, None) => MachineState::Creating,
        _ => MachineState::Running,
    }
}

impl ExternalGrpc {
    pub fn new(grpc: &GrpcSettings, settings: &Settings) -> anyhow::Result<Self> {
        Ok(Self {
            connection: Connection::new(grpc, settings.deadline)?,
            cluster: settings.cluster.clone(),
            started: now(),
            doubt: SHORTEST_DOUBT.max(settings.deadline * 4),
            groups: Default::default(),
            known: Default::default(),
        })
    }

    fn known<T>(&self, group: &GroupRef, with: impl FnOnce(&mut Known) -> T) -> T {
        with(lock(&self.known).entry(group.name.clone()).or_default())
    }

    async fn ask<A: prost::Message + Default + 'static>(
        &self,
        method: &str,
        question: impl prost::Message + 'static,
    ) -> Outcome<A> {
        self.connection
            .call(method, question)
            .await
            .map_err(|status| connection::failure(&status, ProviderFault::Retry))
    }

    async fn refreshed_groups<T>(&self, fresh: bool, with: impl FnOnce(&[NodeGroup]) -> T) -> Outcome<T> {
        let mut cached = self.groups.lock().await;
        let current = match cached.take().filter(|(at, _)| !fresh && at.elapsed() < REFRESH_LASTS) {
            Some(current) => current,
            None => {
                self.ask::<()>("Refresh", ()).await?;
                (Instant::now(), self.ask::<NodeGroups>("NodeGroups", ()).await?.groups)
            }
        };
        Ok(with(&cached.insert(current).1))
    }

    /// Templates and prices are optional, so their failure is none of the group's.
    async fn offer(&self, group: &GroupRef) -> Option<Offer> {
        if let Some((_, offer)) =
            self.known(group, |known| known.offer.clone()).filter(|(at, _)| at.elapsed() < OFFER_LASTS)
        {
            return offer;
        }
        self.known(group, |known| known.offer = Some((Instant::now(), None)));
        let template: Template =
            self.ask("NodeGroupTemplateNodeInfo", Named { id: group.name.to_string() }).await.ok()?;
        let (mut offer, node) = template.serialised.or(template.embedded)?.into_offer();
        let [start, end] = [0, 3600].map(|later| Some(Seconds { since_epoch: now().0 / 1000 + later }));
        let question = PriceQuestion { node: Some(node), old_start: start, old_end: end, start, end };
        let price = self.ask("PricingNodePrice", question).await.ok().map(|Price { price }| price);
        offer.hourly_price =
            price.filter(|price| *price > 0.0 && *price < 1e9).map(|price| Money((price * 1e6).round() as i64));
        self.known(group, |known| known.offer = Some((Instant::now(), Some(offer.clone()))));
        Some(offer)
    }

    /// Changes are relative, so none is sent while an earlier one, ours or the last operator's, may yet take effect.
    async fn change(
        &self,
        group: &GroupRef,
        decided: Time,
        (target, victim): (u32, Option<String>),
        method: &str,
        question: impl prost::Message + 'static,
    ) -> Outcome {
        self.known(group, |known| {
            let sent =
                known.unconfirmed.as_ref().map(|sent| sent.at).or((decided < self.started).then_some(self.started));
            if sent.is_some_and(|sent| now() < sent + self.doubt) {
                return Err(try_again("an earlier change may yet take effect, so none is sent for now"));
            }
            known.unconfirmed = Some(Sent { at: now(), target, victim: victim.clone() });
            Ok(())
        })?;
        self.connection
            .call(method, question)
            .await
            .map_err(|status| {
                self.known(group, |known| known.unconfirmed.take_if(|_| !connection::is_unanswered(&status)));
                connection::failure(&status, ProviderFault::Misconfigured)
            })
            .map(|()| self.known(group, |known| known.deleted.extend(victim.map(|id| (id, now())))))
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
            Ok((own.min_size.max(0).unsigned_abs(), own.max_size.max(0).unsigned_abs()))
        });
        let (limits, named) = (limits.await??, Named { id: name.into() });
        let (TargetSize { size }, Instances { instances }) =
            futures::try_join!(self.ask("NodeGroupTargetSize", named.clone()), self.ask("NodeGroupNodes", named))?;
        let target = size.max(0).unsigned_abs();
        let machines = self.known(group, |known| {
            let shown = known.unconfirmed.take_if(|sent| sent.target == target);
            known.deleted.extend(shown.and_then(|sent| Some((sent.victim?, sent.at))));
            known.deleted.retain(|_, at| now() < *at + DELETION_LASTS);
            known.target = target;
            let mut before = std::mem::take(&mut known.seen);
            let machines = instances.into_iter().map(|Instance { id, status }| {
                let (id, seen) = before.remove_entry(&id).unwrap_or((id, now()));
                let state = if known.deleted.contains_key(&id) {
                    MachineState::Deleting
                } else {
                    state(status.unwrap_or_default())
                };
                let machine = Machine::new(&id, &id, state, seen);
                known.seen.insert(id, seen);
                machine
            });
            machines.collect()
        });
        Ok(Some(Group {
            target,
            machines,
            lacks: vec![Ability::Reboot, Ability::BirthTaints, Ability::Remake],
            offer: self.offer(group).await,
            limits: Some(limits),
            ..Group::default()
        }))
    }

    async fn resize(&self, group: &GroupRef, from: u32, to: u32, decided: Time) -> Outcome {
        let method = if to > from { "NodeGroupIncreaseSize" } else { "NodeGroupDecreaseTargetSize" };
        self.change(
            group,
            decided,
            (to, None),
            method,
            Delta { delta: to.wrapping_sub(from).cast_signed(), id: group.name.to_string() },
        )
        .await
    }

    async fn delete(&self, group: &GroupRef, machine: &Machine, node: Option<&Symbol>, decided: Time) -> Outcome {
        let deletion = Deletion { nodes: vec![self.identity(machine, node).await?], id: group.name.to_string() };
        let effect = (self.known(group, |known| known.target.saturating_sub(1)), Some(machine.id.to_string()));
        self.change(group, decided, effect, "NodeGroupDeleteNodes", deletion).await
    }

    async fn groups(&self) -> Outcome<Vec<Symbol>> {
        self.refreshed_groups(true, |groups| groups.iter().map(|listed| listed.id.as_str().into()).collect()).await
    }
}
