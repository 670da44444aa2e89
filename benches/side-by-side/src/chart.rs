//! A bar chart of wakeline's rate over Debezium's, as SVG.

const WIDTH: f64 = 640.0;
const LABEL_WIDTH: f64 = 130.0;
const LONGEST_BAR: f64 = 450.0;
const TOP: f64 = 48.0;
const ROW_HEIGHT: f64 = 22.0;

pub struct Bar {
    pub case: String,
    pub ratio: f64,
    pub target: f64,
}

pub fn svg(bars: &[Bar]) -> String {
    let scale = LONGEST_BAR / bars.iter().map(|bar| bar.ratio.max(bar.target)).fold(1.0, f64::max);
    let row = |(index, Bar { case, ratio, target }): (usize, &Bar)| {
        let (top, length, mark) = (TOP + index as f64 * ROW_HEIGHT, ratio * scale, target * scale);
        let (colour, figure) = (if ratio >= target { "#3b7dd8" } else { "#e08a2e" }, length.max(mark) + 6.0);
        format!(
            "<g transform='translate({LABEL_WIDTH} {top})'><text x='-8' y='12' text-anchor='end'>{case}</text>\
             <rect width='{length:.1}' height='16' fill='{colour}'/><path d='M{mark:.1} -2v20' stroke='#222'/>\
             <text x='{figure:.1}' y='12'>{ratio:.1}</text></g>\n"
        )
    };
    let (rows, height): (String, _) =
        (bars.iter().enumerate().map(row).collect(), TOP + bars.len() as f64 * ROW_HEIGHT + 8.0);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='{LABEL_WIDTH}' y='20' font-size='14' font-weight='bold'>Rows a second, as a multiple of Debezium's</text>\n\
         <text x='{LABEL_WIDTH}' y='37'>A line marks each target. An orange bar falls short of it.</text>\n{rows}</svg>\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_to_scale_and_a_miss_stands_out() {
        let bar = |ratio, target| Bar { case: "bulk".into(), ratio, target };
        let chart = svg(&[bar(9.0, 4.0), bar(2.0, 2.5)]);
        assert!(chart.contains("width='450.0' height='16' fill='#3b7dd8'/><path d='M200.0 "), "{chart}");
        assert!(chart.contains("width='100.0' height='16' fill='#e08a2e'/><path d='M125.0 "), "{chart}");
    }
}
