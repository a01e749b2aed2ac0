//! Gathers each figure's runs, and gives their medians as a table and a chart.

use std::fmt::Write;

use crate::measure::{median, show};

/// A bound on the figure or, where it has a reference, on its ratio to that.
#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Default)]
pub struct Row {
    name: String,
    unit: &'static str,
    runs: Vec<f64>,
    reference: Option<(&'static str, Vec<f64>)>,
    target: Option<Target>,
}

impl Row {
    pub fn against(&mut self, name: &'static str, value: f64) -> &mut Self {
        show(&format!("  {name}"), value, self.unit);
        self.reference.get_or_insert((name, Vec::new())).1.push(value);
        self
    }

    pub fn at_most(&mut self, bound: f64) {
        self.target = Some(Target::AtMost(bound));
    }

    pub fn at_least(&mut self, bound: f64) {
        self.target = Some(Target::AtLeast(bound));
    }

    fn judged(&self) -> f64 {
        median(&self.runs) / self.reference.as_ref().map_or(1.0, |(_, runs)| median(runs))
    }

    /// How many times better than its target the figure is.
    fn margin(&self) -> Option<f64> {
        self.target.map(|target| match target {
            Target::AtMost(bound) => bound / self.judged(),
            Target::AtLeast(bound) => self.judged() / bound,
        })
    }

    fn line(&self) -> String {
        let amount = |runs: &[f64]| format!("{} {}", rounded(median(runs)), self.unit);
        let (reference, ratio, times) = match &self.reference {
            Some((name, runs)) => {
                (format!("{name}: {}", amount(runs)), format!("{:.2}", self.judged()), " ×")
            }
            None => Default::default(),
        };
        let verdict = if self.margin() < Some(1.0) { ", **missed**" } else { "" };
        let target = match self.target {
            Some(Target::AtMost(bound)) => format!("≤ {bound}{times}{verdict}"),
            Some(Target::AtLeast(bound)) => format!("≥ {bound}{times}{verdict}"),
            None => String::new(),
        };
        format!("| {} | {} | {reference} | {ratio} | {target} |", self.name, amount(&self.runs))
    }
}

fn rounded(value: f64) -> String {
    let decimals = [10.0, 100.0].iter().filter(|bound| value.abs() < **bound).count();
    format!("{value:.decimals$}")
}

#[derive(Default)]
pub struct Report {
    rows: Vec<Row>,
}

impl Report {
    /// Adds one run of a figure.
    pub fn add(&mut self, name: &str, value: f64, unit: &'static str) -> &mut Row {
        show(name, value, unit);
        let at = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
            self.rows.push(Row { name: name.to_owned(), unit, ..Default::default() });
            self.rows.len() - 1
        });
        self.rows[at].runs.push(value);
        &mut self.rows[at]
    }

    /// Adds the share of all that a broker was sent that did not go inline.
    pub async fn by_placeholder(&mut self, load: &str, broker: &alluvion_harness::Broker) {
        let share = crate::measure::percent_by_placeholder(std::slice::from_ref(broker)).await;
        self.add(&format!("Bytes by placeholder, {load}"), share, "%").at_least(99.0);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// In Markdown.
    pub fn table(&self) -> String {
        let head = "| Measure | Alluvion | Against | Ratio | Target |\n|---|---|---|---|---|\n";
        self.rows.iter().fold(head.to_owned(), |table, row| table + &row.line() + "\n")
    }

    /// In SVG: a bar for each figure that has a target, on a log scale with the target in the middle.
    pub fn chart(&self) -> String {
        const MIDDLE: f64 = 660.0;
        const PIXELS_PER_DOUBLING: f64 = 50.0;
        let rows = self.rows.iter().filter_map(|row| Some((&row.name, row.margin()?)));
        let (mut bars, mut y) = (String::new(), 30);
        for (name, margin) in rows {
            let length = margin.log2().clamp(-3.0, 3.0) * PIXELS_PER_DOUBLING;
            let (left, width) = (MIDDLE + length.min(0.0), length.abs().max(1.0));
            let colour = if margin < 1.0 { "#c4502d" } else { "#2a7f8e" };
            let (baseline, label) = (y + 13, left + width + 6.0);
            let _ = writeln!(
                bars,
                r#"<text x="10" y="{baseline}">{name}</text><rect x="{left:.0}" y="{y}" width="{width:.0}" height="16" fill="{colour}"/><text x="{label:.0}" y="{baseline}">{margin:.2} ×</text>"#
            );
            y += 22;
        }
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="880" height="{y}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="{MIDDLE}" y="18" text-anchor="middle">worse ← the target → better</text>
{bars}<path d="M{MIDDLE} 24V{y}" stroke="black"/>
</svg>
"#
        )
    }
}
