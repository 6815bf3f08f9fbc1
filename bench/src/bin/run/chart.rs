//! The ratios as an SVG bar chart, on a logarithmic axis with parity in the middle.

use std::fmt;

use crate::report::{Cell, ratio};
use crate::table::Row;

// In pixels.
const LINE: usize = 16;
const TOP: usize = 48;
const WIDTH: f64 = 860.0;
const LABELS_END: f64 = 270.0;
const PARITY: f64 = 510.0;
const DOUBLING: f64 = 56.0;
/// The axis ends this many doublings either side of parity. Longer bars are cut there.
const DOUBLINGS: i32 = 4;

#[derive(Default)]
pub struct Chart(Vec<Bar>);

struct Bar {
    label: String,
    ratio: f64,
    peer: &'static str,
}

impl Chart {
    pub fn add(&mut self, row: &Row, procs: usize, cells: &[Cell]) {
        for metric in row.metrics {
            let shown = if row.metrics.len() > 1 { metric } else { "" };
            let label = format!("{} {shown} ({procs} P)", row.name);
            self.0.extend(ratio(cells, metric).map(|(ratio, peer)| Bar { label, ratio, peer }));
        }
    }
}

fn position(ratio: f64) -> f64 {
    PARITY + DOUBLING * ratio.log2().clamp((-DOUBLINGS).into(), DOUBLINGS.into())
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let height = TOP + LINE * (self.0.len() + 1);
        writeln!(
            f,
            "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
             font-family='sans-serif' font-size='11'><rect width='100%' height='100%' fill='white'/>\n\
             <text x='{PARITY}' y='18' text-anchor='middle' font-size='13'>\
             Best peer ÷ greenlane: greenlane wins to the right</text>"
        )?;
        for ratio in (-DOUBLINGS..=DOUBLINGS).map(|power| 2f64.powi(power)) {
            let (x, colour) = (position(ratio), if ratio == 1.0 { "black" } else { "gainsboro" });
            writeln!(
                f,
                "<path d='M{x} {TOP}V{height}' stroke='{colour}'/>\
                 <text x='{x}' y='40' text-anchor='middle'>{ratio}x</text>"
            )?;
        }
        for (index, Bar { label, ratio, peer }) in self.0.iter().enumerate() {
            let (y, end) = (TOP + LINE * (index + 1), position(*ratio));
            let (note, colour) =
                (end.max(PARITY) + 4.0, if *ratio < 1.0 { "indianred" } else { "seagreen" });
            writeln!(
                f,
                "<text x='{LABELS_END}' y='{y}' text-anchor='end'>{label}</text>\
                 <path d='M{PARITY} {}H{end:.1}' stroke='{colour}' stroke-width='11'/>\
                 <text x='{note:.1}' y='{y}'>{ratio:.2}x {peer}</text>",
                y - 4
            )?;
        }
        writeln!(f, "</svg>")
    }
}
