//! How large a pool should be.

use model::{Code, HeldSize, Reason, Sizing, Symbol, well_known};

use super::PoolView;
use crate::{Pace, draft::Draft};

impl<'a> PoolView<'a> {
    /// Whether the size that decisions rest on is stored.
    pub fn size_is_recorded(&self) -> bool {
        self.held.is_some() && self.held == self.pool.status.held_size
    }

    pub fn was_lowered(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.lowered)
    }

    pub fn successor(&self) -> Option<&'a Symbol> {
        self.pool.controls.replaced_by.as_ref().filter(|_| !self.pool.meta.deleting)
    }

    /// Whether all its nodes are to go.
    pub fn is_retiring(&self) -> bool {
        self.hands_off.is_none() && (self.pool.meta.deleting || self.successor().is_some())
    }

    pub(super) fn follow_schedule(&mut self, draft: &mut Draft) {
        for entry in self.spec.size_schedule.iter().rev() {
            let (holds, changes) = entry.window.at(draft.now);
            draft.reached(changes);
            if holds {
                self.sizing = Sizing::Autoscaled { min: entry.min, max: entry.max };
            }
        }
    }

    /// The fewest and the most nodes that it should have.
    pub fn bounds(&self) -> (u32, u32) {
        let held = self.held.as_ref().and_then(|held| held.nodes);
        match self.sizing {
            _ if self.is_retiring() => (0, 0),
            Sizing::Fixed => (held.unwrap_or(self.staying()), held.unwrap_or(self.staying())),
            Sizing::Autoscaled { min, max } => (held.unwrap_or(0).max(self.is_successor.into()).clamp(min, max), max),
        }
    }

    pub fn staying(&self) -> u32 {
        self.target.saturating_sub(self.leaving)
    }

    /// Why a new `size` is not acted on: a slip of one digit must not delete most of a pool.
    pub fn unconfirmed_size(&self) -> Option<Reason> {
        let stored = self.pool.status.held_size.as_ref().filter(|stored| stored.group == self.spec.provider_group)?;
        let size =
            self.spec.size.filter(|size| self.spec.sizing == Sizing::Fixed && stored.spec_size != Some(*size))?;
        let before = stored.nodes.unwrap_or(self.staying());
        (size * 2 < before.min(self.staying()) && self.pool.controls.confirmed_size != Some(size)).then(|| {
            let (pool, key) = (self.name(), well_known::CONFIRM_SIZE_ANNOTATION);
            let message = format!(
                "size {size} is less than half of {before}, so the pool stays as it is; \
                 to confirm, run `kubectl annotate --overwrite nodepool {pool} {key}={size}`"
            );
            Reason::new(Code::SizeUnconfirmed, message)
        })
    }

    pub(super) fn held_size(&self, pace: Pace) -> Option<HeldSize> {
        // Whoever had the group meanwhile may have resized it, so it is adopted afresh.
        if self.hands_off.is_some() {
            return None;
        }
        let (spec, stored) = (self.spec, self.pool.status.held_size.as_ref());
        let exists = match pace {
            Pace::Live if self.view.is_none_or(|view| view.error.is_some()) => return stored.cloned(),
            Pace::Live => self.group.is_some(),
            Pace::Preview => self.target > 0,
        };
        let stored = stored.filter(|stored| stored.group == spec.provider_group);
        if let Some(stored) = stored.filter(|_| self.unconfirmed_size().is_some()) {
            return Some(HeldSize { nodes: stored.nodes.or(Some(self.staying())), ..stored.clone() });
        }
        let edited = stored.and_then(|stored| spec.size.filter(|_| spec.size != stored.spec_size));
        let nodes = match (stored, spec.sizing) {
            (None, Sizing::Fixed) if exists => Some(self.staying()),
            (None, Sizing::Fixed) => Some(spec.size.unwrap_or(0)),
            (None, Sizing::Autoscaled { .. }) => spec.size.filter(|size| !exists && *size > 0),
            (Some(stored), Sizing::Fixed) => edited.or(stored.nodes).or(Some(self.staying())),
            (Some(stored), Sizing::Autoscaled { max, .. }) => {
                stored.nodes.filter(|first| self.target < max.min(*first))
            }
        };
        let lowered = stored
            .is_some_and(|stored| stored.lowered || (edited.is_some() && edited < stored.nodes.or(Some(self.target))))
            && spec.sizing == Sizing::Fixed
            && nodes.is_some_and(|nodes| nodes < self.target);
        Some(HeldSize { group: spec.provider_group.clone(), spec_size: spec.size, nodes, lowered })
    }
}
