//! The API server's part: the engine's steps, each under the precondition that the real request carries.

use engine::{ApiError, ApiFault, NodePatch, Reply, Step};
use model::{Autoscaler, Key, Kind, Meta, ObjectRef, Release, Shape, Symbol, well_known::TEMPLATE_HASH};

use super::{World, pods::PodId};

fn failure(fault: ApiFault, message: impl Into<String>) -> ApiError {
    ApiError { fault, message: message.into() }
}

fn outdated() -> ApiError {
    failure(ApiFault::Outdated, "it has changed or gone")
}

impl World {
    pub fn perform(&mut self, step: Step) -> Reply {
        self.attempt(step).unwrap_or_else(Reply::ApiFailed)
    }

    fn attempt(&mut self, step: Step) -> Result<Reply, ApiError> {
        let own = ObjectRef::cluster_scoped;
        let written = match step {
            Step::StartOperation(mut operation) => {
                let id = own(Kind::NodeOperation, &operation.name);
                if !self.stored.operations.contains_key(&operation.name) {
                    operation.meta = self.new_meta();
                    self.note_operation(&operation);
                    self.stored.operations.insert(operation.name.clone(), *operation);
                }
                id
            }
            Step::UpdateOperation(operation) => {
                let id = self.write(own(Kind::NodeOperation, &operation.name), &operation.meta)?;
                self.note_operation_end(&operation);
                self.stored
                    .operations
                    .entry(operation.name.clone())
                    .and_modify(|known| known.status = operation.status);
                id
            }
            Step::WritePoolStatus { pool, meta, status } => {
                let id = self.write(own(Kind::NodePool, &pool), &meta)?;
                self.stored.pools.entry(pool).and_modify(|known| known.status = *status);
                id
            }
            Step::WriteAutoscalerStatus { meta, status } => {
                let id = self.write(own(Kind::Autoscaler, &Autoscaler::NAME.into()), &meta)?;
                self.stored.autoscaler.iter_mut().for_each(|known| known.status = status.clone());
                id
            }
            Step::WriteRuleStatus { rule, meta, status } => {
                let id = self.write(own(Kind::NodeReadinessRule, &rule), &meta)?;
                self.stored.rules.entry(rule).and_modify(|known| known.status = *status);
                id
            }
            Step::SetFinalizers { object, meta, finalizers } => {
                let id = self.write(object, &meta)?;
                self.meta_mut(&id).into_iter().for_each(|known| known.finalizers.clone_from(&finalizers));
                let reply = self.reply_with(id.clone());
                if meta.deleting && finalizers.is_empty() {
                    self.stored.remove(&id);
                }
                return reply;
            }
            Step::PatchNode(patch) => self.patch_node(&patch)?,
            other => return self.attempt_without_object(other),
        };
        self.reply_with(written)
    }

    fn attempt_without_object(&mut self, step: Step) -> Result<Reply, ApiError> {
        match step {
            Step::ForgetOperation { name, meta } => {
                self.stored.operations.get(&name).filter(|known| known.meta.uid == meta.uid).ok_or_else(outdated)?;
                self.stored.operations.remove(&name);
                self.journal.push(ObjectRef::cluster_scoped(Kind::NodeOperation, &name));
            }
            Step::DeleteNode { node, uid } => self.remove_node(
                *self
                    .node_ids
                    .get(&node)
                    .filter(|host| self.nodes[**host].node.meta.uid == uid)
                    .ok_or_else(outdated)?,
            ),
            Step::Evict { pod, uid, grace } => self
                .evict(self.pod_with(&pod, &uid)?, Some(grace))
                .map_err(|(fault, message)| failure(fault, message))?,
            Step::DeletePod { pod, uid, grace } => {
                self.delete_pod(self.pod_with(&pod, &uid)?, Some(grace));
                self.record.totals.evictions += 1;
            }
            Step::ReleasePod { pod, uid, release } => self.mark_pod(self.pod_with(&pod, &uid)?, None, Some(release)),
            Step::RestorePod { pod, uid, hash } => self.mark_pod(self.pod_with(&pod, &uid)?, Some(hash), None),
            Step::SteerPod { pod, uid, slot, .. } => {
                let id = self.pod_with(&pod, &uid)?;
                let pod = &mut self.pods[id].pod;
                if pod.is_pending() {
                    pod.reservations = pod.reservations.iter().cloned().chain([slot]).collect();
                    self.scheduler.has_news = true;
                    self.pod_changed(id);
                }
            }
            Step::CheckNode { node, .. } => {
                let found = self.node_ids.get(&node).map(|&host| &self.nodes[host]);
                let pods = found.iter().flat_map(|found| &found.pods).map(|&pod| self.pods[pod].pod.clone()).collect();
                return Ok(Reply::Checked { node: found.map(|found| Box::new(found.node.clone())), pods });
            }
            Step::CheckMachine { provider_id, .. } => {
                let mut nodes = self.node_ids.values().map(|&host| &self.nodes[host].node);
                let node = nodes.find(|node| node.provider_id.as_ref() == Some(&provider_id));
                return Ok(Reply::Checked { node: node.cloned().map(Box::new), pods: Vec::new() });
            }
            Step::ReadEvents { .. } => return Ok(Reply::Events(Vec::new())),
            _ => return Err(failure(ApiFault::Refused, "this step is a provider's")),
        }
        Ok(Reply::Done)
    }

    fn reply_with(&mut self, id: ObjectRef) -> Result<Reply, ApiError> {
        let object = self.object(&id).ok_or_else(outdated)?;
        self.journal.push(id.clone());
        Ok(Reply::Stored(id, object))
    }

    pub(super) fn meta_mut(&mut self, id: &ObjectRef) -> Option<&mut Meta> {
        let (stored, name) = (&mut self.stored, &id.key.name);
        match id.kind {
            Kind::NodePool => stored.pools.get_mut(name).map(|pool| &mut pool.meta),
            Kind::Autoscaler => stored.autoscaler.as_mut().map(|autoscaler| &mut autoscaler.meta),
            Kind::NodeOperation => stored.operations.get_mut(name).map(|operation| &mut operation.meta),
            Kind::NodeReadinessRule => stored.rules.get_mut(name).map(|rule| &mut rule.meta),
            _ => None,
        }
    }

    /// Gives the object its next version, if it is still at the one that the write was decided on.
    fn write(&mut self, id: ObjectRef, seen: &Meta) -> Result<ObjectRef, ApiError> {
        let next = self.next_serial();
        self.meta_mut(&id).filter(|meta| meta.version == seen.version).ok_or_else(outdated)?.version = next;
        Ok(id)
    }

    fn patch_node(&mut self, patch: &NodePatch) -> Result<ObjectRef, ApiError> {
        let is_current = |host: &&usize| self.nodes[**host].node.meta.version == patch.meta.version;
        let host = *self.node_ids.get(&patch.node).filter(is_current).ok_or_else(outdated)?;
        patch.apply(&mut self.nodes[host].node);
        self.node_changed(host);
        Ok(ObjectRef::cluster_scoped(Kind::Node, &patch.node))
    }

    fn pod_with(&self, key: &Key, uid: &str) -> Result<PodId, ApiError> {
        self.pod_ids.get(key).copied().filter(|&id| self.pods[id].pod.uid == uid).ok_or_else(outdated)
    }

    /// Its ReplicaSet lets go of a pod without the hash, and adopts it again with it.
    fn mark_pod(&mut self, id: PodId, hash: Option<Symbol>, release: Option<Release>) {
        self.leave_budgets(id);
        let pod = &mut self.pods[id];
        let mut shape = (*pod.pod.shape).clone();
        shape.labels.retain(|key, _| key != TEMPLATE_HASH);
        hash.into_iter().for_each(|hash| shape.labels.insert(TEMPLATE_HASH, hash));
        if let Some(app) = pod.app.map(|app| &mut self.apps[app]) {
            [&mut app.pods, &mut app.released].into_iter().for_each(|pods| pods.retain(|known| *known != id));
            if release.is_some() { &mut app.released } else { &mut app.pods }.push(id);
            pod.pod.owner =
                release.is_none().then(|| model::Owner { kind: Some(app.id.kind), name: app.id.key.name.clone() });
        }
        (pod.pod.shape, pod.pod.released) = (Shape::new(shape), release);
        self.recount(id);
        self.join_budgets(id);
        self.pod_changed(id);
    }
}
