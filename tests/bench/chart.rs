//! What each workload costs, as bars in SVG.

pub struct Costs {
    pub workload: String,
    /// EUR a month.
    pub muster: f64,
    pub cluster_autoscaler: f64,
}

const LEFT: f64 = 170.0;
const LONGEST_BAR: f64 = 400.0;
const TOP: usize = 58;
const ROW: usize = 50;
const GREY: &str = "#9aa0a6";
const BLUE: &str = "#1a66d2";

/// Each row has a scale of its own, on which the dearer of the two is the longest bar.
pub fn draw(rows: &[Costs]) -> String {
    let height = TOP + ROW * rows.len();
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        r#"<text x="12" y="22" font-weight="bold">A month of the servers bought for the same pods</text>"#.into(),
        bar(12.0, 31, 14.0, GREY, "Cluster Autoscaler"),
        bar(LEFT, 31, 14.0, BLUE, "Muster"),
    ];
    for (index, Costs { workload, muster, cluster_autoscaler: rival }) in rows.iter().enumerate() {
        let (y, scale) = (TOP + ROW * index, LONGEST_BAR / muster.max(*rival));
        let name = workload.replace('&', "&amp;").replace('<', "&lt;");
        parts.push(format!(r#"<text x="12" y="{}">{name}</text>"#, y + 22));
        parts.push(bar(LEFT, y, rival * scale, GREY, &format!("{rival:.0} EUR")));
        let change = (muster / rival - 1.0) * 100.0;
        parts.push(bar(LEFT, y + 18, muster * scale, BLUE, &format!("{muster:.0} EUR ({change:+.0}%)")));
    }
    parts.join("\n") + "\n</svg>\n"
}

fn bar(x: f64, y: usize, width: f64, colour: &str, label: &str) -> String {
    let text = format!(r#"<text x="{:.0}" y="{}">{label}</text>"#, x + width + 6.0, y + 13);
    format!(r#"<rect x="{x}" y="{y}" width="{width:.0}" height="16" fill="{colour}"/>{text}"#)
}
