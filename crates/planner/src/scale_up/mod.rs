//! Which machines to buy: for pools below their size, and for pods that have no room.

mod demand;
mod expander;
mod explain;
mod packer;
mod room;

use model::{Code, Phase, Pod, Resources};
use scheduling::HostId;

use self::packer::{Packer, Rules};
pub(crate) use self::room::Room;
use crate::{draft::Draft, fleet::Fleet, world::World};

/// Repacking nearly always settles in two or three rounds. Now and then it alternates between two packings, so the
/// later rounds keep what they buy.
const MAX_ROUNDS: usize = 12;

pub(crate) struct Growth<'a> {
    /// By pool: how many machines to order, and the pods that they are for.
    pub orders: Vec<(u32, Vec<&'a Pod>)>,
    /// Draining nodes that pending pods need after all.
    pub needed_again: Vec<HostId>,
}

pub(crate) fn plan<'a>(fleet: &Fleet<'a>, world: &mut World<'a>, draft: &mut Draft) -> Growth<'a> {
    let demand = demand::gather(fleet, &mut world.cluster, draft);
    // In a full cluster few nodes have room for even the smallest pod.
    let requests = || demand.batches.iter().chain(&demand.expendable).map(|batch| &batch.shape().requests);
    let least = |of: fn(&Resources) -> i64| requests().map(of).min().unwrap_or(i64::MAX);
    let smallest =
        Resources { cpu: least(|own| own.cpu), memory: least(|own| own.memory), pods: 1, ..Resources::default() };
    let usable = world.usable_with(fleet, &smallest);
    let running = if demand.expendable.is_empty() { Vec::new() } else { world.expendables().collect() };
    let mut packer = Packer::new(fleet, &mut world.cluster, demand.batches, usable);

    // The scheduler will bind whatever fits on a usable node, whatever we would prefer.
    packer.absorb(None);
    packer.add_coming_nodes();
    let needed_again = reclaim_draining_nodes(fleet, &mut packer);

    // The next plan will pack the same pods onto the machines ordered here, starting afresh. Unless that packing
    // works too, it would buy more. So repack in its way until nothing changes.
    let start = packer.mark();
    for round in 0..MAX_ROUNDS {
        packer.restart_from(start);
        let bought = buy(fleet, &mut packer, round == 0);
        let returned = round < MAX_ROUNDS / 2 && packer.return_empty_nodes();
        if !bought && !returned {
            break;
        }
    }

    let orders = packer.orders();
    (world.coming, world.added) = (packer.coming().collect(), packer.room.added.clone());
    for host in packer.hosts_used().filter(|&host| host < fleet.members.len()) {
        world.promised[host] = true;
    }
    explain::unplaced(fleet, &mut packer, draft);
    draft.plan.placed_pods = packer.batches.iter().map(|batch| batch.placed).sum();
    packer.try_expendable(demand.expendable, &running, draft);
    Growth { orders, needed_again }
}

/// Keeping a node that is being drained to save money beats buying another.
fn reclaim_draining_nodes(fleet: &Fleet<'_>, packer: &mut Packer<'_, '_>) -> Vec<HostId> {
    let for_cost = |host: &HostId| {
        fleet.members[*host].operation.is_some_and(|removal| {
            removal.status.phase == Phase::Draining
                && matches!(removal.spec.cause, Code::Empty | Code::Underutilized | Code::Consolidated)
        })
    };
    let draining: Vec<HostId> = (0..fleet.members.len()).filter(for_cost).collect();
    if draining.is_empty() {
        return draining;
    }
    let start = packer.mark();
    packer.absorb(Some(Rules { retry: true, balanced: false }));
    let needed: Vec<HostId> = draining.into_iter().filter(|&host| packer.fill_existing(host)).collect();
    packer.usable.extend(&needed);
    packer.restart_from(start);
    packer.absorb(None);
    needed
}

/// Returns whether anything was bought.
fn buy(fleet: &Fleet<'_>, packer: &mut Packer<'_, '_>, run_ahead: bool) -> bool {
    let mut bought = false;
    // Pools that have failed these pods come last. A spread that no pool can honour is given up before that.
    for (retry, balanced) in [(false, true), (false, false), (true, true), (true, false)] {
        let rules = Rules { retry, balanced };
        packer.absorb(Some(rules));
        while !packer.is_done()
            && let Some(choice) = expander::choose(fleet, packer, rules, run_ahead)
            && packer.buy(&choice, rules, run_ahead)
        {
            bought = true;
            packer.absorb(Some(rules));
        }
    }
    bought
}
