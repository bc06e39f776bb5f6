//! `poolwright snapshot`.

use anyhow::{Result, ensure};
use model::{Kind, SnapshotInfo, Symbol};
use objects::{Notes, dump::Scrubber};
use serde_json::{Value, json};

use crate::{
    input::{self, Origin, Stray},
    terminal,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    origin: Origin,
    #[command(flatten)]
    stray: Stray,
    /// The output format. JSON is several times faster to read
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "json")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

pub fn run(Arguments { origin, stray, output }: &Arguments) -> Result<()> {
    stray.refuse()?;
    ensure!(!origin.live || origin.files.is_empty(), "a snapshot is of the cluster or of files; leave out --live");
    let (mut scrubber, mut notes, mut items) = (Scrubber::default(), Notes::default(), Vec::new());
    let mut info = SnapshotInfo {
        version: SnapshotInfo::VERSION,
        taken_at: super::now().whole_seconds(),
        listing: origin.is_live(),
        denied: Default::default(),
    };
    let mut keep = |kind: Kind, object: Value, notes: &mut Notes| {
        let object = scrubber.scrub(kind, object);
        *notes.read.entry(kind.name()).or_default() += usize::from(object.is_some());
        items.extend(object.map(|object| object.to_string()));
    };
    if origin.is_live() {
        let denials = origin.cluster.with(async |connection| {
            let own = Symbol::from(origin.namespace.as_deref().unwrap_or(connection.namespace()));
            connection
                .read(Kind::ALL, Some(&own), |kind, json| keep(kind, json.parse().unwrap_or_default(), &mut notes))
                .await
        })?;
        for operator::Denial { kind, namespaces, message } in denials {
            notes.warn(format!(
                "the snapshot lacks {} {}, and says so: {message}",
                if namespaces.is_empty() { "the" } else { "some" },
                kind.plural()
            ));
            info.denied.insert(kind.name().into(), namespaces);
        }
    } else {
        let mut objects = Vec::new();
        objects::read_paths(&origin.files, &mut notes, &mut |document, notes| {
            match Kind::find(document.api_version, document.kind).filter(|kind| *kind != Kind::Scenario) {
                Some(kind) => objects.push((kind, document.to_value()?)),
                None if document.is_snapshot_info() => {
                    info = serde_json::from_value(document.to_value()?["spec"].take())
                        .unwrap_or(SnapshotInfo { denied: Default::default(), ..info })
                }
                None => *notes.skipped.entry(document.kind.into()).or_default() += 1,
            }
            Ok(())
        })?;
        objects.sort_by_key(|(kind, _)| *kind);
        objects.into_iter().for_each(|(kind, object)| keep(kind, object, &mut notes));
    }
    input::report(&notes);
    let header = json!({"apiVersion": Kind::NodePool.api_version(), "kind": SnapshotInfo::KIND, "metadata": {"name": "snapshot"}, "spec": info});
    if *output == Format::Yaml {
        let objects = std::iter::once(Ok(header))
            .chain(items.iter().map(|item| item.parse()))
            .collect::<Result<Vec<Value>, _>>()?;
        return terminal::print(&objects::crd::to_yaml(&objects)?);
    }
    terminal::to_stdout(|out| {
        write!(out, "{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{header}")?;
        items.iter().try_for_each(|item| write!(out, ",\n{item}"))?;
        writeln!(out, "\n]}}")
    })
}
