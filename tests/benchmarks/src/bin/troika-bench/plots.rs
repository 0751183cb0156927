//! Plots the sweeps as SVG.

use std::path::Path;

use plotters::prelude::*;

use crate::report::Row;
use crate::sweeps::{READS, SIZES, WRITES, name_of};
use crate::wrk::format_size;

/// These are distinguishable with any kind of colour blindness.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(90, 90, 90)];
const FONT: (&str, u32) = ("sans-serif", 16);

/// Draws a line for each system that was measured at every size.
pub fn draw(rows: &[Row], beside: &Path) -> anyhow::Result<()> {
    let sweeps = [
        (WRITES, "Durable writes", "writes.svg"),
        (READS[0].0, "Reads", "reads.svg"),
        (READS[1].0, "Reads with 1% writes", "reads-with-writes.svg"),
    ];
    for (sweep, title, file) in sweeps {
        let at = |bytes| rows.iter().filter(move |row| row.work == name_of(sweep, bytes));
        let line_of = |system: &str| -> Option<Vec<f64>> {
            let rate =
                |bytes| Some(at(bytes).find(|row| row.system == system)?.requests_per_second);
            SIZES.into_iter().map(rate).collect()
        };
        let lines: Vec<_> =
            at(SIZES[0]).filter_map(|row| Some((&*row.system, line_of(&row.system)?))).collect();
        if !lines.is_empty() {
            plot(title, &lines, &beside.with_file_name(file))?;
        }
    }
    Ok(())
}

fn plot(title: &str, lines: &[(&str, Vec<f64>)], path: &Path) -> anyhow::Result<()> {
    let highest = lines.iter().flat_map(|(_, rates)| rates).copied().fold(0.0, f64::max);
    let canvas = SVGBackend::new(path, (640, 400)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, (FONT.0, 22))
        .margin(12)
        .margin_right(30)
        .x_label_area_size(30)
        .y_label_area_size(80)
        .build_cartesian_2d(0..SIZES.len() - 1, 0.0..1.5 * highest)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(FONT)
        .x_label_formatter(&|step| format_size(SIZES[*step]))
        .y_label_formatter(&|rate| format!("{rate:.0}"))
        .y_desc("Requests a second")
        .draw()?;
    for ((system, rates), colour) in lines.iter().zip(COLOURS) {
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(rates.iter().copied().enumerate(), style).point_size(3))?
            .label(*system)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .background_style(WHITE)
        .label_font(FONT)
        .draw()?;
    Ok(canvas.present()?)
}
