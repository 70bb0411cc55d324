//! The B-tree files that hold the object index and the FID location database.

use crate::ext2::BLOCK_SIZE;

/// A file with these rows, each a key of `key_len` bytes and its record, in ascending order.
pub fn file<const ROW: usize>(key_len: usize, rows: impl Iterator<Item = [u8; ROW]>) -> Vec<u8> {
    let rows: Vec<_> = std::iter::once([0; ROW]).chain(rows).collect();
    let mut file = vec![0; BLOCK_SIZE];
    let append = |file: &mut Vec<u8>, block: &[u8], first_key: &[u8]| {
        let number = (file.len() / BLOCK_SIZE) as u32;
        file.extend(block);
        file.resize(file.len().next_multiple_of(BLOCK_SIZE), 0);
        [&first_key[..key_len], &number.to_le_bytes()].concat()
    };
    // A real tree's leaves are partly empty from splitting.
    let mut slots = Vec::new();
    for leaf in rows.chunks(BLOCK_SIZE / ROW * 3 / 4) {
        let header = [0x1976, leaf.len() as u16].map(u16::to_le_bytes);
        slots.push(append(
            &mut file,
            &[header.as_flattened(), leaf.as_flattened()].concat(),
            &leaf[0],
        ));
    }
    let (limit, mut levels) = ((BLOCK_SIZE - 16) / (key_len + 4), 0);
    let node = |slots: &[Vec<u8>]| {
        let mut first = [limit as u16, slots.len() as u16 + 1].map(u16::to_le_bytes).concat();
        first.resize(key_len + 4, 0);
        [first, slots.concat()].concat()
    };
    while slots.len() >= limit {
        slots = slots
            .chunks(limit * 3 / 4)
            .map(|slots| append(&mut file, &node(slots), &slots[0]))
            .collect();
        levels += 1;
    }
    let sizes = [key_len as u16, (ROW - key_len) as u16, 4, levels].map(u16::to_le_bytes);
    let root = [&0xB_EDAB_B1ED_u64.to_le_bytes(), sizes.as_flattened(), &node(&slots)].concat();
    file[..root.len()].copy_from_slice(&root);
    file
}
