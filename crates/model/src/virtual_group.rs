//! A group of machines in a virtual cloud. The simulator and the sandbox share these rules, and each adds its own clock.

use crate::{
    Capability, Group, GroupSpec, Machine, MachineSpec, MachineState, ProviderError, ProviderFault, Symbol, Time,
    well_known,
};

#[derive(Default)]
pub struct VirtualGroup {
    pub group: Group,
    /// `None` until the group is configured.
    spec: Option<GroupSpec>,
    /// The token of the last order that made a machine.
    last_token: Option<String>,
}

impl VirtualGroup {
    /// Ignores the parts of the spec that need a capability which the group `lacks`.
    pub fn configure(&mut self, mut spec: GroupSpec, lacks: Vec<Capability>) {
        spec.expected_labels = spec.expected_labels.or_else(|| self.spec.as_ref()?.expected_labels.clone());
        if let Some(mut labels) = spec.expected_labels.clone() {
            labels.overlay(&spec.labels);
            spec.labels = labels;
        }
        spec.labels.add_kubelet_aliases();
        spec.gates.retain(|_| !lacks.contains(&Capability::RegistrationTaints));
        if let Some(before) = self.spec.take().filter(|_| lacks.contains(&Capability::ChangeMachineSpec)) {
            spec.machine_spec = before.machine_spec;
        }
        (self.group.revision, self.group.lacks) = (spec.revision.clone(), lacks);
        self.group.is_removable = true;
        self.spec = Some(spec);
    }

    pub fn spec(&self) -> Option<&GroupSpec> {
        self.spec.as_ref()
    }

    /// Whether an order is for the group as it is, and has not been filled before.
    pub fn is_due(&self, from: u32, token: Option<&String>) -> bool {
        self.group.target == from && (token.is_none() || token != self.last_token.as_ref())
    }

    pub fn out_of_stock() -> ProviderError {
        ProviderError::new(ProviderFault::OutOfStock, "its machines are out of stock")
    }

    /// The spec of the next machine, with the cloud's defaults filled in, or why the group can have no more.
    pub fn next_spec(
        &self,
        quota: Option<u32>,
        stock: Option<u32>,
        sold_out: &[Symbol],
        default_version: Symbol,
    ) -> Result<GroupSpec, ProviderError> {
        let unconfigured = || ProviderError::new(ProviderFault::Retry, "the group is not configured yet");
        let spec = self.spec.clone().ok_or_else(unconfigured)?;
        let is_full = |limit: Option<u32>| limit.is_some_and(|limit| self.group.machines.len() >= limit as usize);
        if is_full(quota) {
            return Err(ProviderError::new(ProviderFault::Quota, "the quota is used up"));
        }
        let keys = [well_known::INSTANCE_TYPE, well_known::ZONE, well_known::CAPACITY_TYPE];
        if is_full(stock) || keys.iter().any(|key| spec.labels.get(key).is_some_and(|own| sold_out.contains(own))) {
            return Err(Self::out_of_stock());
        }
        let given = spec.machine_spec;
        let machine_spec = MachineSpec {
            version: given.version.or(Some(default_version)),
            root_volume_type: given.root_volume_type.or(Some("sbs_5k".into())),
            root_volume_bytes: given.root_volume_bytes.or(Some(20_000_000_000)),
            placement_group: given.placement_group.or(Some(Symbol::default())),
            ..given
        };
        Ok(GroupSpec { machine_spec, ..spec })
    }

    pub fn create_machine(
        &mut self,
        id: &Symbol,
        provider_id: &str,
        spec: &GroupSpec,
        token: Option<String>,
        now: Time,
    ) {
        self.last_token.clone_from(&token);
        let machine = Machine::new(id, provider_id, MachineState::Creating, now);
        self.group.machines.push(Machine { machine_spec: spec.machine_spec.clone(), token, ..machine }.into());
        self.group.target += 1;
    }

    pub fn live_machine(&mut self, id: &Symbol) -> Option<&mut Machine> {
        let mut machines = self.group.machines.iter_mut();
        machines.rfind(|own| own.id == *id && own.state != MachineState::Deleting).map(std::sync::Arc::make_mut)
    }

    /// Returns false if the machine is gone or being deleted already.
    pub fn start_deletion(&mut self, id: &Symbol) -> bool {
        let is_new = self.live_machine(id).map(|machine| machine.state = MachineState::Deleting).is_some();
        self.group.target -= u32::from(is_new);
        is_new
    }

    pub fn finish_deletion(&mut self, id: &Symbol) {
        self.group.machines.retain(|machine| machine.id != *id);
    }

    /// Returns whether the machine must reboot, which it does once for each token.
    pub fn accept_reboot(&mut self, id: &Symbol, token: String) -> bool {
        self.live_machine(id).is_some_and(|machine| machine.last_reboot.replace(token.clone()) != Some(token))
    }
}
