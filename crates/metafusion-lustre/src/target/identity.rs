//! Which Lustre target a device is.

use std::fmt;

use metafusion_ldiskfs::{self as ldiskfs, Filesystem};

use super::volume::find;
use crate::attr::until_nul;

/// Where `CONFIGS/mountdata` holds the target's name.
const NAME_IN_MOUNT_DATA: std::ops::Range<usize> = 96..160;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Mdt,
    Ost,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["MDT", "OST"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetName {
    pub filesystem: String,
    pub kind: Kind,
    pub index: u32,
}

impl fmt::Display for TargetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}{:04x}", self.filesystem, self.kind.name(), self.index)
    }
}

pub enum Identity {
    Target(TargetName),
    Management,
    NotLustre,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Target(name) => write!(f, "an {} ({name})", name.kind.name()),
            Self::Management => f.write_str("a management target (MGS)"),
            Self::NotLustre => f.write_str("plain ext4, with no Lustre on it"),
        }
    }
}

impl Identity {
    /// Asks the volume label, and the target's own configuration if that was changed.
    pub fn of(fs: &Filesystem) -> ldiskfs::Result<Self> {
        if let Some(identity) = Self::from_name(&fs.superblock().label) {
            return Ok(identity);
        }
        let identity = configured_name(fs)?.and_then(|name| Self::from_name(&name));
        Ok(identity.unwrap_or(Self::NotLustre))
    }

    /// Reads `alpha-MDT0001`. The separator differs until the target has registered.
    fn from_name(name: &str) -> Option<Self> {
        if name == "MGS" {
            return Some(Self::Management);
        }
        let (filesystem, target) = name.split_at_checked(name.len().checked_sub(7)?)?;
        let filesystem = filesystem.strip_suffix(['-', ':', '=', '+'])?.into();
        let (kind, index) = target.split_at_checked(3)?;
        let index = u32::from_str_radix(index, 16).ok()?;
        let kind = [Kind::Mdt, Kind::Ost].into_iter().find(|it| it.name() == kind)?;
        Some(Self::Target(TargetName { filesystem, kind, index }))
    }
}

fn configured_name(fs: &Filesystem) -> ldiskfs::Result<Option<String>> {
    let Some(file) = find(fs, "CONFIGS/mountdata")? else { return Ok(None) };
    let mut data = Vec::new();
    fs.read_start(&file.view(), NAME_IN_MOUNT_DATA.end, &mut data)?;
    Ok(Some(String::from_utf8_lossy(until_nul(&data[NAME_IN_MOUNT_DATA])).into_owned()))
}
