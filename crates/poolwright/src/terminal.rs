//! Writing to the terminal. Text from the input passes through here, so that it cannot drive one.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use model::printable;

const WIDTH: usize = 80;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// One line on standard error.
pub fn note(text: &str) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

/// A reader that stops early, like `head`, is no error.
fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(crate::Failed(error.into()).into()),
        _ => Ok(()),
    }
}

/// For text that is Poolwright's own.
pub fn print(text: &str) -> Result<()> {
    to_stdout(|out| out.write_all(text.as_bytes()))
}

/// One line on standard output.
pub fn say(text: &str) -> Result<()> {
    print(&(printable(text) + "\n"))
}

pub fn print_json(document: &impl serde::Serialize) -> Result<()> {
    to_stdout(|out| serde_json::to_writer_pretty(&mut *out, document).map_err(Into::into).and_then(|()| writeln!(out)))
}

#[derive(Default)]
pub struct Page(String);

impl Page {
    /// Starts a section, after an empty line.
    pub fn heading(&mut self, text: &str) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.paragraph(0, text);
    }

    pub fn paragraph(&mut self, indent: usize, text: &str) {
        self.item(&" ".repeat(indent), text);
    }

    /// Text that hangs beside a label of Poolwright's own.
    pub fn item(&mut self, label: &str, text: &str) {
        let indent = " ".repeat(label.len());
        let options = textwrap::Options::new(WIDTH).initial_indent(label).subsequent_indent(&indent);
        self.0 += &textwrap::fill(
            &printable(text),
            options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation),
        );
        self.0.push('\n');
    }

    pub fn table(&mut self, rows: &[Vec<String>]) {
        let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
        let columns = 0..rows.first().map_or(0, Vec::len);
        let widths: Vec<usize> = columns
            .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDTH))
            .collect();
        for row in &rows {
            let cells: String = row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
            self.0 += cells.trim_end();
            self.0.push('\n');
        }
    }

    pub fn print(&self) -> Result<()> {
        print(&self.0)
    }
}
