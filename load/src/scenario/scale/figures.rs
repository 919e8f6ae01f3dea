//! Figures beside their targets, printed as each part of the run ends.

use std::fmt::{self, Display};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use crate::output::Output;
use crate::report;
use crate::units::Millis;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Unit {
    Count,
    PerSecond,
    Millis,
    Megabytes,
    PercentOfCore,
    Times,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Count => format!("{value:.0}"),
            Self::PerSecond => format!("{value:.1}/s"),
            Self::Millis => Millis(value).to_string(),
            Self::Megabytes => format!("{value:.1} MB"),
            Self::PercentOfCore => format!("{value:.2}%"),
            Self::Times => format!("{value:.2}x"),
        }
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Serialize)]
pub struct Figure {
    name: String,
    value: f64,
    unit: Unit,
    target: Option<Target>,
}

impl Figure {
    pub fn new(name: impl Display, value: f64, unit: Unit) -> Self {
        Self { name: name.to_string(), value, unit, target: None }
    }

    pub fn count(name: impl Display, count: u64) -> Self {
        Self::new(name, count as f64, Unit::Count)
    }

    pub fn time(name: &str, time: Duration) -> Self {
        Self::new(name, Millis::from(time).0, Unit::Millis)
    }

    pub fn memory(name: &str, bytes: u64) -> Self {
        Self::new(name, bytes as f64 / 1e6, Unit::Megabytes)
    }

    pub fn at_most(self, most: f64) -> Self {
        Self { target: Some(Target::AtMost(most)), ..self }
    }

    pub fn at_least(self, least: f64) -> Self {
        Self { target: Some(Target::AtLeast(least)), ..self }
    }

    /// A value that is not a number meets no target.
    fn meets_target(&self) -> bool {
        self.target.is_none_or(|target| match target {
            Target::AtMost(most) => self.value <= most,
            Target::AtLeast(least) => self.value >= least,
        })
    }
}

impl Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  {:<44}{:>10}", self.name, self.unit.show(self.value))?;
        let (words, bound) = match self.target {
            Some(Target::AtMost(most)) => ("at most", most),
            Some(Target::AtLeast(least)) => ("at least", least),
            None => return Ok(()),
        };
        let verdict = if self.meets_target() { "pass" } else { "FAIL" };
        write!(f, "  {verdict}  {words} {}", self.unit.show(bound))
    }
}

#[derive(Serialize)]
pub struct Part {
    pub title: String,
    pub figures: Vec<Figure>,
}

#[derive(Serialize)]
pub struct Results<'a> {
    #[serde(skip)]
    output: &'a Output,
    parts: Vec<Part>,
}

impl<'a> Results<'a> {
    pub fn new(output: &'a Output) -> Self {
        Self { output, parts: Vec::new() }
    }

    pub fn add(&mut self, part: Part) -> Result<()> {
        let rows: Vec<_> = part.figures.iter().map(Figure::to_string).collect();
        self.output.text(&format!("{}\n{}\n\n", part.title, rows.join("\n")))?;
        self.parts.push(part);
        Ok(())
    }

    pub fn finish(self) -> Result<ExitCode> {
        self.output.json(&self)?;
        let mut figures = self.parts.iter().flat_map(|part| &part.figures);
        Ok(report::exit_status(figures.all(Figure::meets_target)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_shown_beside_its_target_and_one_that_is_missing_fails() {
        let shown = |bytes| Figure::memory("RSS", bytes).at_most(100.0).to_string();
        assert!(shown(100_000_000).ends_with("100.0 MB  pass  at most 100.0 MB"));
        assert!(shown(100_100_000).ends_with("100.1 MB  FAIL  at most 100.0 MB"));
        assert!(!Figure::new("p99", f64::NAN, Unit::Millis).at_most(5.0).meets_target());
        assert!(!Figure::count("answered", 99).at_least(100.0).meets_target());
    }
}
