//! What a session holds for metafusion. `SET metafusion.… = …` reaches it.

use std::any::Any;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::config_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;

use crate::{IoMode, Monitor};

const IO_MODES: [(&str, IoMode); 3] =
    [("auto", IoMode::Auto), ("direct", IoMode::Direct), ("buffered", IoMode::Buffered)];

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub is_registered: bool,
    pub monitor: Option<Monitor>,
    pub io_mode: IoMode,
}

impl Settings {
    /// The defaults serve a session that only has tables registered.
    pub fn of(options: &ConfigOptions) -> Self {
        options.extensions.get::<Self>().cloned().unwrap_or_default()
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
        if key != "io" {
            return config_err!("there is no setting metafusion.{key}; there is metafusion.io");
        }
        let Some(&(_, mode)) = IO_MODES.iter().find(|(name, _)| name.eq_ignore_ascii_case(value))
        else {
            return config_err!("metafusion.io is 'auto', 'direct' or 'buffered', not '{value}'");
        };
        self.io_mode = mode;
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        vec![ConfigEntry {
            key: "metafusion.io".into(),
            value: IO_MODES
                .iter()
                .find(|(_, mode)| *mode == self.io_mode)
                .map(|&(name, _)| name.into()),
            description: "Whether devices are read 'direct' or 'buffered'. With 'auto', block devices are \
                          read direct and image files buffered.",
        }]
    }
}
