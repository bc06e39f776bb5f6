//! The key under which a launch's layout counts a pod. Layouts are stored in clusters, so the text must never change.

use crate::{ClaimSource, Pod, Symbol, stable_hash};

impl Pod {
    /// Pods with the same key nearly always have the same shape.
    pub fn layout_key(&self) -> Symbol {
        let shape = &self.shape;
        let labels = shape.labels.iter().flat_map(|(key, value)| [key.as_str(), value.as_str()]);
        let by_labels = || format!("{:08x}", stable_hash(labels) as u32);
        let owner = self.owner.as_ref().map_or_else(by_labels, |owner| owner.name.to_string());
        let claims = shape.device_claims.iter();
        let claims = claims.map(|(ClaimSource::Template(name) | ClaimSource::Shared(name))| format!(" {name}"));
        let (cpu, mebibytes) = (shape.requests.cpu, shape.requests.memory >> 20);
        format!("{}/{owner} {cpu}m {mebibytes}Mi{}", shape.namespace, String::from_iter(claims)).into()
    }
}
