//! The progress bar on stderr.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{Instant, sleep};

use super::stats::Stats;

const REDRAW_INTERVAL: Duration = Duration::from_millis(250);

/// Draws until it is dropped, and then clears the line. Draws nothing unless stderr is a terminal.
pub async fn show(stats: &RefCell<Stats>) -> Infallible {
    let (start, end) = (stats.borrow().start, stats.borrow().end);
    let style = ProgressStyle::with_template("{bar:20} {wide_msg}").expect("the template is valid");
    let bar =
        ProgressBar::new((end - start).as_millis() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    let (mut drawn_at, mut drawn_count) = (start, 0);
    loop {
        sleep(REDRAW_INTERVAL).await;
        let now = Instant::now();
        if now <= start {
            bar.set_message("warming up");
            continue;
        }
        let stats = stats.borrow();
        let count = stats.acknowledged();
        let rate = (count - drawn_count) as f64 / (now - drawn_at).as_secs_f64();
        (drawn_at, drawn_count) = (now, count);
        bar.set_message(format!(
            "{} messages/s, {} acknowledged, {} failed",
            HumanCount(rate as u64),
            HumanCount(count),
            HumanCount(stats.failed)
        ));
        bar.set_position((now - start).as_millis() as u64);
    }
}
