//! What to do about a finding, with the kubectl commands that do it.

use std::fmt;

use model::{Kind, ObjectRef, Quantity, Symbol, shell_word};
use serde_json::{Value, json};

use crate::apps::App;

/// Its words, unquoted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Command(pub Vec<String>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fix {
    /// A sentence without its full stop.
    pub advice: String,
    pub commands: Vec<Command>,
    /// It was tried in the model, and worked there.
    pub is_checked: bool,
}

impl Fix {
    pub(crate) fn advice(advice: impl Into<String>) -> Self {
        Self::new(advice, None)
    }

    pub(crate) fn new(advice: impl Into<String>, commands: impl IntoIterator<Item = Command>) -> Self {
        Self { advice: advice.into(), commands: commands.into_iter().collect(), is_checked: false }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|word| shell_word(word))).join(" "))
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let commands = Vec::from_iter(self.commands.iter().map(Command::to_string)).join(" && ");
        write!(f, "{}{}{commands}", self.advice, if commands.is_empty() { "" } else { ": " })
    }
}

pub(crate) fn command(words: &[&str]) -> Command {
    Command(words.iter().map(|word| word.to_string()).collect())
}

pub(crate) fn kubectl(verb: &str, id: &ObjectRef, rest: &[&str]) -> Command {
    // Karpenter has NodePools too.
    let group = if id.kind.api_version().starts_with("poolwright.dev") { "s.poolwright.dev" } else { "" };
    let object = format!("{}{group}/{}", id.kind.name().to_lowercase(), id.key.name);
    let namespace: &[&str] = if id.kind.is_namespaced() { &["-n", &id.key.namespace] } else { &[] };
    command(&[&["kubectl"], &Vec::from_iter(verb.split(' '))[..], &[&object], namespace, rest].concat())
}

pub(crate) fn patch(id: &ObjectRef, patch: &Value) -> Command {
    kubectl("patch", id, &["--type", if patch.is_array() { "json" } else { "merge" }, "-p", &patch.to_string()])
}

pub(crate) fn patch_spec(id: &ObjectRef, spec: Value) -> Command {
    patch(id, &json!({"spec": spec}))
}

impl App<'_> {
    /// Where its pod template is. That of a Job cannot be changed, nor can a pod.
    fn template_path(&self) -> Option<&'static [&'static str]> {
        match self.id.kind {
            Kind::Job | Kind::Pod => None,
            Kind::CronJob => Some(&["spec", "jobTemplate", "spec", "template"]),
            _ => Some(&["spec", "template"]),
        }
    }

    /// A strategic merge patch, which matches containers by name.
    pub(crate) fn patch_template(&self, pod: Value) -> Option<Command> {
        let whole = self.template_path()?.iter().rev().fold(pod, |inner, key| json!({*key: inner}));
        Some(kubectl("patch", &self.id, &["-p", &whole.to_string()]))
    }

    /// One step of a JSON patch, with a path from the pod's spec.
    pub(crate) fn edit_template(&self, operation: &str, path: &str, value: Value) -> Option<Command> {
        let path = format!("/{}/spec/{path}", self.template_path()?.join("/"));
        Some(patch(&self.id, &json!([{"op": operation, "path": path, "value": value}])))
    }

    /// A JSON patch can only append to a list that is there.
    pub(crate) fn add_toleration(&self, own: &model::Facts, toleration: Value) -> Option<Command> {
        match own.has_tolerations {
            true => self.edit_template("add", "tolerations/-", toleration),
            false => self.edit_template("add", "tolerations", json!([toleration])),
        }
    }

    /// Each is a container, `requests` or `limits`, a resource and an amount.
    pub(crate) fn set_resources(&self, amounts: &[(&Symbol, &str, &str, Quantity)]) -> Option<Command> {
        let mut spec = json!({});
        for (name, field, resource, amount) in amounts {
            // One that a webhook injects is not the template's to change.
            let own =
                self.template.containers.iter().chain(&self.template.initializers).find(|own| own.name == **name)?;
            let list = &mut spec[if own.is_init { "initContainers" } else { "containers" }];
            if list.is_null() {
                *list = json!([]);
            }
            let list = list.as_array_mut()?;
            let at = list.iter().position(|known| known["name"] == name.as_str()).unwrap_or(list.len());
            list.extend((at == list.len()).then(|| json!({"name": name})));
            list[at]["resources"][*field][*resource] = json!(amount);
        }
        self.patch_template(json!({"spec": spec}))
    }
}
