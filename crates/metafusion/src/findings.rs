use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;

use crate::settings::Settings;
use crate::{Error, Monitor, to_datafusion};

/// Where one scan's notices and unreadable parts go.
pub struct Findings {
    pub monitor: Monitor,
    /// Whether it is the session's monitor, which the caller will ask.
    is_collected: bool,
}

impl Findings {
    pub fn of(config: &ConfigOptions) -> Self {
        let monitor = Settings::of(config).monitor;
        Self { is_collected: monitor.is_some(), monitor: monitor.unwrap_or_default() }
    }

    /// Where no one collects them, logs the notices, and fails if anything was unreadable.
    pub fn raise(&self) -> Result<()> {
        if self.is_collected {
            return Ok(());
        }
        let report = self.monitor.take_report();
        report.notices.iter().for_each(|notice| log::warn!("{notice}"));
        match report.unreadable_count {
            0 => Ok(()),
            _ => Err(to_datafusion(Error::Incomplete(report.into()))),
        }
    }
}
