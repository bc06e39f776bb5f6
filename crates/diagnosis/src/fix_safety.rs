//! The safety check that every command passes before it is printed.

use model::{Kind, ObjectRef, Pod, SafeToEvict, Taint, well_known};

use crate::fix::{Command, Fix, Remedy, kubectl, remedy::Reach};
use crate::{
    context::{Context, named},
    workload_info::WorkloadInfo,
};

impl<'a> Context<'a> {
    /// Whether the workload's pods have data that stays behind when they move to another node or zone.
    pub fn keeps_data(&self, info: &WorkloadInfo<'a>) -> bool {
        self.facts(&info.id).has_host_path
            || info.workload.is_some_and(|workload| !workload.identity.claims.is_empty())
            || info.pods.iter().copied().chain([info.pod()]).any(|pod| !pod.claims.is_empty())
    }

    /// Why a command with this reach must not change the object.
    fn objection_to(&self, id: &ObjectRef, reach: Reach) -> Option<String> {
        let (facts, info) = (self.facts(id), self.workloads.get(id).filter(|_| id.kind != Kind::Pod));
        if let Some(operator) = &facts.operator {
            return Some(format!("{id} is managed by {operator}, so make the change there"));
        }
        let info = info?;
        if info.workload.is_none() {
            return Some(format!("{id} is not in the input, so a patch could overwrite unknown settings"));
        }
        // Some operators put no label or owner on their workloads, and can be recognised only by their PDBs.
        if let Some(operator) =
            self.budgets_of(info).iter().find_map(|key| self.snapshot.budgets[*key].operator.as_ref())
        {
            return Some(format!("{operator} manages a PDB for the pods of {id}, so make the change there"));
        }
        let is_precious = |pod: &Pod| {
            pod.ready
                && pod.empty_dir
                && (pod.safe_to_evict == Some(SafeToEvict::No) || pod.options.undisturbed_until.is_some())
        };
        if reach != Reach::Object && info.running().any(is_precious) {
            return Some(format!(
                "the change would restart a pod of {id} that is marked not to be evicted, and erase its emptyDir"
            ));
        }
        let leaves_its_node = reach == Reach::Pods && facts.has_host_path && id.kind != Kind::DaemonSet;
        (leaves_its_node || (reach == Reach::Placement && self.keeps_data(info)))
            .then(|| format!("the change could move a pod of {id} away from its data"))
    }

    /// Why the command could destroy something that the input does not show.
    pub fn objection(&self, command: &Command) -> Option<String> {
        let id = command.target.as_ref().filter(|_| command.remedy.changes_something())?;
        self.objection_to(id, command.remedy.reach())
    }

    /// The uncordon command, unless the node is being deleted or has a taint that its pool does not declare. Such a
    /// taint means that some controller is working on the node.
    pub fn uncordon(&self, at: usize) -> Option<Command> {
        let (node, pool) = (self.nodes[at], self.summary.nodes[at].pool.map(|pool| &self.summary.pools[pool]));
        let usual = pool.map(|pool| self.spec(pool)).filter(|spec| !spec.is_inferred());
        let is_usual = |taint: &Taint| {
            taint.key == well_known::UNSCHEDULABLE_TAINT
                || !taint.repels()
                || usual.is_some_and(|spec| spec.taints.iter().any(|own| own.is(taint)))
        };
        (!node.meta.deleting && node.taints.iter().all(is_usual))
            .then(|| kubectl(Remedy::Uncordon, "uncordon", &named(Kind::Node, &node.name), &[]))
    }

    /// A fix's commands belong together, so they are all kept or all withheld.
    pub fn vet(&self, fix: &mut Fix) {
        if let Some(objection) = fix.commands.iter().find_map(|command| self.objection(command)) {
            fix.advice += &format!(". No command is given: {objection}");
            (fix.commands, fix.is_checked) = (Vec::new(), false);
        }
    }
}
