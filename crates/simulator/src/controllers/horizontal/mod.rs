//! HorizontalPodAutoscalers: from metrics to a recommendation, and from that to a change of replicas.

mod limits;
mod metrics;

use model::{HorizontalAutoscaler, Key, Kind, ObjectRef};

use self::limits::Memory;
use crate::{
    Rank,
    world::{World, app::AppId},
};

pub(crate) struct Horizontal {
    pub spec: HorizontalAutoscaler,
    target: Option<AppId>,
    memory: Memory,
    /// What it last said keeps it from scaling.
    complaint: Option<String>,
    /// Another HPA has the same target, which stops both.
    is_shared: bool,
}

impl World {
    pub fn set_horizontal(&mut self, key: Key, spec: HorizontalAutoscaler) {
        let memory = self.controllers.horizontal.remove(&key).map(|known| known.memory).unwrap_or_default();
        self.controllers
            .horizontal
            .insert(key, Horizontal { spec, target: None, memory, complaint: None, is_shared: false });
    }

    /// Returns whether it was there.
    pub fn remove_horizontal(&mut self, key: &Key) -> bool {
        let was_there = self.controllers.horizontal.remove(key).is_some();
        self.find_shared_targets();
        was_there
    }

    pub fn find_shared_targets(&mut self) {
        let mut counts = std::collections::BTreeMap::<_, u32>::new();
        self.controllers.horizontal.values().for_each(|own| *counts.entry(own.spec.target.clone()).or_default() += 1);
        self.controllers.horizontal.values_mut().for_each(|own| own.is_shared = counts[&own.spec.target] > 1);
    }

    pub(super) fn scalable(&self, target: Option<&ObjectRef>) -> Option<AppId> {
        self.app_ids.get(target?).copied().filter(|&id| self.apps[id].serves())
    }

    pub(super) fn sync_horizontal(&mut self, key: &Key, autoscaler: &mut Horizontal) {
        let Horizontal { spec, target, memory, complaint, is_shared } = autoscaler;
        *target = target.filter(|&id| self.apps.contains_key(id)).or_else(|| self.scalable(spec.target.as_ref()));
        // A workload that somebody has scaled to zero is left alone.
        let Some(id) = target.filter(|&id| self.apps[id].replicas() > 0 || spec.min == 0) else { return };
        let (current, own) =
            (self.apps[id].replicas(), || ObjectRef { kind: Kind::HorizontalPodAutoscaler, key: key.clone() });
        memory.begin(current, self.now);
        let mut cause = None;
        let desired = if (spec.min..=spec.max).contains(&current) {
            self.take_census(id);
            let proposal = if *is_shared {
                Err("another HPA has the same target".into())
            } else {
                self.propose(id, spec, current)
            };
            let proposal = match proposal {
                Ok(Some(proposal)) => proposal,
                Ok(None) => return,
                Err(why) if complaint.as_ref() == Some(&why) => return,
                Err(why) => {
                    return self.note(
                        Rank::Problem,
                        "hpa-blind",
                        &own(),
                        format!("it cannot scale: {}", complaint.insert(why)),
                    );
                }
            };
            let desired = memory.limit(spec, current, proposal.replicas, self.now);
            if complaint.is_none() && proposal.replicas > spec.max && current == spec.max {
                let message = format!("{proposal}, and it is at its maximum of {}", spec.max);
                self.note(Rank::Problem, "hpa-at-maximum", &own(), complaint.insert(message).clone());
            }
            complaint.take_if(|_| desired < spec.max);
            cause = Some(proposal);
            desired
        } else {
            current.clamp(spec.min, spec.max)
        };
        if desired != current {
            memory.scaled(current, desired, self.now);
            self.set_replicas(id, desired);
            let why = || cause.map_or("to be within its bounds".into(), |cause| format!("as {cause}"));
            self.note_scaling(id, current, why);
        }
    }
}
