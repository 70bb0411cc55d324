//! The parent and name of each directory seen so far: about 50 bytes and the name for each.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::memory::Claim;
use crate::{Fid, Result};

/// A directory's position in the table.
pub type NodeId = u32;

/// Where the way up from a directory ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Reach {
    /// At the root.
    Listed,
    /// At a directory that clients do not see.
    Hidden,
    /// At a directory that is missing or damaged.
    Lost,
    /// Nowhere, as during a rename on a mounted device.
    Looped,
    /// At an MDT that was not given.
    Beyond,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Known only as something's parent.
    Unread,
    Linked,
    /// On the way that is being followed.
    Passed,
    Settled(Reach),
}

struct Node {
    fid: Fid,
    name_start: usize,
    /// The root is its own parent.
    parent: NodeId,
    /// 0 for the root and for shards, which add nothing to a path.
    name_len: u16,
    state: State,
}

pub struct DirectoryTable {
    nodes: Vec<Node>,
    names: Vec<u8>,
    by_fid: HashTable<NodeId>,
    hasher: RandomState,
    way: Vec<NodeId>,
    claim: Claim,
}

impl DirectoryTable {
    pub fn new(claim: Claim) -> Self {
        Self {
            nodes: Vec::new(),
            names: Vec::new(),
            by_fid: HashTable::new(),
            hasher: RandomState::default(),
            way: Vec::new(),
            claim,
        }
    }

    /// Charges the table's size to the memory pool.
    pub fn account(&mut self) -> Result<()> {
        let nodes = self.nodes.capacity() * size_of::<Node>();
        self.claim.grow_to(nodes + self.names.capacity() + self.by_fid.allocation_size())
    }

    /// Whether the ids are in danger of running out.
    pub fn is_full(&self) -> bool {
        self.nodes.len() > 1 << 31
    }

    /// The node of a directory, which is added if it is new.
    pub fn node(&mut self, fid: Fid) -> NodeId {
        let Self { nodes, by_fid, hasher, .. } = self;
        let hash = |fid: Fid| hasher.hash_one(fid.key());
        if let Some(&id) = by_fid.find(hash(fid), |&id| nodes[id as usize].fid == fid) {
            return id;
        }
        let id = nodes.len() as NodeId;
        reserve_gently(nodes, 1);
        nodes.push(Node { fid, name_start: 0, parent: id, name_len: 0, state: State::Unread });
        by_fid.insert_unique(hash(fid), id, |&id| hash(nodes[id as usize].fid));
        id
    }

    pub fn fid(&self, id: NodeId) -> Fid {
        self.nodes[id as usize].fid
    }

    /// Records a directory's parent and name, unless they are known.
    pub fn link(&mut self, fid: Fid, parent: Fid, name: &[u8]) {
        let (id, parent) = (self.node(fid), self.node(parent));
        let node = &mut self.nodes[id as usize];
        if node.state == State::Unread {
            let (name_start, name_len) = (self.names.len(), name.len() as u16);
            *node = Node { fid, name_start, parent, name_len, state: State::Linked };
            reserve_gently(&mut self.names, name.len());
            self.names.extend_from_slice(name);
        }
    }

    /// Records that the way up ends at a directory, unless it is known to go on.
    pub fn end_at(&mut self, fid: Fid, reach: Reach) {
        let id = self.node(fid);
        let state = &mut self.nodes[id as usize].state;
        if *state == State::Unread {
            *state = State::Settled(reach);
        }
    }

    /// Follows a directory upward. The error is the directory that must be read to go on.
    pub fn follow(&mut self, mut id: NodeId) -> Result<Reach, NodeId> {
        let outcome = loop {
            let node = &mut self.nodes[id as usize];
            match node.state {
                State::Settled(reach) => break Ok(reach),
                State::Passed => break Ok(Reach::Looped),
                State::Unread => break Err(id),
                State::Linked => {
                    node.state = State::Passed;
                    self.way.push(id);
                    id = node.parent;
                }
            }
        };
        for id in self.way.drain(..) {
            self.nodes[id as usize].state = outcome.map_or(State::Linked, State::Settled);
        }
        outcome
    }

    /// Appends the path of a listed directory and a slash. Gives up, and returns false, if that
    /// is longer than `limit`.
    pub fn write_path<'a>(
        &'a self,
        mut id: NodeId,
        limit: usize,
        stack: &mut Vec<&'a [u8]>,
        out: &mut Vec<u8>,
    ) -> bool {
        stack.clear();
        let mut len = 1;
        loop {
            let node = &self.nodes[id as usize];
            if node.name_len > 0 {
                stack.push(&self.names[node.name_start..][..node.name_len.into()]);
                len += usize::from(node.name_len) + 1;
            }
            if len > limit {
                return false;
            }
            if node.parent == id {
                break;
            }
            id = node.parent;
        }
        out.push(b'/');
        for name in stack.iter().rev() {
            out.extend_from_slice(name);
            out.push(b'/');
        }
        true
    }
}

/// Grows by a quarter, where doubling would waste up to half of the memory.
fn reserve_gently<T>(items: &mut Vec<T>, more: usize) {
    if items.capacity() - items.len() < more {
        items.reserve_exact((items.len() / 4).max(more).max(1024));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fid(oid: u32) -> Fid {
        Fid { seq: 0x2_0000_0401, oid, ver: 0 }
    }

    #[test]
    fn a_cycle_and_what_hangs_from_it_are_looped() {
        let mut table = DirectoryTable::new(Claim::new(None));
        for (child, parent) in [(1, 2), (2, 3), (3, 2)] {
            table.link(fid(child), fid(parent), b"d");
        }
        let below = table.node(fid(1));
        assert_eq!(table.follow(below), Ok(Reach::Looped));
    }

    #[test]
    fn a_directory_takes_at_most_64_bytes_and_its_name() {
        let mut table = DirectoryTable::new(Claim::new(None));
        for count in 1..300_000 {
            table.link(fid(count), Fid::ROOT, b"twelve bytes");
            let held = table.nodes.capacity() * size_of::<Node>()
                + table.names.capacity()
                + table.by_fid.allocation_size();
            assert!(count < 5000 || held <= (64 + 12) * count as usize, "{held} for {count}");
        }
    }
}
