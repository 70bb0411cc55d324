//! Which Lustre target a device is.

use std::fmt;

use metafusion_ldiskfs::{self as ldiskfs, Filesystem, ROOT_INODE};

use crate::attr::until_nul;

/// Where `CONFIGS/mountdata` holds the target's name.
const NAME_IN_MOUNT_DATA: std::ops::Range<usize> = 96..160;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MdtName {
    pub filesystem: String,
    pub index: u32,
}

impl fmt::Display for MdtName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-MDT{:04x}", self.filesystem, self.index)
    }
}

pub enum Identity {
    Mdt(MdtName),
    /// What it is instead.
    Other(String),
}

impl Identity {
    /// Asks the volume label, and the target's own configuration if that was changed.
    pub fn of(fs: &Filesystem) -> ldiskfs::Result<Self> {
        if let Some(identity) = Self::from_name(&fs.superblock().label) {
            return Ok(identity);
        }
        let identity = configured_name(fs)?.and_then(|name| Self::from_name(&name));
        Ok(identity.unwrap_or_else(|| Self::Other("it is plain ext4, with no Lustre on it".into())))
    }

    /// Reads `alpha-MDT0001`. The separator differs until the target has registered.
    fn from_name(name: &str) -> Option<Self> {
        if name == "MGS" {
            return Some(Self::Other("it is a management target (MGS)".into()));
        }
        let (filesystem, target) = name.split_at_checked(name.len().checked_sub(7)?)?;
        let filesystem = filesystem.strip_suffix(['-', ':', '=', '+'])?.into();
        let (kind, index) = target.split_at_checked(3)?;
        let index = u32::from_str_radix(index, 16).ok()?;
        match kind {
            "MDT" => Some(Self::Mdt(MdtName { filesystem, index })),
            "OST" => Some(Self::Other(format!("it is an OST ({name})"))),
            _ => None,
        }
    }
}

fn configured_name(fs: &Filesystem) -> ldiskfs::Result<Option<String>> {
    let mut inode = fs.inode(ROOT_INODE)?;
    for name in ["CONFIGS", "mountdata"] {
        let Some(parent) = inode else { return Ok(None) };
        let Some(number) = fs.lookup(&parent.view(), name.as_bytes())? else { return Ok(None) };
        inode = fs.inode(number)?;
    }
    let Some(file) = inode else { return Ok(None) };
    let mut data = Vec::new();
    fs.read_start(&file.view(), NAME_IN_MOUNT_DATA.end, &mut data)?;
    Ok(Some(String::from_utf8_lossy(until_nul(&data[NAME_IN_MOUNT_DATA])).into_owned()))
}
