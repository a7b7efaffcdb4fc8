//! A table of figures with a label on each line.

use std::fmt;

use unicode_width::UnicodeWidthStr;

/// Writes lines of equally many cells. Labels go to the left, figures to the right, and an empty line of
/// cells is a rule.
pub(super) fn write(f: &mut fmt::Formatter<'_>, lines: &[Vec<String>]) -> fmt::Result {
    let widest =
        |place| lines.iter().filter_map(|line| line.get(place)).map(|cell: &String| cell.width()).max();
    let widths: Vec<_> = (0..).map_while(widest).collect();
    for line in lines {
        let cells = widths.iter().enumerate().map(|(place, &width)| match line.get(place) {
            None => "-".repeat(width),
            Some(label) if place == 0 => label.clone() + &" ".repeat(width - label.width()),
            Some(figure) => " ".repeat(width - figure.width()) + figure,
        });
        writeln!(f, "{}", cells.collect::<Vec<_>>().join("  "))?;
    }
    Ok(())
}
