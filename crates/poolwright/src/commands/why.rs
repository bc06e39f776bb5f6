//! `poolwright why`.

use anyhow::{Result, anyhow, bail};
use model::{ClusterReport, Key, Kind, ObjectRef, Symbol, likely};

use super::findings::{self, Threshold};
use crate::{
    input::{self, Source},
    terminal::{self, Format},
};

/// How many findings of one code and severity are shown in full.
const SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// A pod, workload, HPA, node, pool, PodDisruptionBudget or ProvisioningRequest, like deployment/web [default: whatever is stuck]
    #[arg(value_name = "KIND/NAME", num_args = 0..=2)]
    subject: Vec<String>,
    #[command(flatten)]
    source: Source,
    /// Show every finding in full
    #[arg(long)]
    all: bool,
}

/// The kind, the namespace if it is given, and the name.
fn parse(words: &[String]) -> Result<(Kind, Option<Symbol>, Symbol)> {
    let text = words.join("/");
    let (kind, namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
        _ if std::path::Path::new(&text).exists() => bail!("files are given with -f, as in `-f {text}`"),
        [kind, name] => (kind, None, name),
        [kind, namespace, name] => (kind, Some(namespace.into()), name),
        _ => bail!("{text:?} names no object; write it like deployment/web or pod/NAMESPACE/NAME"),
    };
    Ok((kind.parse().map_err(anyhow::Error::msg)?, namespace, name.into()))
}

/// If no namespace is given and only one namespace has an object of that name, finds it there.
fn find(
    cluster_report: &ClusterReport,
    (kind, namespace, name): (Kind, Option<Symbol>, Symbol),
    default: &Symbol,
) -> Result<ObjectRef> {
    let mut known = cluster_report.description.snapshot.ids(kind);
    known.extend(cluster_report.facts.keys().filter(|id| id.kind == kind).cloned());
    known.sort();
    known.dedup();
    let wanted = ObjectRef {
        kind,
        key: Key {
            namespace: if kind.is_namespaced() {
                namespace.clone().unwrap_or(default.clone())
            } else {
                Symbol::default()
            },
            name,
        },
    };
    let namesakes = Vec::from_iter(known.iter().filter(|id| id.key.name == wanted.key.name));
    Ok(match namesakes[..] {
        _ if known.contains(&wanted) => wanted,
        [only] if namespace.is_none() => only.clone(),
        [] => match likely(&wanted.key.name, known.iter().map(|id| id.key.name.as_str())) {
            Some(meant) => bail!("there is no {wanted}; did you mean {meant}?"),
            None => wanted,
        },
        _ => bail!("there is no {wanted}, but there is {}; give -n", model::some_of(&namesakes, 3)),
    })
}

pub fn run(mut arguments: Arguments) -> Result<()> {
    let operands = arguments
        .source
        .origin
        .take_operands(|word| word.split('/').next().is_some_and(|kind| kind.parse::<Kind>().is_ok()));
    arguments.subject.extend(operands);
    let (Source { origin, output }, words) = (&arguments.source, &arguments.subject);
    let named = (!words.is_empty()).then(|| parse(words)).transpose()?;
    let (cluster_report, namespace, notes) = origin.report()?;
    input::report(&notes);
    let named = named.map(|(kind, own, name)| (kind, own.or(origin.namespace.as_deref().map(Symbol::from)), name));
    let subject = named.map(|named| find(&cluster_report, named, &namespace)).transpose()?;
    let mut report = diagnosis::why(&cluster_report, subject.as_ref(), super::now()).ok_or_else(|| match &subject {
        Some(id) if cluster_report.facts.contains_key(id) => anyhow!(
            "no {} can be stuck; ask about a pod, a workload, an HPA, a node, a pool, a PodDisruptionBudget or a ProvisioningRequest",
            id.kind
        ),
        Some(id) if cluster_report.visibility.denied.contains_key(&id.kind) => {
            anyhow!("{id} is not among the {} that may be listed", id.kind.plural())
        }
        other => anyhow!("there is no {}", other.as_ref().map_or(String::new(), ToString::to_string)),
    })?;
    findings::narrow(&mut report, origin.namespace.as_deref().filter(|_| subject.is_none()));
    let nothing = subject.map_or("Nothing is stuck".into(), |id| format!("{id} is not stuck"));
    match output {
        Format::Json => terminal::print_json(&findings::document(&report, &cluster_report, &notes))?,
        Format::Text => {
            findings::page(&report, &cluster_report, &nothing, |_| if arguments.all { usize::MAX } else { SHOWN })
                .print()?
        }
    }
    super::leave(cluster_report);
    findings::conclude(&report, Threshold::Error)
}
