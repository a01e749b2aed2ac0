//! Results, as a table or as JSON.

use std::io::{self, Write};

use anyhow::anyhow;
use clap::ValueEnum;
use serde_json::Value;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Output {
    #[default]
    Table,
    Json,
}

/// Whoever was reading standard output has had enough, which is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct Closed;

#[derive(Debug, thiserror::Error)]
#[error("cannot write to standard output")]
pub struct Unwritable(#[source] io::Error);

pub fn print(bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes.as_ref()).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => anyhow!(Closed),
        _ => anyhow!(Unwritable(error)),
    })
}

/// Writes to standard error, whose failure nobody could be told of.
pub fn note(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

impl Output {
    /// Prints `value` as JSON, or else the text.
    pub fn show(self, value: &Value, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        print(if self == Self::Json { format!("{value}\n") } else { text() })
    }
}

/// They may quote a record or another server, whose text must not reach the terminal as commands.
pub fn lines(kind: &str, lines: &[String]) -> String {
    lines.iter().map(|line| format!("{kind}: {}\n", line.replace(char::is_control, " "))).collect()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.escape_debug().to_string(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        value => value.to_string(),
    }
}

/// Lays out an array of objects as text, with a column for each of `fields`.
pub fn table(rows: &Value, fields: &[&str]) -> String {
    let header = fields.iter().map(|field| field.to_uppercase().replace('_', "-")).collect();
    let rows = rows.as_array().into_iter().flatten();
    let rows = rows.map(|row| fields.iter().map(|field| cell(&row[field])).collect());
    let lines: Vec<Vec<String>> = std::iter::once(header).chain(rows).collect();
    let width =
        |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..fields.len()).map(width).collect();
    let lines = lines.iter().map(|line| {
        let cells: String =
            line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned() + "\n"
    });
    lines.collect()
}
