//! The ratios to RabbitMQ as bars on a logarithmic scale, each with a mark at the required one.

use super::verdict::Line;
use crate::figure::three_digits;
use crate::scenario::Target;

const WIDTH: usize = 760;
const ROW_HEIGHT: usize = 22;
const TOP: usize = 52;
const PLOT_LEFT: f64 = 270.0;
const PLOT_WIDTH: f64 = 380.0;
/// Where the bars begin.
const LOWEST: f64 = 0.5;

/// It has its own background, as no one colour of text reads well on both light and dark pages.
const STYLE: &str = "text{font:13px sans-serif;fill:#1f2328}.page{fill:#fff}.grid{stroke:#d1d9e0}\
.required{stroke:#1f2328;stroke-width:2}.met{fill:#4493f8}.missed{fill:#e8710a}\
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}.grid{stroke:#3d444d}.required{stroke:#e6edf3}}";

struct Bar {
    title: &'static str,
    ratio: f64,
    required: f64,
}

pub fn render(lines: &[Line<'_>]) -> String {
    let bar = |line: &Line<'_>| match line.target {
        Target::TimesBetter(required) => Some(Bar { title: line.title, ratio: line.ratio()?, required }),
        _ => None,
    };
    let bars: Vec<_> = lines.iter().filter_map(bar).collect();
    let highest = bars.iter().map(|bar| bar.ratio.max(bar.required)).fold(10.0, f64::max);
    let x = |ratio: f64| (PLOT_LEFT + PLOT_WIDTH * (ratio / LOWEST).max(1.0).log(highest / LOWEST)).round();
    let bottom = TOP + bars.len() * ROW_HEIGHT;

    let mut parts = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}">"#, bottom + 10),
        format!(r#"<style>{STYLE}</style><rect class="page" width="100%" height="100%" rx="6"/>"#),
        r#"<text x="12" y="22">Times better than RabbitMQ. The mark on each bar is the required ratio.</text>"#.into(),
    ];
    for tick in [1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0].into_iter().filter(|tick| *tick <= highest) {
        let (x, y) = (x(tick), TOP - 6);
        parts.push(format!(r#"<path class="grid" d="M{x} {TOP}V{bottom}"/>"#));
        parts.push(format!(r#"<text x="{x}" y="{y}" text-anchor="middle">{tick}×</text>"#));
    }
    for (index, Bar { title, ratio, required }) in bars.into_iter().enumerate() {
        let top = TOP + index * ROW_HEIGHT;
        let (class, remark) = if ratio >= required { ("met", "") } else { ("missed", ", missed") };
        let (bar_top, baseline, end, mark) = (top + 5, top + 16, x(ratio), x(required));
        let (label, ratio) = (end.max(mark) + 6.0, three_digits(ratio));
        parts.extend([
            format!(r#"<text x="12" y="{baseline}">{title}</text>"#),
            format!(r#"<path class="{class}" d="M{PLOT_LEFT} {bar_top}H{end}v13H{PLOT_LEFT}z"/>"#),
            format!(r#"<path class="required" d="M{mark} {}v19"/>"#, top + 2),
            format!(r#"<text x="{label}" y="{baseline}">{ratio}×{remark}</text>"#),
        ]);
    }
    parts.join("\n") + "\n</svg>\n"
}
