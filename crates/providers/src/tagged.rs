//! Groups for clouds that have none. A group is the machines that carry its tag, and its target is their number.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use model::{
    CapacityType, Group, GroupRef, GroupSpec, Machine, MachineState, OfferingRef, Provider, ProviderError,
    ProviderFault, Symbol, TaggedGroup, Taint, well_known,
};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    contract::{Order, Tags},
    errors::{Outcome, try_again},
    support::lock,
};

// These are stored on machines, and must never change.
pub(crate) const CLUSTER: &str = "poolwright.dev/cluster";
pub(crate) const GROUP: &str = "poolwright.dev/group";
pub(crate) const JOINED: &str = "poolwright.dev/joined";
const LAUNCH: &str = "poolwright.dev/launch";
const OPTIONS: &str = "poolwright.dev/options";

/// How long a change of ours may take to show in the cloud's lists.
const SHOWS_WITHIN: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(crate) struct Tagged {
    pub machine: Machine,
    pub tags: Tags,
    pub zone: Symbol,
    pub capacity_type: CapacityType,
    pub image: String,
    /// The cloud still lists the machine, and has finished deleting it.
    pub is_gone: bool,
}

pub(crate) trait Cloud {
    /// Whether a new machine is listed as soon as it is created, so that a missing one has failed.
    const LISTS_AT_ONCE: bool;
    /// The options that a running machine need not match.
    const FOR_NEW_MACHINES: &[&str];

    /// The machines that have this cluster's tag, of one group or of all.
    async fn list(&self, group: Option<&str>) -> Outcome<Vec<Tagged>>;

    /// How long a list of this many machines is used.
    fn list_lasts(&self, machines: usize) -> Duration;
}

/// A digest of the options that `counts` chooses, short enough for a tag.
pub(crate) fn digest(options: &str, counts: impl Fn(&str) -> bool) -> String {
    let all: BTreeMap<String, Value> = serde_json::from_str(options).unwrap_or_default();
    let chosen = all.iter().filter(|(field, _)| counts(field)).map(|(field, value)| format!("{field}={value}"));
    format!("{:016x}", model::stable_hash(chosen))
}

/// The tags that make a machine a member of the group.
pub(crate) fn membership<C: Cloud>(cluster: &str, group: &GroupRef, pool: &str) -> Tags {
    let options = digest(&group.options, |field| !C::FOR_NEW_MACHINES.contains(&field));
    let tags = [(CLUSTER, cluster), (GROUP, &group.name), (well_known::POOL_LABEL, pool), (OPTIONS, &options)];
    tags.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// The machines that one order asks for.
pub(crate) struct Purchase {
    pub count: u32,
    pub token: String,
    pub tags: Tags,
    pub spec: Arc<GroupSpec>,
}

impl Purchase {
    /// An order for no machine, with which the options are checked.
    pub fn trial(spec: &GroupSpec) -> Self {
        Self { count: 0, token: String::new(), tags: Tags::new(), spec: spec.clone().into() }
    }

    /// The labels that a kubelet may give its own node. It refuses to start with any other in Kubernetes' domains.
    pub fn labels(&self) -> impl Iterator<Item = (&Symbol, &Symbol)> {
        self.spec.labels.iter().filter(|(key, _)| {
            let domain = key.split_once('/').map_or("", |(domain, _)| domain);
            let is_in = |parent: &str| domain == parent || domain.ends_with(&format!(".{parent}"));
            let is_allowed = is_in("node.kubernetes.io") || is_in("kubelet.kubernetes.io");
            *key != well_known::INSTANCE_TYPE && (is_allowed || !(is_in("kubernetes.io") || is_in("k8s.io")))
        })
    }

    /// The value of the kubelet's `--node-labels`.
    pub fn label_list(&self) -> String {
        Vec::from_iter(self.labels().map(|(key, value)| format!("{key}={value}"))).join(",")
    }

    pub fn taints(&self) -> impl Iterator<Item = &Taint> {
        self.spec.taints.iter().chain(&self.spec.startup_taints).chain(&self.spec.gates)
    }
}

type Listing = (Instant, Arc<Vec<Tagged>>);

#[derive(Default)]
struct Memory {
    /// By group: its last fresh read, and when that began.
    lists: BTreeMap<Symbol, Listing>,
    specs: BTreeMap<Symbol, Arc<GroupSpec>>,
    // By machine: our own changes, which the cloud's lists may not show yet.
    created: BTreeMap<Symbol, (Instant, Tagged)>,
    deleted: BTreeMap<Symbol, Instant>,
    joined: BTreeMap<Symbol, Instant>,
    reboots: BTreeMap<Symbol, String>,
}

#[derive(Default)]
pub(crate) struct TaggedGroups {
    /// One list serves every group's routine reads.
    all: tokio::sync::Mutex<Option<Listing>>,
    memory: Mutex<Memory>,
}

impl Tagged {
    fn tag(&self, key: &str) -> Option<&str> {
        self.tags.get(key).map(String::as_str)
    }
}

impl TaggedGroups {
    async fn all(&self, cloud: &impl Cloud) -> Outcome<Listing> {
        let mut all = self.all.lock().await;
        if let Some(known) = all.as_ref().filter(|(at, listed)| at.elapsed() < cloud.list_lasts(listed.len())) {
            return Ok(known.clone());
        }
        let began = Instant::now();
        Ok(all.insert((began, cloud.list(None).await?.into())).clone())
    }

    pub async fn machines<C: Cloud>(&self, cloud: &C, group: &Symbol, fresh: bool) -> Outcome<Vec<Tagged>> {
        let began = Instant::now();
        let listing = if fresh { (began, cloud.list(Some(group)).await?.into()) } else { self.all(cloud).await? };
        let mut memory = lock(&self.memory);
        let (began, listed) = memory.lists.remove(group).filter(|own| own.0 > listing.0).unwrap_or(listing);
        let listed = Vec::from_iter(listed.iter().filter(|own| own.tag(GROUP) == Some(group)).cloned());
        memory.lists.insert(group.clone(), (began, listed.clone().into()));
        let Memory { created, deleted, joined, reboots, .. } = &mut *memory;
        created.retain(|_, (at, _)| at.elapsed() < SHOWS_WITHIN);
        joined.retain(|_, at| at.elapsed() < SHOWS_WITHIN);
        // EC2 lists a terminated instance for an hour.
        deleted.retain(|_, at| at.elapsed() < Duration::from_hours(2));
        let mut machines = BTreeMap::from_iter(listed.into_iter().map(|own| (own.machine.id.clone(), own)));
        for (id, (at, own)) in created.iter().filter(|(_, (_, own))| own.tag(GROUP) == Some(group)) {
            machines.entry(id.clone()).or_insert_with(|| {
                let mut own = own.clone();
                if C::LISTS_AT_ONCE && *at < began {
                    let error =
                        ProviderError::new(ProviderFault::OutOfStock, "the provider removed it while creating it");
                    own.machine.state = MachineState::Failed(error);
                }
                own
            });
        }
        machines.retain(|id, own| !(deleted.contains_key(id) && matches!(own.machine.state, MachineState::Failed(_))));
        for (id, own) in &mut machines {
            own.machine.token = own.tag(LAUNCH).map(String::from);
            own.machine.joined = Some(own.tag(JOINED).is_some() || joined.contains_key(id));
            own.machine.last_reboot = reboots.get(id).cloned();
            if deleted.contains_key(id) || own.machine.state == MachineState::Deleting {
                own.machine.state = MachineState::Deleting;
                created.remove(id);
            }
        }
        Ok(machines.into_values().filter(|own| !own.is_gone).collect())
    }

    /// `None` until the group is configured, unless it has machines.
    pub fn group<C: Cloud>(&self, group: &GroupRef, machines: Vec<Tagged>) -> Option<Group> {
        if machines.is_empty() && !lock(&self.memory).specs.contains_key(&group.name) {
            return None;
        }
        let wanted = membership::<C>("", group, "");
        let machines = machines.into_iter().map(|own| {
            let zone = group.zone.as_ref().filter(|zone| **zone != own.zone);
            let moved = zone.map(|zone| format!("its zone is {}, not {zone}", own.zone));
            let edited =
                (own.tags.get(OPTIONS) != wanted.get(OPTIONS)).then(|| "it was made with other providerOptions".into());
            Machine { outdated: moved.or(edited).or(own.machine.outdated), ..own.machine }
        });
        let group = Group {
            machines: machines.map(Into::into).collect(),
            resumes_orders: true,
            is_removable: true,
            ..Group::default()
        };
        Some(Group { target: group.live_machines().count() as u32, ..group })
    }

    /// Every group that has machines, each with its offering.
    pub async fn found(&self, cloud: &impl Cloud, provider: Provider) -> Outcome<Vec<(TaggedGroup, OfferingRef)>> {
        let (mut groups, (_, all)) = (BTreeMap::new(), self.all(cloud).await?);
        for own in
            all.iter().filter(|own| !matches!(own.machine.state, MachineState::Deleting | MachineState::Failed(_)))
        {
            let [name, pool] =
                [GROUP, well_known::POOL_LABEL].map(|key| Symbol::from(own.tag(key).unwrap_or_default()));
            let node_type = own.machine.machine_spec.node_type.clone().unwrap_or_default();
            let offering = OfferingRef {
                group: name.clone(),
                node_type,
                zone: own.zone.clone(),
                capacity_type: own.capacity_type,
            };
            let group = TaggedGroup { provider, name: name.clone(), pool, machines: Vec::new() };
            groups.entry(name).or_insert((group, offering)).0.machines.push(own.machine.id.clone());
        }
        Ok(groups.into_values().collect())
    }

    pub fn configure(&self, group: &GroupRef, spec: &GroupSpec) {
        lock(&self.memory).specs.insert(group.name.clone(), spec.clone().into());
    }

    pub fn forget(&self, group: &GroupRef) {
        lock(&self.memory).specs.remove(&group.name);
    }

    pub fn purchase<C: Cloud>(&self, cluster: &str, group: &GroupRef, order: &Order<'_>) -> Outcome<Purchase> {
        let spec =
            lock(&self.memory).specs.get(&group.name).cloned().ok_or(try_again("the group is not configured yet"))?;
        let derived =
            || format!("{:016x}", model::stable_hash([format!("{} {} {}", group.name, order.to, order.decided.0)]));
        let token = order.token.map_or_else(derived, String::from);
        let mut tags = membership::<C>(cluster, group, spec.labels.get(well_known::POOL_LABEL).unwrap_or(&group.name));
        tags.insert(LAUNCH.into(), token.clone());
        Ok(Purchase { count: order.to.saturating_sub(order.from), token, tags, spec })
    }

    pub fn created(&self, own: Tagged) {
        let mut memory = lock(&self.memory);
        if !memory.deleted.contains_key(&own.machine.id) {
            memory.created.insert(own.machine.id.clone(), (Instant::now(), own));
        }
    }

    pub fn last_reboot(&self, machine: &Symbol) -> Option<String> {
        lock(&self.memory).reboots.get(machine).cloned()
    }

    pub fn joined(&self, machine: &Symbol) {
        lock(&self.memory).joined.insert(machine.clone(), Instant::now());
    }

    pub async fn delete(&self, machine: &Machine, call: impl Future<Output = Outcome>) -> Outcome {
        let outcome = call.await;
        if outcome.as_ref().err().is_none_or(|error| error.fault == ProviderFault::Gone) {
            let mut memory = lock(&self.memory);
            memory.deleted.insert(machine.id.clone(), Instant::now());
            memory.created.remove(&machine.id);
            memory.reboots.remove(&machine.id);
        }
        outcome
    }

    /// The clouds take no token for a reboot, so one whose answer is lost counts as done rather than being sent twice.
    pub async fn reboot(&self, machine: &Machine, token: &str, call: impl Future<Output = Outcome>) -> Outcome {
        lock(&self.memory).reboots.insert(machine.id.clone(), token.into());
        let outcome = call.await;
        if outcome.as_ref().is_err_and(|error| error.fault != ProviderFault::Retry) {
            lock(&self.memory).reboots.remove(&machine.id);
        }
        outcome
    }
}
