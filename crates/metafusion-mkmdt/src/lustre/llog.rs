//! Lustre's logs: the changelog, its users, and the catalogues of both.

use super::{Fid, words};
use crate::population::NOW;

const CHUNK: usize = 8192;
/// As many as a header's bitmap can mark.
pub const RECORDS_PER_LOG: usize = 64_767;
/// The sequence of the logs' own objects.
pub const SEQUENCE: u64 = 1;

/// A record's type and body.
pub type Record = (u32, Vec<u8>);

fn framed(slot: usize, (kind, body): &Record) -> Vec<u8> {
    let (len, slot) = ((24 + body.len().next_multiple_of(8)) as u32, slot as u32);
    let padding = vec![0; body.len().next_multiple_of(8) - body.len()];
    [&words(&[len, slot, *kind, 0]), body, &padding, &words(&[len, slot])]
        .map(Vec::as_slice)
        .concat()
}

/// A log in which every record is live.
pub fn log(records: &[Record]) -> Vec<u8> {
    let mut header = words(&[0, 0, records.len() as u32 + 1, 88]);
    header.resize(CHUNK - 24, 0);
    (0..=records.len()).for_each(|slot| header[72 + slot / 8] |= 1 << (slot % 8));
    let mut bytes = framed(0, &(0x1064_5539, header));
    for (slot, record) in (1..).zip(records) {
        let record = framed(slot, record);
        if bytes.len() % CHUNK + record.len() > CHUNK {
            bytes.resize(bytes.len().next_multiple_of(CHUNK), 0);
        }
        bytes.extend(record);
    }
    bytes
}

pub fn catalogue_entry(id: u32) -> Record {
    (0x1064_553B, words(&[id, 0, SEQUENCE as u32, 0, 0, 0, 0, 0, 0, 0]))
}

pub fn user() -> Record {
    (0x1067_0000, words(&[1, NOW as u32, 0, 0]))
}

pub fn setattr(index: u64, file: Fid) -> Record {
    const NO_NAME_VERSION_1: u32 = 0x1000 << 16;
    let numbers = [index, 0, NOW.cast_unsigned() << 30].map(u64::to_le_bytes).concat();
    (
        0x1066_0000,
        [words(&[NO_NAME_VERSION_1, 14]), numbers, file.little_endian(), vec![0; 16]].concat(),
    )
}
