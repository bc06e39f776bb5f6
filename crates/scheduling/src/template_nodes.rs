//! Nodes that are added to a [`Cluster`] from one pool's template, and can be removed again.

use std::sync::Arc;

use model::{Shape, symbol, well_known};

use crate::{Cluster, NodeId, NodeInfo, PodInfo};

/// The nodes that have been made from templates, in order. One plan makes much the same as the last, so they are kept.
#[derive(Default)]
pub(crate) struct MadeNodes {
    /// Each with its template.
    all: Vec<(Arc<NodeInfo>, Arc<NodeInfo>)>,
    used: usize,
}

impl MadeNodes {
    fn next(&mut self, template: &mut Arc<NodeInfo>) -> Arc<NodeInfo> {
        let at = self.used;
        self.used += 1;
        if let Some((own, node_info)) =
            self.all.get(at).filter(|(own, _)| Arc::ptr_eq(own, template) || own == template)
        {
            *template = own.clone();
            return node_info.clone();
        }
        let mut node_info = NodeInfo::clone(template);
        // No real node can have such a name, so nothing that selects a node by name matches it.
        node_info.name = format!("{}#new-{at}", node_info.name).into();
        node_info.labels.insert(symbol!(well_known::HOSTNAME), node_info.name.clone());
        let node_info = Arc::new(node_info);
        self.all.splice(at..self.used.min(self.all.len()), [(template.clone(), node_info.clone())]);
        node_info
    }

    pub fn start_again(&mut self) {
        self.all.truncate(std::mem::take(&mut self.used));
    }
}

pub struct TemplateNodes {
    template: Arc<NodeInfo>,
    daemon_pods: Vec<PodInfo>,
    /// A cluster never forgets a node, so removed nodes are kept absent and used again.
    absent: Vec<NodeId>,
}

impl TemplateNodes {
    /// Each node gets `daemon_pods` as soon as it is added.
    pub fn new(template: NodeInfo, daemon_pods: &[Shape], cluster: &mut Cluster<'_>) -> Self {
        let daemon_pods = daemon_pods.iter().map(|shape| cluster.pod_info_of(shape)).collect();
        Self { template: Arc::new(template), daemon_pods, absent: Vec::new() }
    }

    /// The node that `add` would return next. While it is absent, it can stand for the pool's zone in a spread.
    pub fn next_absent(&mut self, cluster: &mut Cluster<'_>) -> NodeId {
        if let Some(&node_id) = self.absent.last() {
            return node_id;
        }
        let node_info = cluster.made_nodes.next(&mut self.template);
        let node_id = cluster.add_node(node_info);
        cluster.set_present(node_id, false);
        self.absent.push(node_id);
        node_id
    }

    pub fn add(&mut self, cluster: &mut Cluster<'_>) -> NodeId {
        let node_id = self.next_absent(cluster);
        self.absent.pop();
        cluster.set_present(node_id, true);
        self.daemon_pods.iter().for_each(|pod| cluster.place(pod, node_id));
        node_id
    }

    /// Take the node's other pods off first.
    pub fn remove(&mut self, cluster: &mut Cluster<'_>, node_id: NodeId) {
        self.daemon_pods.iter().for_each(|pod| cluster.unplace(pod, node_id));
        cluster.set_present(node_id, false);
        self.absent.push(node_id);
    }
}
