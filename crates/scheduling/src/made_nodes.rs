//! The nodes that have been made from templates, in order. One plan makes much the same as the last, so they are kept.

use std::sync::Arc;

use model::{symbol, well_known};

use crate::NodeInfo;

#[derive(Default)]
pub(crate) struct MadeNodes {
    /// Each with its template.
    all: Vec<(Arc<NodeInfo>, Arc<NodeInfo>)>,
    used: usize,
}

impl MadeNodes {
    pub fn next(&mut self, template: &mut Arc<NodeInfo>) -> Arc<NodeInfo> {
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
