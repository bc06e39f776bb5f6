//! Nodes that are added to a [`Cluster`] from one pool's template, and can be removed again.

use std::sync::Arc;

use model::Shape;

use crate::{Cluster, NodeId, NodeInfo, PodInfo};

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
