use std::convert::Infallible;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use metafusion::Monitor;

const QUIET_FOR: Duration = Duration::from_secs(1);
const REDRAW_EVERY: Duration = Duration::from_millis(200);
const WITH_TOTAL: &str = "{bar:30} {human_pos} of about {human_len} inodes, {elapsed}, {eta} left";
const WITHOUT_TOTAL: &str = "{spinner} {human_pos} paths, {elapsed}";

/// Draws `bar` on standard error, if that is a terminal, once a query has run for a while.
pub async fn show(monitor: &Monitor, bar: &ProgressBar) -> Infallible {
    tokio::time::sleep(QUIET_FOR).await;
    loop {
        let progress = monitor.progress();
        if progress.done > 0 && !bar.is_finished() {
            if let Ok(style) = ProgressStyle::with_template(if progress.total > 0 {
                WITH_TOTAL
            } else {
                WITHOUT_TOTAL
            }) {
                bar.set_style(style);
            }
            bar.update(|state| {
                state.set_len(progress.total.max(progress.done));
                state.set_pos(progress.done);
            });
        }
        tokio::time::sleep(REDRAW_EVERY).await;
    }
}

/// A bar that shows nothing until it is updated, and clears itself when dropped.
pub fn bar() -> ProgressBar {
    ProgressBar::no_length().with_finish(ProgressFinish::AndClear)
}
