//! Every node, sorted by name, with stamps that tell a cache which nodes have changed.

use crate::{Node, Stamp, Symbol};

#[derive(Clone, Debug)]
struct Entry {
    name: Symbol,
    stamp: Stamp,
    node: Box<Node>,
}

impl Entry {
    fn edit(&mut self) -> &mut Node {
        self.stamp = Stamp::fresh();
        &mut self.node
    }
}

#[derive(Clone, Debug, Default)]
pub struct Nodes(Vec<Entry>);

impl Nodes {
    fn position(&self, name: &Symbol) -> Result<usize, usize> {
        self.0.binary_search_by(|entry| entry.name.cmp(name))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &Symbol) -> Option<&Node> {
        self.position(name).ok().map(|at| &*self.0[at].node)
    }

    /// The node at this position in the order of names.
    pub fn at(&self, position: usize) -> &Node {
        &self.0[position].node
    }

    pub fn get_mut(&mut self, name: &Symbol) -> Option<&mut Node> {
        self.position(name).ok().map(|at| self.0[at].edit())
    }

    /// Keeps the stamp, for the resource version and the heartbeats, which no cache holds.
    pub(crate) fn get_mut_unstamped(&mut self, name: &Symbol) -> Option<&mut Node> {
        self.position(name).ok().map(|at| &mut *self.0[at].node)
    }

    pub fn contains_key(&self, name: &Symbol) -> bool {
        self.position(name).is_ok()
    }

    /// Returns whether anything changed.
    pub fn insert(&mut self, name: Symbol, node: Node) -> bool {
        match self.position(&name) {
            Ok(at) if *self.0[at].node == node => return false,
            Ok(at) => *self.0[at].edit() = node,
            Err(at) => self.0.insert(at, Entry { name, stamp: Stamp::fresh(), node: Box::new(node) }),
        }
        true
    }

    pub fn remove(&mut self, name: &Symbol) -> Option<Node> {
        self.position(name).ok().map(|at| *self.0.remove(at).node)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Symbol, &Node) -> bool) {
        self.0.retain(|entry| keep(&entry.name, &entry.node));
    }

    pub fn stamped(&self) -> impl ExactSizeIterator<Item = (&Symbol, Stamp, &Node)> + Clone {
        self.0.iter().map(|entry| (&entry.name, entry.stamp, &*entry.node))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Symbol, &Node)> + Clone {
        self.stamped().map(|(name, _, node)| (name, node))
    }

    pub fn keys(&self) -> impl Iterator<Item = &Symbol> + Clone {
        self.stamped().map(|(name, ..)| name)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &Node> + DoubleEndedIterator + Clone {
        self.0.iter().map(|entry| &*entry.node)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        self.0.iter_mut().map(Entry::edit)
    }

    pub fn into_values(self) -> impl Iterator<Item = Node> {
        self.0.into_iter().map(|entry| *entry.node)
    }
}

impl PartialEq for Nodes {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl std::ops::Index<&Symbol> for Nodes {
    type Output = Node;

    fn index(&self, name: &Symbol) -> &Node {
        self.get(name).expect("the node exists")
    }
}
