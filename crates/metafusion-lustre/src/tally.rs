use std::ops::{Index, IndexMut};

macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        /// Something that a scan counts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $($(#[$doc])* $variant,)*
        }

        impl Counter {
            /// Every counter, with its name in `EXPLAIN ANALYZE`.
            pub const ALL: &[(Self, &str)] = &[$((Self::$variant, $name)),*];
        }
    };
}

counters! {
    /// Bytes read from the devices.
    BytesRead "bytes_read",
    /// FIDs looked up in object indexes.
    Lookups "fid_lookups",
    /// Directories whose entries were read.
    DirectoriesRead "directories_read",
    /// Inodes in use that were read as candidates for rows.
    InodesRead "inodes_read",
    /// Inodes that a filter dropped before their attributes were parsed.
    Filtered "skipped_by_filter",
    /// Inodes without a FID of their own.
    NoFid "skipped_no_fid",
    /// Inodes without a link attribute.
    NoLinkEa "skipped_no_linkea",
    /// Stand-ins for inodes on other MDTs.
    Agent "skipped_agent",
    /// Files that are open but have lost their last name.
    Orphan "skipped_orphan",
    /// Inodes that ext4 or Lustre keeps for itself, and deleted ones.
    Internal "skipped_internal",
    /// Inodes that could not be read.
    Damaged "skipped_damaged",
}

/// A number for each [`Counter`].
#[derive(Clone, Debug, Default)]
pub struct Tally([u64; Counter::ALL.len()]);

impl Index<Counter> for Tally {
    type Output = u64;

    #[inline]
    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Tally {
    #[inline]
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}
