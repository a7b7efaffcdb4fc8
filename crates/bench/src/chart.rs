//! The ratios, as a bar chart in SVG.

use crate::report::times;
use crate::systems::Name;

const WIDTH: f64 = 860.0;
const ROW_HEIGHT: f64 = 26.0;
/// Where a ratio of one lies, and how far apart the powers of ten are.
const PARITY_X: f64 = 460.0;
const DECADE_WIDTH: f64 = 115.0;

/// How many times better than a peer Ninecell is, and is meant to be.
pub struct Bar {
    pub title: &'static str,
    pub peer: Name,
    pub lead: f64,
    pub target: f64,
}

pub fn draw(bars: &[Bar]) -> String {
    let x = |ratio: f64| PARITY_X + DECADE_WIDTH * ratio.clamp(0.1, 300.0).log10();
    let bottom = ROW_HEIGHT * (bars.len() as f64 + 1.5);
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {}" font-family="sans-serif" font-size="13">"#,
            bottom + ROW_HEIGHT
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        r#"<text x="10" y="20">How many times better than the peer. A black mark is the target, and blue meets it.</text>"#.into(),
    ];
    for ratio in [0.1, 1.0, 10.0, 100.0] {
        let (x, label_y) = (x(ratio), bottom + 16.0);
        parts.push(format!(r#"<path d="M{x:.0} 32V{bottom}" stroke="lightgrey"/>"#));
        parts.push(format!(r#"<text x="{x:.0}" y="{label_y}" text-anchor="middle">{ratio}x</text>"#));
    }
    for (row, &Bar { title, peer, lead, target }) in bars.iter().enumerate() {
        let (y, end, mark) = (ROW_HEIGHT * (row as f64 + 2.0), x(lead), x(target));
        let colour = if lead >= target { "steelblue" } else { "darkorange" };
        let (title, label, label_x) = (title.replace('`', ""), times(lead), end.max(mark) + 8.0);
        parts.extend([
            format!(r#"<text x="10" y="{y}" dy="4">{title}</text>"#),
            format!(r#"<path d="M{PARITY_X} {y}H{end:.0}" stroke="{colour}" stroke-width="14"/>"#),
            format!(r#"<path d="M{mark:.0} {y}m0 -10v20" stroke="black" stroke-width="2"/>"#),
            format!(r#"<text x="{label_x:.0}" y="{y}" dy="4">{label} {peer}</text>"#),
        ]);
    }
    parts.join("\n") + "\n</svg>\n"
}
