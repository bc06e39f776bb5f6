//! How each node stands: usable, still arriving, broken or leaving.

use model::{
    Code, Machine, MachineState, Money, Node, Operation, Pod, PodRole, Reason, Settings, Taint, catalogue, well_known,
};

use super::PoolView;
use crate::draft::Draft;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Standing {
    Usable,
    /// Planned with as it will be. The reason says what it still lacks.
    Arriving(Reason),
    /// It missed the deadline for arriving.
    NeverUsable(Reason),
    /// It was usable once, or was there before Poolwright.
    Unready,
    Leaving,
}

pub(crate) struct Member<'a> {
    pub node: &'a Node,
    pub pool: Option<usize>,
    pub machine: Option<&'a Machine>,
    pub removal: Option<&'a Operation>,
    /// Those that have not finished.
    pub pods: Vec<&'a Pod>,
    pub standing: Standing,
    pub price: Option<Money>,
    /// A taint that it was born with and that its pool does not declare.
    pub undeclared_taint: Option<&'a Taint>,
}

/// Taints that Kubernetes and node agents set while a node starts, and that need no declaring.
fn is_startup_taint(taint: &Taint) -> bool {
    const PREFIXES: [&str; 4] = [
        "node.kubernetes.io/",
        "node.cloudprovider.kubernetes.io/",
        "startup-taint.cluster-autoscaler.kubernetes.io/",
        "ignore-taint.cluster-autoscaler.kubernetes.io/",
    ];
    taint.key != well_known::UNSCHEDULABLE_TAINT && PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix))
}

impl<'a> Member<'a> {
    pub(super) fn new(node: &'a Node) -> Self {
        let standing = if node.ready { Standing::Usable } else { Standing::Unready };
        Self {
            node,
            pool: None,
            machine: None,
            removal: None,
            pods: Vec::new(),
            standing,
            price: None,
            undeclared_taint: None,
        }
    }

    pub fn is_arriving(&self) -> bool {
        matches!(self.standing, Standing::Arriving(_))
    }

    pub fn machine_is_deleting(&self) -> bool {
        self.machine.is_some_and(|machine| machine.state == MachineState::Deleting)
    }

    /// Whether it is of the type that its pool makes now.
    pub fn is_of_type(&self, pool: &PoolView<'_>) -> bool {
        self.node
            .node_type()
            .zip(pool.spec.node_type.as_ref())
            .is_none_or(|(own, wanted)| catalogue::same_type(own, wanted))
    }

    pub(super) fn judge(&mut self, pool: Option<&PoolView<'_>>, settings: &Settings, draft: &mut Draft) {
        let node = self.node;
        let listed = || catalogue::find(node.node_type()?, &settings.node_types)?.hourly_price;
        self.price = pool.filter(|pool| self.is_of_type(pool)).and_then(|pool| pool.template.price).or_else(listed);
        if self.removal.is_some() || self.machine_is_deleting() || node.meta.deleting {
            self.standing = Standing::Leaving;
        } else if let Some(standing) = pool.and_then(|pool| self.arrival(pool, settings, draft)) {
            self.standing = standing;
        }
    }

    /// `None` once the node has arrived.
    fn arrival(&mut self, pool: &PoolView<'_>, settings: &Settings, draft: &mut Draft) -> Option<Standing> {
        let node = self.node;
        let deadline = node.meta.created + settings.max_node_provision_time;
        if node.state.as_ref().map_or(draft.now >= deadline, |state| state.arrived) {
            return None;
        }
        let declared = |taints: &[Taint], taint: &Taint| taints.iter().any(|known| known.is(taint));
        let mut repelling = node.taints.iter().filter(|taint| taint.repels() && !declared(&pool.spec.taints, taint));
        let starting =
            repelling.clone().find(|taint| is_startup_taint(taint) || declared(&pool.spec.startup_taints, taint));
        let missing = |promised: &model::Resources| {
            let name = promised.extended.iter().map(|(name, _)| name).find(|name| node.allocatable.get(name) == 0);
            name.filter(|_| self.is_of_type(pool)).map(|name| format!("it does not offer {name} yet"))
        };
        let lack = (!node.ready)
            .then(|| "it is not Ready yet".to_string())
            .or_else(|| starting.map(|taint| format!("it still has the taint {taint}")))
            .or_else(|| missing(&pool.template.declared));
        if let Some(lack) = lack {
            // A node that pods are working on is no failed launch, whatever it lacks.
            if draft.reached(deadline) && node.ready && self.pods.iter().any(|pod| pod.role == PodRole::Ordinary) {
                return None;
            }
            return Some(match draft.reached(deadline) {
                true => Standing::NeverUsable(Reason::new(
                    Code::NeverUsable,
                    format!("it missed its deadline: {}", lack.replace(" yet", "")),
                )),
                false => Standing::Arriving(Reason::new(Code::Arriving, lack)),
            });
        }

        // What nobody declared gets the benefit of the doubt for a while, and is then taken as it is.
        let expected = [well_known::PREFIX, "node.kubernetes.io/", "status-taint.cluster-autoscaler.kubernetes.io/"];
        let undeclared = repelling.find(|taint| !expected.iter().any(|prefix| taint.key.starts_with(prefix)));
        let learned = pool.pool.status.learned.as_ref().filter(|learned| learned.fingerprint == pool.spec.fingerprint);
        let doubt = undeclared
            .map(|taint| format!("it has the undeclared taint {taint}"))
            .or_else(|| missing(&learned?.allocatable));
        self.undeclared_taint = undeclared;
        let patient = doubt.filter(|_| !draft.reached(node.meta.created + settings.max_node_provision_time / 3));
        patient.map(|doubt| Standing::Arriving(Reason::new(Code::Arriving, doubt)))
    }
}
