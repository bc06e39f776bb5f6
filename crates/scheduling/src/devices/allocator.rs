//! The search for devices: depth first, taking the first solution, as the scheduler does.

use model::{
    Allocation, Alternative, Attribute, ClaimSpec, Device, DeviceId, DevicePool, DeviceSet, Devices, NodeSelector,
    Symbol, Taint,
};
use rustc_hash::FxHashMap;

use super::selector;
use crate::{FilterFailure, NodeInfo};

/// The scheduler's search has a time limit instead.
const MOST_STEPS: u32 = 100_000;
const MOST_PER_CLAIM: usize = 32;

/// By device: how many claims hold it.
pub(super) type Taken = FxHashMap<DeviceId, u32>;

/// The positions of the devices that the request's class and its own selectors select.
pub(super) fn selected(devices: &Devices, wanted: &Alternative, set: &DeviceSet) -> Result<Vec<usize>, FilterFailure> {
    let class =
        devices.classes.get(&wanted.class).ok_or_else(|| FilterFailure::DeviceClassMissing(wanted.class.clone()))?;
    let mut positions = Vec::from_iter(0..set.devices.len());
    for expression in class.selectors.iter().chain(&wanted.selectors) {
        if positions.is_empty() {
            break;
        }
        let verdicts = selector::verdicts(expression, set);
        if let Some(why) = positions.iter().find_map(|&at| verdicts[at].as_ref().err()) {
            let shown = &expression[..expression.floor_char_boundary(200)];
            return Err(FilterFailure::DevicesNotModelled(
                format!("the selector {shown:?} fails on a device of {}: {why}", set.driver).into(),
            ));
        }
        positions.retain(|&at| verdicts[at] == Ok(true));
    }
    if let Some(field) = positions.iter().find_map(|&at| set.devices[at].unmodelled) {
        return Err(FilterFailure::DevicesNotModelled(format!("the devices of {} have {field}", set.driver).into()));
    }
    match positions.iter().any(|&at| set.devices[at].allow_multiple_allocations) {
        true => Err(FilterFailure::DevicesNotModelled(
            format!("the devices of {} are shared by their capacity", set.driver).into(),
        )),
        false => Ok(positions),
    }
}

/// What the scheduler does with these does not follow from the claim. A constraint that one node breaks can fail the pod
/// on every node, and a later alternative is continued with the first one's count.
pub(super) fn unpredictable(spec: &ClaimSpec) -> Option<&'static str> {
    let mut all =
        spec.requests.iter().flat_map(|request| request.iter().enumerate()).filter(|(_, own)| own.count.is_none());
    all.any(|(at, own)| at > 0 || spec.constraints.iter().any(|rule| rule.covers(own)))
        .then_some("allocationMode All under a constraint or in a later alternative")
}

/// A position among the node's pools, and one among that pool's devices.
type Place = (usize, usize);

struct Request<'s> {
    claim: usize,
    /// Each with the devices that it selects.
    alternatives: Vec<(&'s Alternative, Vec<Place>)>,
}

struct Choice<'s> {
    claim: usize,
    wanted: &'s Alternative,
    place: Place,
}

struct Search<'s> {
    devices: &'s Devices,
    claims: &'s [&'s ClaimSpec],
    pools: Vec<&'s DevicePool>,
    /// By pool and device: whether another pod's claim has it.
    is_taken: Vec<Vec<bool>>,
    chosen: Vec<Choice<'s>>,
    /// Partitions that a taint or a constraint turned down. An older scheduler has drawn their counters by then, and does
    /// not give them back during the search, so it can miss a solution.
    turned_down: Vec<Place>,
    /// That can happen here, so the search must take the scheduler's very path.
    is_literal: bool,
    steps: u32,
}

fn taints<'d>(devices: &'d Devices, pool: &DevicePool, device: &'d Device) -> impl Iterator<Item = &'d Taint> {
    device.taints.iter().chain(devices.taint_rules.values().filter_map(move |rule| rule.taint_on(pool, device)))
}

impl<'s> Search<'s> {
    fn device(&self, (pool, at): Place) -> &'s Device {
        &self.pools[pool].set.devices[at]
    }

    fn attribute(&self, place: Place, name: &str) -> Option<&'s Attribute> {
        self.device(place).attribute(&self.pools[place.0].set.driver, name).filter(|own| **own != Attribute::default())
    }

    fn has_counters(&self, (pool, at): Place) -> bool {
        let set = &self.pools[pool].set;
        set.devices[at].consumes_counters.iter().all(|wanted| {
            let shared = set.shared_counters.iter().find(|own| own.name == wanted.counter_set);
            let own = self.chosen.iter().map(|choice| &choice.place).chain(&self.turned_down);
            let drawn = (0..set.devices.len())
                .filter(|&other| self.is_taken[pool][other])
                .chain(own.filter(|place| place.0 == pool).map(|place| place.1))
                .chain([at])
                .flat_map(|user| &set.devices[user].consumes_counters)
                .filter(|own| own.counter_set == wanted.counter_set);
            wanted.counters.keys().all(|name| {
                let used = drawn
                    .clone()
                    .filter_map(|own| own.counters.get(name))
                    .fold(Default::default(), |sum, own| own.value + sum);
                shared.and_then(|own| own.counters.get(name)).is_some_and(|most| used <= most.value)
            })
        })
    }

    fn is_free(&self, place: Place) -> bool {
        !self.is_taken[place.0][place.1] && self.chosen.iter().all(|choice| choice.place != place)
    }

    fn is_available(&self, claim: usize, wanted: &Alternative, place: Place) -> bool {
        let is_free = match wanted.is_admin {
            true => self.chosen.iter().all(|choice| (choice.claim, choice.place) != (claim, place)),
            false => self.is_free(place),
        };
        is_free && self.has_counters(place)
    }

    fn allows(&self, claim: usize, wanted: &Alternative, place: Place) -> bool {
        let own = || self.chosen.iter().filter(move |choice| choice.claim == claim);
        let tolerates = |taint| wanted.tolerations.iter().any(|own| own.tolerates(taint));
        own().count() < MOST_PER_CLAIM
            && taints(self.devices, self.pools[place.0], self.device(place)).all(tolerates)
            && self.claims[claim].constraints.iter().filter(|rule| rule.covers(wanted)).all(|rule| {
                let value = self.attribute(place, &rule.attribute);
                let mut others = own().filter(|choice| rule.covers(choice.wanted));
                value.is_some()
                    && others.all(|other| (self.attribute(other.place, &rule.attribute) == value) != rule.is_distinct)
            })
    }

    /// Whether the requests ask for more devices than are free, whichever get chosen. Identical devices would otherwise
    /// be tried in every combination.
    fn is_hopeless(&self, requests: &[Request<'s>]) -> bool {
        let (mut free, mut least) = (Vec::<Place>::new(), 0);
        for request in requests.iter().filter(|own| own.alternatives.iter().all(|(wanted, _)| !wanted.is_admin)) {
            let counts = request
                .alternatives
                .iter()
                .map(|(wanted, places)| wanted.count.map_or(places.len().max(1), |count| count as usize));
            least += counts.min().unwrap_or(0);
            free.extend(
                request.alternatives.iter().flat_map(|(_, places)| places).filter(|place| self.is_free(**place)),
            );
        }
        free.sort_unstable();
        free.dedup();
        free.len() < least
    }

    fn serve(&mut self, requests: &[Request<'s>]) -> bool {
        let Some((request, rest)) = requests.split_first() else { return true };
        (self.is_literal || !self.is_hopeless(requests))
            && request.alternatives.iter().any(|(wanted, places)| {
                let count = wanted.count.map_or(places.len().max(1), |count| count as usize);
                self.pick((request.claim, wanted), places, count, rest)
            })
    }

    fn pick(
        &mut self,
        (claim, wanted): (usize, &'s Alternative),
        places: &[Place],
        count: usize,
        rest: &[Request<'s>],
    ) -> bool {
        if count == 0 {
            return self.serve(rest);
        }
        // Order does not matter unless counters can be lost, so each combination is tried once.
        let is_open = |&place: &Place| self.is_available(claim, wanted, place) && self.allows(claim, wanted, place);
        let open = Vec::from_iter(places.iter().copied().filter(|place| self.is_literal || is_open(place)));
        let tries_every_order = self.is_literal && wanted.count.is_some();
        let tries = if tries_every_order { open.len() } else { (open.len() + 1).saturating_sub(count) };
        for (at, &place) in open.iter().enumerate().take(tries) {
            if !self.is_available(claim, wanted, place) {
                continue;
            }
            if !self.allows(claim, wanted, place) {
                let is_lost = self.is_literal && !self.device(place).consumes_counters.is_empty();
                self.turned_down.extend(is_lost.then_some(place));
                continue;
            }
            self.steps += 1;
            if self.steps > MOST_STEPS {
                return false;
            }
            self.chosen.push(Choice { claim, wanted, place });
            if self.pick((claim, wanted), &open[if tries_every_order { 0 } else { at + 1 }..], count - 1, rest) {
                return true;
            }
            self.chosen.pop();
        }
        false
    }
}

fn id_of(pool: &DevicePool, device: &Device, node: &Symbol) -> DeviceId {
    let name = if pool.name.is_empty() { node } else { &pool.name };
    DeviceId { driver: pool.set.driver.clone(), pool: name.clone(), name: device.name.clone() }
}

/// An allocation for each claim, all on this node.
pub(super) fn allocate(
    devices: &Devices,
    taken: &Taken,
    node: &NodeInfo,
    claims: &[&ClaimSpec],
    loses_counters: bool,
) -> Result<Vec<Allocation>, FilterFailure> {
    let pools = Vec::from_iter(node.devices.iter().chain(devices.shared()).filter(|pool| pool.is_complete));
    let own_pools = node.devices.iter().filter(|pool| pool.is_complete).count();
    let mut requests = Vec::new();
    for (claim, request) in
        claims.iter().enumerate().flat_map(|(at, spec)| spec.requests.iter().map(move |own| (at, own)))
    {
        let mut alternatives = Vec::new();
        for wanted in request {
            let mut places = Vec::new();
            for (position, pool) in pools.iter().enumerate() {
                let reaches = |&at: &usize| {
                    pool.set.devices[at].reach.as_ref().is_none_or(|own| own.matches(Some(&node.name), &node.labels))
                };
                places
                    .extend(selected(devices, wanted, &pool.set)?.into_iter().filter(reaches).map(|at| (position, at)));
            }
            alternatives.push((wanted, places));
        }
        if let Some(wanted) = request.first().filter(|_| alternatives.iter().all(|(_, places)| places.is_empty())) {
            return Err(FilterFailure::NoSuchDevice(wanted.class.clone()));
        }
        requests.push(Request { claim, alternatives });
    }
    let is_taken = |pool: &&DevicePool| {
        pool.set.devices.iter().map(|own| taken.contains_key(&id_of(pool, own, &node.name))).collect()
    };
    let is_constrained = claims.iter().any(|claim| !claim.constraints.is_empty());
    let all = pools.iter().flat_map(|&pool| pool.set.devices.iter().map(move |device| (pool, device)));
    // An attribute that is a list is read as having no value.
    let is_list = |name: &Symbol| {
        all.clone().any(|(pool, own)| own.attribute(&pool.set.driver, name) == Some(&Attribute::default()))
    };
    if let Some(rule) = claims.iter().flat_map(|claim| &claim.constraints).find(|rule| is_list(&rule.attribute)) {
        return Err(FilterFailure::DevicesNotModelled(format!("the attribute {} is a list", rule.attribute).into()));
    }
    let mut partitions = all.filter(|(_, own)| loses_counters && !own.consumes_counters.is_empty());
    let mut search = Search {
        devices,
        claims,
        is_literal: partitions.any(|(pool, own)| is_constrained || taints(devices, pool, own).next().is_some()),
        is_taken: pools.iter().map(is_taken).collect(),
        pools,
        chosen: Vec::new(),
        turned_down: Vec::new(),
        steps: 0,
    };
    if !search.serve(&requests) {
        return Err(match search.steps > MOST_STEPS {
            true => FilterFailure::DevicesNotModelled("its claims have too many combinations of devices to try".into()),
            false => FilterFailure::DevicesTaken,
        });
    }
    let mut allocations = vec![Allocation::default(); claims.len()];
    for Choice { claim, wanted, place } in &search.chosen {
        let (device, own) = (search.device(*place), &mut allocations[*claim]);
        own.devices.extend((!wanted.is_admin).then(|| id_of(search.pools[place.0], device, &node.name)));
        let reach = if place.0 < own_pools { Some(NodeSelector::of_name(&node.name)) } else { device.reach.clone() };
        own.nodes.extend(reach.filter(|reach| !own.nodes.contains(reach)));
    }
    Ok(allocations)
}
