//! Deployments, ReplicaSets, ReplicationControllers, StatefulSets, DaemonSets and Jobs.

use model::{Controller, Kind, Rival, well_known};

use super::{
    meta::{Condition, Metadata, condition},
    pod::Pod,
    selector::LabelSelector,
    storage::Claim,
};
use crate::problem::{Problem, ensure};

wire! {
    struct Workload {
        metadata: Metadata,
        spec: WorkloadSpec,
        status: WorkloadStatus,
        #[serde(skip_deserializing)]
        rival: Option<Rival>,
    }
    struct WorkloadSpec {
        replicas: Option<u32>,
        selector: Option<LabelSelector>,
        template: Pod,
        volume_claim_templates: Vec<Claim>,
        ordinals: Ordinals,
        parallelism: Option<u32>,
        completions: Option<u32>,
        suspend: bool,
        strategy: Strategy,
    }
    struct Strategy {
        r#type: String,
    }
    struct Ordinals {
        start: u32,
    }
    struct WorkloadStatus {
        succeeded: u32,
        failed: u32,
        conditions: Vec<Condition>,
    }
}

/// Images are not otherwise read, so only a workload that could be one is looked at again.
pub fn rival_in(json: &str) -> Option<Rival> {
    let may_be =
        ["cluster-autoscaler", "karpenter", "node-readiness-controller"].iter().any(|name| json.contains(name));
    let whole: serde_json::Value = may_be.then(|| json.parse().ok())??;
    let containers = whole["spec"]["template"]["spec"]["containers"].as_array()?;
    containers.iter().find_map(|container| Rival::of_image(container["image"].as_str()?))
}

impl Workload {
    /// How many pods it wants now.
    pub fn replicas(&self, kind: Kind) -> u32 {
        let spec = &self.spec;
        if kind != Kind::Job {
            return spec.replicas.unwrap_or(1);
        }
        let ended = |how: &str| condition(&self.status.conditions, how).is_some_and(Condition::holds);
        if spec.suspend || ended("Complete") || ended("Failed") {
            return 0;
        }
        let left = spec.completions.map_or(u32::MAX, |completions| completions.saturating_sub(self.status.succeeded));
        spec.parallelism.unwrap_or(1).min(left)
    }

    pub fn to_model(&self, kind: Kind) -> Controller {
        let owner = self.metadata.owner().filter(|owner| owner.kind == Some(Kind::Deployment));
        Controller {
            replicas: self.replicas(kind),
            deployment: owner.map(|owner| owner.name),
            recreates: self.spec.strategy.r#type == "Recreate",
            surges: self.metadata.is_marked(well_known::SURGE_ANNOTATION),
            pinned: !self.spec.template.spec.node_name.is_empty(),
            rival: self.rival.filter(|_| self.replicas(kind) > 0),
        }
    }

    pub fn validate(&self) -> Result<(), Problem> {
        let template = &self.spec.template;
        template.spec.validate().map_err(|problem| problem.within("spec.template.spec"))?;
        // A ReplicationController has a plain map here, which reads as an empty selector.
        let selector = self.spec.selector.as_ref().map(LabelSelector::to_model).unwrap_or_default();
        let message = "does not match the template's labels; make spec.template.metadata.labels agree with it";
        ensure(selector.matches(&template.metadata.labels), "spec.selector", message)
    }
}
