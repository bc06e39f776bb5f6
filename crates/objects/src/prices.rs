//! A user's price list: a CSV of node types and their prices by the hour.

use std::path::Path;

use model::{Money, catalogue::same_type};

use crate::{
    InputError, Notes,
    input::{
        read_text,
        table::{number, records, separated},
    },
};

const FORM: &str = "write a node type and its price by the hour, like m5.large,0.096";

/// A price has no thousands, so a comma in it is a decimal one.
fn price(cell: &str) -> Option<Money> {
    let digits = cell.trim_matches(|c: char| c.is_whitespace() || "$€£".contains(c));
    number(digits, !digits.contains('.')).filter(|price| *price < 1e6).map(|price| Money((price * 1e6).round() as i64))
}

pub fn read_prices(path: &Path, notes: &mut Notes) -> Result<Vec<(String, Money)>, InputError> {
    let file = path.display().to_string();
    let (separator, text) = separated(&read_text(path, notes)?);
    let mut prices: Vec<(String, Money)> = Vec::new();
    for (row, (line, cells)) in records(&file, &text, separator)?.into_iter().enumerate() {
        let fail = |message: String| Err(InputError::new(&file, Some(line), message));
        let [name, cell] = &cells[..] else {
            return fail(format!("it has {}; {FORM}", model::counted(cells.len(), "cell")));
        };
        match (price(cell), prices.iter().find(|(known, _)| same_type(known, name))) {
            (None, _) if row == 0 && !cell.contains(|c: char| c.is_ascii_digit()) => {}
            (None, _) => return fail(format!("{cell:?} is not a price; {FORM}")),
            _ if name.is_empty() => return fail(format!("it names no node type; {FORM}")),
            (Some(price), Some((_, known))) if price != *known => {
                return fail(format!("{name:?} has the price {known} already; keep one"));
            }
            (Some(price), _) => prices.push((name.clone(), price)),
        }
    }
    if prices.is_empty() { Err(InputError::new(&file, None, format!("it has no prices; {FORM}"))) } else { Ok(prices) }
}
