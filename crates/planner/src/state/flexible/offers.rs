//! The offerings that a flexible pool may buy, cheapest first, with what a pod would find on each.

use model::{
    CapacityType, Catalogue, Code, Flexible, Labels, Money, NodeFilter, Offer, PoolStatus, Reason, Requirement,
    Resources, Settings, Snapshot, Symbol, catalogue, well_known,
};
use rustc_hash::FxHashSet;

use crate::state::{flexible::shortages::Standing, pool::PoolState};

pub(crate) struct Choice<'a> {
    pub offer: Offer<'a>,
    /// What offerings are compared by: the price with the risk of interruption, or without prices the size.
    pub weight: i64,
    /// The allocatable resources that the DaemonSet pods leave.
    pub room: Resources,
    pub standing: Standing,
    /// Bought only for a pod that no ordinary offering holds.
    pub is_special: bool,
}

#[derive(Default)]
pub(crate) struct Offers<'a> {
    /// Lightest first.
    pub choices: Vec<Choice<'a>>,
    /// The labels of all the pool's nodes.
    labels: Labels,
    /// The label keys that depend on the machine type.
    keys: FxHashSet<&'a Symbol>,
    pub have_taints: bool,
}

/// The user's `nodeTypes` override the price of on-demand machines.
pub(crate) fn price_of(offer: Offer<'_>, settings: &Settings) -> Option<Money> {
    let listed = settings.node_types.iter().filter(|_| offer.offering.capacity_type == CapacityType::OnDemand);
    let mut own = listed.filter(|own| catalogue::same_type(&own.name, &offer.machine_type.name));
    own.find_map(|own| own.hourly_price).or(offer.offering.hourly_price)
}

/// A machine that is reclaimed more often must be cheaper to be chosen: each percent a month counts as a percent more.
pub(crate) fn with_risk(price: Money, offer: Offer<'_>) -> Money {
    price + Money(price.0 / 100 * i64::from(offer.offering.interruption_rate))
}

/// The first requirement that the offering does not meet.
pub(crate) fn exclusion(flexible: &Flexible, offer: Offer<'_>, labels: &Labels) -> Option<String> {
    flexible.unmet(offer, labels).next().map(|at| flexible.describe(at))
}

/// Why the pool can buy nothing at all.
pub(crate) fn misfit(flexible: &Flexible, catalogue: &Catalogue, labels: &Labels) -> Option<Reason> {
    if !catalogue.is_partial && catalogue.offers().next().is_none() {
        return Some(Reason::new(Code::NoOffering, "no machine type is offered in any zone"));
    }
    // With `NotIn`, a fact that no offering states would exclude nothing.
    let is_unknown = |own: &Requirement| {
        let is_fact = ["karpenter.k8s.aws/", "poolwright.dev/instance-"].iter().any(|start| own.key.starts_with(start));
        let is_optional = ["gpu", "accelerator", "local-nvme", "reservation"].iter().any(|part| own.key.contains(part));
        is_fact
            && !(is_optional && own.accepts(None))
            && labels.value(&own.key).is_none()
            && catalogue.offers().all(|offer| offer.label(&own.key).is_none())
    };
    if let Some(at) = flexible.requirements.iter().position(is_unknown).filter(|_| !catalogue.is_partial) {
        if let Some(why) = catalogue.ignorance_of(&flexible.requirements[at].key) {
            return Some(Reason::new(Code::OfferingsUnknown, why));
        }
        return Some(Reason::new(Code::NoOffering, format!("no offering has the label of {}", flexible.describe(at))));
    }
    if catalogue.offers().any(|offer| flexible.allows(offer, labels)) {
        return None;
    }
    if catalogue.is_partial {
        let message = "its machine types are not known; give a catalogue with --prices";
        return Some(Reason::new(Code::OfferingsUnknown, message));
    }
    let needed = flexible.requirements.iter().filter(|own| !own.accepts(None));
    if let Some(why) = needed.into_iter().find_map(|own| catalogue.ignorance_of(&own.key)) {
        return Some(Reason::new(Code::OfferingsUnknown, why));
    }
    let meets = |offer: Offer<'_>, at: usize| flexible.unmet(offer, labels).all(|unmet| unmet != at);
    let all = 0..flexible.requirements.len();
    let alone = all.clone().find(|&at| !catalogue.offers().any(|offer| meets(offer, at)));
    let message = match alone {
        Some(at) => {
            let key = &flexible.requirements[at].key;
            let values = std::collections::BTreeSet::from_iter(catalogue.offers().filter_map(|offer| offer.label(key)));
            let known = match values.is_empty() {
                true => "none has that label".into(),
                false => format!("they have {}", model::some_of(&Vec::from_iter(values), 6)),
            };
            format!("no offering meets {}; {known}", flexible.describe(at))
        }
        None => {
            let last = catalogue.offers().filter_map(|offer| flexible.unmet(offer, labels).next()).max()?;
            format!("no offering that meets the requirements before it also meets {}", flexible.describe(last))
        }
    };
    Some(Reason::new(Code::NoOffering, message))
}

/// A commitment that covers no offering is probably mistyped, and would be paid for and never used.
pub(crate) fn unusable_commitment(pool: &PoolState<'_>) -> Option<String> {
    let (flexible, catalogue) = (pool.flexible()?, pool.catalogue.filter(|own| !own.is_partial)?);
    let at = flexible.committed.iter().position(|own| {
        !catalogue.offers().any(|offer| {
            own.covers(&offer.machine_type.name, &offer.offering.zone, offer.offering.capacity_type)
                && flexible.allows(offer, &pool.labels)
        })
    })?;
    Some(format!("committed[{at}] has no effect, because no offering that the pool allows has its nodeType and zone"))
}

impl<'a> Offers<'a> {
    pub fn of(pool: &PoolState<'a>, snapshot: &'a Snapshot, settings: &Settings) -> Self {
        let (Some(flexible), Some(catalogue)) = (pool.flexible(), pool.catalogue) else { return Self::default() };
        let labels =
            catalogue.types.iter().map(|own| &own.labels).chain(catalogue.offers().map(|own| &own.offering.labels));
        let mut offers = Self {
            choices: Vec::new(),
            labels: pool.labels.clone(),
            keys: labels.flat_map(Labels::iter).map(|(key, _)| key).collect(),
            have_taints: catalogue.types.iter().any(|own| !own.taints.is_empty()),
        };
        let taints = &pool.template.base().taints;
        let daemons =
            Vec::from_iter(snapshot.daemon_sets.values().filter(|own| own.filter.untolerated(taints).is_none()));
        let taken = snapshot.groups_of_others(pool.pool);
        let is_free = |offer: &Offer<'_>| {
            offer.offering.group.as_ref().is_none_or(|group| !taken.contains(&group.name))
                && (snapshot.first_in_line(*offer, pool.pool) || pool.is_using(*offer))
        };
        let allowed = catalogue.offers().filter(|offer| flexible.allows(*offer, &pool.labels)).filter(is_free);
        let allowed = Vec::from_iter(allowed.map(|offer| (offer, price_of(offer, settings))));
        let are_priced = allowed.iter().any(|(_, price)| price.is_some());
        for (offer, price) in allowed {
            let own = offer.machine_type;
            let learned = pool.learned_type(&own.name).map(|learned| &learned.allocatable);
            let mut room = own.expected_allocatable(pool.spec.machine_spec.root_volume_bytes);
            learned
                .into_iter()
                .flat_map(Resources::iter)
                .chain(pool.spec.allocatable.iter())
                .for_each(|(name, amount)| room.set(name, amount));
            let running = daemons.iter().filter(|daemon| offers.admits_if(&daemon.filter, offer, false));
            running.for_each(|daemon| room.add(&daemon.requests, -1));
            let is_beyond_limits = pool.broken_limit(&pool.capacity, &own.capacity).is_some()
                || offer.offering.group.as_ref().is_some_and(|group| group.max_size == 0)
                || (pool.groups.len() >= PoolStatus::MAX_OFFERINGS && !pool.is_using(offer));
            let (weight, least) = match price {
                Some(price) => (with_risk(price, offer).0.max(1), Standing::Open),
                None => (own.capacity.bulk().max(1), if are_priced { Standing::Doubtful } else { Standing::Open }),
            };
            let standing = if is_beyond_limits { Standing::Blocked } else { pool.shortages.standing(offer).max(least) };
            offers.choices.push(Choice { offer, weight, room, standing, is_special: !flexible.is_open_to(offer) });
        }
        offers.choices.sort_by_key(|choice| (choice.weight, std::cmp::Reverse(choice.room.bulk())));
        offers
    }

    /// Whether the choice of the offering decides the label's value.
    pub fn decides(&self, key: &Symbol) -> bool {
        self.keys.contains(key) || key.ends_with("/zone") || well_known::is_derived_label(key)
    }

    pub fn knows(&self, key: &Symbol) -> bool {
        self.decides(key) || self.labels.value(key).is_some()
    }

    /// Whether a pod with this filter may run on the offering. Labels that only a real node shows count as matching.
    pub fn admits(&self, filter: &NodeFilter, offer: Offer<'_>) -> bool {
        self.admits_if(filter, offer, true)
    }

    fn admits_if(&self, filter: &NodeFilter, offer: Offer<'_>, unknown_matches: bool) -> bool {
        let holds = |own: &Requirement| {
            let value = self.labels.value(&own.key).or_else(|| offer.label(&own.key));
            own.accepts(value) || (unknown_matches && value.is_none() && !self.decides(&own.key))
        };
        filter.selector.0.iter().all(holds)
            && filter.affinity.as_ref().is_none_or(|affinity| affinity.has_term(holds))
            && filter.untolerated(&offer.machine_type.taints).is_none()
    }
}
