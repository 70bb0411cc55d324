use crate::{Result, Spec, Summary};

/// A [`Summary`] for each of many groups, and how much memory they hold.
#[derive(Debug)]
pub struct Groups {
    spec: Spec,
    summaries: Vec<Summary>,
    /// Kept by increments: adding up a million groups for each batch would be slow.
    held: usize,
}

impl Groups {
    /// No groups yet.
    pub fn new(spec: Spec) -> Self {
        Self { spec, summaries: Vec::new(), held: 0 }
    }

    /// What the groups share.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Adds empty groups, up to `count`.
    pub fn grow_to(&mut self, count: usize) {
        self.summaries.resize_with(count.max(self.summaries.len()), Summary::default);
    }

    /// Adds each value to the group at the same place in `groups`.
    pub fn add(&mut self, groups: &[usize], mut values: &[i64]) {
        for run in groups.chunk_by(|left, right| left == right) {
            let own;
            (own, values) = values.split_at(run.len());
            if !matches!(*own, [value] if self.summaries[run[0]].try_push(value)) {
                self.change(run[0], |summary, spec| summary.add(spec, own));
            }
        }
    }

    /// Adds the values of an [encoded](Summary::encode) summary to a group.
    pub fn merge_encoded(&mut self, group: usize, bytes: &[u8]) -> Result<()> {
        self.change(group, |summary, spec| summary.merge_encoded(spec, bytes))
    }

    /// One group.
    pub fn get(&self, group: usize) -> &Summary {
        &self.summaries[group]
    }

    /// Lends out one group.
    #[inline]
    pub fn change<T>(&mut self, group: usize, change: impl FnOnce(&mut Summary, &Spec) -> T) -> T {
        let summary = &mut self.summaries[group];
        self.held -= summary.bytes();
        let outcome = change(summary, &self.spec);
        self.held += summary.bytes();
        outcome
    }

    /// Takes the first `count` groups, or all if there are no more. The others move down.
    pub fn take_first(&mut self, count: usize) -> Vec<Summary> {
        let rest = self.summaries.split_off(count.min(self.summaries.len()));
        let taken = std::mem::replace(&mut self.summaries, rest);
        self.held -= taken.iter().map(Summary::bytes).sum::<usize>();
        taken
    }

    /// The memory that the groups hold.
    pub fn bytes(&self) -> usize {
        self.held + self.summaries.capacity() * size_of::<Summary>()
    }
}
