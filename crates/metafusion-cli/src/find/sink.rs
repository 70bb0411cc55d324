//! Turns rows into text, and sends that to standard output or to lists.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use indicatif::ProgressBar;
use metafusion::extension::Owners;

use super::doubts::Doubts;
use super::lists::Lists;
use super::printf::Template;
use super::query::Query;
use super::render::{Rows, Style};
use super::unique::Unique;
use crate::Result;
use crate::output::to_standard_output;

/// The text of a batch.
pub struct Printed {
    pub rows: RecordBatch,
    text: Vec<u8>,
    /// Where the text of each row ends.
    ends: Vec<usize>,
    pub doubts: Doubts,
}

pub fn render(batch: RecordBatch, query: &Query, style: &Style) -> Result<Printed> {
    let prints_lines = !style.is_terminal && query.actions.iter().any(Template::gives_lines);
    let mut doubts = Doubts::of(&batch, prints_lines)?;
    let flags: Vec<_> = (0..query.actions.len())
        .map(|at| query.has_flags.then(|| batch.column(at).as_boolean()))
        .collect();
    let rows = Rows::new(&batch, style);
    let (mut text, mut ends) =
        (Vec::with_capacity(rows.printed_len()), Vec::with_capacity(batch.num_rows()));
    let ending = query.actions[0].path_ending().filter(|_| !query.has_flags && !style.is_terminal);
    for row in 0..batch.num_rows() {
        if let Some(ending) = ending {
            rows.path(row, &mut text);
            text.push(ending);
            ends.push(text.len());
            continue;
        }
        for (template, flags) in query.actions.iter().zip(&flags) {
            if flags.is_none_or(|it| it.is_valid(row) && it.value(row)) {
                rows.write(template, row, &mut text);
            }
        }
        doubts.undecided += u64::from(flags.iter().flatten().any(|it| it.is_null(row)));
        ends.push(text.len());
    }
    Ok(Printed { rows: batch, text, ends, doubts })
}

/// The text of a row, and what decides its list.
pub struct Line<'a> {
    pub text: &'a [u8],
    pub owner: Option<Arc<str>>,
    pub size: Option<i64>,
}

pub struct Sink<'a> {
    pub style: &'a Style,
    pub lists: Option<Lists>,
    pub is_by_owner: bool,
    /// With the columns that tell inodes apart.
    pub unique: Option<(Unique, &'static [&'static str])>,
    pub bar: ProgressBar,
}

impl Sink<'_> {
    pub async fn take(&mut self, printed: &Printed) -> Result<()> {
        if self.unique.is_none() && self.lists.is_none() {
            return to_standard_output(&printed.text, &self.bar);
        }
        let rows = Rows::new(&printed.rows, self.style);
        let (mut own, mut shared, mut start) = (Vec::new(), Vec::new(), 0);
        for (row, &end) in printed.ends.iter().enumerate() {
            let text = &printed.text[std::mem::replace(&mut start, end)..end];
            let owner = self.is_by_owner.then(|| owner(&rows, row)).flatten();
            let line = Line { text, owner, size: rows.number("size", row) };
            match self.unique.as_ref().and_then(|it| shared_inode(&rows, row, it.1)) {
                _ if text.is_empty() => {}
                Some(inode) => shared.push((inode, line)),
                None => own.push(line),
            }
        }
        if let Some((unique, _)) = &mut self.unique {
            unique.hold(&shared).await?;
        }
        self.deliver(&own)
    }

    fn deliver(&mut self, lines: &[Line]) -> Result<()> {
        let Some(lists) = &mut self.lists else {
            let texts: Vec<_> = lines.iter().map(|line| line.text).collect();
            return to_standard_output(&texts.concat(), &self.bar);
        };
        lines.iter().try_for_each(|Line { text, owner, size }| match self.is_by_owner {
            true => lists.add_for_owner(owner.as_deref().unwrap_or("?"), text),
            false => lists.add_to_lightest(*size, text),
        })
    }

    pub async fn finish(mut self) -> Result<()> {
        if let Some((unique, _)) = self.unique.take() {
            unique.release(|lines| self.deliver(lines)).await?;
        }
        self.lists.map_or(Ok(()), Lists::publish)
    }
}

fn owner(rows: &Rows, row: usize) -> Option<Arc<str>> {
    let uid = rows.number("uid", row);
    let name = rows.text("user_name", row).map(Into::into).or_else(|| Owners::Users.name(uid?));
    name.or_else(|| Some(uid?.to_string().into()))
}

/// What tells the inode of a row from others, if it may have another name.
fn shared_inode(rows: &Rows, row: usize, identity: &[&str]) -> Option<String> {
    let is_shared =
        rows.number("nlink", row).is_none_or(|it| it > 1) && rows.text("type", row) != Some("dir");
    let parts = identity.iter().flat_map(|it| [rows.text(it, row).unwrap_or_default(), "\0"]);
    (is_shared && rows.text("fid", row).is_some()).then(|| parts.collect())
}
