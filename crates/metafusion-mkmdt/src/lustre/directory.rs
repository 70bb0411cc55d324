//! Directory blocks. libext2fs cannot write the FIDs that ldiskfs keeps in entries.

use super::Fid;
use crate::ext2::{BLOCK_SIZE, Image};

pub const INDEXED_FLAG: u32 = 0x1000;

#[derive(Clone)]
pub struct Entry {
    pub name: Vec<u8>,
    pub inode: u32,
    pub mode: u16,
    pub fid: Option<Fid>,
}

impl Entry {
    fn encode(&self) -> Vec<u8> {
        let kind: u8 = match self.mode >> 12 {
            0o10 => 1,
            0o04 => 2,
            0o01 => 5,
            _ => 7,
        };
        let mut bytes = self.inode.to_le_bytes().to_vec();
        bytes.extend([
            0,
            0,
            self.name.len() as u8,
            kind | if self.fid.is_some() { 0x10 } else { 0 },
        ]);
        bytes.extend(&self.name);
        if let Some(fid) = self.fid {
            bytes.extend([0, 17]);
            bytes.extend(fid.big_endian());
        }
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }
}

/// One block of encoded entries. The last takes up the rest, which starts with `hidden`.
fn block(entries: &[Vec<u8>], hidden: &[u8]) -> Vec<u8> {
    let mut block = Vec::with_capacity(BLOCK_SIZE);
    for (index, entry) in entries.iter().enumerate() {
        let start = block.len();
        let len = if index + 1 == entries.len() { BLOCK_SIZE - start } else { entry.len() };
        block.extend(entry);
        block[start + 4..][..2].copy_from_slice(&(len as u16).to_le_bytes());
    }
    block.extend(hidden);
    block.resize(BLOCK_SIZE, 0);
    block
}

/// An index of (hash, block) slots in `room` bytes. The limit and count replace the first hash.
fn index(slots: &[(u32, u32)], room: usize) -> Vec<u8> {
    let mut bytes: Vec<u8> =
        slots.iter().flat_map(|&(hash, block)| super::words(&[hash, block])).collect();
    bytes[..4].copy_from_slice(&((room / 8) as u32 | (slots.len() as u32) << 16).to_le_bytes());
    bytes
}

/// The blocks of a directory. More than one means that it has a hash index.
pub fn contents(dots: &[Entry; 2], entries: &[Entry]) -> Vec<u8> {
    let mut encoded: Vec<_> = dots.iter().chain(entries).map(Entry::encode).collect();
    if encoded.iter().map(Vec::len).sum::<usize>() <= BLOCK_SIZE {
        return block(&encoded, &[]);
    }
    let mut hashed: Vec<_> =
        entries.iter().map(|it| Image::name_hash(&it.name)).zip(encoded.split_off(2)).collect();
    hashed.sort();
    let mut contents = vec![0; BLOCK_SIZE];
    let mut append = |block: Vec<u8>| {
        contents.extend(block);
        (contents.len() / BLOCK_SIZE - 1) as u32
    };
    let (mut slots, mut hashed, mut last_hash) = (Vec::new(), hashed.into_iter().peekable(), None);
    while let Some(&(first_hash, _)) = hashed.peek() {
        let continues = u32::from(last_hash == Some(first_hash));
        let (mut leaf, mut len) = (Vec::new(), 0);
        while let Some((hash, entry)) = hashed.next_if(|_| len < BLOCK_SIZE * 3 / 4) {
            len += entry.len();
            last_hash = Some(hash);
            leaf.push(entry);
        }
        slots.push((first_hash | continues, append(block(&leaf, &[]))));
    }
    let (room, mut levels) = (BLOCK_SIZE - encoded.concat().len() - 8, 0);
    while slots.len() > room / 8 {
        let node = |slots: &[(u32, u32)]| block(&[vec![0; 8]], &index(slots, BLOCK_SIZE - 8));
        slots = slots.chunks(400).map(|slots| (slots[0].0, append(node(slots)))).collect();
        levels += 1;
    }
    let root = block(&encoded, &[vec![0, 0, 0, 0, 1, 8, levels, 0], index(&slots, room)].concat());
    contents[..BLOCK_SIZE].copy_from_slice(&root);
    contents
}
