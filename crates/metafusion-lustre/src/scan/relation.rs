//! What a scan gives: one table, or several joined on the inode that their rows come from.

use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::Field;

use crate::decoder::Keep;
use crate::records::Needs;
use crate::tables::{Column, PATHS};
use crate::{BoxError, Key, Skip, Table};

/// A test on rows, which the query engine supplies.
pub trait Predicate: Send + Sync + 'static {
    /// The positions of the columns that it reads, among those of its [`Relation`].
    fn columns(&self) -> &[usize];

    /// Tests `rows` rows, given those columns. A row passes only if the result is true.
    fn evaluate(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanArray, BoxError>;
}

/// The type of filter for a [`Relation`] that has none.
pub enum NoFilter {}

impl Predicate for NoFilter {
    fn columns(&self) -> &[usize] {
        match *self {}
    }

    fn evaluate(&self, _: Vec<ArrayRef>, _: usize) -> Result<BooleanArray, BoxError> {
        match *self {}
    }
}

/// Which rows of two relations a join gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    /// The pairs.
    Inner,
    /// The pairs, and the left rows that have no partner.
    Left,
    /// The pairs, and the rows of either side that have no partner.
    Full,
    /// The left rows that have a partner.
    Semi,
    /// The left rows that have no partner.
    Anti,
}

/// Pairs the rows of two relations that come from the same inode.
#[derive(Clone, Debug)]
pub struct Join<P> {
    /// Its columns come first.
    pub left: Relation<P>,
    /// Its columns follow. They are NULL in a row without a partner.
    pub right: Relation<P>,
    /// Which rows to give.
    pub kind: JoinKind,
    /// What else a pair must pass to count as one.
    pub on: Vec<P>,
}

#[derive(Clone, Debug)]
pub(super) enum Source<P> {
    Table(Table, Skip),
    Join(Box<Join<P>>),
}

/// Rows that one pass over the inodes can give, with filters of type `P`.
#[derive(Clone, Debug)]
pub struct Relation<P> {
    pub(super) source: Source<P>,
    pub(super) filters: Vec<P>,
    has_paths: bool,
}

/// One of a relation's columns.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    /// The position of its table among the relation's tables.
    pub table: usize,
    pub column: &'static Column,
}

impl<P> Relation<P> {
    /// All rows of one table.
    pub fn table(table: Table, skip: Skip) -> Self {
        Self { source: Source::Table(table, skip), filters: Vec::new(), has_paths: false }
    }

    /// The rows of a join.
    pub fn join(join: Join<P>) -> Self {
        Self { source: Source::Join(Box::new(join)), filters: Vec::new(), has_paths: false }
    }

    /// Adds a last column, with what [`fid2path`](crate::fid2path) gives for each row's inode. It is
    /// built after the filters, so none may read it, and the relation may not be joined.
    pub fn with_paths(self) -> Self {
        Self { has_paths: true, ..self }
    }

    /// Whether [`Self::with_paths`] made it.
    pub fn has_paths(&self) -> bool {
        self.has_paths
    }

    fn paths(&self) -> Option<&'static Column> {
        self.has_paths.then(|| &*PATHS)
    }

    /// Keeps only the rows that pass `filters` as well.
    pub fn filter(mut self, filters: impl IntoIterator<Item = P>) -> Self {
        self.filters.extend(filters);
        self
    }

    /// The same relation with filters of another type.
    pub fn try_map<Q, E>(&self, map: &impl Fn(&P) -> Result<Q, E>) -> Result<Relation<Q>, E> {
        let map_all = |filters: &[P]| filters.iter().map(map).collect::<Result<Vec<_>, E>>();
        let source = match &self.source {
            &Source::Table(table, skip) => Source::Table(table, skip),
            Source::Join(join) => Source::Join(Box::new(Join {
                left: join.left.try_map(map)?,
                right: join.right.try_map(map)?,
                kind: join.kind,
                on: map_all(&join.on)?,
            })),
        };
        Ok(Relation { source, filters: map_all(&self.filters)?, has_paths: self.has_paths })
    }

    /// The tables, from left to right.
    pub fn tables(&self) -> Vec<(Table, Skip)> {
        match &self.source {
            &Source::Table(table, skip) => vec![(table, skip)],
            Source::Join(join) => [join.left.tables(), join.right.tables()].concat(),
        }
    }

    /// The columns of all the tables. Names may repeat.
    pub fn fields(&self) -> Vec<Field> {
        let mut fields: Vec<_> = match &self.source {
            Source::Table(table, _) => {
                table.columns().iter().map(|it| Field::clone(&it.field)).collect()
            }
            Source::Join(join) => {
                let side = |side: &Self, may_lack: bool| {
                    side.fields().into_iter().map(move |field| {
                        let nullable = may_lack || field.is_nullable();
                        field.with_nullable(nullable)
                    })
                };
                side(&join.left, join.kind == JoinKind::Full)
                    .chain(side(&join.right, join.kind != JoinKind::Inner))
                    .collect()
            }
        };
        fields.extend(self.paths().map(|it| Field::clone(&it.field)));
        fields
    }

    /// What a filter on each column can tell of the inodes to read.
    pub fn keys(&self) -> Vec<Option<Key>> {
        let keys = |(table, _): (Table, _)| (0..table.columns().len()).map(move |at| table.key(at));
        self.tables().into_iter().flat_map(keys).chain(self.paths().map(|_| None)).collect()
    }

    /// The filters that some row of an inode must pass for the inode to give any row. Each comes
    /// with the number of columns before those that it counts in.
    ///
    /// The filters of a relation that pads its rows with NULLs are among them only if
    /// `with_padded` is set, which is right for a caller that uses only tests that NULL fails.
    pub fn required_filters(&self, with_padded: bool) -> Vec<(usize, &P)> {
        let usable = with_padded || !self.pads();
        let mut filters: Vec<_> =
            self.filters.iter().filter(|_| usable).map(|it| (0, it)).collect();
        if let Source::Join(join) = &self.source {
            if join.kind != JoinKind::Full {
                filters.extend(join.left.required_filters(with_padded));
            }
            if matches!(join.kind, JoinKind::Inner | JoinKind::Semi) {
                let before = join.left.slots().len();
                let right = join.right.required_filters(with_padded).into_iter();
                filters.extend(right.map(|(offset, filter)| (before + offset, filter)));
            }
        }
        filters
    }

    /// Every filter, with the number of columns before those that it counts in.
    pub fn all_filters(&self) -> Vec<(usize, &P)> {
        let mut filters: Vec<_> = self.filters.iter().map(|it| (0, it)).collect();
        if let Source::Join(join) = &self.source {
            let before = join.left.slots().len();
            filters.extend(join.on.iter().map(|it| (0, it)).chain(join.left.all_filters()));
            filters.extend(join.right.all_filters().into_iter().map(|(at, it)| (before + at, it)));
        }
        filters
    }

    /// The tables and how they are joined, such as `inodes LEFT JOIN layouts`.
    pub fn describe(&self) -> String {
        let side = |side: &Self| match side.source {
            Source::Table(..) => side.describe(),
            Source::Join(_) => format!("({})", side.describe()),
        };
        match &self.source {
            Source::Table(table, _) => table.name().into(),
            Source::Join(join) => {
                let kind = format!("{:?}", join.kind).to_uppercase();
                format!("{} {kind} JOIN {}", side(&join.left), side(&join.right))
            }
        }
    }

    /// Whether each [`Key::Fid`] column always holds the FID of the row's inode.
    pub fn always_has_own_fid(&self) -> bool {
        !self.pads() && !self.has_strays()
    }

    /// Whether a row can come from a shard, but carry the FID of a master that was left out.
    pub fn has_strays(&self) -> bool {
        self.tables().iter().any(|&(table, _)| table == Table::Dirstripe)
    }

    fn pads(&self) -> bool {
        match &self.source {
            Source::Table(..) => false,
            Source::Join(join) => {
                join.kind != JoinKind::Inner || join.left.pads() || join.right.pads()
            }
        }
    }

    pub(super) fn slots(&self) -> Vec<Slot> {
        let tables = self.tables().into_iter().enumerate();
        let slots = |(at, (table, _)): (usize, (Table, _))| {
            table.columns().iter().map(move |column| Slot { table: at, column })
        };
        tables.flat_map(slots).chain(self.paths().map(|column| Slot { table: 0, column })).collect()
    }

    /// The inodes that can give rows.
    pub(super) fn keep(&self) -> Keep {
        match &self.source {
            &Source::Table(table, skip) => table.keep(skip),
            Source::Join(join) => {
                let (left, right) = (join.left.keep(), join.right.keep());
                Keep {
                    without_fid: left.without_fid || right.without_fid,
                    without_link: left.without_link || right.without_link,
                    agents: left.agents || right.agents,
                    files: match join.kind {
                        // A scan for `files` checks every agent.
                        _ if left.agents || right.agents => true,
                        JoinKind::Inner | JoinKind::Semi => left.files && right.files,
                        JoinKind::Left | JoinKind::Anti => left.files,
                        JoinKind::Full => left.files || right.files,
                    },
                }
            }
        }
    }
}

impl<P: Predicate> Relation<P> {
    /// What must be decoded for the rows, the filters and the columns at `projection`.
    pub(super) fn needs(&self, projection: &[usize]) -> Needs {
        let slots = self.slots();
        let filtered = (self.all_filters().into_iter())
            .flat_map(|(offset, filter)| filter.columns().iter().map(move |at| offset + at));
        let columns = filtered.chain(projection.iter().copied()).map(|at| slots[at].column.needs);
        let tables = self.tables().into_iter().map(|(table, _)| table.needs());
        columns.chain(tables).fold(Needs::NOTHING, |all, needs| all | needs)
    }
}
