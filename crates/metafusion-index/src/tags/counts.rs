//! How many rows of a node have each tag.

use serde::{Deserialize, Serialize};

/// A count for each id, ascending. Every node has one, so it is stored as one flat list, in which each
/// id is the step from the one before. That is half the size of a map, and several times as quick to read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<u64>", into = "Vec<u64>")]
pub struct TagCounts(Vec<u64>);

impl TagCounts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, id: u32) -> u64 {
        let pairs = self.0.as_chunks().0;
        pairs.binary_search_by_key(&id.into(), |&[id, _]| id).map_or(0, |at| pairs[at][1])
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, u64)> {
        self.0.as_chunks().0.iter().map(|&[id, count]| (id as u32, count))
    }
}

/// The counts of one id are added up.
impl FromIterator<(u32, u64)> for TagCounts {
    fn from_iter<I: IntoIterator<Item = (u32, u64)>>(counts: I) -> Self {
        let mut counts: Vec<_> = counts.into_iter().filter(|it| it.1 > 0).collect();
        counts.sort_unstable();
        let sum = |same: &[(u32, u64)]| [same[0].0.into(), same.iter().map(|it| it.1).sum()];
        Self(counts.chunk_by(|a, b| a.0 == b.0).flat_map(sum).collect())
    }
}

impl From<Vec<u64>> for TagCounts {
    fn from(mut flat: Vec<u64>) -> Self {
        let mut id = 0_u32;
        for step in flat.iter_mut().step_by(2) {
            id = id.wrapping_add(*step as u32);
            *step = id.into();
        }
        Self(flat)
    }
}

impl From<TagCounts> for Vec<u64> {
    fn from(counts: TagCounts) -> Self {
        let mut last = 0;
        let step =
            |(id, count): (u32, u64)| [(id - std::mem::replace(&mut last, id)).into(), count];
        counts.iter().flat_map(step).collect()
    }
}
