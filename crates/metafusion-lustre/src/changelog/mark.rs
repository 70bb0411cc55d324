//! How far a changelog has been read, and whether it can be trusted to go on from there.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::device::{Logs, Reader};
use super::llog::{MALFORMED, long, word};
use super::record::{ATIME, DENIED_OPEN, GETXATTR, MARK, OPEN, RENAME_TARGET, type_name};
use crate::target::Volume;
use crate::{Mdts, Result};

const USER_TYPE: u32 = 0x1067_0000;
const USER_WITH_MASK_TYPE: u32 = 0x1067_0002;
/// A record can reach its disk before its change reaches another MDT's, or an OST's. So on a
/// mounted device, a mark stays this far behind, and newer records are applied twice.
const SETTLING: Duration = Duration::from_secs(60);

/// A place in an MDT's changelog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The MDT's name, such as `alpha-MDT0000`.
    pub target: String,
    /// Every change up to the record with this index has been seen.
    pub index: u64,
    uuid: [u8; 16],
    /// The registered users. While one stays, the changelog has not been off.
    users: Vec<u32>,
}

/// Why a changelog cannot tell what has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Gap {
    #[error("the last scan has no mark in the changelog of {0}")]
    NoMark(String),
    #[error("{0} has been removed since the last scan")]
    Retired(String),
    #[error("the changelog of {0} is off, or has been since the last scan")]
    Off(String),
    #[error("the changelog of {target} masks {kinds}")]
    Masked { target: String, kinds: String },
    #[error("record {index} of {target} was cleared before it was read")]
    Cleared { target: String, index: u64 },
    #[error("the changelog of {0} ends before the last scan's mark")]
    Rewound(String),
    #[error("so much has changed that a scan is quicker")]
    TooMany,
    #[error("an index or an inode could not be read")]
    Unreadable,
}

struct User {
    id: u32,
    /// It has cleared the records up to this one.
    last_index: u64,
    /// The types that it asks for, as bits. 0 leaves that to the server.
    mask: u32,
}

fn users(mdt: &Volume) -> Result<Vec<User>> {
    let mut users = Vec::new();
    Logs::named("changelog_users", mdt)?.visit(|item| {
        let mask = match item.kind {
            USER_TYPE => Some(0),
            USER_WITH_MASK_TYPE => word(item.body, 16),
            _ => None,
        };
        let user =
            || Some(User { id: word(item.body, 0)?, last_index: long(item.body, 8)?, mask: mask? });
        users.push(user().ok_or(MALFORMED)?);
        Ok(())
    })?;
    Ok(users)
}

/// The index of the last record, of those from before `time` in nanoseconds.
fn last_index_before(mdt: &Volume, users: &[User], time: i64) -> Result<u64> {
    let mut reader = Reader::new(Logs::of(mdt)?, |record| record.time < time)?;
    for record in reader.by_ref() {
        let record = record?;
        if record.time >= time {
            return Ok(record.index.saturating_sub(1));
        }
    }
    Ok(users.iter().map(|user| user.last_index).chain(reader.last_index).max().unwrap_or(0))
}

/// The mask of a target that is mounted on the server at `root`. It is only in that one's memory.
fn server_mask(root: &Path, target: &str) -> Option<String> {
    let places = [
        ("sys/kernel/debug", "changelog_current_mask"),
        ("sys/kernel/debug", "changelog_mask"),
        ("proc/fs", "changelog_mask"),
    ];
    let read = |(top, file)| {
        std::fs::read_to_string(root.join(format!("{top}/lustre/mdd/{target}/{file}")))
    };
    places.into_iter().find_map(|place| read(place).ok())
}

/// The names of the types that change a file, and that these users do not get.
fn masked(on_server: Option<&str>, users: &[&User]) -> Vec<&'static str> {
    let is_logged = |kind: u32| match on_server {
        Some(names) => names.split_whitespace().any(|name| name == type_name(kind)),
        None => users.iter().any(|user| user.mask == 0 || user.mask >> kind & 1 != 0),
    };
    let needed = (MARK + 1..GETXATTR)
        .filter(|kind| ![RENAME_TARGET, OPEN, ATIME, DENIED_OPEN].contains(kind));
    needed.filter(|&kind| !is_logged(kind)).map(type_name).collect()
}

impl Mdts {
    /// The present place in each changelog here that is on. Take it before a scan, and not after.
    pub fn marks(&self) -> Result<Vec<Mark>> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut marks = Vec::new();
        for mdt in self.own() {
            let (users, superblock) = (users(mdt)?, mdt.fs.superblock());
            let settled = now.saturating_sub(SETTLING).as_nanos() as i64;
            let settled = if superblock.needs_recovery() { settled } else { i64::MAX };
            if !users.is_empty() {
                marks.push(Mark {
                    target: mdt.name.to_string(),
                    index: last_index_before(mdt, &users, settled)?,
                    uuid: superblock.uuid,
                    users: users.iter().map(|user| user.id).collect(),
                });
            }
        }
        Ok(marks)
    }
}

/// The indexes of the records after an MDT's mark.
pub fn unread(mdt: &Volume, marks: &[Mark]) -> Result<Result<std::ops::Range<u64>, Gap>> {
    let (target, users) = (mdt.name.to_string(), users(mdt)?);
    let mark = marks.iter().find(|it| it.target == target && it.uuid == mdt.fs.superblock().uuid);
    let Some(mark) = mark else {
        return Ok(Err(if users.is_empty() { Gap::Off(target) } else { Gap::NoMark(target) }));
    };
    let lasting: Vec<_> = users.iter().filter(|user| mark.users.contains(&user.id)).collect();
    let kinds = masked(server_mask(Path::new("/"), &target).as_deref(), &lasting);
    let last = last_index_before(mdt, &users, i64::MAX)?;
    Ok(match () {
        () if lasting.is_empty() => Err(Gap::Off(target)),
        () if !kinds.is_empty() => Err(Gap::Masked { target, kinds: kinds.join(", ") }),
        () if last < mark.index => Err(Gap::Rewound(target)),
        () => Ok(mark.index.saturating_add(1)..last.saturating_add(1)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_mask_is_found_where_each_release_has_it() {
        let user = User { id: 1, last_index: 0, mask: 0 };
        for place in [
            "sys/kernel/debug/lustre/mdd/a-MDT0000/changelog_current_mask",
            "sys/kernel/debug/lustre/mdd/a-MDT0000/changelog_mask",
            "proc/fs/lustre/mdd/a-MDT0000/changelog_mask",
        ] {
            let root = tempfile::tempdir().unwrap();
            let masks = || masked(server_mask(root.path(), "a-MDT0000").as_deref(), &[&user]);
            assert!(masks().is_empty());
            std::fs::create_dir_all(root.path().join(place).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(place), "MARK CREAT MKDIR\n").unwrap();
            assert!(masks().contains(&"UNLNK") && !masks().contains(&"MKDIR"));
        }
    }
}
