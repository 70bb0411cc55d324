//! The keys of cells, as bytes.
//!
//! A directory's key is its path with a slash at the end. So it is the start of every key below it,
//! and in byte order those follow it with nothing between. An owner's key is a byte for its kind,
//! which sorts before the slash, and then its number or name.

use std::borrow::Cow;
use std::ops::RangeInclusive;

/// The kinds of owner, by the first byte of their keys.
const OWNERS: [&str; 5] = ["user_id", "group_id", "project_id", "fileset", "tag"];
const FILESET: u8 = 3;
const TAG: u8 = 4;
/// All the owners of a file. Such a cell is added to the cell of each before it becomes a row.
const TOGETHER: u8 = 5;
/// A number that may be NULL.
pub const NUMBER_BYTES: usize = 9;

/// Bytes that sort as the numbers do, with NULL first.
#[inline]
pub fn number(number: Option<i64>) -> [u8; NUMBER_BYTES] {
    let mut bytes = [u8::from(number.is_some()); NUMBER_BYTES];
    bytes[1..].copy_from_slice(&number.map_or(0, |it| it ^ i64::MIN).to_be_bytes());
    bytes
}

pub fn read_number(bytes: &[u8]) -> Option<i64> {
    let (&is_known, rest) = bytes.split_first()?;
    rest.first_chunk().filter(|_| is_known == 1).map(|&it| i64::from_be_bytes(it) ^ i64::MIN)
}

/// Appends the key of all the owners of a file together.
#[inline]
pub fn write_owners(ids: [Option<i64>; 3], fileset: Option<&str>, out: &mut Vec<u8>) {
    out.push(TOGETHER);
    out.extend_from_slice(ids.map(number).as_flattened());
    if let Some(name) = fileset {
        out.push(FILESET);
        out.extend_from_slice(name.as_bytes());
    }
}

/// Appends the key of a tag, which counts as an owner.
pub fn write_tag(tag: &str, out: &mut Vec<u8>) {
    out.push(TAG);
    out.extend_from_slice(tag.as_bytes());
}

/// Whether [`write_tag`] wrote a key.
pub fn is_tag(key: &[u8]) -> bool {
    key.first() == Some(&TAG)
}

/// Whether [`write_owners`] wrote a key.
pub fn is_together(key: &[u8]) -> bool {
    key.first() == Some(&TOGETHER) && key.len() > 3 * NUMBER_BYTES
}

/// The key of each known owner in what [`write_owners`] wrote. Any other key stays as it is.
pub fn each_owner(owners: &[u8]) -> Vec<Vec<u8>> {
    if !is_together(owners) {
        return vec![owners.into()];
    }
    let (ids, fileset) = owners[1..].split_at(3 * NUMBER_BYTES);
    let known = (0..).zip(ids.chunks(NUMBER_BYTES)).filter(|(_, id)| read_number(id).is_some());
    known
        .map(|(kind, id)| [&[kind], id].concat())
        .chain((!fileset.is_empty()).then(|| fileset.into()))
        .collect()
}

/// The key of the deepest directory of at most `depth` components that holds `path`, and how many
/// it has.
#[inline]
pub fn directory_of(path: &[u8], depth: usize) -> (&[u8], usize) {
    let slashes = memchr::memchr_iter(b'/', path).take(depth.saturating_add(1));
    let (found, last) = slashes.enumerate().last().unwrap_or_default();
    (&path[..=last], found)
}

/// Whether a key is a directory's, and it and all that can be below it lie within a span of paths.
pub fn lies_within(key: &[u8], span: &RangeInclusive<String>) -> bool {
    let (first, last) = (span.start().as_bytes(), span.end().as_bytes());
    key.starts_with(b"/") && first <= &key[..key.len() - 1] && key < last && !last.starts_with(key)
}

/// The path of a directory's key. An empty name, as an object's key may have, keeps its slash.
pub fn path(key: &[u8]) -> Cow<'_, str> {
    let has_name = !matches!(key, [_] | [.., b'/', _]);
    String::from_utf8_lossy(&key[..key.len() - usize::from(has_name)])
}

/// The kind of a principal, and what tells it from the others of its kind.
pub fn describe(key: &[u8]) -> (&'static str, Cow<'_, str>) {
    match OWNERS.get(usize::from(key[0])) {
        None => ("dir", path(key)),
        Some(kind) if key[0] >= FILESET => (kind, String::from_utf8_lossy(&key[1..])),
        Some(kind) => (kind, read_number(&key[1..]).unwrap_or_default().to_string().into()),
    }
}
