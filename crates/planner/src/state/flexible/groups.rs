//! Makes a group for each offering that a flexible pool uses, and for each that it should consider now.

use std::borrow::Cow;

use model::{
    CapacityType, Code, Labels, NodeFilter, Offer, OfferingRef, Operation, Pod, PodRole, PoolSpec, ProviderTemplate,
    Reason, Resources, Settings, Shape, Snapshot, Symbol, symbol, well_known,
};
use rustc_hash::FxHashMap;

use crate::{
    plan::{builder::PlanBuilder, disruption_reason::DisruptionReason, mode::PlanMode},
    state::{
        cluster::ClusterState,
        flexible::{
            offers::{self, Offers},
            shortlist::{self, Shortlist, Wanted},
            substitutes,
        },
        learned,
        node::{NodePhase, StateNode},
        pool::PoolState,
        pool_config::PoolConfig,
        template::NodeTemplate,
    },
};

/// Whether Poolwright puts this label of an offering on the nodes. The kubelet and the cloud set the others.
fn is_ours(key: &Symbol) -> bool {
    key.starts_with(well_known::PREFIX) || key.starts_with("karpenter.") || key == well_known::EKS_CAPACITY_TYPE
}

fn template_of(offer: Offer<'_>) -> ProviderTemplate {
    let own = offer.machine_type;
    ProviderTemplate {
        node_type: Some(own.name.clone()),
        capacity: own.capacity.clone(),
        allocatable: own.allocatable.clone(),
        labels: offer.labels(),
        taints: own.taints.clone(),
        hourly_price: None,
        volume_limits: own.volume_limits.clone(),
    }
}

/// Appends the group of one of the pool's offerings, and returns its position.
pub(crate) fn add<'a>(
    pools: &mut Vec<PoolState<'a>>,
    at: usize,
    offering: OfferingRef,
    offer: Option<Offer<'a>>,
    snapshot: &'a Snapshot,
    settings: &Settings,
) -> usize {
    let pool = &pools[at];
    let stored = pool.pool.status.offerings.iter().find(|stored| stored.offering.group == offering.group);
    let mut spec = PoolSpec {
        flexible: None,
        is_spot: offering.capacity_type == model::CapacityType::Spot,
        provider_group: offering.group.clone(),
        zone: Some(offering.zone.clone()).filter(|zone| !zone.is_empty()),
        hourly_price: offer
            .and_then(|offer| offers::price_of(offer, settings))
            .or(stored.and_then(|own| own.hourly_price)),
        ..pool.written.clone()
    };
    spec.machine_spec.node_type = Some(offering.node_type.clone());
    let key = offering.key(pool.name());
    let view = snapshot.groups.get(&key);
    let told = offer.map(template_of).or_else(|| view?.group.as_ref()?.provider_template.clone());
    let mut labels = told.as_ref().filter(|_| offer.is_some()).map(|told| told.labels.clone()).unwrap_or_default();
    labels.retain(|key, _| is_ours(key));
    labels.insert(symbol!(well_known::CAPACITY_TYPE), offering.capacity_type.name().clone());
    labels.overlay(&pool.labels);
    let version = pool.template.group_spec.machine_spec.version.clone();
    let mut template = NodeTemplate::declared((pool.pool, &spec), &labels, told.as_ref(), version, settings, snapshot);
    template.weight = template.price.map(|price| offer.map_or(price, |offer| offers::with_risk(price, offer)));
    let exclusion = pool.exclusion.clone().or_else(|| match offer {
        Some(offer) => offers::exclusion(pool.flexible()?, offer, &pool.labels)
            .map(|why| Reason::new(Code::ExcludedByRequirement, format!("{offering} does not meet {why}"))),
        None => Some(Reason::new(Code::NoOffering, format!("{offering} is not on offer"))),
    });
    let mut config = PoolConfig {
        spec: Cow::Owned(spec),
        group_name: offering.group.clone(),
        key,
        parent: Some(at),
        offer,
        is_special: offer.zip(pool.flexible()).is_some_and(|(offer, flexible)| !flexible.is_open_to(offer)),
        exclusion,
        view,
        labels,
        template,
        launches: pool.launches.iter().copied().filter(|launch| launch.group() == Some(&offering.group)).collect(),
        offering: Some(offering.clone()),
        ..pool.config.clone()
    };
    config.follow_view(snapshot, settings);
    config.unmanaged_reason = config.unmanaged_reason.clone().or(config.provider_conflict());
    config.outage = config.outage.or(pool.outage.clone().filter(|_| view.is_none()));
    let position = pools.len();
    pools.push(PoolState::new(config, position));
    pools[at].groups.push(position);
    position
}

pub(crate) fn add_those_in_use<'a>(pools: &mut Vec<PoolState<'a>>, snapshot: &'a Snapshot, settings: &Settings) {
    let mut in_use = snapshot.offerings_in_use();
    for at in 0..pools.len() {
        for offering in in_use.remove(pools[at].name()).unwrap_or_default().into_values() {
            let offer = pools[at].catalogue.and_then(|catalogue| catalogue.find(&offering));
            pools[at].in_use.push(offering.clone());
            add(pools, at, offering, offer, snapshot, settings);
        }
    }
}

/// Pods that were written for Karpenter may select its label for the pool. Only then do the nodes get it, because
/// Karpenter takes that label for a sign that a node is its own.
pub(crate) fn add_karpenter_label(labels: &mut Labels, pool: &Symbol, snapshot: &Snapshot) {
    let selects_it = |shape: &Shape| {
        let terms = shape.filter.affinity.iter().flat_map(|affinity| &affinity.0);
        let mut all = shape.filter.selector.0.iter().chain(terms.flat_map(|term| &term.labels.0));
        all.any(|one| one.key == well_known::KARPENTER_POOL && one.accepts(Some(pool)) && !one.accepts(None))
    };
    if snapshot.pods.shapes().any(selects_it) {
        labels.insert(symbol!(well_known::KARPENTER_POOL), pool.clone());
    }
}

fn wanted<'w>(shapes: impl Iterator<Item = &'w Shape>, snapshot: &Snapshot) -> Vec<Wanted<'w>> {
    let (mut wanted, mut positions) = (Vec::new(), FxHashMap::default());
    for shape in shapes {
        let at = *positions.entry(shape).or_insert(wanted.len());
        let new = || Wanted {
            filter: &shape.filter,
            requests: &shape.requests,
            spreads: &shape.spreads,
            count: 0,
            asks_for_devices: snapshot.devices.are_asked_by(shape),
        };
        wanted.extend((at == wanted.len()).then(new));
        wanted[at].count += 1;
    }
    wanted
}

impl<'a> ClusterState<'a> {
    fn shortlist(&self, pool: &PoolState<'a>, seeks_savings: bool) -> (Offers<'a>, Shortlist) {
        let (snapshot, settings) = (self.snapshot, self.settings);
        let pods_on = |chosen: &dyn Fn(&StateNode<'a>) -> bool| {
            Vec::from_iter(self.not_at_rest().filter(|(_, own)| chosen(own)).flat_map(|(_, own)| own.pods.iter()))
        };
        let pending = snapshot.pods.pending().chain(pods_on(&|own| own.notice.is_some() || own.has_failed()));
        let may_swap = settings.consolidation
            || pool.spec.karpenter.is_some()
            || self.mode == PlanMode::Preview
            || pool.flexible().is_some_and(|own| own.accepts(CapacityType::Spot));
        let considers_all = (seeks_savings && may_swap) || settings.headroom.iter().any(|own| own.survives_zone_loss);
        let may_buy = |drain: &Operation| !DisruptionReason::of(drain.spec.cause).is_scale_down();
        let may_move = |own: &StateNode<'a>| {
            own.drift.is_some()
                || own.node.request.is_some()
                || !own.missing_taints.is_empty()
                || (own.operation.is_some_and(may_buy) && own.phase != NodePhase::Unready)
                || self.pool_of(own).is_some_and(|pool| pool.is_retiring())
        };
        let all_bound = || snapshot.nodes.keys().flat_map(|node| snapshot.pods.on(node).iter()).collect();
        let moving = if considers_all { all_bound() } else { pods_on(&may_move) };
        let mut spare = Vec::from_iter(
            settings.headroom.iter().map(|own| (&*own.filter, Resources { pods: 1, ..own.pod_size.clone() }, 32)),
        );
        // A pool below its minimum needs machines even without pods.
        let any_node = NodeFilter {
            tolerations: pool.template.base().taints.iter().map(model::Toleration::of).collect(),
            ..NodeFilter::default()
        };
        let is_short = pool.target.saturating_sub(pool.surged) < pool.bounds().0
            || (self.mode == PlanMode::Preview && pool.groups.is_empty());
        spare.extend(
            is_short.then(|| (&any_node, Resources { cpu: 500, memory: 1 << 30, pods: 4, ..Resources::default() }, 1)),
        );
        let spare = spare.iter().map(|(filter, requests, count)| Wanted {
            filter,
            requests,
            spreads: &[],
            count: *count,
            asks_for_devices: false,
        });

        let shape = |pod: &'a Pod| (pod.role == PodRole::Ordinary).then_some(&pod.shape);
        let announced = crate::state::gangs::open_requests(self).flat_map(|(key, request)| {
            request.pod_sets.iter().flat_map(|(name, count)| {
                let template = snapshot.pod_templates.get(&model::Key::new(&key.namespace, name)).map(|pod| &pod.shape);
                std::iter::repeat_n(template, (*count).min(model::supported::NODES as u32) as usize).flatten()
            })
        });
        let all = [
            wanted(pending.filter_map(shape).chain(announced), snapshot),
            wanted(moving.into_iter().filter_map(shape), snapshot),
            spare.collect(),
        ];
        let may_replace = self
            .not_at_rest_in(pool)
            .any(|own| own.drift.is_some() || own.unhealthy.is_some() || own.node.request.is_some())
            || snapshot.operations.values().any(|own| own.is_open() && own.is_replacement());
        if all.iter().all(Vec::is_empty) && !may_replace {
            return Default::default();
        }
        let (offers, mut shortlist) = (Offers::of(pool, snapshot, settings), Shortlist::new());
        all.iter().for_each(|wanted| shortlist::add(&mut shortlist, &offers, pool, wanted));
        (offers, shortlist)
    }

    /// The position of the offering's group, which is added if the pool has none yet.
    fn group_for(&mut self, at: usize, offer: Offer<'a>) -> usize {
        let is_it = |own: &usize| self.pools[*own].offer.is_some_and(|own| std::ptr::eq(own.offering, offer.offering));
        self.pools[at].groups.iter().copied().find(is_it).unwrap_or_else(|| {
            let offering = offer.reference(&self.pools[at].group_name);
            add(&mut self.pools, at, offering, Some(offer), self.snapshot, self.settings)
        })
    }

    /// Adds the groups of the offerings that this plan could buy from.
    pub fn add_shortlisted_groups(&mut self, seeks_savings: bool, builder: &mut PlanBuilder) {
        let known = self.pools.len();
        for at in (0..known).filter(|&at| self.pools[at].is_flexible()).collect::<Vec<_>>() {
            let (offers, shortlist) = self.shortlist(&self.pools[at], seeks_savings);
            let chosen = Vec::from_iter(
                shortlist.into_iter().map(|(position, stands_by)| (offers.choices[position].offer, stands_by)),
            );
            self.pools[at].offers = offers;
            let pool = &self.pools[at];
            let fallbacks = substitutes::fallbacks(self, pool);
            let substitute = |&group: &usize| Some((group, substitutes::for_replacement(self, &self.pools[group])?));
            for (group, offer) in Vec::from_iter(pool.groups.iter().filter_map(substitute)) {
                self.pools[group].substitute = Some(self.group_for(at, offer));
            }
            for (launch, offer) in fallbacks {
                let group = self.group_for(at, offer);
                self.pools[at].fallbacks.push((launch, group));
            }
            for (offer, stands_by) in chosen {
                let group = self.group_for(at, offer);
                self.pools[group].stands_by &= stands_by;
            }
            for name in std::mem::take(&mut self.pools[at].pending_replacements) {
                let own = self.snapshot.operations.get(name).and_then(|operation| self.group_of(operation));
                own.map(|own| self.replacement_group(own))
                    .into_iter()
                    .for_each(|own| self.pools[own].pending_replacements.push(name));
            }
        }
        learned::complete_templates(&mut self.pools, known, &self.nodes, self.snapshot, self.settings, self.now);
        for at in known..self.pools.len() {
            PoolState::count_machines_of(&mut self.pools, at, self.snapshot, &self.nodes, self.settings, builder);
        }
    }
}
