//! The provider: groups of machines that take time to boot, run out of stock, and cost money.

mod market;

use std::{collections::BTreeMap, time::Duration};

use model::{
    ConditionStatus, Effect, Group, GroupCall, GroupRef, GroupSpec, Machine, MachineState, Money, Node, NodeChoice,
    ProviderError, ProviderFault, ProviderId, Resources, Symbol, Taint, VirtualGroup, catalogue, well_known,
};
use objects::crd::{VirtualFault, VirtualOptions};

use crate::store::{
    behaviour::{STARTUP_TIME, virtual_options},
    nodes::{OutageId, Startup},
    state::Store,
    timers::Timer,
};

const BOOT_TIME: Duration = Duration::from_secs(90);
const DELETION_TIME: Duration = Duration::from_secs(10);
/// A cloud's own controller removes the Node of a deleted machine after a while.
const COLLECTION_TIME: Duration = Duration::from_secs(40);

#[derive(Default)]
pub(crate) struct SimGroup {
    pub virtual_group: VirtualGroup,
    pub pool: Symbol,
    /// Set for a group of a flexible pool.
    pub offering: Option<model::OfferingRef>,
    /// The spec that each booting machine was created with.
    booting: BTreeMap<Symbol, GroupSpec>,
}

#[derive(Default)]
pub(crate) struct Cloud {
    pub groups: BTreeMap<Symbol, SimGroup>,
    /// Every machine that is paid for, in a group or not.
    pub prices: BTreeMap<Symbol, Option<Money>>,
    pub hourly_cost: Money,
    /// How many machines there have been without a price.
    pub unpriced: usize,
    /// Boot times get no random jitter. Set during the warm-up, where the first node to boot would otherwise get all
    /// the pods.
    pub boots_in_step: bool,
    /// What flexible pools can buy, and what that was before any price moved.
    pub catalogue: Option<std::sync::Arc<model::Catalogue>>,
    pub first_catalogue: Option<model::Catalogue>,
    /// There is an interruption notice that the operator has not been told of.
    pub has_news: bool,
    /// When the last notice ends.
    pub last_deadline: model::Time,
    /// By pool: the number in the name of its last machine.
    made: BTreeMap<Symbol, u32>,
    /// The pools for which no machine can be made, and why.
    pub shortages: BTreeMap<OutageId, (NodeChoice, &'static str)>,
    /// By pool: a node from the input, which shows what the provider adds to the requested spec.
    pub samples: BTreeMap<Symbol, (Node, Vec<(Symbol, u32)>)>,
    /// By pool and node type: the devices of a node from the input.
    pub sample_devices: BTreeMap<(Symbol, Option<Symbol>), Vec<std::sync::Arc<model::DeviceSet>>>,
}

impl Cloud {
    pub fn machines(&self) -> usize {
        self.prices.len()
    }

    pub fn start_billing(&mut self, machine: &Symbol, price: Option<Money>) {
        self.prices.insert(machine.clone(), price);
        self.unpriced += usize::from(price.is_none());
        self.hourly_cost = self.hourly_cost + price.unwrap_or_default();
    }

    pub fn forget_machine(&mut self, group: &Symbol, id: &Symbol) {
        self.groups.entry(group.clone()).and_modify(|known| known.virtual_group.finish_deletion(id));
        self.stop_billing(id);
    }

    pub fn stop_billing(&mut self, machine: &Symbol) {
        self.hourly_cost = self.hourly_cost + self.prices.remove(machine).flatten().unwrap_or_default() * -1;
    }
}

pub(crate) fn price(store: &Store, pool: Option<&Symbol>, node_type: Option<&Symbol>) -> Option<Money> {
    let settings = store.stored.settings();
    let of_pool = pool.and_then(|pool| store.stored.pools.get(pool)).and_then(|pool| {
        let spec = pool.spec.as_ref().ok()?;
        let is_its_type = node_type
            .zip(spec.machine_spec.node_type.as_ref())
            .is_none_or(|(own, wanted)| catalogue::same_type(own, wanted));
        spec.hourly_price
            .or(pool.status.provider_template.as_ref().and_then(|provider_template| provider_template.hourly_price))
            .filter(|_| is_its_type)
    });
    let spec = pool.and_then(|pool| store.stored.pools.get(pool)?.spec.as_ref().ok());
    if spec.is_some_and(|spec| spec.is_spot) {
        return of_pool;
    }
    let node_type = node_type.or(spec.and_then(|spec| spec.machine_spec.node_type.as_ref()));
    of_pool.or_else(|| {
        settings
            .map_or_else(|| catalogue::find(node_type?, &[]), |settings| settings.node_type(node_type?, None))?
            .hourly_price
    })
}

impl Cloud {
    /// Makes a node from the input one of the group's machines.
    pub fn adopt_machine(
        &mut self,
        group: &Symbol,
        pool: &Symbol,
        offering: Option<model::OfferingRef>,
        node: &mut Node,
    ) {
        let machine_spec = node.state.as_ref().and_then(|state| state.machine_spec.clone()).unwrap_or_default();
        let machine =
            Machine { machine_spec, ..Machine::new(&node.name, &node.name, MachineState::Running, node.meta.created) };
        node.provider_id.clone_from(&machine.provider_id);
        let known = self.groups.entry(group.clone()).or_default();
        (known.pool, known.offering) = (pool.clone(), offering);
        known.virtual_group.group.machines.push(machine.into());
        known.virtual_group.group.target += 1;
    }

    pub fn call_provider(
        &mut self,
        store: &mut Store,
        GroupRef { name, .. }: &GroupRef,
        call: GroupCall,
    ) -> Result<Option<Group>, ProviderError> {
        match call {
            GroupCall::Read => {}
            GroupCall::Configure(spec) => self.configure_group(store, name, *spec),
            GroupCall::Resize { from, to, token, .. }
                if self.groups.get(name).is_some_and(|known| known.virtual_group.is_due(from, token.as_ref())) =>
            {
                (from..to).try_for_each(|_| self.order_machine(store, name, token.clone()))?
            }
            GroupCall::DeleteGroup => {
                self.groups.retain(|own, known| own != name || !known.virtual_group.group.machines.is_empty())
            }
            GroupCall::Resize { .. } => {}
            GroupCall::DeleteMachine { machine, .. } => self.delete_machine(store, name, &machine),
            GroupCall::Reboot { machine, token } => self.reboot_machine(store, name, &machine, token),
        }
        Ok(self.groups.get(name).map(|known| known.virtual_group.group.clone()))
    }

    fn configure_group(&mut self, store: &mut Store, name: &Symbol, spec: GroupSpec) {
        let pool = spec.labels.get(well_known::POOL_LABEL).cloned().unwrap_or_default();
        let stored = store.stored.pools.get(&pool);
        let mut lacks = virtual_options(stored).lacks;
        lacks.extend(
            stored
                .iter()
                .flat_map(|pool| &pool.status.provider_lacks)
                .filter(|lack| !lacks.contains(lack))
                .collect::<Vec<_>>(),
        );
        let known = self.groups.entry(name.clone()).or_default();
        known.offering = spec.labels.get(well_known::CAPACITY_TYPE).map(|_| model::OfferingRef {
            group: name.clone(),
            node_type: spec.machine_spec.node_type.clone().unwrap_or_default(),
            zone: spec.labels.get(well_known::ZONE).cloned().unwrap_or_default(),
            capacity_type: model::CapacityType::of(&spec.labels),
        });
        known.virtual_group.configure(spec, lacks);
        known.pool = pool;
    }

    fn shortage(&self, store: &Store, pool: &Symbol, spec: &GroupSpec) -> Option<ProviderError> {
        let (zone, node_type) = (spec.labels.get(well_known::ZONE), spec.machine_spec.node_type.as_ref());
        let applies = |choice: &NodeChoice| {
            store.is_in_pool(Some(pool), choice.pool.as_ref())
                && choice.covers(zone, node_type, model::CapacityType::of(&spec.labels))
        };
        let (_, why) = self.shortages.values().find(|(choice, _)| applies(choice))?;
        Some(ProviderError::new(ProviderFault::OutOfStock, *why))
    }

    fn order_machine(&mut self, store: &mut Store, name: &Symbol, token: Option<String>) -> Result<(), ProviderError> {
        let known = &self.groups[name];
        let (pool, behaviour) = (known.pool.clone(), store.machine_behaviour(Some(&known.pool)));
        let version = self.samples.get(&pool).and_then(|(node, _)| node.kubelet_version.clone());
        let VirtualOptions { quota, sold_out, .. } = virtual_options(store.stored.pools.get(&pool));
        let spec =
            known.virtual_group.next_spec(quota, behaviour.stock, &sold_out, version.unwrap_or("1.34.3".into()))?;
        self.shortage(store, &pool, &spec).map_or(Ok(()), Err)?;
        let price = match &known.offering {
            Some(offering) => self.price_of(store, offering),
            None => price(store, Some(&pool), spec.machine_spec.node_type.as_ref()),
        };
        let names = (self.made.get(&pool).map_or(1, |last| last + 1)..)
            .map(|number| (number, Symbol::from(format!("{pool}-{number}"))));
        let mut free = names.filter(|(_, id)| !store.nodes_by_name.contains_key(id) && !self.prices.contains_key(id));
        let ((number, id), Some(known)) = (free.next().unwrap_or_default(), self.groups.get_mut(name)) else {
            return Ok(());
        };
        known.virtual_group.create_machine(&id, &id, &spec, token, store.now);
        self.made.insert(pool.clone(), number);
        known.booting.insert(id.clone(), spec);
        self.start_billing(&id, price);
        store.totals.nodes_added += 1;
        let share = if self.boots_in_step { 100 } else { store.rng.u32(80..=120) };
        let boot_time = behaviour.boot_time.unwrap_or(BOOT_TIME * share / 100);
        store.after(boot_time, Timer::MachineBoots(name.clone(), id));
        Ok(())
    }

    fn live_machine(&mut self, group: &Symbol, id: &Symbol) -> Option<&mut Machine> {
        self.groups.get_mut(group)?.virtual_group.live_machine(id)
    }

    pub fn boot_machine(&mut self, store: &mut Store, group: &Symbol, id: &Symbol) {
        let Some((pool, spec)) =
            self.groups.get_mut(group).and_then(|known| Some((known.pool.clone(), known.booting.remove(id)?)))
        else {
            return;
        };
        let options = virtual_options(store.stored.pools.get(&pool));
        let fails = (options.fault == Some(VirtualFault::CreationFails)).then(VirtualGroup::out_of_stock);
        let failure = self.shortage(store, &pool, &spec).or(fails);
        let Some(machine) = self.live_machine(group, id) else { return };
        machine.state = failure.map_or(MachineState::Running, MachineState::Failed);
        if machine.state == MachineState::Running && options.fault != Some(VirtualFault::NeverJoins) {
            self.register(store, id, pool, spec, &options);
        }
    }

    /// Registers the machine's node. Values seen on the pool's real nodes take precedence over the operator's
    /// estimates.
    fn register(&mut self, store: &mut Store, name: &Symbol, pool: Symbol, spec: GroupSpec, options: &VirtualOptions) {
        let is_its_type = |node: &Node| {
            node.node_type()
                .zip(spec.machine_spec.node_type.as_ref())
                .is_none_or(|(own, wanted)| catalogue::same_type(own, wanted))
        };
        let is_its_offering = |node: &Node| {
            let is_same = |key: &&str| node.labels.get(key) == spec.labels.get(key);
            spec.labels.get(well_known::CAPACITY_TYPE).is_none()
                || [well_known::ZONE, well_known::CAPACITY_TYPE].iter().all(is_same)
        };
        let sample = self.samples.get(&pool).filter(|(node, _)| is_its_type(node) && is_its_offering(node));
        let stored = store.stored.pools.get(&pool);
        let learned = stored.and_then(|pool| {
            pool.status
                .learned
                .as_ref()
                .filter(|learned| pool.spec.as_ref().is_ok_and(|spec| spec.fingerprint == learned.fingerprint))
        });
        let resource_slices = [
            options.resource_slices.clone(),
            self.sample_devices.get(&(pool.clone(), spec.machine_spec.node_type.clone())).cloned().unwrap_or_default(),
            learned.map(|learned| learned.resource_slices.clone()).unwrap_or_default(),
        ];
        let resource_slices = resource_slices.into_iter().find(|own| !own.is_empty()).unwrap_or(spec.resource_slices);
        let known = sample.map(|(node, _)| (node.labels.clone(), node.capacity.clone(), node.allocatable.clone()));
        let known = known
            .or(learned.map(|learned| (learned.labels.clone(), learned.capacity.clone(), learned.allocatable.clone())));
        let (mut labels, mut capacity, mut allocatable) =
            known.unwrap_or((spec.labels.clone(), spec.capacity, spec.allocatable));
        // The operator guesses an architecture and a region where it has not seen a node.
        let mut asked = spec.labels;
        asked.retain(|key, _| {
            labels.value(key).is_none()
                || ![well_known::ARCH, well_known::OS, well_known::REGION].contains(&key.as_str())
        });
        labels.overlay(&asked);
        labels.add_kubelet_aliases();
        labels.insert(well_known::HOSTNAME, name.clone());
        Resources::from(options.allocatable.clone())
            .iter()
            .for_each(|(resource, amount)| allocatable.set(resource, amount));
        let devices = Resources { extended: std::mem::take(&mut allocatable.extended), ..Resources::default() };
        capacity.extended.clear();
        let temporary = [spec.startup_taints, options.undeclared_taints.clone()].concat();
        let startup = Startup {
            resource_slices,
            devices,
            taints: temporary.iter().map(Taint::id).collect(),
            never_ends: options.fault == Some(VirtualFault::NeverReady),
        };
        let volume_limits = sample.map(|(_, limits)| limits.clone()).unwrap_or_default();
        let node = Node {
            name: name.clone(),
            meta: store.new_meta(),
            provider_id: ProviderId::normalise(name),
            labels,
            taints: [
                spec.taints,
                spec.gates,
                temporary,
                vec![Taint::new(well_known::NOT_READY_TAINT, "", Effect::NoSchedule)],
            ]
            .concat(),
            capacity,
            allocatable,
            kubelet_version: spec.machine_spec.version,
            boot_id: Some("first".into()),
            ..Node::default()
        };
        let behaviour = store.machine_behaviour(Some(&pool));
        let jitter = behaviour.startup_jitter.filter(|_| !self.boots_in_step).map(|most| most.mul_f64(store.rng.f64()));
        let startup_time = behaviour.startup_time.unwrap_or(STARTUP_TIME) + jitter.unwrap_or_default();
        let node_id = store.add_node(node, Some(pool), volume_limits, Some(startup));
        store.set_condition(node_id, &"Ready".into(), ConditionStatus::False);
        store.after(startup_time, Timer::NodeStarts(node_id));
        store.await_conditions(node_id, None);
    }

    pub fn delete_machine(&mut self, store: &mut Store, group: &Symbol, id: &Symbol) {
        if !self.groups.get_mut(group).is_some_and(|known| known.virtual_group.start_deletion(id)) {
            return;
        }
        store.totals.nodes_removed += 1;
        store.after(DELETION_TIME, Timer::MachineGoes(group.clone(), id.clone()));
        if let Some(&node_id) = store.nodes_by_name.get(id) {
            store.nodes[node_id].is_off = true;
            store.power_off(node_id);
            store.after(COLLECTION_TIME, Timer::NodeCollected(node_id));
        }
    }

    fn reboot_machine(&mut self, store: &mut Store, group: &Symbol, id: &Symbol, token: String) {
        let is_new = self.groups.get_mut(group).is_some_and(|known| known.virtual_group.accept_reboot(id, token));
        if let Some(&node_id) = store.nodes_by_name.get(id).filter(|_| is_new) {
            store.nodes[node_id].is_rebooting = true;
            store.power_off(node_id);
            let boot_time = store.machine_behaviour(store.nodes[node_id].pool.as_ref()).boot_time.unwrap_or(BOOT_TIME);
            store.after(boot_time, Timer::NodeRebooted(node_id));
        }
    }
}
