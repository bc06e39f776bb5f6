//! The trait that providers implement, and the checks that make every change safe to repeat on any provider.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use model::{Group, GroupCall, GroupRef, GroupSpec, Machine, ProviderError, ProviderFault, Symbol, Time};

use crate::{
    errors::{Outcome, refused, try_again},
    support::lock,
};

/// Error messages are cut to this length, because they end up in statuses and events.
const LONGEST_MESSAGE: usize = 600;

pub type Tags = BTreeMap<String, String>;

/// A cloud's types and prices.
pub struct PriceList {
    pub currency: String,
    /// On EC2, each comes with its network interfaces and the addresses on each.
    pub types: Vec<(model::MachineType, Option<(i64, i64)>)>,
}

/// The fields of `GroupCall::Resize`.
pub(crate) struct Order<'o> {
    pub from: u32,
    pub to: u32,
    pub decided: Time,
    pub token: Option<&'o str>,
}

/// A method that changes a group is called only right after a fresh read has shown that the change is still needed.
pub(crate) trait Provider {
    /// `None` only if `configure` could create the group. Unless `fresh`, the answer may come from a short-lived cache,
    /// but never from before the last fresh read. A list that may be partial is an error.
    async fn read(&self, group: &GroupRef, fresh: bool) -> Outcome<Option<Group>>;

    async fn configure(&self, _: &GroupRef, _: &GroupSpec) -> Outcome {
        Ok(())
    }

    /// When shrinking, `to` is at least the number of machines that exist.
    async fn resize(&self, group: &GroupRef, order: Order<'_>) -> Outcome;

    /// Deletes a removable group that has no machines.
    async fn delete_group(&self, _: &GroupRef) -> Outcome {
        Ok(())
    }

    /// What the flexible pool can buy.
    async fn offerings(&self, _pool: &GroupRef) -> Outcome<model::Catalogue> {
        let message = "its provider cannot choose among machine types; give nodeType and zone in place of requirements";
        Err(ProviderError::new(ProviderFault::Unsupported, message))
    }

    /// Also lowers the target by one.
    async fn delete(&self, group: &GroupRef, machine: &Machine, node: Option<&Symbol>, decided: Time) -> Outcome;

    async fn reboot(&self, _: &GroupRef, _: &Machine, _token: &str) -> Outcome {
        Err(refused("this provider cannot reboot a machine"))
    }

    async fn groups(&self) -> Outcome<Vec<Symbol>>;

    /// The machines that Poolwright has launched or taken over, for a provider that has no groups of its own.
    async fn tagged_groups(&self) -> Outcome<Vec<model::TaggedGroup>> {
        Ok(Vec::new())
    }

    /// The tags that make a running machine a member of the group.
    async fn membership(&self, _: &GroupRef, _pool: &str) -> Outcome<Tags> {
        Err(refused("this provider's machines belong to its own groups, which a pool adopts whole"))
    }

    /// The IDs of the machines that have another tool's tag, in any cluster.
    async fn tagged_with(&self, _key: &str, _value: &str) -> Outcome<Vec<String>> {
        Err(refused("this provider's machines are not found by a tag"))
    }

    /// Removes the tags whose keys begin with `removed`, and adds others. Returns the machine's image, if known.
    async fn retag(&self, _machine: &str, _removed: &str, _added: &Tags) -> Outcome<String> {
        Err(refused("this provider's machines have no tags"))
    }
}

/// State that cloud APIs cannot store. Losing it costs one more `configure`, or at worst a second reboot.
#[derive(Default)]
struct Memory {
    /// The last applied revision, and the part of it that the provider could not meet at the time.
    configured: Option<(String, Option<String>)>,
    reboots: BTreeMap<Symbol, String>,
}

pub(crate) struct Guarded<P> {
    pub provider: P,
    deadline: Duration,
    memory: Mutex<BTreeMap<Symbol, Memory>>,
}

impl<P> Guarded<P> {
    pub fn new(provider: P, deadline: Duration) -> Self {
        Self { provider, deadline, memory: Mutex::default() }
    }

    pub async fn in_time<T>(&self, call: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        let late =
            || try_again(format!("the provider did not answer within {}", model::format_duration(self.deadline)));
        tokio::time::timeout(self.deadline, call).await.map_err(|_| late())?.map_err(
            |ProviderError { fault, message }| {
                ProviderError::new(fault, &message[..message.floor_char_boundary(LONGEST_MESSAGE)])
            },
        )
    }

    fn remember<T>(&self, group: &GroupRef, with: impl FnOnce(&mut Memory) -> T) -> T {
        with(lock(&self.memory).entry(group.name.clone()).or_default())
    }
}

impl Memory {
    fn complete(&mut self, mut group: Group) -> Group {
        if let Some((revision, _)) = self.configured.as_ref().filter(|(_, unmet)| *unmet == group.unmet) {
            group.revision.clone_from(revision);
        }
        self.reboots.retain(|id, _| group.machines.iter().any(|machine| machine.id == *id));
        for machine in group.machines_mut() {
            machine.last_reboot = machine.last_reboot.take().or_else(|| self.reboots.get(&machine.id).cloned());
        }
        group
    }
}

impl<P: Provider> Guarded<P> {
    pub async fn groups(&self) -> Outcome<Vec<Symbol>> {
        self.in_time(self.provider.groups()).await
    }

    pub async fn offerings(&self, pool: &GroupRef) -> Outcome<model::Catalogue> {
        self.in_time(self.provider.offerings(pool)).await
    }

    pub async fn tagged_groups(&self) -> Outcome<Vec<model::TaggedGroup>> {
        self.in_time(self.provider.tagged_groups()).await
    }

    pub async fn membership(&self, group: &GroupRef, pool: &str) -> Outcome<Tags> {
        self.in_time(self.provider.membership(group, pool)).await
    }

    pub async fn tagged_with(&self, key: &str, value: &str) -> Outcome<Vec<String>> {
        self.in_time(self.provider.tagged_with(key, value)).await
    }

    pub async fn retag(&self, machine: &str, removed: &str, added: &Tags) -> Outcome<String> {
        self.in_time(self.provider.retag(machine, removed, added)).await
    }

    async fn read(&self, group: &GroupRef, fresh: bool) -> Outcome<Option<Group>> {
        let found = self.in_time(self.provider.read(group, fresh)).await?;
        Ok(self.remember(group, |memory| found.map(|found| memory.complete(found))))
    }

    pub async fn call(&self, group: &GroupRef, call: GroupCall) -> Outcome<Option<Group>> {
        let before = self.read(group, call != GroupCall::Read).await?;
        let live = |id: &Symbol| before.as_ref()?.live_machines().find(|machine| machine.id == *id);
        match (&call, &before) {
            (GroupCall::Read, _) => return Ok(before),
            (GroupCall::Configure(spec), _) => {
                self.in_time(self.provider.configure(group, spec)).await?;
                let after = self.read(group, true).await?.ok_or(try_again("the new group is not listed yet"))?;
                // An obstacle that cleared during the call may have blocked the change, so have it configured again.
                if before.as_ref().is_some_and(|before| before.unmet.is_some()) && after.unmet.is_none() {
                    self.remember(group, |memory| memory.configured = None);
                    return Ok(Some(Group { revision: String::new(), ..after }));
                }
                self.remember(group, |memory| memory.configured = Some((spec.revision.clone(), after.unmet.clone())));
                return Ok(Some(Group { revision: spec.revision.clone(), ..after }));
            }
            (&GroupCall::Resize { from, to, decided, ref token }, Some(found))
                if token
                    .as_ref()
                    .map_or(found.target == from && to != from, |token| found.awaits((from, to), token)) =>
            {
                if to < from && (to as usize) < found.live_machines().count() {
                    return Ok(before);
                }
                self.in_time(self.provider.resize(group, Order { from, to, decided, token: token.as_deref() })).await?;
            }
            (GroupCall::DeleteGroup, Some(found))
                if found.is_removable && found.target == 0 && found.machines.is_empty() =>
            {
                self.in_time(self.provider.delete_group(group)).await?;
                self.remember(group, |memory| memory.configured = None);
            }
            (GroupCall::Resize { .. } | GroupCall::DeleteGroup, _) => return Ok(before),
            (GroupCall::DeleteMachine { machine, node, decided }, _) => {
                let Some(machine) = live(machine) else { return Ok(before) };
                match self.in_time(self.provider.delete(group, machine, node.as_ref(), *decided)).await {
                    Err(error) if error.fault != ProviderFault::Gone => return Err(error),
                    _ => {}
                }
            }
            (GroupCall::Reboot { machine, token }, _) => {
                let due = live(machine).filter(|machine| machine.last_reboot.as_ref() != Some(token));
                let Some(machine) = due else { return Ok(before) };
                self.in_time(self.provider.reboot(group, machine, token)).await?;
                self.remember(group, |memory| memory.reboots.insert(machine.id.clone(), token.clone()));
            }
        }
        // The change was made, so a failed read must not be reported as a refusal.
        self.read(group, true).await.map_err(|error| try_again(error.message))
    }
}
