//! How much each pool, and the cluster, may still grow.

use model::{Code, Reason, Sizing};

use crate::fleet::{Fleet, Totals, invalid_settings};

pub(super) struct Room<'f, 'a> {
    fleet: &'f Fleet<'a>,
    totals: Totals,
    /// By pool.
    pub added: Vec<u32>,
    /// By pool: why it may not grow at all.
    vetoes: Vec<Option<Reason>>,
}

impl<'f, 'a> Room<'f, 'a> {
    pub fn new(fleet: &'f Fleet<'a>) -> Self {
        let vetoes = fleet.pools.iter().map(|pool| {
            invalid_settings(fleet.snapshot)
                .or(pool.hands_off.clone())
                .or(pool.outage.clone())
                .or(pool.failures.backoff.clone())
        });
        Self { fleet, totals: fleet.totals(), added: vec![0; fleet.pools.len()], vetoes: vetoes.collect() }
    }

    pub fn size(&self, pool: usize) -> u32 {
        self.fleet.pools[pool].target.saturating_add(self.added[pool])
    }

    pub fn add(&mut self, pool: usize, count: i32) {
        let template = &self.fleet.pools[pool].template;
        self.totals.add(&template.capacity, template.price, count);
        self.added[pool] = self.added[pool].saturating_add_signed(count);
    }

    /// The field of the cluster's limits that one more node would break.
    fn broken_limit(&self, pool: usize) -> Option<&'static str> {
        let (limits, template) = (&self.fleet.settings.limits, &self.fleet.pools[pool].template);
        let mut after = self.totals.clone();
        after.add(&template.capacity, template.price, 1);
        let broken = [
            ("maxNodes", limits.max_nodes.is_some_and(|max| after.nodes > max)),
            ("maxCpu", limits.max_cpu.is_some_and(|max| template.capacity.cpu == 0 || after.cpu > max)),
            ("maxMemory", limits.max_memory.is_some_and(|max| template.capacity.memory == 0 || after.memory > max)),
            ("maxHourlyCost", limits.max_hourly_cost.is_some_and(|max| template.price.is_none() || after.cost > max)),
        ];
        broken.into_iter().find(|(_, broken)| *broken).map(|(field, _)| field)
    }

    pub fn can_add(&self, pool: usize) -> bool {
        self.vetoes[pool].is_none()
            && self.size(pool) < self.fleet.pools[pool].bounds().1
            && self.broken_limit(pool).is_none()
    }

    pub fn why_not(&self, at: usize) -> Option<Reason> {
        let pool = &self.fleet.pools[at];
        let full = || {
            let max = pool.bounds().1;
            (self.size(at) >= max).then(|| match pool.spec.sizing {
                Sizing::Fixed => Reason::new(Code::PoolNotAutoscaled, "its autoscaling is off"),
                Sizing::Autoscaled { .. } => Reason::new(Code::PoolAtMaximum, format!("at its maxSize of {max}")),
            })
        };
        let limited = || {
            self.broken_limit(at).map(|field| match pool.template.price {
                None if field == "maxHourlyCost" => {
                    Reason::new(Code::PriceUnknown, "it has no price to check against limits.maxHourlyCost")
                }
                _ if !pool.template.is_known() && matches!(field, "maxCpu" | "maxMemory") => Reason::new(
                    Code::NodeShapeUnknown,
                    format!("its nodes have no known size to check against limits.{field}"),
                ),
                _ => Reason::new(Code::ClusterLimit, format!("another node would exceed limits.{field}")),
            })
        };
        self.vetoes[at].clone().or_else(full).or_else(limited)
    }
}
