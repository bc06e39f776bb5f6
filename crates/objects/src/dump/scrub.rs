//! Takes out of an object what could be secret.

use model::{Kind, Object, well_known};
use serde_json::{Value, json};

use crate::Translator;

/// Annotations can hold anything, so only those that Poolwright reads are kept.
const READ_ANNOTATIONS: [&str; 15] = [
    well_known::PREFIX,
    "sandbox.poolwright.dev/",
    "cluster-autoscaler.kubernetes.io/",
    "delay-deletion.cluster-autoscaler.kubernetes.io/",
    well_known::DO_NOT_DISRUPT,
    well_known::BOOTSTRAP_PREFIX,
    "deployment.kubernetes.io/revision",
    "controller.kubernetes.io/pod-deletion-cost",
    "kubernetes.io/config.mirror",
    "cluster.x-k8s.io/owner-",
    "storageclass.kubernetes.io/",
    "storageclass.beta.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-",
    "pv.kubernetes.io/",
];
/// Wherever they are, bar among labels.
const DROPPED: [&str; 10] = [
    "managedFields",
    "command",
    "args",
    "lifecycle",
    "httpHeaders",
    "parameters",
    "volumeAttributes",
    "mountOptions",
    "options",
    "gitRepo",
];
/// Maps whose keys are the user's.
const LABELS: [&str; 5] = ["labels", "matchLabels", "nodeSelector", "annotations", "selector"];

fn architecture_error(message: &str) -> Option<&'static str> {
    well_known::ARCHITECTURE_ERRORS.into_iter().find(|error| message.contains(error))
}

/// An event's message, without the command that it quotes or what that printed.
fn without_quotation(reason: &Value, message: &str) -> String {
    let quotes = ["Unhealthy", "Failed", "ProbeWarning", "FailedPostStartHook", "FailedPreStopHook"];
    let end = match quotes.iter().any(|quoting| reason == quoting) {
        true => message.find([':', '(']),
        false => ["\n", "Mounting command", "Mounting arguments"].iter().filter_map(|mark| message.find(mark)).min(),
    };
    let (kept, cut) = message.split_at(end.unwrap_or(message.len()));
    architecture_error(cut).map_or(kept.into(), |error| format!("{kept}: {error}"))
}

fn scrub(value: &mut Value) {
    let fields = match value {
        Value::Object(fields) => fields,
        Value::Array(items) => return items.iter_mut().for_each(scrub),
        _ => return,
    };
    fields.retain(|key, value| {
        !(DROPPED.contains(&key.as_str()) || key.ends_with("Probe") && value.get("exec").is_some())
    });
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("annotations", Value::Object(all)) => {
                all.retain(|key, _| READ_ANNOTATIONS.iter().any(|read| key.starts_with(read)))
            }
            ("env", Value::Array(all)) => {
                all.iter_mut().filter_map(Value::as_object_mut).for_each(|variable| drop(variable.remove("value")))
            }
            ("httpGet", Value::Object(request)) => request.retain(|key, _| key == "port"),
            // That is the end of the container's log, or its command.
            ("terminated" | "waiting", Value::Object(state)) => {
                let reason = state.get("reason").and_then(Value::as_str).unwrap_or_default();
                let only_names = reason.contains("Image") || reason == "CreateContainerConfigError";
                let message = (!only_names).then(|| state.remove("message")).flatten();
                if let Some(error) = message.and_then(|message| architecture_error(message.as_str()?)) {
                    state.insert("message".into(), error.into());
                }
            }
            (key, value) if !LABELS.contains(&key) => scrub(value),
            _ => {}
        }
    }
}

fn fingerprint(pool: &Value) -> Option<String> {
    let (_, Object::Pool(pool)) = Translator::standalone(Kind::NodePool, &pool.to_string())? else { return None };
    Some(pool.spec.ok()?.fingerprint)
}

/// Give it the pools before their nodes.
#[derive(Default)]
pub struct Scrubber {
    /// A pool's fingerprint covers its user data, so it changes. What was learned under the old one still holds.
    fingerprints: Vec<(String, String)>,
}

impl Scrubber {
    /// `None` for an object that is left out.
    pub fn scrub(&mut self, kind: Kind, mut object: Value) -> Option<Value> {
        // The items of a live list have neither.
        object.as_object_mut()?.entry("apiVersion").or_insert(kind.api_version().into());
        object["kind"] = kind.name().into();
        let before = (kind == Kind::NodePool).then(|| fingerprint(&object)).flatten();
        scrub(&mut object);
        if let Some(Value::Object(options)) = object.pointer_mut("/spec/providerOptions") {
            options.retain(|key, _| key != "userData" && key != "kubeletArgs");
        }
        self.fingerprints
            .extend(before.and_then(|before| Some((before, fingerprint(&object)?))).filter(|(old, new)| old != new));
        for path in ["/status/learned/fingerprint", "/metadata/annotations/poolwright.dev~1state"] {
            if let Some(Value::String(text)) = object.pointer_mut(path) {
                self.fingerprints.iter().for_each(|(old, new)| *text = text.replace(old, new));
            }
        }
        if kind == Kind::Event {
            object["message"] =
                json!(without_quotation(&object["reason"], object["message"].as_str().unwrap_or_default()));
        }
        (kind != Kind::Event || object["type"] == "Warning").then_some(object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_lose_what_they_quote_and_keep_what_why_reads() {
        for (reason, message, expected) in [
            ("FailedMount", "exit status 32\nMounting command: mount\n-o password=x", "exit status 32"),
            ("FailedMount", "rpc error. Mounting arguments: -o password=x", "rpc error. "),
            ("Failed", "Failed to pull: no match for platform in manifest", "Failed to pull: no match for platform"),
            ("FailedCreate", "exceeded quota: q", "exceeded quota: q"),
        ] {
            assert_eq!(without_quotation(&json!(reason), message), expected);
        }
    }
}
