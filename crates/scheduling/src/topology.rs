//! Counts of pods by topology domain, kept up to date as pods and nodes come and go.
//!
//! Pods of one shape form a *class*. A *scope* divides the nodes into domains by one label. A *tally* counts, per
//! domain of a scope, either the pods that some selectors match or the pods that have one anti-affinity term.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use fixedbitset::FixedBitSet;
use model::{
    AffinityTerm, Interned, Labels, NodeFilter, Operator, PodShape, Pods, Selector, Shape, Spread, Symbol, well_known,
};
use rustc_hash::FxHashMap;

use crate::{NodeId, NodeInfo, node_info::renumber};

pub(crate) type ClassId = usize;
pub(crate) type TallyId = usize;
type Domain = u32;

/// Selects pods, as an affinity term does.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Matcher {
    selector: Option<Selector>,
    namespaces: Vec<Symbol>,
    namespace_selector: Option<Selector>,
}

impl Matcher {
    /// `None` if a pod of any namespace may match.
    fn only_namespaces(&self) -> Option<&[Symbol]> {
        self.namespace_selector.is_none().then_some(&self.namespaces)
    }
}

/// What classes and tallies are indexed by.
fn labels_of(shape: &PodShape) -> impl Iterator<Item = Label> {
    let own = shape.labels.iter().map(|(key, value)| (key.clone(), value.clone()));
    own.chain([model::namespace_label(&shape.namespace)])
}

impl From<&AffinityTerm> for Matcher {
    fn from(term: &AffinityTerm) -> Self {
        let AffinityTerm { selector, namespaces, namespace_selector, .. } = term.clone();
        Self { selector, namespaces, namespace_selector }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Counted {
    Matching,
    /// Spread leaves terminating pods out.
    MatchingAndStaying,
    /// Pods whose anti-affinity keeps the matching ones away.
    Repelling,
    /// Pods that prefer to be near the matching pods, with this weight.
    Preferring(i32),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct TallyKey {
    matchers: Vec<Matcher>,
    counted: Counted,
    scope: usize,
}

struct Tally {
    key: TallyKey,
    /// Zero counts are left out.
    counts: FxHashMap<Domain, u32>,
}

/// A node is in a scope if it has all the labels, and passes the parts of the node filter that are honoured.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct ScopeKey {
    label: Symbol,
    other_labels: Vec<Symbol>,
    selected_by: Option<Interned<NodeFilter>>,
    tolerated_by: Option<Interned<NodeFilter>>,
}

#[derive(Default)]
struct Scope {
    key: ScopeKey,
    domains: FxHashMap<Symbol, Domain>,
    /// By node: the domain that its label puts it in, and whether the node is in the scope.
    nodes: Vec<(Option<Domain>, bool)>,
    /// By domain: the number of present nodes that are in the scope.
    sizes: Vec<u32>,
    populated_domains: usize,
}

impl Scope {
    /// The node must be absent.
    fn set_node(&mut self, id: NodeId, node_info: &NodeInfo) {
        let next = self.domains.len() as Domain;
        let domain =
            node_info.labels.value(&self.key.label).map(|value| *self.domains.entry(value.clone()).or_insert(next));
        self.sizes.resize(self.domains.len(), 0);
        let key = &self.key;
        let included = key.other_labels.iter().all(|label| node_info.labels.value(label).is_some())
            && key.selected_by.as_ref().is_none_or(|filter| filter.selects(&node_info.name, &node_info.labels))
            && key.tolerated_by.as_ref().is_none_or(|filter| filter.untolerated(&node_info.taints).is_none());
        self.nodes.resize(self.nodes.len().max(id + 1), (None, false));
        self.nodes[id] = (domain, included);
    }

    fn counted_domain(&self, node_id: NodeId) -> Option<Domain> {
        let (domain, included) = self.nodes[node_id];
        domain.filter(|_| included)
    }

    fn set_present(&mut self, node_id: NodeId, present: bool) {
        let Some(domain) = self.counted_domain(node_id) else { return };
        let size = &mut self.sizes[domain as usize];
        self.populated_domains -= usize::from(*size > 0);
        *size = if present { *size + 1 } else { *size - 1 };
        self.populated_domains += usize::from(*size > 0);
    }
}

pub(crate) struct SpreadRule {
    pub tally: TallyId,
    pub spread: Spread,
    /// 1 if the pod matches its own selector, otherwise 0.
    pub own_weight: u32,
}

/// The tallies that a class consults when it is being placed.
#[derive(Default)]
pub(crate) struct Rules {
    pub spreads: Vec<SpreadRule>,
    pub affinity: Vec<TallyId>,
    pub matches_own_affinity: bool,
    pub anti_affinity: Vec<TallyId>,
}

/// The tallies that a class consults when nodes are scored for it.
#[derive(Default)]
pub(crate) struct PreferenceTerms {
    /// The scheduler's default spreads for a replica that has none of its own.
    pub default_spreads: Vec<SpreadRule>,
    pub pods: Vec<(i32, TallyId)>,
}

struct Class {
    shape: Shape,
    terminating: bool,
    is_changed: bool,
    /// By node: the pods placed or removed since the snapshot. Zero counts are left out.
    placed: FxHashMap<NodeId, i32>,
    counted_in: Vec<TallyId>,
    repelled_by: Vec<TallyId>,
    swayed_by: Vec<(i32, TallyId)>,
    preference_terms: Option<PreferenceTerms>,
    /// Made on first use: most running pods are never moved.
    rules: Option<Rules>,
}

type Label = (Symbol, Symbol);

pub(crate) struct Topology<'a> {
    namespaces: Cow<'a, BTreeMap<Symbol, Labels>>,
    reads_namespaces: bool,
    /// The snapshot's bound pods, and the ID of each node by name. Few are ever needed, so they are loaded on demand.
    pub bound_pods: Option<(&'a Pods, Arc<FxHashMap<Symbol, NodeId>>)>,
    /// Whether the pods' preferences for each other are counted.
    pub scores: bool,
    nodes: Vec<(Arc<NodeInfo>, bool)>,
    classes: Vec<Class>,
    /// By shape: the class of its pods that are not terminating, and that of the others.
    class_ids: FxHashMap<Shape, [Option<ClassId>; 2]>,
    /// The classes that have had pods placed or removed since the snapshot.
    changed: Vec<ClassId>,
    scopes: Vec<Scope>,
    scope_ids: FxHashMap<ScopeKey, usize>,
    tallies: Vec<Tally>,
    tally_ids: FxHashMap<TallyKey, TallyId>,
    // Classes and tallies are indexed by one label that the selector requires.
    classes_by_label: FxHashMap<Label, Vec<ClassId>>,
    indexed_classes: usize,
    tallies_by_label: FxHashMap<Label, Vec<TallyId>>,
    unindexed_tallies: Vec<TallyId>,
}

fn bump<K: std::hash::Hash + Eq + Copy>(counts: &mut FxHashMap<K, u32>, key: K, by: i32) {
    let count = counts.entry(key).or_insert(0);
    *count = count.saturating_add_signed(by);
    if *count == 0 {
        counts.remove(&key);
    }
}

impl<'a> Topology<'a> {
    pub fn new(namespaces: Cow<'a, BTreeMap<Symbol, Labels>>) -> Self {
        Self {
            namespaces,
            bound_pods: None,
            scores: false,
            reads_namespaces: false,
            nodes: Vec::new(),
            classes: Vec::new(),
            class_ids: FxHashMap::default(),
            changed: Vec::new(),
            scopes: Vec::new(),
            scope_ids: FxHashMap::default(),
            tallies: Vec::new(),
            tally_ids: FxHashMap::default(),
            classes_by_label: FxHashMap::default(),
            indexed_classes: 0,
            tallies_by_label: FxHashMap::default(),
            unindexed_tallies: Vec::new(),
        }
    }

    /// The namespaces, if any count depends on their labels.
    pub fn namespaces_read(&self) -> Option<&BTreeMap<Symbol, Labels>> {
        self.reads_namespaces.then_some(&self.namespaces)
    }

    /// The same topology without its snapshot, whose namespaces these stand in for.
    pub fn with_namespaces<'b>(self, namespaces: Cow<'b, BTreeMap<Symbol, Labels>>) -> Topology<'b> {
        Topology {
            namespaces,
            bound_pods: None,
            scores: self.scores,
            reads_namespaces: self.reads_namespaces,
            nodes: self.nodes,
            classes: self.classes,
            class_ids: self.class_ids,
            changed: self.changed,
            scopes: self.scopes,
            scope_ids: self.scope_ids,
            tallies: self.tallies,
            tally_ids: self.tally_ids,
            classes_by_label: self.classes_by_label,
            indexed_classes: self.indexed_classes,
            tallies_by_label: self.tallies_by_label,
            unindexed_tallies: self.unindexed_tallies,
        }
    }

    /// Whether no pod has been asked about, so that nothing is counted.
    pub fn is_unused(&self) -> bool {
        self.classes.is_empty()
    }

    /// Classes and domains are never dropped, so they pile up as pods and nodes come and go.
    pub fn is_mostly_garbage(&self, shapes: usize) -> bool {
        const SPARE: usize = 1024;
        self.classes.len() > 3 * shapes + SPARE
            || self.scopes.iter().any(|scope| scope.domains.len() > 3 * self.nodes.len() + SPARE)
    }

    /// Moves each node from its origin. The nodes that are dropped must be absent, and the new ones are.
    pub fn renumber(&mut self, origins: &[Option<NodeId>], blank: &Arc<NodeInfo>) {
        renumber(&mut self.nodes, origins, |_| (blank.clone(), false));
        self.scopes.iter_mut().for_each(|scope| renumber(&mut scope.nodes, origins, |_| (None, false)));
    }

    /// The nodes that are dropped must be absent and empty.
    pub fn truncate(&mut self, nodes: usize) {
        self.nodes.truncate(nodes);
        self.scopes.iter_mut().for_each(|scope| scope.nodes.truncate(nodes));
    }

    /// Adds the next node, or replaces a node that is absent and empty.
    pub fn set_node(&mut self, id: NodeId, node_info: &Arc<NodeInfo>) {
        self.scopes.iter_mut().for_each(|scope| scope.set_node(id, node_info));
        match self.nodes.get_mut(id) {
            Some(known) => known.0 = node_info.clone(),
            None => self.nodes.push((node_info.clone(), false)),
        }
    }

    pub fn set_present(&mut self, node_id: NodeId, present: bool) {
        self.nodes[node_id].1 = present;
        self.scopes.iter_mut().for_each(|scope| scope.set_present(node_id, present));
    }

    pub fn shape(&self, class: ClassId) -> &Shape {
        &self.classes[class].shape
    }

    fn known_class(&self, shape: &Shape, terminating: bool) -> Option<ClassId> {
        self.class_ids.get(shape)?[usize::from(terminating)]
    }

    pub fn class(&mut self, shape: &Shape, terminating: bool) -> ClassId {
        if let Some(known) = self.known_class(shape, terminating) {
            return known;
        }
        let id = self.classes.len();
        self.class_ids.entry(shape.clone()).or_default()[usize::from(terminating)] = Some(id);
        self.classes.push(Class {
            shape: shape.clone(),
            terminating,
            is_changed: false,
            placed: FxHashMap::default(),
            counted_in: Vec::new(),
            repelled_by: Vec::new(),
            swayed_by: Vec::new(),
            preference_terms: None,
            rules: None,
        });

        let by_label = labels_of(shape).filter_map(|label| self.tallies_by_label.get(&label));
        let candidates: Vec<TallyId> = by_label.flatten().chain(&self.unindexed_tallies).copied().collect();
        candidates.into_iter().for_each(|tally| self.link(id, tally));
        for term in &shape.anti_affinity {
            let tally = self.term_tally(vec![term.into()], Counted::Repelling, &term.topology_key);
            self.count_in(id, tally);
        }
        if self.scores {
            // A required affinity also attracts the pods that it selects, with the lowest weight.
            let terms = shape.preferences.pods.iter().map(|(weight, term)| (*weight, term));
            for (weight, term) in terms.chain(shape.affinity.iter().map(|term| (1, term))) {
                let tally = self.term_tally(vec![term.into()], Counted::Preferring(weight), &term.topology_key);
                self.count_in(id, tally);
            }
        }
        id
    }

    pub fn count(&mut self, id: ClassId, node_id: NodeId, by: i32) {
        let class = &mut self.classes[id];
        if !std::mem::replace(&mut class.is_changed, true) {
            self.changed.push(id);
        }
        let placed = class.placed.entry(node_id).or_insert(0);
        *placed += by;
        if *placed == 0 {
            class.placed.remove(&node_id);
        }
        self.count_in_tallies(id, node_id, by);
    }

    /// Counts a change in the snapshot's own pods. Returns whether they have a class.
    pub fn count_bound(&mut self, shape: &Shape, terminating: bool, node_id: NodeId, by: i32) -> bool {
        self.known_class(shape, terminating).map(|class| self.count_in_tallies(class, node_id, by)).is_some()
    }

    /// Leaves only the snapshot's own pods counted.
    pub fn undo_placements(&mut self) {
        for id in std::mem::take(&mut self.changed) {
            let mut placed = std::mem::take(&mut self.classes[id].placed);
            placed.drain().for_each(|(node_id, pods)| self.count_in_tallies(id, node_id, -pods));
            (self.classes[id].placed, self.classes[id].is_changed) = (placed, false);
        }
    }

    fn count_in_tallies(&mut self, class: ClassId, node_id: NodeId, by: i32) {
        for &tally in &self.classes[class].counted_in {
            let tally = &mut self.tallies[tally];
            if let Some(domain) = self.scopes[tally.key.scope].counted_domain(node_id) {
                bump(&mut tally.counts, domain, by);
            }
        }
    }

    fn matches(&self, matcher: &Matcher, shape: &PodShape) -> bool {
        let by_namespace_labels = |selector: &Selector| match self.namespaces.get(&shape.namespace) {
            Some(labels) => selector.matches(labels),
            None => selector.matches(&Labels::default()),
        };
        matcher.selector.as_ref().is_some_and(|selector| selector.matches(&shape.labels))
            && (matcher.namespaces.contains(&shape.namespace)
                || matcher.namespace_selector.as_ref().is_some_and(by_namespace_labels))
    }

    /// Connects a class and a tally if the tally's selectors match it.
    fn link(&mut self, class: ClassId, id: TallyId) {
        if !self.tallies[id].key.matchers.iter().all(|matcher| self.matches(matcher, &self.classes[class].shape)) {
            return;
        }
        match self.tallies[id].key.counted {
            Counted::Repelling => {
                // A refusal names the label of the first, which must not depend on the order of loading.
                let known = &self.classes[class].repelled_by;
                let at = known.partition_point(|&other| self.label(other) <= self.label(id));
                self.classes[class].repelled_by.insert(at, id);
            }
            Counted::Preferring(weight) => self.classes[class].swayed_by.push((weight, id)),
            Counted::MatchingAndStaying if self.classes[class].terminating => {}
            Counted::Matching | Counted::MatchingAndStaying => self.count_in(class, id),
        }
    }

    /// Adds the class's pods to the tally, and has them counted there from now on.
    fn count_in(&mut self, class: ClassId, id: TallyId) {
        let (class, tally) = (&mut self.classes[class], &mut self.tallies[id]);
        class.counted_in.push(id);
        let bound_pods = self.bound_pods.iter().flat_map(|(pods, nodes)| {
            pods.nodes_of_shape(&class.shape, class.terminating).filter_map(|node| Some((*nodes.get(node)?, 1)))
        });
        for (node_id, pods) in bound_pods.chain(class.placed.iter().map(|(node_id, pods)| (*node_id, *pods))) {
            if let Some(domain) = self.scopes[tally.key.scope].counted_domain(node_id) {
                bump(&mut tally.counts, domain, pods);
            }
        }
    }

    /// Creates the classes of bound pods that a tally is about to need.
    fn load(&mut self, shapes: Vec<&Shape>) {
        for shape in shapes {
            self.class(shape, false);
            if self.bound_pods.as_ref().is_some_and(|(pods, _)| pods.nodes_of_shape(shape, true).next().is_some()) {
                self.class(shape, true);
            }
        }
    }

    fn scope(&mut self, key: ScopeKey) -> usize {
        *self.scope_ids.entry(key).or_insert_with_key(|key| {
            let mut scope = Scope { key: key.clone(), ..Scope::default() };
            scope.nodes.reserve(self.nodes.capacity());
            scope.domains.reserve(if key.label == well_known::HOSTNAME { self.nodes.capacity() } else { 0 });
            for (id, (node_info, present)) in self.nodes.iter().enumerate() {
                scope.set_node(id, node_info);
                if *present {
                    scope.set_present(id, true);
                }
            }
            self.scopes.push(scope);
            self.scopes.len() - 1
        })
    }

    /// A set of labels of which a matching pod must have one, chosen to match the fewest classes.
    fn rarest_labels(&mut self, matchers: &[Matcher]) -> Option<Vec<Label>> {
        for (id, class) in self.classes.iter().enumerate().skip(self.indexed_classes) {
            labels_of(&class.shape).for_each(|label| self.classes_by_label.entry(label).or_default().push(id));
        }
        self.indexed_classes = self.classes.len();
        let requirements = matchers.iter().flat_map(|matcher| &matcher.selector).flat_map(|selector| &selector.0);
        let choices = requirements.filter(|requirement| requirement.operator == Operator::In).map(|requirement| {
            Vec::from_iter(requirement.values.iter().map(|value| (requirement.key.clone(), value.clone())))
        });
        let namespaces = matchers.iter().filter_map(Matcher::only_namespaces);
        let choices = choices.chain(namespaces.map(|names| names.iter().map(model::namespace_label).collect())).map(
            |mut labels| {
                labels.sort();
                labels.dedup();
                labels
            },
        );
        choices.min_by_key(|labels| {
            labels.iter().filter_map(|label| self.classes_by_label.get(label)).map(Vec::len).sum::<usize>()
        })
    }

    fn tally(&mut self, key: TallyKey) -> TallyId {
        if let Some(known) = self.tally_ids.get(&key) {
            return *known;
        }
        if let Some((pods, _)) =
            self.bound_pods.as_ref().filter(|_| matches!(key.counted, Counted::Matching | Counted::MatchingAndStaying))
        {
            let pods: &'a Pods = pods;
            let shapes =
                |matcher: &Matcher| Some(pods.shapes_matching(matcher.only_namespaces(), matcher.selector.as_ref()?));
            self.load(key.matchers.first().and_then(shapes).unwrap_or_default());
        }
        let id = self.tallies.len();
        self.reads_namespaces |= key.matchers.iter().any(|matcher| matcher.namespace_selector.is_some());
        let candidates: Vec<ClassId> = match self.rarest_labels(&key.matchers) {
            Some(labels) => {
                labels.iter().for_each(|label| self.tallies_by_label.entry(label.clone()).or_default().push(id));
                labels.iter().filter_map(|label| self.classes_by_label.get(label)).flatten().copied().collect()
            }
            None => {
                self.unindexed_tallies.push(id);
                (0..self.classes.len()).collect()
            }
        };
        self.tally_ids.insert(key.clone(), id);
        self.tallies.push(Tally { key, counts: FxHashMap::default() });
        candidates.into_iter().for_each(|class| self.link(class, id));
        id
    }

    fn term_tally(&mut self, matchers: Vec<Matcher>, counted: Counted, label: &Symbol) -> TallyId {
        let scope = self.scope(ScopeKey { label: label.clone(), ..ScopeKey::default() });
        self.tally(TallyKey { matchers, counted, scope })
    }

    fn spread_rule(&mut self, shape: &PodShape, spread: &Spread) -> SpreadRule {
        let siblings = shape.spreads.iter().filter(|other| other.hard == spread.hard);
        let selects = !shape.filter.selector.0.is_empty() || shape.filter.affinity.is_some();
        let scope = self.scope(ScopeKey {
            label: spread.topology_key.clone(),
            other_labels: siblings.map(|other| other.topology_key.clone()).collect(),
            selected_by: (spread.honours_node_affinity && selects).then(|| shape.filter.clone()),
            tolerated_by: spread.honours_taints.then(|| shape.filter.clone()),
        });
        // The scheduler counts no pods for an empty selector, though the pod itself still matches it.
        let selector = spread.selector.clone().filter(|selector| !selector.0.is_empty());
        let matcher = Matcher { selector, namespaces: vec![shape.namespace.clone()], namespace_selector: None };
        let tally = self.tally(TallyKey { matchers: vec![matcher], counted: Counted::MatchingAndStaying, scope });
        let own_weight = spread.selector.as_ref().is_some_and(|selector| selector.matches(&shape.labels)).into();
        SpreadRule { tally, spread: spread.clone(), own_weight }
    }

    pub fn prepare(&mut self, class: ClassId) {
        if self.classes[class].rules.is_some() {
            return;
        }
        let shape = self.classes[class].shape.clone();
        self.load(self.bound_pods.as_ref().map_or(Vec::new(), |&(pods, _)| pods.repellers_of(&shape)));
        // A pod satisfies an affinity term only if it matches all of them.
        let all: Vec<Matcher> = shape.affinity.iter().map(Matcher::from).collect();
        let rules = Rules {
            spreads: shape.spreads.iter().map(|spread| self.spread_rule(&shape, spread)).collect(),
            affinity: (shape.affinity.iter())
                .map(|term| self.term_tally(all.clone(), Counted::Matching, &term.topology_key))
                .collect(),
            matches_own_affinity: all.iter().all(|matcher| self.matches(matcher, &shape)),
            anti_affinity: (shape.anti_affinity.iter())
                .map(|term| self.term_tally(vec![term.into()], Counted::Matching, &term.topology_key))
                .collect(),
        };
        self.classes[class].rules = Some(rules);
    }

    pub fn prepare_leanings(&mut self, class: ClassId) {
        if self.classes[class].preference_terms.is_some() {
            return;
        }
        let shape = self.classes[class].shape.clone();
        // The scheduler uses the selectors of the pod's controller and Services. The pod's labels approximate them.
        let mut shared = shape.labels.clone();
        shared.retain(|key, _| !key.starts_with("statefulset.kubernetes.io/") && key != "apps.kubernetes.io/pod-index");
        let defaults = [(well_known::HOSTNAME, 3), (well_known::ZONE, 5)].map(|(key, max_skew)| Spread {
            selector: Some(Selector::matching(&shared)),
            topology_key: key.into(),
            max_skew,
            min_domains: 1,
            hard: false,
            honours_node_affinity: true,
            honours_taints: false,
        });
        let defaults = defaults.iter().filter(|_| shape.spreads.is_empty() && !shared.is_empty());
        let preference_terms = PreferenceTerms {
            default_spreads: defaults.map(|spread| self.spread_rule(&shape, spread)).collect(),
            pods: (shape.preferences.pods.iter())
                .map(|(weight, term)| {
                    (*weight, self.term_tally(vec![term.into()], Counted::Matching, &term.topology_key))
                })
                .collect(),
        };
        self.classes[class].preference_terms = Some(preference_terms);
    }

    /// The class's own preferences, and the weighted tallies of the pods that have a preference about the class.
    pub fn preference_terms(&self, class: ClassId) -> (&PreferenceTerms, &[(i32, TallyId)]) {
        static NONE: PreferenceTerms = PreferenceTerms { default_spreads: Vec::new(), pods: Vec::new() };
        (self.classes[class].preference_terms.as_ref().unwrap_or(&NONE), &self.classes[class].swayed_by)
    }

    /// How many of the tally's domains these nodes are in.
    pub fn domains_of(&self, tally: TallyId, nodes: &[NodeId]) -> usize {
        let scope = &self.scopes[self.tallies[tally].key.scope];
        let mut seen = FixedBitSet::with_capacity(scope.sizes.len());
        nodes.iter().filter_map(|&node_id| scope.nodes[node_id].0).filter(|&domain| !seen.put(domain as usize)).count()
    }

    /// Empty unless the class has been prepared.
    pub fn rules(&self, class: ClassId) -> &Rules {
        static NONE: Rules =
            Rules { spreads: Vec::new(), affinity: Vec::new(), matches_own_affinity: false, anti_affinity: Vec::new() };
        self.classes[class].rules.as_ref().unwrap_or(&NONE)
    }

    pub fn repelled_by(&self, class: ClassId) -> &[TallyId] {
        &self.classes[class].repelled_by
    }

    pub fn label(&self, tally: TallyId) -> &Symbol {
        &self.scopes[self.tallies[tally].key.scope].key.label
    }

    /// The count in the node's domain; `None` if the node lacks the label.
    pub fn count_at(&self, tally: TallyId, node_id: NodeId) -> Option<u32> {
        let tally = &self.tallies[tally];
        let domain = self.scopes[tally.key.scope].nodes[node_id].0?;
        Some(tally.counts.get(&domain).copied().unwrap_or(0))
    }

    pub fn is_empty(&self, tally: TallyId) -> bool {
        self.tallies[tally].counts.is_empty()
    }

    /// The count that skew is measured from.
    pub fn floor(&self, rule: &SpreadRule) -> u32 {
        let tally = &self.tallies[rule.tally];
        let domains = self.scopes[tally.key.scope].populated_domains;
        if domains < rule.spread.min_domains as usize || tally.counts.len() < domains {
            return 0;
        }
        tally.counts.values().copied().min().unwrap_or(0)
    }
}
