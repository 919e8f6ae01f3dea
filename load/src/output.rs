//! Where results go: the terminal, and JSON with a format version.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// The version of the JSON. It rises when a field is removed or changes its meaning.
const FORMAT_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Output {
    /// Also write the results as JSON; `-` prints them in place of the text
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Versioned<'a, T> {
    format_version: u32,
    #[serde(flatten)]
    results: &'a T,
}

impl Output {
    /// Prints text for people, unless JSON has the standard output.
    pub fn text(&self, text: &str) -> Result<()> {
        if self.json.as_deref() == Some(Path::new("-")) { Ok(()) } else { print(text) }
    }

    pub fn json(&self, results: &impl Serialize) -> Result<()> {
        let Some(path) = &self.json else { return Ok(()) };
        let versioned = Versioned { format_version: FORMAT_VERSION, results };
        let json = serde_json::to_string_pretty(&versioned)? + "\n";
        if path == Path::new("-") { print(&json) } else { write(path, &json) }
    }
}

fn print(text: &str) -> Result<()> {
    io::stdout().write_all(text.as_bytes()).context("cannot write to the standard output")
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// A bar on the standard error, drawn only if that is a terminal.
pub fn progress_bar(length: u64) -> ProgressBar {
    styled(ProgressBar::new(length), "{bar:30} {percent:>3}% {elapsed:>3}  {wide_msg}")
}

/// Like [`progress_bar`], for work of unknown length.
pub fn spinner() -> ProgressBar {
    styled(ProgressBar::new_spinner(), "{spinner} {elapsed:>3}  {prefix}: {wide_msg}")
}

fn styled(bar: ProgressBar, template: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
