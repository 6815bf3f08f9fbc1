//! The Markdown table.

use serde_json::Value;

use crate::table::{FLOOR, OURS, RESIDENT, Row};

/// One entrant's runs of one row. A failed run is `None`.
pub struct Cell {
    pub peer: &'static str,
    /// Whether it ran a smaller N than the others.
    pub reduced: bool,
    pub runs: Vec<Option<Value>>,
}

impl Cell {
    /// `None` if any run failed: a median of the survivors would flatter it.
    fn median(&self, metric: &str) -> Option<f64> {
        let values = self.runs.iter().map(|run| run.as_ref()?[metric].as_f64());
        let mut values = values.collect::<Option<Vec<_>>>()?;
        values.sort_by(f64::total_cmp);
        Some(values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]))
    }

    fn show(&self, metric: &str) -> String {
        let Some(median) = self.median(metric) else { return "failed".into() };
        let decimals = usize::from(median < 100.0) + usize::from(median < 10.0);
        format!("{median:.decimals$}{}", if self.reduced { "†" } else { "" })
    }
}

/// The best peer's median over greenlane's, and that peer.
pub fn ratio(cells: &[Cell], metric: &str) -> Option<(f64, &'static str)> {
    let ours = cells.iter().find(|cell| cell.peer == OURS)?.median(metric)?;
    let (best, peer) = cells
        .iter()
        .filter(|cell| ![OURS, RESIDENT, FLOOR].contains(&cell.peer))
        .filter_map(|cell| Some((cell.median(metric)?, cell.peer)))
        .min_by(|left, right| left.0.total_cmp(&right.0))?;
    (ours > 0.0).then_some((best / ours, peer))
}

pub fn print_heading(columns: &[&str]) {
    println!("| workload | procs | metric | {} | best peer ÷ {OURS} |", columns.join(" | "));
    println!("|---|--:|---|{}---|", "--:|".repeat(columns.len()));
}

pub fn print_row(columns: &[&str], row: &Row, procs: usize, cells: &[Cell]) {
    let cell = |peer| cells.iter().find(|cell| cell.peer == peer);
    for metric in row.metrics {
        let shown =
            columns.iter().map(|&peer| cell(peer).map_or("-".into(), |cell| cell.show(metric)));
        let ratio =
            ratio(cells, metric).map_or("-".into(), |(by, peer)| format!("{by:.2}x {peer}"));
        let shown = shown.collect::<Vec<_>>().join(" | ");
        println!("| {} | {procs} | {metric} | {shown} | {ratio} |", row.name);
    }
}
