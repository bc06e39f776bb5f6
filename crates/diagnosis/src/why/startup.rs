//! Why a bound pod's containers are not created: its volumes, its network, or its node's operating system.

use model::{AccessModes, Code, Key, Kind, ObjectRef, Observation, Pod, Symbol, well_known};
use serde_json::json;

use super::Inquiry;
use crate::{Finding, Fix, Remedy, Severity, audit::recreate, fix::describe, workload_info::WorkloadInfo};

impl<'a> Inquiry<'_, 'a> {
    fn newest_event(&self, pod: &Pod, reasons: &[&str]) -> Option<&'a Observation> {
        let events = self.context.events(&pod.reference());
        events.filter(|event| reasons.contains(&event.reason.as_str())).max_by_key(|event| event.time)
    }

    /// A claim of the pod that only one node can attach, and a pod on another node that has it.
    fn holder(&self, pod: &'a Pod) -> Option<(&'a Symbol, &'a Pod)> {
        let snapshot = self.context.snapshot;
        pod.claims.iter().find_map(|name| {
            snapshot
                .storage
                .claims
                .get(&Key::new(&pod.key.namespace, name))
                .filter(|claim| claim.modes == AccessModes::ONE_NODE && snapshot.storage.is_attached(claim))?;
            let mut others = self
                .context
                .workloads
                .values()
                .filter(|info| info.id.key.namespace == pod.key.namespace)
                .flat_map(|info| &info.pods);
            let has_it = |other: &&&Pod| {
                other.node != pod.node && other.phase == model::PodPhase::Running && other.claims.contains(name)
            };
            Some((name, *others.find(has_it)?))
        })
    }

    fn attached_elsewhere(&self, subject: &ObjectRef, pod: &'a Pod) -> Option<Finding> {
        let (context, (claim, other)) = (self.context, self.holder(pod)?);
        let node = other.node.as_ref()?;
        let message =
            format!("the volume of claim {claim} is ReadWriteOnce, and pod {} has it on node {node}", other.key.name);
        let workload = |pod: &Pod| context.workload_of_pod(&pod.key).filter(|info| info.id.kind == Kind::Deployment);
        let shared = workload(pod).filter(|info| workload(other).is_some_and(|own| own.id == info.id));
        if let Some(cause) =
            context.nodes.iter().position(|own| own.name == *node && !own.ready).and_then(|at| self.unusable(at))
        {
            return Some(cause.behind(subject, message));
        }
        let (why, fix) = match shared {
            _ if other.stops_by.is_some() => {
                return Some(self.overdue(subject, other).unwrap_or(Finding::waiting(
                    Code::VolumeAttachedElsewhere,
                    subject,
                    message + ", which is terminating",
                    other.options.grace,
                )));
            }
            Some(info) if info.replicas() == 1 => (". That pod stops only once this one is Ready", recreate(info)),
            Some(_) => (
                ". The replicas share one claim",
                Fix::advice("Run a StatefulSet, which gives each replica its own claim, or use a ReadWriteMany volume"),
            ),
            None => {
                ("", Fix::advice("Run both pods on one node, give each its own claim, or use a ReadWriteMany volume"))
            }
        };
        Some(Finding::stuck(Code::VolumeAttachedElsewhere, subject, message + why, fix))
    }

    pub(super) fn of_uncreated(&self, subject: &ObjectRef, pod: &'a Pod, is_late: bool) -> Option<Finding> {
        let event =
            self.newest_event(pod, &["FailedAttachVolume", "FailedMount", "FailedCreatePodSandBox", "NetworkNotReady"]);
        let is_told = event.is_some_and(|event| event.message.contains("Multi-Attach"));
        let is_about_attaching = event.is_none_or(|event| {
            event.reason == "FailedAttachVolume"
                || event.message.contains("timed out")
                || event.message.contains("deadline exceeded")
        });
        if let Some(finding) =
            self.attached_elsewhere(subject, pod).filter(|_| is_told || (is_late && is_about_attaching))
        {
            return Some(finding);
        }
        let said = &event.filter(|_| is_late)?.message;
        let (code, what, advice) = match event?.reason.as_str() {
            "FailedMount"
                if said.contains("not found") && ["secret", "configmap"].iter().any(|kind| said.contains(kind)) =>
            {
                (
                    Code::VolumeNotMounted,
                    "a volume cannot be mounted",
                    "Create the Secret or ConfigMap that the event names, or correct its name",
                )
            }
            "FailedMount" if said.contains("hostPath type check failed") => (
                Code::VolumeNotMounted,
                "a hostPath is missing on the node, or is of another type",
                "Create the path on the node, correct the volume's path or type, or keep the pod off such nodes",
            ),
            "FailedCreatePodSandBox" if said.contains("operating system does not match") => (
                Code::WrongOs,
                "the node's pause image is built for another version of Windows",
                "Set sandbox_image in the node's containerd configuration to an image for its version",
            ),
            "FailedMount" => (
                Code::VolumeNotMounted,
                "a volume cannot be mounted",
                "Check that the storage driver's pod runs on the node, and read its log",
            ),
            "FailedAttachVolume" => (
                Code::VolumeNotMounted,
                "a volume cannot be attached",
                "Check the volume's VolumeAttachment, and read the log of the storage driver's controller",
            ),
            _ => (
                Code::NoPodNetwork,
                "the node cannot create the pod's sandbox",
                "Check that the network plugin's pod runs on the node, and that the node's subnet has free addresses",
            ),
        };
        Some(Finding::new(code, Severity::Error, subject, what, Fix::new(advice, [describe(&pod.reference())])))
    }

    pub(super) fn ended_by_kubelet(&self, pod: &Pod) -> Option<Finding> {
        let id = pod.reference();
        let (reason, said) =
            self.context.facts(&id).ended.as_ref().filter(|_| pod.phase == model::PodPhase::Finished)?;
        let advice = match reason.as_str() {
            "Evicted" => "Request as much of that resource as the pod uses, or make it use less",
            "DeadlineExceeded" => "Raise the pod's activeDeadlineSeconds, if it needs longer",
            reason if reason.starts_with("OutOf") => "Let the scheduler place the pod, and do not set its nodeName",
            _ => "Delete the pod, which never runs again. Its controller makes another",
        };
        let message = format!("its kubelet has ended it, with the reason {reason}");
        let said = (!said.is_empty()).then(|| format!("the kubelet says: {said}"));
        Some(Finding::stuck(Code::EndedByKubelet, &id, message, Fix::advice(advice)).showing(said))
    }

    /// For a container that cannot run on its node's platform. `None` unless the operating system is the likely cause.
    pub(super) fn wrong_os(
        &self,
        subject: &ObjectRef,
        pod: &Pod,
        info: Option<&WorkloadInfo<'_>>,
        image: &Symbol,
        is_other_build: bool,
    ) -> Option<Finding> {
        let os_of = |pod: &Pod| self.context.snapshot.nodes.get(pod.node.as_ref()?)?.labels.get(well_known::OS);
        let own = os_of(pod)?;
        if is_other_build {
            let fix = Fix::advice(
                "Build the image for the node's version of Windows, or select nodes by the label node.kubernetes.io/windows-build",
            );
            return Some(Finding::stuck(
                Code::WrongOs,
                subject,
                format!("the image {image} is built for another version of {own} than its node has"),
                fix,
            ));
        }
        let ready = || self.context.snapshot.pods.of_shape(&pod.shape).filter(|other| other.ready).filter_map(os_of);
        let is_chosen = pod.shape.filter.selector.0.iter().any(|selected| selected.key == well_known::OS);
        let other = match ready().find(|other| *other != own) {
            _ if is_chosen || ready().any(|other| other == own) => return None,
            Some(other) => other.as_str(),
            None => (own == "windows").then_some("linux")?,
        };
        let select = info.and_then(|info| {
            info.patch_template(Remedy::PinArchitecture, json!({"spec": {"nodeSelector": {well_known::OS: other}}}))
        });
        let message = format!("the pod landed on a {own} node, and its image {image} is not built for {own}");
        Some(Finding::stuck(
            Code::WrongOs,
            subject,
            message,
            Fix::new(format!("Select {}={other}", well_known::OS), select),
        ))
    }
}
