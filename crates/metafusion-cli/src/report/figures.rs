//! The numbers of a report. Each list has a fixed greatest length.

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::execution::options::ParquetReadOptions;
use datafusion::prelude::{DataFrame, SessionContext};
use metafusion::extension::Owners;
use metafusion_index::{Source, Store, Version, growth};
use serde_json::{Value, json};

use crate::output::{self, Format};
use crate::staging::Staging;
use crate::subject::{Subject, quoted};
use crate::{Error, Result};

const TREE_DEPTH: usize = 6;
const TREE_NODES: usize = 1500;
const ROWS: usize = 12;
const MAX_TARGETS: usize = 2000;
const MAX_VERSIONS: usize = 60;
/// The upper ends of the bands of age, in days. What is past the fourth is cold.
const AGES: [i64; 6] = [7, 30, 90, 365, 730, 1825];
const TOTALS: &str = "sum(bytes) AS bytes, coalesce(sum(files), 0) AS files, coalesce(sum(bytes) FILTER (WHERE age > 3), 0) AS cold";

pub async fn gather(ctx: &SessionContext, subject: &Subject) -> Result<Value> {
    let as_of = subject.snapshot.as_ref().map_or_else(Utc::now, |it| it.1.time);
    let folder = std::env::temp_dir();
    let staging = Staging::new(&folder).map_err(|cause| Error::Write { path: folder, cause })?;
    register_inodes(ctx, subject, as_of, &staging).await?;
    register_kinds(ctx, subject, &staging).await?;
    register_places(ctx, &staging).await?;
    let query = async |sql: String| rows(ctx, ctx.sql(&sql).await?).await;
    let totals = query(format!(
        "SELECT {TOTALS}, coalesce(sum(files) FILTER (WHERE is_directory), 0) AS directories, coalesce(sum(unknown), 0) AS unknown FROM kinds"
    ));
    let totals = totals.await?[0].take();
    if totals["files"] == 0 {
        subject.require_top(ctx).await?;
    }
    let (depth, shown) = (subject.top_depth(), subject.shown("dir"));
    let mut figures = json!({
        "source": subject.origin.to_string(),
        "top": subject.shown_top,
        "asOf": as_of.format("%Y-%m-%d").to_string(),
        "isAllocated": subject.knows("blocks"),
        "totals": totals,
    });
    let mut queries = vec![
        // A directory has at least what one below it has, so the largest hang together.
        ("tree", format!(
            "SELECT {shown} AS name, dir, sum(bytes) AS bytes, sum(files) AS files, sum(cold) AS cold, max(used) AS used
             FROM (SELECT unnest(path_ancestors(cut)) AS dir, * FROM
                   (SELECT directory_of(dir, 'dir', {}) AS cut, {TOTALS}, max(used) AS used FROM places GROUP BY 1))
             WHERE path_depth(dir) >= {depth} GROUP BY dir ORDER BY sum(bytes) DESC NULLS LAST, dir LIMIT {TREE_NODES}",
            depth + TREE_DEPTH
        )),
        ("largest", format!("SELECT {shown} AS name, {TOTALS} FROM places GROUP BY dir ORDER BY 2 DESC NULLS LAST, 1 LIMIT {ROWS}")),
        ("ages", format!("SELECT age AS band, {TOTALS} FROM kinds WHERE age IS NOT NULL GROUP BY age")),
        ("sizes", format!("SELECT size_band AS band, {TOTALS} FROM kinds WHERE size_band IS NOT NULL AND NOT is_directory GROUP BY 1")),
    ];
    let ranking = |name: &str, from: &str, key: &str| {
        format!(
            "SELECT {name} AS name, {TOTALS} FROM {from} WHERE {key} IS NOT NULL GROUP BY {key} ORDER BY 2 DESC NULLS LAST, 1 LIMIT {ROWS}"
        )
    };
    for (part, [id, names]) in
        [("users", Owners::Users.columns()), ("groups", Owners::Groups.columns())]
    {
        queries.push((
            part,
            match subject.knows(names) {
                true => ranking(names, "kinds", names),
                false => ranking(&format!("coalesce({names}({id}), '{id} ' || {id})"), "kinds", id),
            },
        ));
    }
    queries.push(("projects", ranking("'project ' || projid", "kinds", "projid")));
    if subject.knows("tags") {
        queries.push((
            "tags",
            ranking("tag", "(SELECT unnest(tags) AS tag, bytes, age, files FROM counted)", "tag"),
        ));
    }
    if subject.knows("osts") {
        let shares = "(SELECT unnest(osts) AS ost, share AS bytes, age, files FROM (SELECT osts, age, files, bytes / nullif(cardinality(osts), 0) AS share FROM counted))";
        for (part, key, from) in [("osts", "ost", shares), ("mdts", "mdt_index", "kinds")] {
            queries.push((part, format!("SELECT {key} AS band, {TOTALS} FROM {from} GROUP BY 1 ORDER BY 1 LIMIT {MAX_TARGETS}")));
        }
    }
    for (part, sql) in queries {
        figures[part] = query(sql).await?;
    }
    if let Some((store, version)) = &subject.snapshot {
        [figures["history"], figures["growth"]] = history(ctx, subject, store, version).await?;
    }
    let report = metafusion::monitor(ctx).report();
    figures["unreadable"] =
        (report.unreadable_count + subject.snapshot.as_ref().map_or(0, |it| it.1.gaps)).into();
    Ok(figures)
}

/// Makes the table `counted`, with a row for each inode. It is copied to `staging`, unless it is
/// quick to read again, or is on workers, which then send only totals.
async fn register_inodes(
    ctx: &SessionContext,
    subject: &Subject,
    as_of: DateTime<Utc>,
    staging: &Staging,
) -> Result<()> {
    let used = "CASE WHEN type = 'dir' THEN NULL ELSE greatest(atime, mtime) END";
    let bands = AGES.iter().enumerate().map(|(band, &days)| {
        format!("WHEN used > '{}' THEN {band} ", (as_of - TimeDelta::days(days)).to_rfc3339())
    });
    let bytes = if subject.knows("blocks") {
        "CAST(blocks AS DOUBLE) * 512"
    } else {
        "CAST(size AS DOUBLE)"
    };
    let own = ["tags", "osts", "mdt_index"].into_iter().filter(|it| subject.knows(it));
    let select = format!(
        "SELECT *, 1 AS files, CASE {} WHEN used IS NOT NULL THEN {} END AS age FROM
         (SELECT directory_of(path, type, {}) AS dir, coalesce(type = 'dir', false) AS is_directory, {bytes} AS bytes, {used} AS used,
                 size, uid, gid, projid, user_name, group_name{}
          FROM",
        bands.collect::<String>(),
        AGES.len(),
        i32::MAX,
        own.map(|it| format!(", {it}")).collect::<String>(),
    );
    let of = async |rows: String| ctx.sql(&format!("{select} {rows})")).await;
    let (file, shared) = (staging.url("inodes.parquet"), subject.is_shared());
    let stays = matches!(subject.source, Source::Snapshot { .. } | Source::Workers { .. });
    let inodes = match subject.scope("path") {
        _ if !stays => copied(ctx, of(subject.inodes("true")).await?, file).await?,
        None => of(subject.inodes("true")).await?,
        // Only the names of hard links need to be compared.
        Some(scope) => of(format!("files WHERE {scope} AND NOT {shared}"))
            .await?
            .union(copied(ctx, of(subject.inodes(shared)).await?, file).await?)?,
    };
    ctx.register_table("counted", inodes.into_view())?;
    Ok(())
}

/// Works out `rows` once, and gives them from a file.
async fn copied(ctx: &SessionContext, rows: DataFrame, file: String) -> Result<DataFrame> {
    let schema = rows.schema().as_arrow().clone();
    let options = DataFrameWriteOptions::new().with_single_file_output(true);
    rows.write_parquet(&file, options, None).await?;
    Ok(ctx.read_parquet(file, ParquetReadOptions::default().schema(&schema)).await?)
}

/// Makes the table `kinds`: the totals for each mix of owners, age and size, which serve most charts.
async fn register_kinds(ctx: &SessionContext, subject: &Subject, staging: &Staging) -> Result<()> {
    let mdt = if subject.knows("mdt_index") { ", mdt_index" } else { "" };
    let keys = format!("uid, gid, projid, user_name, group_name, is_directory, age{mdt}");
    let sql = format!(
        "SELECT CASE WHEN size <= 0 THEN 0 WHEN size > 0 THEN least(1 + CAST(greatest(log2(size / 256.0), 0) / 4 AS INT), 9) END AS size_band,
                {keys}, sum(bytes) AS bytes, count(*) AS files, count(*) - count(bytes) AS unknown
         FROM counted GROUP BY 1, {keys}"
    );
    let kinds = copied(ctx, ctx.sql(&sql).await?, staging.url("kinds.parquet")).await?;
    ctx.register_table("kinds", kinds.into_view())?;
    Ok(())
}

/// Makes the table `places`: the totals of what is cold in each directory, and of the rest.
async fn register_places(ctx: &SessionContext, staging: &Staging) -> Result<()> {
    let sql =
        "SELECT dir, max(age) AS age, sum(bytes) AS bytes, count(*) AS files, max(used) AS used
               FROM counted GROUP BY dir, age > 3";
    let places = copied(ctx, ctx.sql(sql).await?, staging.url("places.parquet")).await?;
    ctx.register_table("places", places.into_view())?;
    Ok(())
}

/// The total of the start in some versions, and where it has changed most since the one before.
async fn history(
    ctx: &SessionContext,
    subject: &Subject,
    store: &Store,
    newest: &Version,
) -> Result<[Value; 2]> {
    let mut versions = store.versions().await?;
    versions.retain(|it| it.number <= newest.number);
    let mut points = Vec::new();
    for version in versions.iter().rev().step_by(versions.len().div_ceil(MAX_VERSIONS)).rev() {
        let index = ctx.read_table(store.aggregates(Some(version.number)).await?)?;
        let filter = index
            .parse_sql_expr(&format!("principal = {}", quoted(&format!("dir::{}", subject.top))))?;
        let total =
            index.filter(filter)?.select_exprs(&["size_total AS bytes", "file_count AS files"])?;
        if let Some(mut point) = rows(ctx, total).await?.get(0).cloned() {
            point["time"] = version.time.format("%Y-%m-%d %H:%M:%S%.3f").to_string().into();
            points.push(point);
        }
    }
    let [.., before, _] = &versions[..] else { return Ok([Value::Null, Value::Null]) };
    let diff = ctx.read_table(store.diff(Some(before.number), Some(newest.number)).await?)?;
    ctx.register_table("grown", growth(diff, subject.top_depth() + 2)?.into_view())?;
    let sql = format!(
        "SELECT * FROM (SELECT {} AS name, sum(bytes) AS bytes, sum(inodes) AS files FROM grown WHERE {} GROUP BY dir) changes
         WHERE bytes <> 0 OR files <> 0 ORDER BY abs(bytes) DESC NULLS LAST, name LIMIT {ROWS}",
        subject.shown("dir"),
        subject.scope("dir").unwrap_or("true".into())
    );
    Ok([points.into(), rows(ctx, ctx.sql(&sql).await?).await?])
}

async fn rows(ctx: &SessionContext, frame: DataFrame) -> Result<Value> {
    let mut text = Vec::new();
    let keep = |piece: &[u8]| {
        text.extend_from_slice(piece);
        Ok(())
    };
    output::write_with(frame.execute_stream().await?, ctx, Format::Json, keep).await?;
    Ok(serde_json::from_slice(&text).expect("the program writes valid JSON"))
}
