//! The aggregate index against sums and sorts done here, and sketches under a memory limit.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{cast, ident};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use fastrand::Rng;
use metafusion::sketch::Kind;
use metafusion::{AgeBands, AgeBy, Aggregate};
use metafusion_testkit::{Row, assert_same, read_tsv, shared};

use crate::support::as_text;

const AS_OF: i64 = 1_700_000_000;
const DEPTH: usize = 3;
const QUANTILES: [(&str, f64); 8] = [
    ("min", 0.0),
    ("10p", 0.1),
    ("25p", 0.25),
    ("median", 0.5),
    ("75p", 0.75),
    ("90p", 0.9),
    ("99p", 0.99),
    ("max", 1.0),
];

struct File {
    path: String,
    kind: char,
    inode: u32,
    uid: i64,
    size: Option<i64>,
    /// `atime`, `ctime` and `mtime`, in seconds.
    times: [i64; 3],
}

/// Names that sort on either side of the slash, hard links, and times from 1901 to 2446.
fn files(count: u32) -> Vec<File> {
    let (mut random, mut files) = (Rng::with_seed(7), Vec::<File>::new());
    for inode in 0..count {
        let depth = random.usize(..6);
        let mut name = |level| match level {
            2 => format!("/d{}", random.u8(..200)),
            _ => ["/a", "/a.b", "/a0", "/é"][random.usize(..4)].into(),
        };
        let path = (0..depth).map(&mut name).collect::<String>() + &format!("/f{inode}");
        let mut time = || AS_OF + (random.i64(-3_800_000_000..13_000_000_000) >> random.u32(..20));
        let times = [time(), time(), time()];
        let size = (random.u8(..20) > 0).then(|| random.i64(0..) >> random.u32(..63));
        let kind = char::from(random.choice(*b"ffffffldp").unwrap());
        let new =
            File { path, kind, inode, uid: random.i64(0..50) >> random.u32(..6), size, times };
        files.push(
            match files.get(random.usize(..20 * (files.len() + 1))).filter(|it| it.kind == 'f') {
                Some(linked) => File { path: new.path, ..*linked },
                None => new,
            },
        );
    }
    files
}

fn session(threads: usize, memory: usize) -> SessionContext {
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory)));
    let config = SessionConfig::new()
        .with_target_partitions(threads)
        .with_sort_spill_reservation_bytes(1 << 20);
    let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
    metafusion::register(&ctx);
    ctx
}

async fn table(ctx: &SessionContext, files: &[File], folder: &tempfile::TempDir) -> DataFrame {
    for (part, files) in files.chunks(4000).enumerate() {
        let mut text = String::new();
        for File { path, kind, inode, uid, size, times: [atime, ctime, mtime] } in files {
            let size = size.map(|it| it.to_string()).unwrap_or_default();
            writeln!(
                text,
                "{kind},{inode},{uid},{},{size},{size},{atime},{ctime},{mtime},set{},{path}",
                uid / 4,
                uid % 3
            )
            .unwrap();
        }
        std::fs::write(folder.path().join(format!("{part}.csv")), text).unwrap();
    }
    let layout = "type,inode,uid,gid,size,_,atime,ctime,mtime,fileset,path";
    ctx.sql(&format!("SELECT * FROM listing_files('{}', '{layout}')", folder.path().display()))
        .await
        .unwrap()
}

/// The rows by column name, with times as microseconds.
async fn named(rows: DataFrame) -> Vec<Row> {
    let fields = rows.schema().fields().clone();
    let columns = fields.iter().map(|it| match it.data_type() {
        DataType::Timestamp(..) => cast(ident(it.name()), DataType::Int64).alias(it.name()),
        _ => ident(it.name()),
    });
    let batches = rows.select(columns).unwrap().collect().await.unwrap();
    let names = || fields.iter().map(|it| it.name().clone());
    as_text(&batches, "").into_iter().map(|row| names().zip(row).collect()).collect()
}

fn directories(file: &File) -> Vec<String> {
    let mut parts: Vec<_> = file.path.split('/').skip(1).collect();
    parts.truncate((parts.len() - usize::from(file.kind != 'd')).min(DEPTH));
    (0..=parts.len()).map(|depth| format!("/{}", parts[..depth].join("/"))).collect()
}

/// The first name of each file or symbolic link.
fn counted(files: &[File]) -> Vec<&File> {
    let (mut files, mut seen): (Vec<_>, _) = (files.iter().collect(), HashSet::new());
    files.sort_by_key(|it| &it.path);
    files.retain(|it| "fl".contains(it.kind) && seen.insert(it.inode));
    files
}

fn total(files: &[&File]) -> String {
    let sizes: Vec<_> = files.iter().filter_map(|it| it.size.map(i128::from)).collect();
    if sizes.is_empty() && !files.is_empty() {
        String::new()
    } else {
        sizes.iter().sum::<i128>().to_string()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_index_agrees_with_sorting_however_it_is_run() {
    let (files, folder) = (files(20_000), tempfile::tempdir().unwrap());
    let mut truth: BTreeMap<_, Vec<&File>> =
        files.iter().flat_map(directories).map(|it| (format!("dir::{it}"), Vec::new())).collect();
    for file in counted(&files) {
        let uid = file.uid;
        let owners = [
            format!("user_id::{uid}"),
            format!("group_id::{}", uid / 4),
            format!("fileset::set{}", uid % 3),
        ];
        for principal in directories(file).iter().map(|it| format!("dir::{it}")).chain(owners) {
            truth.entry(principal).or_default().push(file);
        }
    }
    let mut first_answer = None;
    let runs = [
        (Kind::Dd, 1, 1 << 30),
        (Kind::Dd, 7, 1 << 30),
        (Kind::Dd, 2, 8 << 20),
        (Kind::Exact, 3, 1 << 30),
    ];
    for (kind, threads, memory) in
        runs.into_iter().chain([Kind::Kll, Kind::Req, Kind::Td].map(|it| (it, 2, 1 << 30)))
    {
        let aggregate = Aggregate::default().sketch(kind).max_depth(DEPTH);
        let aggregate = aggregate.as_of(chrono::DateTime::from_timestamp_secs(AS_OF).unwrap());
        let ctx = session(threads, memory);
        let mut rows =
            named(aggregate.scan(table(&ctx, &files, &folder).await).await.unwrap().index).await;
        rows.sort_by_key(|row| row["principal"].clone());
        assert_same(
            "principals",
            rows.iter().map(|it| &it["principal"]).collect(),
            truth.keys().collect(),
        );
        rows.iter().for_each(|row| check_row(kind, row, &truth[&row["principal"]]));
        if kind == Kind::Dd {
            let first = first_answer.get_or_insert_with(|| rows.clone());
            first.iter().zip(&rows).for_each(|(first, row)| assert_eq!(first, row));
        }
    }
}

fn check_row(kind: Kind, row: &Row, files: &[&File]) {
    assert_eq!(row["principal"], format!("{}::{}", row["kind"], row["key"]));
    let unknown = files.iter().filter(|it| it.size.is_none()).count();
    let expected =
        [files.len().to_string(), total(files), unknown.to_string(), files.len().to_string()];
    assert_eq!(
        ["file_count", "size_total", "size_unknown", "blocks_unknown"].map(|it| row[it].clone()),
        expected,
        "{row:?}"
    );
    assert_eq!(row["allocated_total"], if files.is_empty() { "0" } else { "" });
    for (at, measure) in ["size", "atime", "ctime", "mtime"].into_iter().enumerate() {
        let value =
            |file: &&File| if at == 0 { file.size } else { Some(file.times[at - 1] * 1_000_000) };
        let mut values: Vec<_> = files.iter().filter_map(value).collect();
        values.sort();
        let cell = |name| row[&format!("{measure}_{name}")].parse::<i64>().ok();
        let sum: i128 = values.iter().copied().map(i128::from).sum();
        assert_eq!(cell("average").map(i128::from), sum.checked_div_euclid(values.len() as i128));
        for (name, quantile) in QUANTILES {
            let Some(answer) = cell(name) else {
                assert!(values.is_empty());
                continue;
            };
            let place = |quantile: f64| {
                values[(quantile.clamp(0.0, 1.0) * (values.len() - 1) as f64) as usize]
            };
            let is_right = match kind {
                _ if kind == Kind::Exact || name == "min" || name == "max" => {
                    answer == place(quantile)
                }
                Kind::Dd => {
                    let reference = if at == 0 { 0 } else { AS_OF * 1_000_000 };
                    answer.abs_diff(place(quantile)) <= place(quantile).abs_diff(reference) / 100
                }
                _ => (place(quantile - 0.025)..=place(quantile + 0.025)).contains(&answer),
            };
            assert!(
                is_right,
                "{kind:?} {}: {measure}_{name} is {answer}, not {}",
                row["principal"],
                place(quantile)
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ages_are_summed_by_directory_owner_and_band() {
    let (files, folder) = (files(20_000), tempfile::tempdir().unwrap());
    let mut truth = BTreeMap::<_, Vec<&File>>::new();
    for file in counted(&files) {
        let band = match (AS_OF - file.times[0].max(file.times[2])) as f64 / 86_400.0 {
            ..1.0 => "0-1d",
            ..400.0 => "1-400d",
            _ => "400d+",
        };
        directories(file).into_iter().for_each(|dir| {
            truth.entry([dir, file.uid.to_string(), band.into()]).or_default().push(file)
        });
    }
    let truth: Vec<_> = truth
        .into_iter()
        .map(|(key, files)| [&key[..], &[files.len().to_string(), total(&files)]].concat())
        .collect();
    for memory in [1 << 30, 8 << 20] {
        let ctx = session(2, memory);
        ctx.sql("SET metafusion.as_of = '2023-11-14T22:13:20Z'").await.unwrap();
        let aggregate = Aggregate::default()
            .max_depth(DEPTH)
            .ages(AgeBands::new(AgeBy::LastUse, [400, 1]).unwrap());
        let rows =
            named(aggregate.scan(table(&ctx, &files, &folder).await).await.unwrap().ages.unwrap())
                .await;
        assert_same(
            "ages",
            crate::support::pick(&rows, "dir uid age_band file_count size_total"),
            truth.clone(),
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_real_index_sums_to_what_was_recorded() {
    let Some(gufi) = shared("gufi") else { return };
    let (ctx, mut seen) = (session(2, 1 << 30), HashSet::new());
    let mut truth = BTreeMap::<_, (u64, u64, u64)>::new();
    for row in read_tsv(&gufi.join("truth.tsv")) {
        // GUFI leaves out a file of this name.
        if ["f", "l"].contains(&&*row["type"])
            && !row["path"].ends_with("/db.db")
            && seen.insert(row["inode"].clone())
        {
            let sums = truth.entry(row["uid"].clone()).or_default();
            let number = |name: &str| row[name].parse::<u64>().unwrap();
            *sums = (sums.0 + 1, sums.1 + number("size"), sums.2 + 512 * number("blocks"));
        }
    }
    let files = ctx
        .sql(&format!("SELECT * FROM gufi_files('{}')", gufi.join("trace").display()))
        .await
        .unwrap();
    let rows = named(Aggregate::default().scan(files).await.unwrap().index).await;
    let users = crate::support::pick(
        rows.iter().filter(|it| it["kind"] == "user_id"),
        "key file_count size_total allocated_total",
    );
    let expected = truth
        .into_iter()
        .map(|(uid, it)| vec![uid, it.0.to_string(), it.1.to_string(), it.2.to_string()]);
    assert_same("users", users, expected.collect());
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_aggregates_spill_and_stay_right() {
    let ctx = session(2, 16 << 20);
    // Group g holds g, g + 150000, and so on.
    let sql = "SELECT count(*), sum(abs(d - g - 150000) + abs(sketch_quantile(s, 1) - g - 450000))
               FROM (SELECT value % 150000 AS g, dd_quantile(value, 0.5) AS d, kll_sketch(value) AS s FROM range(600000) GROUP BY 1)";
    let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    let rows = datafusion::physical_plan::collect(plan.clone(), ctx.task_ctx()).await.unwrap();
    assert_eq!(as_text(&rows, ""), [["150000", "0"]]);
    let plans = std::iter::successors(Some(plan), |plan| plan.children().first().copied().cloned());
    assert!(plans.filter_map(|plan| plan.metrics()?.spill_count()).sum::<usize>() > 0);
}
