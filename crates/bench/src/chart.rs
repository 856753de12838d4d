//! The rows that have a target, as a picture.

use std::fmt::Write;

/// How many times better than its peer a figure is, and should be.
pub(crate) struct Bar {
    pub measure: String,
    pub peer: String,
    pub lead: f64,
    pub target: f64,
}

const WIDTH: f64 = 900.0;
const LABELS: f64 = 400.0;
const TOP: f64 = 56.0;
const LINE: f64 = 26.0;
const TICKS: [f64; 8] = [0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0];

const STYLE: &str = "\
svg { font: 13px system-ui, sans-serif; --paper: #fff; --ink: #1f2328; --rule: #d0d7de }
@media (prefers-color-scheme: dark) { svg { --paper: #0d1117; --ink: #e6edf3; --rule: #3d444d } }
text { fill: var(--ink); dominant-baseline: middle }
.paper { fill: var(--paper) } .rule { stroke: var(--rule) } .target { stroke: var(--ink); stroke-width: 2 }
.met { fill: #2f81f7 } .missed { fill: #d29922 }";

/// Bars on a logarithmic scale. They start where Outboard and its peer would be equal.
pub(crate) fn svg(bars: &[Bar]) -> Result<String, std::fmt::Error> {
    let bottom = TOP + LINE * bars.len() as f64;
    let height = bottom + LINE;
    let mut out = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img">
<style>{STYLE}</style>
<rect class="paper" width="{WIDTH}" height="{height}"/>
<text x="8" y="16" font-weight="600">How many times better than the peer (logarithmic)</text>
<text x="8" y="36">The mark is the target. Blue meets it, and amber does not.</text>
"#
    );
    for tick in TICKS {
        let (x, y) = (place(tick), bottom + LINE / 2.0);
        writeln!(out, r#"<path class="rule" d="M{x} {TOP}V{bottom}"/>"#)?;
        writeln!(out, r#"<text x="{x}" y="{y}" text-anchor="middle">{tick}×</text>"#)?;
    }
    for (line, Bar { measure, peer, lead, target }) in bars.iter().enumerate() {
        let y = TOP + LINE * (line as f64 + 0.5);
        let (from, to, mark) = (place(lead.min(1.0)), place(lead.max(1.0)), place(*target));
        let (class, top) = (if lead >= target { "met" } else { "missed" }, y - 7.0);
        let (measure, peer) = (measure.replace('`', ""), peer.replace('`', ""));
        let (width, after) = (to - from, to.max(mark) + 6.0);
        writeln!(out, r#"<text x="8" y="{y}">{measure}</text>"#)?;
        let area = format!(r#"x="{from}" y="{top}" width="{width}" height="14""#);
        writeln!(out, r#"<rect class="{class}" {area}/>"#)?;
        writeln!(out, r#"<path class="target" d="M{mark} {}v20"/>"#, y - 10.0)?;
        writeln!(out, r#"<text x="{after}" y="{y}">{lead:.1}× {peer}</text>"#)?;
    }
    Ok(out + "</svg>\n")
}

fn place(lead: f64) -> f64 {
    let (least, most) = (TICKS[0], TICKS[TICKS.len() - 1]);
    let share = (lead.clamp(least, most) / least).ln() / (most / least).ln();
    (LABELS + share * (WIDTH - LABELS - 80.0)).round()
}
