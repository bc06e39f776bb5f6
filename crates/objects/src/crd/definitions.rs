//! The CustomResourceDefinitions, generated from the types that read them.

use model::{AutoscalerStatus, Kind, OperationSpec, OperationStatus, PoolStatus, RuleStatus};
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

/// Rewrites one level of a JSON Schema into the subset that Kubernetes calls structural.
fn make_structural(schema: &mut Schema) {
    for keyword in ["$schema", "title", "default", "nullable"] {
        schema.remove(keyword);
    }
    if schema.get("additionalProperties") == Some(&Value::Bool(false)) {
        schema.remove("additionalProperties");
    }
    // An optional field is simply absent: the API server drops a null.
    if let Some(Value::Array(choices)) = schema.remove("anyOf")
        && let Some(Value::Object(value)) = choices.into_iter().next()
    {
        schema.ensure_object().extend(value);
        return make_structural(schema);
    }
    if let Some(Value::Array(types)) = schema.get("type").cloned() {
        schema.insert("type".into(), types[0].clone());
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.insert("format".into(), "int32".into());
    }
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.with_transform(RecursiveTransform(make_structural)).into_generator().into_root_schema_for::<T>().into()
}

const READY: &str = r#".status.conditions[?(@.type=="Ready")].status"#;

/// Columns are `(name, type, path)`; a name that starts with `+` shows only under `-o wide`.
fn definition(kind: Kind, root: Value, columns: &[(&str, &str, &str)]) -> Value {
    let columns = columns.iter().chain([&("Age", "date", ".metadata.creationTimestamp")]).map(|(name, kind, path)| {
        let mut column = json!({"name": name.trim_start_matches('+'), "type": kind, "jsonPath": path});
        // The API server does not store `priority: 0`, so a second tool that applied the same CRD would conflict.
        if name.starts_with('+') {
            column["priority"] = 1.into();
        }
        column
    });
    let mut version = json!({
        "name": "v1alpha1", "served": true, "storage": true,
        "schema": {"openAPIV3Schema": root},
        "additionalPrinterColumns": columns.collect::<Vec<_>>(),
    });
    // A NodeOperation gets no status subresource: it has one writer, and must be stored whole in one write.
    if !matches!(kind, Kind::NodeOperation | Kind::Pause) {
        version["subresources"] = json!({"status": {}});
    }
    let group = kind.api_version().trim_end_matches("/v1alpha1");
    let mut definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{group}", kind.plural())},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {
                "kind": kind.name(), "plural": kind.plural(), "singular": kind.name().to_lowercase(),
                "categories": ["poolwright"],
            },
            "versions": [version],
        },
    });
    // Karpenter has a NodePool too, and kubectl would choose that one.
    match kind {
        Kind::NodePool => definition["spec"]["names"]["shortNames"] = json!(["pwpool", "pwpools"]),
        Kind::NodeReadinessRule => definition["spec"]["names"]["shortNames"] = json!(["nrr"]),
        _ => {}
    }
    definition
}

fn rule_definition() -> Value {
    let root = json!({
        "type": "object", "description": "Keeps pods off nodes that do not meet its conditions.", "required": ["spec"],
        "properties": {"spec": schema::<super::rule::Spec>(), "status": schema::<RuleStatus>()},
    });
    let columns = [
        ("Mode", "string", ".spec.enforcementMode"),
        ("Taint", "string", ".spec.taint.key"),
        ("Effect", "string", ".spec.taint.effect"),
        ("DryRun", "boolean", ".spec.dryRun"),
    ];
    let mut rule = definition(Kind::NodeReadinessRule, root, &columns);

    let selectable = [".spec.enforcementMode", ".spec.taint.key", ".spec.dryRun"];
    rule["spec"]["versions"][0]["selectableFields"] = selectable.iter().map(|path| json!({"jsonPath": path})).collect();
    rule
}

pub fn definitions() -> Vec<Value> {
    let pause = json!({
        "type": "object", "description": "An emergency stop. While one exists, no node is disrupted.",
        "properties": {"spec": schema::<super::PauseSpec>()},
    });
    let pool = json!({
        "type": "object", "description": "Nodes that are sized, healed and rolled together.", "required": ["spec"],
        "properties": {"spec": schema::<super::pool::Spec>(), "status": schema::<PoolStatus>()},
        "x-kubernetes-validations": [{
            "rule": "size(self.metadata.name) <= 63",
            "message": "the name becomes a label, so it may have at most 63 characters",
        }],
    });
    let autoscaler = json!({
        "type": "object", "description": "Cluster-wide settings.",
        "properties": {"spec": schema::<super::autoscaler::Spec>(), "status": schema::<AutoscalerStatus>()},
        "x-kubernetes-validations": [{
            "rule": "self.metadata.name == 'default'",
            "message": "a cluster has one Autoscaler; name it default",
        }],
    });
    let operation = json!({
        "type": "object", "description": "The operator's record of one launch, removal, replacement, drain or reboot.",
        "required": ["spec", "status"],
        "properties": {"spec": schema::<OperationSpec>(), "status": schema::<OperationStatus>()},
    });
    vec![
        definition(
            Kind::NodePool,
            pool,
            &[
                ("Type", "string", ".spec.nodeType"),
                ("Zone", "string", ".spec.zone"),
                ("Min", "integer", ".spec.minSize"),
                ("Max", "integer", ".spec.maxSize"),
                ("Target", "integer", ".status.target"),
                ("Usable", "integer", ".status.usable"),
                ("Ready", "string", READY),
                ("Growth", "string", r#".status.conditions[?(@.type=="CanGrow")].reason"#),
                ("To-roll", "integer", ".status.roll.remaining"),
                ("State", "string", ".status.state"),
                ("+Hourly", "string", ".status.hourlyCost"),
                ("+Message", "string", r#".status.conditions[?(@.type=="Ready")].message"#),
            ],
        ),
        definition(
            Kind::Autoscaler,
            autoscaler,
            &[
                ("Nodes", "integer", ".status.nodes"),
                ("Hourly", "string", ".status.hourlyCost"),
                ("Disruption", "string", r#".status.conditions[?(@.type=="CanDisrupt")].reason"#),
                ("Ready", "string", READY),
            ],
        ),
        definition(
            Kind::NodeOperation,
            operation,
            &[
                ("Type", "string", ".spec.type"),
                ("Pool", "string", ".spec.pool"),
                ("To", "integer", ".spec.to"),
                ("Node", "string", ".spec.node"),
                ("Cause", "string", ".spec.cause"),
                ("Phase", "string", ".status.phase"),
                ("Code", "string", ".status.code"),
                ("+Message", "string", ".status.message"),
            ],
        ),
        definition(Kind::Pause, pause, &[("Reason", "string", ".spec.reason")]),
        rule_definition(),
    ]
}

/// The kinds that users write.
pub const SCHEMA_KINDS: [Kind; 4] = [Kind::NodePool, Kind::Autoscaler, Kind::NodeReadinessRule, Kind::Scenario];

/// A JSON Schema for editors and validators. Unlike the CRD's schema, it refuses unknown fields.
pub fn json_schema(kind: Kind) -> Option<Value> {
    fn of<T: JsonSchema>() -> Value {
        let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
        let plain = |schema: &mut Schema| {
            if schema.remove("x-kubernetes-int-or-string").is_some() {
                schema.insert("type".into(), json!(["string", "number"]));
            }
            schema.ensure_object().retain(|key, value| {
                !(key.starts_with("x-kubernetes")
                    || ["$schema", "title", "default"].contains(&key.as_str())
                    || (key == "format" && value != "date-time"))
            });
        };
        settings.with_transform(RecursiveTransform(plain)).into_generator().into_root_schema_for::<T>().into()
    }
    let spec = match kind {
        Kind::NodePool => of::<super::pool::Spec>(),
        Kind::Autoscaler => of::<super::autoscaler::Spec>(),
        Kind::NodeReadinessRule => of::<super::rule::Spec>(),
        Kind::Scenario => of::<super::scenario::Spec>(),
        _ => return None,
    };
    Some(json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": kind.name(),
        "type": "object",
        "required": ["apiVersion", "kind", "metadata"],
        "additionalProperties": false,
        "properties": {
            "apiVersion": {"const": kind.api_version()},
            "kind": {"const": kind.name()},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": {"type": "object"},
        },
    }))
}

/// A YAML stream that means the same to kubectl, which reads YAML 1.1.
pub fn to_yaml(documents: &[Value]) -> Result<String, impl std::error::Error + Send + Sync + use<>> {
    documents
        .iter()
        .map(|document| serde_saphyr::to_string(document).map(|yaml| format!("---\n{yaml}")))
        .collect::<Result<String, _>>()
}
