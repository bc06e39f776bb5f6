//! Reduces an object to the fields that are known to be safe to share.

use std::collections::BTreeSet;

use model::{Kind, Object, well_known};
use serde_json::{Map, Value};

use super::{
    allowed::{self, Keep},
    messages,
};
use crate::{Translator, kinds::status_and_events};

/// Annotations can hold anything, so only those that Poolwright reads are kept.
const READ_ANNOTATIONS: [&str; 19] = [
    "kueue.x-k8s.io/pod-group-",
    "scheduling.k8s.io/group-name",
    "autoscaling.x-k8s.io/",
    well_known::PREFIX,
    "sandbox.poolwright.dev/",
    "cluster-autoscaler.kubernetes.io/",
    "delay-deletion.cluster-autoscaler.kubernetes.io/",
    well_known::DO_NOT_DISRUPT,
    well_known::BOOTSTRAP_PREFIX,
    "deployment.kubernetes.io/revision",
    well_known::DELETION_COST,
    "kubernetes.io/config.mirror",
    "cluster.x-k8s.io/owner-",
    "cluster.x-k8s.io/cluster-namespace",
    "storageclass.kubernetes.io/",
    "storageclass.beta.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-",
    "pv.kubernetes.io/",
];

fn is_plain(value: &Value) -> bool {
    !value.is_object() && !value.is_array()
}

fn keep_fields(fields: &mut Map<String, Value>, rule_for: impl Fn(&str) -> Option<Keep>) {
    let reason = fields.get("reason").and_then(Value::as_str).unwrap_or_default().to_string();
    fields.retain(|key, value| rule_for(key).is_some_and(|rule| keep(value, rule, &reason)));
}

fn rule_among(rules: &[(&str, Keep)], key: &str) -> Option<Keep> {
    rules.iter().find(|(names, _)| names.split(' ').any(|name| name == key)).map(|(_, rule)| *rule)
}

/// Returns whether the value has the form that the rule expects. A value of another form is left out.
fn keep(value: &mut Value, rule: Keep, reason: &str) -> bool {
    match (rule, value) {
        (Keep::Whole, _) | (_, Value::Null) => {}
        (Keep::Plain | Keep::Fields(_), Value::Array(items)) => items.retain_mut(|item| keep(item, rule, reason)),
        (Keep::Plain, value) => return is_plain(value),
        (Keep::Pairs, Value::Object(pairs)) => pairs.retain(|_, value| is_plain(value)),
        (Keep::Annotations, Value::Object(all)) => {
            all.retain(|key, value| is_plain(value) && READ_ANNOTATIONS.iter().any(|read| key.starts_with(read)))
        }
        (Keep::Message, Value::String(message)) => *message = messages::reduced(reason, message),
        (Keep::Fields(rules), Value::Object(fields)) => keep_fields(fields, |key| rule_among(rules, key)),
        _ => return false,
    }
    true
}

fn fingerprint(pool: &Value) -> Option<String> {
    let (_, Object::Pool(pool)) = Translator::standalone(Kind::NodePool, &pool.to_string())? else { return None };
    Some(pool.spec.ok()?.fingerprint)
}

/// Scrubs objects, which must be passed in the order of their kinds.
#[derive(Default)]
pub struct Scrubber {
    /// Old and new fingerprints. Scrubbing a pool's user data changes its fingerprint, but what was learned still
    /// holds.
    fingerprints: Vec<(String, String)>,
    /// The condition types that readiness rules wait for.
    conditions: BTreeSet<String>,
}

impl Scrubber {
    /// Annotations that preserve what `audit` would read from the removed fields.
    fn notes(&self, kind: Kind, object: &Value) -> Vec<(&'static str, String)> {
        if !matches!(kind, Kind::Deployment | Kind::StatefulSet | Kind::DaemonSet) {
            return Vec::new();
        }
        let facts = status_and_events::read(kind, &object.to_string());
        let named = Vec::from_iter(self.conditions.intersection(&facts.words).map(String::as_str)).join(" ");
        let replicas =
            (facts.applies_replicas && facts.is_observed).then(|| (status_and_events::APPLIES_REPLICAS, "true".into()));
        replicas
            .into_iter()
            .chain((!named.is_empty()).then_some((status_and_events::NAMES_CONDITIONS, named)))
            .collect()
    }

    /// `None` for an object that is left out.
    pub fn scrub(&mut self, kind: Kind, mut object: Value) -> Option<Value> {
        // The items of a live list have no `apiVersion` or `kind`.
        object.as_object_mut()?.entry("apiVersion").or_insert(kind.api_version().into());
        object["kind"] = kind.bare_name().into();
        let before = (kind == Kind::NodePool).then(|| fingerprint(&object)).flatten();
        if kind == Kind::NodeReadinessRule {
            let conditions = object["spec"]["conditions"].as_array().into_iter().flatten();
            self.conditions.extend(conditions.filter_map(|own| own["type"].as_str()).map(String::from));
        }
        let notes = self.notes(kind, &object);
        keep_fields(object.as_object_mut()?, |key| match key {
            "apiVersion" | "kind" => Some(Keep::Plain),
            "metadata" => Some(allowed::METADATA),
            _ => rule_among(allowed::fields_of(kind), key),
        });
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            for (key, text) in notes {
                metadata.entry("annotations").or_insert(Value::Null)[key] = text.into();
            }
        }
        if let Some(options) = object.pointer_mut("/spec/providerOptions")
            && !keep(options, allowed::PROVIDER_OPTIONS, "")
        {
            *options = Value::Null;
        }
        self.fingerprints
            .extend(before.and_then(|before| Some((before, fingerprint(&object)?))).filter(|(old, new)| old != new));
        for path in ["/status/learned/fingerprint", "/metadata/annotations/poolwright.dev~1state"] {
            if let Some(Value::String(text)) = object.pointer_mut(path) {
                self.fingerprints.iter().for_each(|(old, new)| *text = text.replace(old, new));
            }
        }
        (kind != Kind::Event || object["type"] == "Warning" || object["source"]["component"] == "cluster-autoscaler")
            .then_some(object)
    }
}
