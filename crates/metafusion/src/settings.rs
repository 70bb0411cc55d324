//! What a session holds for metafusion. `SET metafusion.… = …` reaches it.

use std::any::Any;
use std::sync::Arc;

use chrono::{DateTime, NaiveTime, Utc};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::config_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use metafusion_lustre::{IoMode, Peers};

use crate::Monitor;
use crate::lustre::DefaultMdts;

const IO_MODES: [(&str, IoMode); 3] =
    [("auto", IoMode::Auto), ("direct", IoMode::Direct), ("buffered", IoMode::Buffered)];

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub is_registered: bool,
    pub monitor: Option<Monitor>,
    pub io_mode: IoMode,
    pub ignores_journal: bool,
    pub retired_mdts: Vec<u32>,
    pub share: Option<metafusion_sources::Share>,
    pub peers: Option<Arc<dyn Peers>>,
    pub default_mdts: Option<DefaultMdts>,
    as_of: Option<DateTime<Utc>>,
}

impl Settings {
    /// The defaults serve a session that only has tables registered.
    pub fn of(options: &ConfigOptions) -> Self {
        options.extensions.get::<Self>().cloned().unwrap_or_default()
    }

    /// The time from which ages are measured.
    pub fn reference_time(&self) -> DateTime<Utc> {
        self.as_of.unwrap_or_else(|| Utc::now().date_naive().and_time(NaiveTime::MIN).and_utc())
    }

    pub fn update<T>(state: &mut SessionState, change: impl FnOnce(&mut Self) -> T) -> T {
        let options = state.config_mut().options_mut();
        let mut settings = Self::of(options);
        let outcome = change(&mut settings);
        options.extensions.insert(settings);
        outcome
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "metafusion";
}

impl ExtensionOptions for Settings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        if key == "as_of" {
            let time = (!value.is_empty()).then(|| string_to_datetime(&Utc, value));
            let Ok(time) = time.transpose() else {
                return config_err!(
                    "metafusion.as_of is a time such as '2026-01-31', not '{value}'"
                );
            };
            self.as_of = time;
            return Ok(());
        }
        if key == "journal" {
            let Ok(is_replayed) = value.to_ascii_lowercase().parse::<bool>() else {
                return config_err!("metafusion.journal is true or false, not '{value}'");
            };
            self.ignores_journal = !is_replayed;
            return Ok(());
        }
        if key == "retired_mdts" {
            let indexes = value.split_terminator(',').map(|it| it.trim().parse());
            let indexes = indexes.collect::<Result<Vec<_>, _>>().ok();
            let Some(indexes) = indexes.filter(|it| !it.contains(&0)) else {
                return config_err!(
                    "metafusion.retired_mdts is a list of indexes from 1 up, such as '2,3', not '{value}'"
                );
            };
            self.retired_mdts = indexes;
            return Ok(());
        }
        if key != "io" {
            return config_err!(
                "there is no setting metafusion.{key}; there are io, journal, retired_mdts and as_of"
            );
        }
        let Some(&(_, mode)) = IO_MODES.iter().find(|(name, _)| name.eq_ignore_ascii_case(value))
        else {
            return config_err!("metafusion.io is 'auto', 'direct' or 'buffered', not '{value}'");
        };
        self.io_mode = mode;
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        vec![
            ConfigEntry {
                key: "metafusion.io".into(),
                value: IO_MODES
                    .iter()
                    .find(|(_, mode)| *mode == self.io_mode)
                    .map(|&(name, _)| name.into()),
                description: "Whether devices are read 'direct' or 'buffered'. With 'auto', block devices are \
                          read direct and image files buffered.",
            },
            ConfigEntry {
                key: "metafusion.journal".into(),
                value: Some((!self.ignores_journal).to_string()),
                description: "Whether the changes that a device's journal holds are seen.",
            },
            ConfigEntry {
                key: "metafusion.retired_mdts".into(),
                value: Some(Vec::from_iter(self.retired_mdts.iter().map(u32::to_string)).join(",")),
                description: "The indexes of MDTs that were emptied and removed.",
            },
            ConfigEntry {
                key: "metafusion.as_of".into(),
                value: self.as_of.map(|time| time.to_rfc3339()),
                description: "The time from which DDSketch measures ages. If unset, the last midnight UTC.",
            },
        ]
    }
}
