//! The taints of readiness rules. A taint, its record and the completion marker change in one write.

use std::collections::{BTreeMap, BTreeSet};

use model::{Code, Effect, Gate, Kind, Reason, Symbol, Taint, TaintKey, well_known};
use scheduling::HostId;

use super::{Marks, notice, pace_eviction, victims};
use crate::{
    GateChange, GateEvent, Notice,
    allowance::Allowance,
    draft::Draft,
    fleet::{Fleet, Member},
    readiness::Verdict,
};

/// What the rules' statuses need to know of the nodes' marks.
#[derive(Default)]
pub(crate) struct Gating {
    /// By rule and node: why a taint that is due is not added.
    pub withheld: BTreeMap<(Symbol, Symbol), Reason>,
    /// The rules for which a node is still to be changed.
    pub touched: BTreeSet<Symbol>,
    /// By rule with a cap: how many more nodes it may taint.
    room: BTreeMap<Symbol, u32>,
}

impl Gating {
    pub(super) fn new(fleet: &Fleet<'_>) -> Self {
        let caps = fleet.snapshot.rules.values().filter_map(|rule| {
            let cap = rule.enforced()?.max_tainted?;
            let selected = fleet
                .members
                .iter()
                .filter(|member| member.verdicts.iter().any(|verdict| verdict.rule.name == rule.name));
            let imposed = selected
                .clone()
                .filter(|member| member.node.gates.iter().any(|gate| gate.rule == rule.name && gate.imposed));
            Some((rule.name.clone(), cap.of(selected.count() as u32).saturating_sub(imposed.count() as u32)))
        });
        Self { room: caps.collect(), ..Self::default() }
    }

    /// What the rule may add, which is counted: its taint, or while that may not evict, one that only repels.
    fn admit(
        &mut self,
        fleet: &Fleet<'_>,
        host: HostId,
        verdict: &Verdict<'_>,
        allowance: &mut Allowance,
        draft: &mut Draft,
    ) -> Option<Gate> {
        let (member, rule) = (&fleet.members[host], &verdict.rule.name);
        let (node, place) = (member.node, (rule.clone(), member.node.name.clone()));
        // A node that has never served is always gated: that takes nothing away.
        let serves = member.pods.iter().any(|pod| pod.role == model::PodRole::Ordinary);
        let is_young = draft.now < node.meta.created + fleet.settings.max_node_provision_time;
        let imposed = serves || !(member.is_arriving() || (member.pool.is_none() && is_young));
        let is_counted = node.gates.iter().any(|gate| gate.rule == *rule && gate.imposed);
        if let Some(room) = self.room.get_mut(rule).filter(|_| imposed && !is_counted) {
            let Some(left) = room.checked_sub(1) else {
                let message = format!("the rule is at its {}", well_known::MAX_TAINTED_ANNOTATION);
                self.withheld.insert(place, Reason::new(Code::TaintCapReached, message));
                return None;
            };
            *room = left;
        }
        let evicted = imposed && victims(&verdict.spec.taint, member) > 0;
        if evicted && let Err(reason) = pace_eviction(fleet, host, allowance, draft) {
            self.withheld.insert(place, reason);
            return Some(Gate { imposed, effect: Effect::NoSchedule, ..gate(verdict) });
        }
        Some(Gate { imposed, evicted, ..gate(verdict) })
    }
}

fn gate(verdict: &Verdict<'_>) -> Gate {
    let TaintKey { key, effect } = verdict.spec.taint.id();
    Gate { rule: verdict.rule.name.clone(), key, effect, imposed: false, evicted: false }
}

impl Marks {
    fn record(&mut self, verdict: &Verdict<'_>, event: GateEvent) {
        let (rule, unmet) = (verdict.rule.name.clone(), verdict.unmet().cloned().collect());
        self.patch.gate_changes.push(GateChange { rule, event, unmet, changed: verdict.changed });
    }

    pub(super) fn follow_rules(
        &mut self,
        fleet: &Fleet<'_>,
        host: HostId,
        gating: &mut Gating,
        allowance: &mut Allowance,
        draft: &mut Draft,
    ) {
        let member = &fleet.members[host];
        let node = member.node;
        let mut gates = Vec::new();
        for verdict in member.verdicts.iter().filter(|verdict| verdict.wants_taint()) {
            let (rule, taint) = (&verdict.rule.name, &verdict.spec.taint);
            if self.taints.iter().any(|known| known.is(taint)) {
                let known = node.gates.iter().find(|gate| gate.rule == *rule && gate.id() == taint.id());
                if known.is_none() {
                    self.record(verdict, GateEvent::Adopted);
                }
                gates.push(known.cloned().unwrap_or_else(|| gate(verdict)));
                continue;
            }
            let Some(gate) = gating.admit(fleet, host, verdict, allowance, draft) else { continue };
            if !self.taints.iter().any(|known| known.id() == gate.id()) {
                self.taints.push(Taint { effect: gate.effect, ..taint.clone() });
                self.record(verdict, GateEvent::Added);
            }
            gates.push(gate);
        }
        for verdict in member.verdicts.iter().filter(|verdict| verdict.is_enforced() && verdict.spec.bootstrap_only) {
            if verdict.passes() && !verdict.is_complete {
                let took = (node.meta.created >= verdict.rule.meta.created).then(|| draft.now.since(node.meta.created));
                self.record(verdict, GateEvent::Completed { id: verdict.rule.completion_id(), took });
            }
        }
        self.lift_gates(fleet, member, &mut gates);

        let lost = node.gates.iter().filter(|gate| !gates.contains(gate)).map(|gate| &gate.rule);
        gating.touched.extend(self.patch.gate_changes.iter().map(|change| &change.rule).chain(lost).cloned());
        self.patch.gates = (gates != node.gates).then_some(gates);
    }

    /// Removes the taints that a rule had there and that none wants now.
    fn lift_gates(&mut self, fleet: &Fleet<'_>, member: &Member<'_>, gates: &mut Vec<Gate>) {
        let (node, snapshot, pool) = (member.node, fleet.snapshot, fleet.pool_of(member));
        let is_dry = |rule: &model::Rule| rule.spec.as_ref().is_ok_and(|spec| spec.dry_run);
        let (mut lifted, mut untouchable) = (Vec::<(Option<&Symbol>, TaintKey)>::new(), Vec::new());
        for old in &node.gates {
            match snapshot.rules.get(&old.rule) {
                _ if gates.contains(old) => {}
                // A dry run changes no taint, not even one from before it, so the rule lets go of it.
                Some(rule) if is_dry(rule) => untouchable.push(old.id()),
                Some(rule) if rule.spec.is_err() && !rule.meta.deleting => gates.push(old.clone()),
                None if snapshot.incomplete.contains(&Kind::NodeReadinessRule) => gates.push(old.clone()),
                _ => lifted.push((Some(&old.rule), old.id())),
            }
        }
        let released = member.verdicts.iter().filter(|verdict| !verdict.spec.dry_run && !verdict.wants_taint());
        lifted.extend(released.map(|verdict| (Some(&verdict.rule.name), verdict.spec.taint.id())));
        // It was ordered with the taint of a rule that has gone since, or that turns out not to select it.
        let born = pool.filter(|pool| pool.hands_off.is_none() && node.state.is_none());
        lifted.extend(born.iter().flat_map(|pool| &pool.pool.status.birthmarks.gates).map(|id| (None, id.clone())));
        untouchable.extend(gates.iter().map(Gate::id));
        untouchable.extend(pool.iter().flat_map(|pool| &pool.spec.taints).map(|taint| taint.id()));

        for (rule, id) in lifted.into_iter().filter(|(_, id)| !untouchable.contains(id)) {
            let removed = self.taints.extract_if(.., |taint| taint.id() == id).count() > 0;
            let Some(rule) = rule.filter(|rule| removed && !gates.iter().any(|gate| gate.rule == **rule)) else {
                continue;
            };
            let verdict = member.verdicts.iter().find(|verdict| verdict.rule.name == *rule && verdict.is_enforced());
            let changed = verdict.and_then(|verdict| verdict.changed);
            self.patch.gate_changes.push(GateChange {
                rule: rule.clone(),
                event: GateEvent::Removed,
                unmet: Vec::new(),
                changed,
            });
        }
    }

    /// Under the upstream controller's reasons.
    pub(super) fn gate_notices(&self, member: &Member<'_>) -> Vec<Notice> {
        let notices = self.patch.gate_changes.iter().filter_map(|GateChange { rule, event, unmet, .. }| {
            let unmet = model::some_of(unmet, 5);
            let (reason, code, message) = match event {
                GateEvent::Added => {
                    ("TaintAdded", Code::Gated, format!("rule {rule} added its taint, for lack of {unmet}"))
                }
                GateEvent::Adopted => {
                    ("TaintAdopted", Code::Gated, format!("rule {rule} keeps its taint, for lack of {unmet}"))
                }
                GateEvent::Removed => ("TaintRemoved", Code::Reconciled, format!("rule {rule} removed its taint")),
                GateEvent::Completed { .. } => return None,
            };
            Some(notice(member.node, reason, &Reason::new(code, message)))
        });
        notices.collect()
    }
}
