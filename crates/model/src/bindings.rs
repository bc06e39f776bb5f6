//! A log of the latest pods to come to a node or leave it, from which a cache brings itself up to date.

use crate::{Owner, Pod, PodPhase, PodRole, Shape, Stamp, Symbol};

/// The log has at least this many changes. A reader that is further behind might as well start again.
const KEPT: usize = 4096;

/// A pod that begins to terminate leaves, and comes back as terminating.
#[derive(Clone, Debug)]
pub struct BindingChange {
    stamp: Stamp,
    pub node: Symbol,
    pub shape: Shape,
    pub is_terminating: bool,
    pub is_daemon: bool,
    /// 1 if the pod came, and -1 if it left.
    pub by: i32,
}

#[derive(Clone, Debug, Default)]
pub struct BindingLog {
    /// The stamp of the last change that was dropped.
    start: Stamp,
    changes: Vec<BindingChange>,
}

/// All that a reader of the log may remember about a pod.
#[derive(PartialEq)]
struct Binding<'p> {
    node: &'p Symbol,
    shape: &'p Shape,
    is_terminating: bool,
    role: PodRole,
    owner: &'p Option<Owner>,
    has_claims: bool,
}

fn binding(pod: &Pod) -> Option<Binding<'_>> {
    Some(Binding {
        node: pod.node.as_ref().filter(|_| pod.phase != PodPhase::Finished)?,
        shape: &pod.shape,
        is_terminating: pod.stops_by.is_some(),
        role: pod.role,
        owner: &pod.owner,
        has_claims: !pod.claims.is_empty(),
    })
}

impl BindingLog {
    /// What to pass to `since` next time.
    pub fn position(&self) -> Stamp {
        self.changes.last().map_or(self.start, |change| change.stamp)
    }

    /// `None` if the position is too old, or is that of another snapshot.
    pub fn since(&self, position: Stamp) -> Option<&[BindingChange]> {
        if position == self.start {
            return Some(&self.changes);
        }
        let at = self.changes.binary_search_by_key(&position, |change| change.stamp).ok()?;
        Some(&self.changes[at + 1..])
    }

    pub(crate) fn record(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        let (old, new) = (old.and_then(binding), new.and_then(binding));
        if old == new {
            return;
        }
        if self.changes.len() >= 2 * KEPT {
            self.start = self.changes[KEPT - 1].stamp;
            self.changes.drain(..KEPT);
        }
        for (binding, by) in [(old, -1), (new, 1)] {
            self.changes.extend(binding.map(|Binding { node, shape, is_terminating, role, .. }| BindingChange {
                stamp: Stamp::fresh(),
                node: node.clone(),
                shape: shape.clone(),
                is_terminating,
                is_daemon: role == PodRole::Daemon,
                by,
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_every_change_or_is_told_to_start_again() {
        let (mut log, pod) = (BindingLog::default(), Pod { node: Some("a".into()), ..Pod::default() });
        let (first, mut other) = (log.position(), log.clone());
        log.record(None, Some(&pod));
        let second = log.position();
        log.record(Some(&pod), Some(&Pod { ready: true, ..pod.clone() }));
        log.record(Some(&pod), None);
        let signs = |position| log.since(position).map(|all| Vec::from_iter(all.iter().map(|change| change.by)));
        assert_eq!([signs(first), signs(second)], [Some(vec![1, -1]), Some(vec![-1])]);

        other.record(None, Some(&pod));
        assert!(log.since(other.position()).is_none());
        (0..2 * KEPT).for_each(|_| log.record(None, Some(&pod)));
        assert!(log.since(first).is_none() && log.since(second).is_none());
    }
}
