//! Bar charts of the median rates.

use std::path::Path;

use clap::ValueEnum;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Results;
use crate::measurement::Measurement;
use crate::systems::System;
use crate::workload::Workload;

const WIDTH: i32 = 860;
const LABEL_WIDTH: i32 = 330;
const BAR_WIDTH_MAX: f64 = 450.0;
const TITLE_HEIGHT: i32 = 44;
const ROW_HEIGHT: i32 = 24;
const FONT: &str = "sans-serif";
const OWN: RGBColor = RGBColor(0, 114, 178);
const PEER: RGBColor = RGBColor(160, 160, 160);

pub fn sends(results: &Results, path: &Path) -> anyhow::Result<()> {
    let mut bars =
        Vec::from_iter(System::value_variants().iter().filter_map(|&it| results.median(it, Workload::Sends)));
    bars.sort_by(|a, b| b.messages_per_second.total_cmp(&a.messages_per_second));
    draw("1 KiB sends a second, 1,024 in flight", &bars, |it| it.system.to_string(), path)
}

pub fn workloads(results: &Results, path: &Path) -> anyhow::Result<()> {
    let pair = |&workload| {
        Some([results.median(System::Ferrymq, workload)?, results.median(System::dledger_for(workload), workload)?])
    };
    let pairs = Workload::value_variants().iter().filter(|&&it| it != Workload::Latency).filter_map(pair);
    draw("Messages a second", &Vec::from_iter(pairs.flatten()), |it| format!("{}: {}", it.workload, it.system), path)
}

fn draw(title: &str, bars: &[&Measurement], label: fn(&Measurement) -> String, path: &Path) -> anyhow::Result<()> {
    let height = TITLE_HEIGHT + ROW_HEIGHT * (bars.len() as i32 + 1);
    let area = SVGBackend::new(path, (WIDTH as u32, height as u32)).into_drawing_area();
    let style = |size, side| TextStyle::from((FONT, size)).pos(Pos::new(side, VPos::Center));
    area.fill(&WHITE)?;
    area.draw_text(title, &style(20, HPos::Center), (WIDTH / 2, TITLE_HEIGHT / 2))?;
    let highest = bars.iter().map(|it| it.messages_per_second).fold(1.0, f64::max);
    for (row, bar) in (0..).zip(bars) {
        let middle = TITLE_HEIGHT + ROW_HEIGHT * row + ROW_HEIGHT / 2;
        let end = LABEL_WIDTH + (BAR_WIDTH_MAX * bar.messages_per_second / highest) as i32;
        let color = if matches!(bar.system, System::Ferrymq | System::FerrymqBalanced) { OWN } else { PEER };
        area.draw_text(&label(bar), &style(16, HPos::Right), (LABEL_WIDTH - 8, middle))?;
        area.draw(&Rectangle::new([(LABEL_WIDTH, middle - 9), (end, middle + 9)], color.filled()))?;
        area.draw_text(&format!("{:.0}", bar.messages_per_second), &style(16, HPos::Left), (end + 6, middle))?;
    }
    Ok(area.present()?)
}
