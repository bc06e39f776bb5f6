//! Why a gang or a ProvisioningRequest gets no nodes.

use model::{Code, Key, Kind, ObjectRef, ProvisioningRequest, Reason};

use super::Inquiry;
use crate::{Finding, Fix};

pub(super) fn refused(subject: &ObjectRef, why: &Reason) -> Finding {
    let advice = match why.code {
        Code::GangIncomplete => "Create what is missing, or find out why the gang's other pods are not created",
        Code::NotModelled => "Add nodes for the gang yourself",
        _ => "Raise the limit that is named, make the gang smaller, or wait for other work to end",
    };
    Finding::stuck(why.code, subject, &why.message, Fix::advice(advice))
}

impl Inquiry<'_, '_> {
    pub(super) fn of_request(&self, key: &Key, request: &ProvisioningRequest) -> Option<Finding> {
        let id = ObjectRef { kind: Kind::ProvisioningRequest, key: key.clone() };
        if let Some(failed) = request.conditions.iter().find(|own| own.r#type == "Failed" && own.status == "True") {
            let code = if failed.reason == "FailedToCreatePods" { Code::GangIncomplete } else { Code::GangDoesNotFit };
            let advice = "A failed request is not tried again. Remove the cause, and create a new request";
            return Some(Finding::stuck(code, &id, format!("it has failed: {}", failed.message), Fix::advice(advice)));
        }
        let mut templates = request.pod_sets.iter().filter(|_| self.context.has_node_pools());
        let why = templates.find_map(|(template, _)| self.refusal(&ProvisioningRequest::stand_in(key, template)))?;
        Some(refused(&id, why))
    }
}
