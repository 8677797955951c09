//! The latency and throughput of writes over time, with the faults shaded.

use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::Report;
use crate::history::{Op, SECOND, Status, seconds};

const SIZE: (u32, u32) = (1400, 860);
const FONT: &str = "sans-serif";
const BUCKETS_PER_SECOND: u64 = 4;
const LATENCY_MILLIS: std::ops::Range<f64> = 0.1..10_000.0;
/// The most successes that are plotted. More are thinned out, to keep the file small.
const POINTS_MAX: usize = 6000;
/// The rows in which faults are drawn. Those that overlap get different rows.
const LANES: usize = 6;
const SERIES: [(&str, RGBColor); 3] =
    [("succeeded", RGBColor(0, 114, 178)), ("failed", RGBColor(213, 94, 0)), ("unknown", RGBColor(230, 159, 0))];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub(super) fn draw(report: &Report, ops: &[Op], path: &Path) -> anyhow::Result<()> {
    let root = SVGBackend::new(path, SIZE).into_drawing_area();
    root.fill(&WHITE)?;
    let (lanes, rest) = root.titled(&report.headline(), (FONT, 20))?.split_vertically(130);
    let (upper, lower) = rest.split_vertically(400);
    let writes = Vec::from_iter(ops.iter().filter(|op| op.event.is_write()));
    let end = writes.iter().map(|op| op.end).chain(report.faults.iter().map(|fault| fault.end)).max().unwrap_or(0);
    let end = seconds(end + SECOND);
    faults(&lanes, report, end)?;
    latency(&upper, report, &writes, end)?;
    throughput(&lower, report, &writes, end)?;
    Ok(root.present()?)
}

fn frame<'a, 'b>(area: &'a Area<'b>) -> ChartBuilder<'a, 'b, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.margin(8).y_label_area_size(70);
    builder
}

fn shades(report: &Report, bottom: f64, top: f64) -> impl Iterator<Item = Rectangle<(f64, f64)>> {
    let corners = report.faults.iter().map(move |it| [(seconds(it.begun), bottom), (seconds(it.end), top)]);
    corners.map(|corners| Rectangle::new(corners, BLACK.mix(0.07).filled()))
}

fn series_of(op: &Op) -> usize {
    match op.status {
        Status::Ok => 0,
        Status::Failed(_) => 1,
        Status::Unknown(_) => 2,
    }
}

fn faults(area: &Area<'_>, report: &Report, end: f64) -> anyhow::Result<()> {
    let mut chart = frame(area).build_cartesian_2d(0.0..end, 0.0..LANES as f64)?;
    for (fault, lane) in report.faults.iter().zip((0..LANES).rev().cycle()) {
        let (from, to, lane) = (seconds(fault.begun), seconds(fault.end), lane as f64);
        chart.draw_series([Rectangle::new([(from, lane + 0.05), (to, lane + 0.95)], BLACK.mix(0.15).filled())])?;
        chart.draw_series([Text::new(format!("{} {:?}", fault.kind, fault.nodes), (from, lane + 0.8), (FONT, 14))])?;
    }
    Ok(())
}

fn latency(area: &Area<'_>, report: &Report, writes: &[&Op], end: f64) -> anyhow::Result<()> {
    let mut chart = frame(area).x_label_area_size(24).build_cartesian_2d(0.0..end, LATENCY_MILLIS.log_scale())?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).label_style((FONT, 14)).y_label_formatter(&|millis| format!("{millis}"));
    mesh.y_desc("latency of writes (ms)").draw()?;
    chart.draw_series(shades(report, LATENCY_MILLIS.start, LATENCY_MILLIS.end))?;
    for (series, (name, colour)) in SERIES.into_iter().enumerate() {
        let ops = Vec::from_iter(writes.iter().filter(|op| series_of(op) == series));
        let step = ops.len().div_ceil(POINTS_MAX);
        let points = ops.iter().map(|op| (seconds(op.start), 1000.0 * seconds(op.end - op.start)));
        // Every slow operation is kept.
        let points = points.enumerate().filter(|(count, (_, millis))| count % step == 0 || *millis > 100.0);
        let dots = points.map(|(_, (time, millis))| {
            Circle::new((time, millis.clamp(LATENCY_MILLIS.start, LATENCY_MILLIS.end)), 2, colour.mix(0.6).filled())
        });
        chart.draw_series(dots)?.label(name).legend(move |at| Circle::new(at, 4, colour.filled()));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::UpperRight).label_font((FONT, 14)).background_style(WHITE).draw()?)
}

fn throughput(area: &Area<'_>, report: &Report, writes: &[&Op], end: f64) -> anyhow::Result<()> {
    let mut rates = vec![[0.0; SERIES.len()]; (end * BUCKETS_PER_SECOND as f64) as usize];
    for op in writes {
        rates[(op.end * BUCKETS_PER_SECOND / SECOND) as usize][series_of(op)] += BUCKETS_PER_SECOND as f64;
    }
    let top = 1.05 * rates.iter().flatten().copied().fold(1.0, f64::max);
    let mut chart = frame(area).x_label_area_size(44).build_cartesian_2d(0.0..end, 0.0..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style((FONT, 14))
        .x_desc("seconds")
        .y_desc("writes a second")
        .draw()?;
    chart.draw_series(shades(report, 0.0, top))?;
    for (series, (_, colour)) in SERIES.into_iter().enumerate() {
        let points =
            rates.iter().zip(0..).map(|(it, at)| ((f64::from(at) + 0.5) / BUCKETS_PER_SECOND as f64, it[series]));
        chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
    }
    Ok(())
}
