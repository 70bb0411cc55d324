//! `metafusion du`.

use clap::Args;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionContext;
use futures::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use metafusion::extension::Owners;

use crate::output::{self, Format};
use crate::subject::{Subject, SubjectOptions, quoted};
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  metafusion du --snapshot store /projects --depth 2
  metafusion du --mdt /dev/mapper/mdt0 --ost /dev/mapper/ost* --user alice --depth 3
  metafusion du --dir /home --by user --format csv";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// List directories down to this many levels below the start [default: 1, or 0 with --by]
    #[arg(short, long, value_name = "N", visible_alias = "max-depth")]
    depth: Option<u16>,

    /// Count the bytes that files hold, and not those that they take up
    #[arg(long, visible_alias = "apparent-size")]
    apparent: bool,

    /// Count only this user's files
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// Count only this group's files
    #[arg(long, value_name = "NAME")]
    group: Option<String>,

    /// Give each directory a row for each owner
    #[arg(long, value_enum)]
    by: Option<Owner>,

    /// Count only files and symbolic links
    #[arg(long)]
    files_only: bool,

    /// What the rows are in the order of
    #[arg(long, value_enum, default_value_t)]
    sort: Order,

    /// Print the SQL, and do not run it
    #[arg(long)]
    sql: bool,

    #[command(flatten)]
    subject: SubjectOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Owner {
    User,
    Group,
    Project,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Order {
    #[default]
    Bytes,
    Inodes,
    Path,
}

impl Arguments {
    pub async fn run(
        mut self,
        ctx: SessionContext,
        format: Format,
        bar: ProgressBar,
    ) -> Result<()> {
        let subject = self.subject.clone().open(&ctx).await?;
        if !subject.knows("size") && (self.apparent || !subject.knows("blocks")) {
            return Err(Error::Refused("the source has no sizes".into()));
        }
        if !self.apparent && !subject.knows("blocks") {
            let notice =
                "the source does not know what files take up, so these are their apparent sizes";
            metafusion::monitor(&ctx).notice(notice.into());
            self.apparent = true;
        }
        subject.note_hidden_links(&ctx);
        let sql = self.sql(&subject, &ctx).await?;
        if self.sql {
            return output::print_text(&format!("{sql};\n"));
        }
        let rows = ctx.sql(&sql).await?.execute_stream().await?;
        let (schema, mut rows) =
            (rows.schema(), rows.try_filter(|it| std::future::ready(it.num_rows() > 0)).boxed());
        let first = rows.try_next().await?;
        if first.is_none() {
            subject.require_top(&ctx).await?;
        }
        let monitor = metafusion::monitor(&ctx);
        let rows = futures::stream::iter(first.map(Ok)).chain(rows).inspect_ok(move |rows| {
            if rows["unknown_sizes"].as_primitive::<Int64Type>().iter().any(|it| it > Some(0)) {
                monitor.notice("the bytes leave out the inodes in unknown_sizes".into());
            }
        });
        let rows = RecordBatchStreamAdapter::new(schema, rows);
        output::print(Box::pin(rows), &ctx, format, bar).await
    }

    async fn sql(&self, subject: &Subject, ctx: &SessionContext) -> Result<String> {
        let least = subject.top_depth();
        let most = least + usize::from(self.depth.unwrap_or(self.by.is_none().into()));
        let owner = self.by.map(|by| {
            let choices =
                [Owners::Users.columns(), Owners::Groups.columns(), ["projid"; 2]][by as usize];
            choices
                .into_iter()
                .find(|it| subject.knows(it))
                .ok_or(Error::Refused(format!("the source has no {}", choices[0])))
        });
        let owner = owner.transpose()?.map_or(String::new(), |it| format!(", {it}"));
        let totals = match self.fits_index(subject, most, ctx).await? {
            true => self.totals_in_index(subject, most),
            false => format!(
                "SELECT dir{owner}, sum(bytes) AS bytes, sum(inodes) AS inodes, sum(unknown) AS unknown\n  \
                 FROM (SELECT unnest(path_ancestors(dir)) AS dir, * EXCEPT (dir) FROM ({}))\n  \
                 WHERE path_depth(dir) >= {least} GROUP BY dir{owner}",
                self.own_totals(subject, most, &owner)?
            ),
        };
        let bytes = if self.apparent { "apparent_bytes" } else { "allocated_bytes" };
        let first = ["totals.bytes DESC NULLS LAST, ", "inodes DESC, ", ""][self.sort as usize];
        Ok(format!(
            "SELECT bytes AS {bytes}, inodes, unknown AS unknown_sizes{owner}, {} AS path\nFROM ({totals}) totals\nORDER BY {first}path{owner}",
            subject.shown("dir")
        ))
    }

    /// The totals of each directory, without those of the listed ones below it.
    fn own_totals(&self, subject: &Subject, depth: usize, owner: &str) -> Result<String> {
        let mut filters = Vec::from_iter(subject.scope("path"));
        for (owners, name) in [(Owners::Users, &self.user), (Owners::Groups, &self.group)] {
            filters.extend(
                name.as_ref()
                    .map(|it| subject.owned_by(owners, it))
                    .transpose()
                    .map_err(Error::Refused)?,
            );
        }
        filters.extend(self.files_only.then(|| "coalesce(type IN ('file', 'link'), true)".into()));
        let (column, unit) = if self.apparent { ("size", "") } else { ("blocks", " * 512") };
        // A sum of integers could wrap.
        let [sum, max] =
            ["sum", "max"].map(|it| format!("{it}(CAST({column} AS DECIMAL(20, 0))){unit}"));
        if subject.top == "/" {
            filters.push("is_primary".into());
            return Ok(format!(
                "SELECT directory_of(path, type, {depth}) AS dir{owner}, {sum} AS bytes, count(*) AS inodes, \
                 count(*) - count({column}) AS unknown\n    FROM files WHERE {} GROUP BY 1{owner}",
                filters.join(" AND ")
            ));
        }
        // An inode's first name of all may be elsewhere, so its first one here counts.
        let (shared, top) = (subject.is_shared(), quoted(&subject.top));
        let directory = |path, kind| {
            format!(
                "CASE WHEN {path} = {top} THEN {top} ELSE directory_of({path}, {kind}, {depth}) END"
            )
        };
        let identity =
            subject.identity().iter().map(|it| format!(", CASE WHEN {shared} THEN {it} END"));
        Ok(format!(
            "SELECT coalesce(dir, {}) AS dir{owner}, CASE WHEN dir IS NULL THEN one ELSE total END AS bytes, \
             CASE WHEN dir IS NULL THEN 1 ELSE names END AS inodes, CASE WHEN dir IS NULL THEN least(unknown, 1) ELSE unknown END AS unknown\n    \
             FROM (SELECT CASE WHEN NOT {shared} THEN {} END AS dir{owner}, min(CASE WHEN {shared} THEN path END) AS first_path, \
             {sum} AS total, {max} AS one, count(*) AS names, count(*) - count({column}) AS unknown\n      \
             FROM files WHERE {} GROUP BY 1{owner}{})",
            directory("first_path", "'file'"),
            directory("path", "type"),
            filters.join(" AND "),
            identity.collect::<String>(),
        ))
    }

    /// The index counts each inode under its first name of all.
    async fn fits_index(
        &self,
        subject: &Subject,
        depth: usize,
        ctx: &SessionContext,
    ) -> Result<bool> {
        let Some((_, version)) = &subject.snapshot else { return Ok(false) };
        if depth > version.max_depth()
            || self.by.is_some()
            || self.user.is_some()
            || self.group.is_some()
        {
            return Ok(false);
        }
        let is_known = if self.files_only {
            "true".into()
        } else {
            format!("{} IS NOT NULL", self.index_columns()[2])
        };
        let sql = format!(
            "SELECT file_count + other_count FROM aggregates WHERE kind = 'dir' AND key IN ('/', {}) AND {is_known} ORDER BY key",
            quoted(&subject.top)
        );
        let rows = ctx.sql(&sql).await?.collect().await?;
        let counts: Vec<_> = rows
            .iter()
            .flat_map(|it| it.column(0).as_primitive::<Int64Type>().values().to_vec())
            .collect();
        Ok(match counts[..] {
            [_] => subject.top == "/",
            // The start is a directory, and no inode has two names.
            [all, _] => all == version.rows().cast_signed(),
            _ => false,
        })
    }

    /// The bytes of files, how many those leave out, and the bytes of other inodes.
    fn index_columns(&self) -> [&'static str; 3] {
        match self.apparent {
            true => ["size_total", "size_unknown", "other_size"],
            false => ["allocated_total", "blocks_unknown", "other_allocated"],
        }
    }

    fn totals_in_index(&self, subject: &Subject, depth: usize) -> String {
        let [bytes, unknown, others] = self.index_columns();
        let (bytes, inodes) = match self.files_only {
            true => (bytes.into(), "file_count"),
            false => (
                format!(
                    "CASE WHEN other_count > 0 THEN coalesce({bytes}, 0) + {others} ELSE {bytes} END"
                ),
                "file_count + other_count",
            ),
        };
        let scope = subject.scope("key").map_or(String::new(), |it| format!(" AND {it}"));
        format!(
            "SELECT key AS dir, {bytes} AS bytes, {inodes} AS inodes, {unknown} AS unknown FROM aggregates\n  \
             WHERE kind = 'dir' AND {inodes} > 0 AND path_depth(key) <= {depth}{scope}"
        )
    }
}
