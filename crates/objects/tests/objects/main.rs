#![cfg(test)]

mod defaults;
mod formats;
mod mistakes;
mod stored;
mod workloads;

use model::{Key, Pod, Snapshot};
use poolwright_objects::{InputError, Inventory, Notes, read_bytes};

fn try_read(bytes: impl Into<Vec<u8>>) -> Result<(Snapshot, Notes), InputError> {
    let (mut inventory, mut notes) = (Inventory::new("default"), Notes::default());
    read_bytes("input", bytes.into(), &mut notes, &mut |document, notes| inventory.add(document, notes))?;
    Ok((inventory.finish(&mut notes)?, notes))
}

fn read(text: &str) -> (Snapshot, Notes) {
    try_read(text).unwrap_or_else(|error| panic!("{error}"))
}

fn error(text: &str) -> String {
    try_read(text).expect_err("it should be refused").to_string()
}

/// A pod called `p`. Its spec goes on from line 6, in flow style.
fn pod_with(spec: &str) -> String {
    format!("---\napiVersion: v1\nkind: Pod\nmetadata: {{name: p}}\nspec: {{\n{spec}\n}}\n")
}

fn pod<'a>(snapshot: &'a Snapshot, name: &str) -> &'a Pod {
    snapshot.pods.get(&Key::new(&"default".into(), &name.into())).unwrap()
}
