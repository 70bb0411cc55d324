//! Generated images against e2fsck and their own truth, and the reader against libext2fs.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use arrow_cast::display::array_value_to_string;
use arrow_schema::DataType;
use metafusion_lustre::{
    Access, Changelog, Error, Mdts, NoFilter, Options, Relation, Scan, Skip, Step, Table, Worker,
};
use metafusion_mkmdt::{Recipe, Shape, check, generate};
use metafusion_schema::text::unescape;
use metafusion_testkit::{MODERN, assert_same, demo, mdts_in, percent_encode, read_tsv, unpacked};

fn recipe(shape: Shape, inodes: u32, mdts: u32, dirdata: bool) -> Recipe {
    Recipe {
        inodes,
        mdts,
        seed: inodes.into(),
        shape,
        dirdata,
        oddities: true,
        osts: false,
        changes: None,
        directories: None,
        no_truth: false,
    }
}

#[track_caller]
fn run(command: &mut Command) {
    let output = command.output().expect("e2fsprogs is installed");
    let text =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned()).concat();
    assert!(output.status.success() && !text.contains("? no"), "{command:?}: {text}");
}

const COLUMNS: [&str; 14] = [
    "path",
    "fid",
    "type",
    "mode",
    "nlink",
    "uid",
    "gid",
    "projid",
    "size",
    "blocks",
    "mtime",
    "mdt_index",
    "size_source",
    "osts",
];

/// `lustre_files`, written as `truth.tsv` writes it.
fn read_files(folder: &Path, retired_mdts: &[u32]) -> Vec<Vec<String>> {
    let options = Options { threads: 2, retired_mdts: retired_mdts.into(), ..Options::default() };
    let mdts = Arc::new(Mdts::open(&mdts_in(folder), options).unwrap());
    let schema = Table::Files.schema();
    let projection = COLUMNS.map(|name| schema.index_of(name).unwrap());
    let (relation, schema) = (
        Relation::<NoFilter>::table(Table::Files, Skip::default()),
        schema.project(&projection).unwrap(),
    );
    let scan = Scan::new(
        Arc::clone(&mdts),
        relation,
        &Access::default(),
        projection.into(),
        schema.into(),
        4096,
    );
    let (mut worker, mut rows) = (Worker::new(scan.unwrap()), Vec::new());
    loop {
        let mut columns = match worker.step().unwrap() {
            Step::Rows(batch) => batch.columns().to_vec(),
            Step::Working => continue,
            Step::Done => break,
        };
        columns[10] = arrow_cast::cast(&columns[10], &DataType::Int64).unwrap();
        for row in 0..columns[0].len() {
            let mut row: Vec<_> =
                columns.iter().map(|column| array_value_to_string(column, row).unwrap()).collect();
            row[0] = percent_encode(&unescape(&row[0]));
            row[10] = (row[10].parse::<i64>().unwrap() / 1_000_000).to_string();
            row[13] = row[13].replace(['[', ']', ' '], "");
            rows.push(row);
        }
    }
    assert_eq!(mdts.monitor().take_report(), Default::default());
    rows
}

#[test]
fn an_empty_mdt_can_be_retired() {
    let folder = tempfile::tempdir().unwrap();
    let recipe = Recipe { oddities: false, seed: 1, ..recipe(Shape::Typical, 5, 4, true) };
    let last = generate(folder.path(), &recipe).unwrap().pop().unwrap();
    let rows = read_files(folder.path(), &[]);
    assert!(rows.len() > 4 && rows.iter().all(|row| row[11] != "3"));
    std::fs::remove_file(last).unwrap();
    let rest = Mdts::open(&mdts_in(folder.path()), Options::default()).unwrap();
    assert!(matches!(rest.require_all(), Err(Error::LeftOut { .. })));
    assert_same("rows", read_files(folder.path(), &[3]), rows);
}

#[test]
fn every_shape_passes_e2fsck_and_reads_as_its_truth() {
    for recipe in [
        recipe(Shape::Typical, 30_000, 3, false),
        recipe(Shape::Typical, 20_000, 4, true),
        recipe(Shape::Deep, 8_000, 2, false),
        recipe(Shape::Flat, 30_000, 1, true),
        recipe(Shape::Links, 40_000, 2, false),
        recipe(Shape::Links, 30_000, 3, true),
        recipe(Shape::Sparse, 5_000, 1, false),
    ] {
        let folder = tempfile::tempdir().unwrap();
        for image in generate(folder.path(), &recipe).unwrap() {
            assert!(check(&image).unwrap() > u64::from(recipe.inodes / recipe.mdts / 4));
            if !recipe.dirdata {
                run(Command::new("e2fsck").arg("-fn").arg(&image));
            }
        }
        let truth = read_tsv(&folder.path().join("truth.tsv"));
        let truth = truth
            .iter()
            .map(|row| COLUMNS.map(|name| row[name.trim_end_matches("_index")].clone()).into());
        assert_same(&format!("{recipe:?}"), read_files(folder.path(), &[]), truth.collect());
    }
}

#[test]
fn the_demo_is_what_its_recipe_gives() {
    let folder = tempfile::tempdir().unwrap();
    generate(folder.path(), &Recipe { seed: 7, ..recipe(Shape::Typical, 900, 1, false) }).unwrap();
    assert_same("demo", read_files(folder.path(), &[]), {
        std::fs::copy(demo(), folder.path().join("mdt0")).unwrap();
        read_files(folder.path(), &[])
    });
}

#[test]
fn the_reader_agrees_with_libext2fs_on_real_images() {
    let old = ["1.8-upgraded", "2.1", "2.4", "2.7", "2.10"]
        .map(|it| format!("lustre-old/lustre-{it}.tar.bz2"));
    for folder in old.iter().map(String::as_str).chain(MODERN).filter_map(unpacked) {
        for image in mdts_in(&folder) {
            assert!(check(&image).unwrap() > 200);
        }
    }
}

#[test]
fn the_reader_agrees_with_libext2fs_on_what_mke2fs_can_turn_on() {
    let folder = tempfile::tempdir().unwrap();
    let (tree, image) = (folder.path().join("tree"), folder.path().join("image"));
    std::fs::create_dir_all(tree.join("large")).unwrap();
    for number in 0..1500 {
        std::os::unix::fs::symlink(
            "x".repeat(1 + number % 90),
            tree.join(format!("large/é{number:0>200}")),
        )
        .unwrap();
    }
    for options in [
        "-b 4096 -O 64bit,metadata_csum,metadata_csum_seed",
        "-b 1024 -g 1024 -N 2600 -O meta_bg,^resize_inode,64bit,metadata_csum",
        "-b 1024 -g 1024 -N 2600 -O meta_bg,^resize_inode,^flex_bg,^64bit,sparse_super2,^metadata_csum,uninit_bg",
        "-b 1024 -I 128 -O ^extent,^64bit,^metadata_csum,^uninit_bg,^filetype",
        "-b 1024 -O bigalloc,large_dir",
        "-b 2048 -O casefold,mmp,64bit,^metadata_csum,uninit_bg -E desc_size=128",
        "-b 65536",
    ] {
        std::fs::write(&image, "").unwrap();
        run(Command::new("mke2fs")
            .args(["-qF", "-t", "ext4"])
            .args(options.split(' '))
            .arg("-d")
            .args([&tree, &image])
            .arg("160M"));
        assert!(check(&image).unwrap() > 1500, "{options}");
        if !options.contains("mmp") {
            // This gives the large directory a hash index. Its status says that it changed something.
            Command::new("e2fsck").arg("-fyD").arg(&image).output().unwrap();
            assert!(check(&image).unwrap() > 1500, "{options}");
        }
    }
}

#[test]
fn only_the_oldest_log_of_a_changelog_may_be_missing() {
    let folder = tempfile::tempdir().unwrap();
    let recipe =
        Recipe { changes: Some(65_000), no_truth: true, ..recipe(Shape::Flat, 72_000, 1, false) };
    let images = generate(folder.path(), &recipe).unwrap();
    let count = || {
        let logs = Changelog::open(&images, &Options::default(), &(0..u64::MAX), &[0])?;
        logs.into_iter().flatten().map(|rows| Ok(rows?.num_rows())).sum::<Result<usize, Error>>()
    };
    let all = count().unwrap();
    let unlink = |log| {
        run(Command::new("debugfs").args(["-wR", &format!("unlink O/1/{log}")]).arg(&images[0]))
    };
    unlink("d2/2");
    // A log has room for 64,767 records.
    assert_eq!(count().unwrap(), all - 64_767);
    unlink("d3/3");
    assert!(count().unwrap_err().to_string().contains("a log that its catalogue names is missing"));
}
