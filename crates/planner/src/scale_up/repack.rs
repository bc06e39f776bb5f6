//! What a scale-up would buy if some nodes were gone and their pods were pending.

use model::{Filling, Pod};
use rustc_hash::FxHashMap;
use scheduling::HostId;

use super::{Room, buy_cheapest, demand::Batch, packer::Packer, slots};
use crate::{blockers, fleet::Fleet, world::World};

/// By pool, the new nodes and their pods. `None` if some pod would have no place. The world is left as it was.
pub(crate) fn repack<'a>(
    fleet: &Fleet<'a>,
    world: &mut World<'a>,
    group: &[HostId],
    holes: &[HostId],
) -> Option<Vec<Vec<Filling>>> {
    let (mut lifted, mut batches, mut batch_of) = (Vec::new(), Vec::<Batch<'a>>::new(), FxHashMap::default());
    for &host in group {
        let moving = world.residents(host).iter().filter(|(pod, _)| blockers::needs_new_place(fleet, pod, fleet.now));
        lifted.extend(moving.map(|(pod, occupant)| (*pod, occupant.clone(), host)));
    }
    for (pod, occupant, host) in &lifted {
        let pod: &'a Pod = pod;
        world.cluster.unplace(occupant, *host);
        let at =
            if pod.claims.is_empty() { *batch_of.entry(&pod.shape).or_insert(batches.len()) } else { batches.len() };
        if at == batches.len() {
            batches.push(Batch { occupant: world.cluster.replacement(pod), ..Batch::new(pod, 0, &mut world.cluster) });
        }
        batches[at].pods.push(pod);
    }
    let holes = holes.iter().copied().filter(|host| !group.contains(host) && !world.closed[*host]).collect();
    let mut packer = Packer::new(fleet, &mut world.cluster, batches, holes);
    packer.room = Room::after(fleet, &world.added);
    packer.absorb(None);
    let start = packer.mark();
    buy_cheapest(fleet, &mut packer, start);
    let layouts = packer.is_done().then(|| slots::layouts(&packer, fleet.pools.len()));
    packer.undo_to(0);
    packer.return_empty_nodes();
    lifted.iter().for_each(|(_, occupant, host)| world.cluster.place(occupant, *host));
    layouts
}
