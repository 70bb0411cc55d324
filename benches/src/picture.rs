//! Bar charts as SVG.

const WIDTH: usize = 230;
const HEIGHT: usize = 140;
const LONGEST_BAR: f64 = 125.0;
const COLOURS: [&str; 4] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7"];

pub struct Panel {
    pub title: String,
    pub unit: &'static str,
    pub bars: Vec<(&'static str, f64)>,
}

/// The panels, `columns` to a row. Each has its own scale, from zero.
pub fn draw(panels: &[Panel], columns: usize) -> String {
    let (width, height) = (WIDTH * columns, HEIGHT * panels.len().div_ceil(columns));
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
    ];
    for (at, Panel { title, unit, bars }) in panels.iter().enumerate() {
        let (left, top) = (at % columns * WIDTH + 10, at / columns * HEIGHT + 24);
        lines.push(format!(r#"<text x="{left}" y="{top}" font-weight="bold">{title}</text>"#));
        let most = bars.iter().map(|bar| bar.1).fold(f64::MIN_POSITIVE, f64::max);
        for (row, ((name, value), colour)) in bars.iter().zip(COLOURS.iter().cycle()).enumerate() {
            let (x, y, length) =
                (left + 28, top + 24 * (row + 1), (value / most * LONGEST_BAR).max(1.0));
            lines.extend([
                format!(r#"<text x="{left}" y="{y}">{name}</text>"#),
                format!(
                    r#"<rect x="{x}" y="{}" width="{length:.1}" height="16" fill="{colour}"/>"#,
                    y - 13
                ),
                format!(
                    r#"<text x="{:.1}" y="{y}">{value:.1}{unit}</text>"#,
                    x as f64 + length + 5.0
                ),
            ]);
        }
    }
    lines.join("\n") + "\n</svg>"
}
