//! `metafusion find`. The expression becomes one query, and its rows are printed as they come.

mod arguments;
mod doubts;
mod lists;
mod logic;
mod lustre;
mod predicates;
mod printf;
mod query;
mod render;
mod sink;
mod syntax;
mod unique;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{ArgGroup, Args};
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use indicatif::ProgressBar;
use metafusion::extension::on_all_cores;
use metafusion_index::Source;

use self::doubts::Doubts;
pub use self::doubts::was_read;
use self::lists::Lists;
pub use self::lustre::is_ost_list;
use self::printf::Template;
use self::query::Query;
use self::render::Style;
use self::sink::{Sink, render};
pub use self::syntax::{argument_count, is_operator_or_test};
use self::unique::Unique;
use crate::output::print_text;
use crate::subject::{Subject, SubjectOptions, has_row};
use crate::{Error, Result};

const HELP: &str = r"The expression is GNU find's:
  -name -iname -path -ipath -lname -regex -iregex -regextype -type -size -empty -perm -links -inum
  -user -group -uid -gid -nouser -nogroup -[acm]time -[acm]min -daystart -newer -[ac]newer -newerXY
  -maxdepth -mindepth -prune -print -print0 -printf -ls -true -false ( ) ! -a -o ,
with -tag, -fid, and those of lfs find:
  --ost --pool --stripe-count --stripe-size --mdt-index --mdt-count --mdt-hash --projid --blocks
  --btime --layout --mirror-count --mirror-state --comp-count --comp-flags --foreign

Examples:
  metafusion find --snapshot store --mount /scratch -type f -atime +90 -print0
  metafusion find --mdt /dev/mapper/mdt0 --mount /lustre --unique --split 8 --output lists --ost 17 -print0
  metafusion find --dir /home -perm -o+w ! -type l -printf '%M %u %p\n'";

#[derive(Args)]
#[command(after_help = HELP, override_usage = "metafusion find [OPTIONS] <SOURCE> [PATH] [EXPRESSION]")]
#[command(group(ArgGroup::new("lists").requires("output")))]
pub struct Arguments {
    /// Print FIDs in place of paths, each once
    #[arg(long)]
    fids: bool,

    /// Print only one name for each inode
    #[arg(long)]
    unique: bool,

    /// Write this many lists, balanced by size
    #[arg(long, value_name = "N", group = "lists", value_parser = clap::value_parser!(u16).range(1..))]
    split: Option<u16>,

    /// Write a list for each owner
    #[arg(long, group = "lists")]
    by_owner: bool,

    /// A new or empty folder for the lists, which only you can read
    #[arg(long, value_name = "DIR", requires = "lists")]
    output: Option<PathBuf>,

    /// Print the SQL, and do not run it
    #[arg(long)]
    sql: bool,

    #[command(flatten)]
    subject: SubjectOptions,

    #[arg(skip)]
    pub expression: Vec<OsString>,
}

impl Arguments {
    pub async fn run(self, ctx: SessionContext, bar: ProgressBar) -> Result<()> {
        let syntax = syntax::parse(&self.expression)?;
        let subject = self.subject.clone().open(&ctx).await?;
        let default = Template::parse(if self.fids { br"%LF\n" } else { br"%p\n" }, &subject)
            .map_err(Error::Refused)?;
        let tags = match &subject.snapshot {
            Some((store, version)) => store.tags(version).await?,
            None => Vec::new(),
        };
        let query = Query::new(&syntax, &subject, &tags, default, &self.extra_columns(&subject)?)?;
        if self.fids && !query.actions.iter().all(|it| it.columns().any(|it| it == "fid")) {
            return Err(Error::Usage(
                "--fids takes the place of an action; or use -printf '%LF\\0'".into(),
            ));
        }
        if self.sql {
            return print_text(&format!("{};\n", query.sql));
        }
        if query.scans_twice && subject.source.is_standard_input() {
            return Err(Error::Refused(
                "-empty and -prune read the source twice, so save it to a file".into(),
            ));
        }
        if query.prunes && !has_row(&ctx, "type = 'dir'").await? {
            return Err(Error::Refused(format!(
                "{} lists no directories to prune; use ! -path",
                subject.source
            )));
        }
        let is_terminal = self.output.is_none() && std::io::stdout().is_terminal();
        let lists = self
            .output
            .as_ref()
            .map(|it| Lists::new(it, self.split.unwrap_or(0).into()))
            .transpose()?;
        let style = Arc::new(Style::new(&subject, is_terminal));
        let unique = (self.unique || self.fids).then(|| (Unique::new(&ctx), subject.identity()));
        let mut sink = Sink { style: &style, lists, is_by_owner: self.by_owner, unique, bar };
        let batches = ctx.sql(&query.sql).await?.execute_stream().await?;
        let (threads, shared_style) = (ctx.copied_config().target_partitions(), Arc::clone(&style));
        let mut printed = on_all_cores(batches.err_into(), threads, move |rows| {
            render(rows, &query, &shared_style)
        });
        let (mut doubts, mut rows) = (Doubts::default(), 0);
        while let Some(batch) = printed.try_next().await? {
            doubts.add(&batch.doubts);
            rows += batch.rows.num_rows();
            sink.take(&batch).await?;
        }
        if rows == 0 {
            subject.require_top(&ctx).await?;
        }
        let monitor = metafusion::monitor(&ctx);
        doubts.tell(&monitor);
        if subject.origin.is_lustre()
            && subject.shown_top == subject.top
            && !is_terminal
            && !self.fids
        {
            monitor.notice(
                "paths start at the file system's root; for a client's, give --mount".into(),
            );
        }
        sink.finish().await
    }

    fn extra_columns(&self, subject: &Subject) -> Result<Vec<&'static str>> {
        if self.by_owner && !subject.knows("uid") && !subject.knows("user_name") {
            return Err(Error::Refused(format!("{} has no owners", subject.source)));
        }
        if self.fids
            && !subject.origin.is_lustre()
            && !matches!(subject.origin, Source::Listing { .. })
        {
            return Err(Error::Refused(format!("{} has no FIDs", subject.source)));
        }
        if (self.unique || self.fids) && subject.hides_links() {
            return Err(Error::Refused(format!("{} has no FIDs or inode numbers", subject.source)));
        }
        let inode = [subject.identity(), &["nlink", "type"]].concat();
        let wanted = [
            (self.unique || self.fids, inode),
            (self.by_owner, vec!["uid", "user_name"]),
            (self.split.is_some(), vec!["size"]),
        ];
        Ok(wanted.into_iter().filter(|it| it.0).flat_map(|it| it.1).collect())
    }
}
