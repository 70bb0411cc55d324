//! `find` against GNU find and `lfs find`.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use metafusion_testkit::{
    MODERN, assert_same, demo_truth, mdts_in, osts_in, percent_encode, read_tsv, unpacked,
};

use crate::tree::{grow, output_in, records};
use crate::{program, run};

const TESTS: [&str; 53] = [
    "-name *.log",
    "-name core*",
    "-name *E9",
    "-name caf?",
    r"-name *\\*",
    "-name *[!a-z]",
    "-name *[[]x]*",
    "-name *_*",
    "-name *%41*",
    "-name *é*",
    "-name tree",
    r"-name *\**",
    "-name [[:upper:]]*",
    "-name *[[:cntrl:]]*",
    "-iname *b*",
    "-iname *É*",
    "-path */sub/*",
    "-path tree/sub",
    "-ipath *CORE*/*",
    "-lname *a*",
    r"-regex .*/\(a\|B\)[^/]*",
    "-iregex .*b+",
    "-type f",
    "-type d",
    "-type l,d",
    "-size 0",
    "-size 1",
    "-size +1",
    "-size -2k",
    "-size 513c",
    "-size +1k",
    "-empty",
    "-perm 644",
    "-perm -u+s",
    "-perm /022",
    "-perm -g=r,o=r",
    "-perm /000",
    "-links +1",
    "-links 1",
    "-uid -99999",
    "-gid +99999",
    "-nouser",
    "-mtime 0",
    "-mtime +2",
    "-mtime -30",
    "-mmin +1000",
    "-mmin -700",
    "-cmin -60",
    "-newer tree/mark",
    "-newermt 2001-02-03",
    "-true",
    "-false",
    "-prune",
];

const FORMATS: [&str; 4] = [
    r"%p\0",
    r"%P|%f|%h|%H|%d|%y|%l|%i|%n|%s|%b|%k|%D\0",
    r"%M %m %#m %05m %u %g %U %G %-12s|%8.3f|%3d|100%%\t\101\\ %p\0",
    r"%TY-%Tm-%Td %TH:%TM %Tj %Ta %Tb %TD %TF %CY %p\0",
];

fn expression(rng: &mut Rng, depth: u8) -> Vec<&'static str> {
    match rng.u8(..if depth == 0 { 1 } else { 6 }) {
        0 => rng.choice(TESTS).unwrap().split(' ').collect(),
        1 => [vec!["!"], expression(rng, 0)].concat(),
        2 => [vec!["("], expression(rng, depth - 1), vec![")"]].concat(),
        kind => {
            // GNU find 4.9 swaps the sides of a comma, and so its value, unless one has an action.
            let rare = rng.choice(["-a", "-o", "-print0 ,", "-print0"]).unwrap();
            let operator = [vec![], vec!["-o"], rare.split(' ').collect()];
            [
                expression(rng, depth - 1),
                operator[usize::from(kind) - 3].clone(),
                expression(rng, depth - 1),
            ]
            .concat()
        }
    }
}

#[track_caller]
fn compare(folder: &Path, source: &[&str], start: &str, expression: &[&str]) -> usize {
    let ours = output_in(folder, program(&["find"]).args(source).arg(start).args(expression));
    let theirs = records(&output_in(folder, Command::new("find").arg(start).args(expression)));
    assert_same(&format!("{source:?} {start} {expression:?}"), records(&ours), theirs.clone());
    theirs.len()
}

#[test]
fn random_expressions_give_the_bytes_that_gnu_find_gives() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let folder = folder.path();
    grow(folder, &mut rng);
    output_in(folder, Command::new("touch").args(["-d", "12:00 100 days ago", "tree/mark"]));
    output_in(
        folder,
        &mut program(&["snapshot", "create", "store", "--dir", "tree", "--rules", "hpc"]),
    );
    let sources: [&[&str]; 2] = [&["--dir", "tree"], &["--snapshot", "store", "--mount", "tree"]];
    for test in TESTS {
        compare(folder, sources[0], "tree", &[test.split(' ').collect(), vec!["-print0"]].concat());
    }
    let mut found = 0;
    for round in 0..100 {
        let limits = rng
            .choice(["", "", "", "-maxdepth 2", "-mindepth 2", "-maxdepth 0"])
            .unwrap()
            .split_whitespace();
        let words: Vec<_> = limits
            .chain(expression(&mut rng, 3))
            .chain(["-printf", rng.choice(FORMATS).unwrap()])
            .collect();
        let start = rng.choice(["tree", "tree", "tree/", "tree/sub"]).unwrap();
        found += usize::from(compare(folder, sources[round % 2], start, &words) > 0);
    }
    assert!(found > 50);
    for words in [
        &["-type", "f", "-atime", "+3", "-printf", r"%T@ %A+ %t %TT %AS\0"][..],
        &["-regextype", "posix-extended", "-regex", ".*/(core|a){1,2}", "-print0"],
        &["-name", "sub", "-prune", "-o", "-type", "d", "-print0"],
    ] {
        assert!(compare(folder, sources[0], "tree", words) > 0);
    }
    // GNU find widens its columns as it goes.
    let [ours, theirs] =
        [program(&["find", "--dir", "tree", "-ls"]), Command::new("find")].map(|mut command| {
            let is_gnu = command.get_args().len() == 0;
            let lines = records(&output_in(
                folder,
                command.args(["tree", "-ls"].iter().filter(|_| is_gnu)),
            ));
            lines.iter().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
        });
    assert_same("-ls", ours, theirs);
}

#[test]
fn lustres_tests_give_the_files_that_lfs_find_gave() {
    let Some(folder) = unpacked(MODERN[1]) else { return };
    let (results, truth) =
        (read_tsv(&folder.join("find-results.tsv")), read_tsv(&folder.join("truth.tsv")));
    let kind_of = |path: &str| &*truth.iter().find(|row| row["path"] == path).unwrap()["type"];
    let find = |expression: &str| {
        let mut command = program(&["find", "--mdt"]);
        command.args(mdts_in(&folder)).arg("--ost").args(osts_in(&folder));
        let scope = ["-mindepth", "1", "!", "-path", "/deep*"];
        let output =
            output_in(&folder, command.args(scope).args(expression.split(' ')).arg("-print0"))
                .stdout;
        output
            .split(|&byte| byte == 0)
            .filter(|it| !it.is_empty())
            .map(percent_encode)
            .collect::<BTreeSet<_>>()
    };
    let released = find("--layout released");
    for query in read_tsv(&folder.join("find-queries.tsv")) {
        // `--mtime` counts from when it was run.
        let year_before = query["now"].parse::<i64>().unwrap() - 366 * 86_400;
        let expression =
            query["expression"].replace("--mtime +365", &format!("! -newermt @{year_before}"));
        let theirs: BTreeSet<_> = results
            .iter()
            .filter(|row| row["id"] == query["id"])
            .map(|row| row["path"].clone())
            .collect();
        let is_excused = |path: &&String| match query["expression"].split(' ').next().unwrap() {
            "--lazy" => path.starts_with("/layouts/swap-"),
            "--foreign" => kind_of(path) == "dir",
            "--ost" | "--stripe-count" => released.contains(*path),
            "--mtime" => path.starts_with("/times/"),
            "--mdt-index" => !["file", "dir"].contains(&kind_of(path)),
            "--pool" => kind_of(path) == "dir" || !theirs.contains(*path),
            _ => false,
        };
        let differing: Vec<_> = find(&expression)
            .symmetric_difference(&theirs)
            .filter(|it| !is_excused(it))
            .cloned()
            .collect();
        assert_eq!(differing, [""; 0], "{expression}");
    }
    assert_eq!(
        Vec::from_iter(find("--foreign")),
        ["/layouts/foreign-dir", "/layouts/foreign-file"]
    );
}

#[test]
fn lists_are_private_balanced_and_have_each_inode_once() {
    let (folder, truth) = (tempfile::tempdir().unwrap(), demo_truth());
    let lists = |name: &str, options: &[&str]| {
        let output = folder.path().join(name);
        let common = [
            "find",
            "--mdt",
            "testdata/demo.mdt",
            "--output",
            output.to_str().unwrap(),
            "-printf",
            r"%LF %U\n",
        ];
        assert_eq!(run(&[&common, options].concat()).status, 0);
        assert_eq!(run(&[&common, options].concat()).status, 1);
        let read = |entry: std::io::Result<std::fs::DirEntry>| {
            assert_eq!(
                entry.as_ref().unwrap().metadata().unwrap().permissions().mode() & 0o777,
                0o600
            );
            std::fs::read_to_string(entry.unwrap().path())
                .unwrap()
                .lines()
                .map(String::from)
                .collect::<Vec<_>>()
        };
        output.read_dir().unwrap().map(read).collect::<Vec<_>>()
    };
    let all = || truth.iter().map(|row| format!("{} {}", row["fid"], row["uid"]));
    let balanced = lists("split", &["--split", "3", "--unique"]);
    assert!(balanced.len() == 3 && balanced.iter().all(|it| !it.is_empty()));
    assert_same("split", balanced.concat(), HashSet::<_>::from_iter(all()).into_iter().collect());
    let by_owner = lists("owners", &["--by-owner"]);
    let owners = |lines: &[String]| {
        HashSet::<_>::from_iter(lines.iter().map(|it| it.split_once(' ').unwrap().1.to_owned()))
            .len()
    };
    assert!(
        by_owner.iter().all(|it| owners(it) == 1) && by_owner.len() == owners(&by_owner.concat())
    );
    assert_same("owners", by_owner.concat(), all().collect());
}

#[test]
fn an_inode_is_listed_once_whether_or_not_its_device_is_known() {
    let Some(trace) = metafusion_testkit::shared("gufi/trace") else { return };
    let Some(index) = unpacked("gufi/index.tar.xz") else { return };
    for source in [trace, index] {
        let words = ["find", "--gufi", source.to_str().unwrap(), "--unique", "-name", "*t00.nc"];
        let names = crate::succeeded(run(&[&words[..], &["-links", "2"]].concat()));
        assert_eq!(names, "/tree/projects/climate/2023/t00.nc\n");
    }
}

#[test]
fn each_gufi_index_in_a_folder_has_its_own_inodes() {
    let Some(index) = unpacked("gufi/index.tar.xz") else { return };
    let folder = tempfile::tempdir().unwrap();
    for name in ["home", "scratch"] {
        let mut copy = Command::new("cp");
        copy.arg("-r").arg(index.join("tree")).arg(folder.path().join(name));
        assert!(copy.status().unwrap().success());
    }
    // The two names of the inode are in two directories of this one.
    std::fs::write(folder.path().join("home/db.db"), "junk").unwrap();
    let sql =
        "SELECT device FROM files WHERE is_primary AND nlink = 2 AND type = 'file' ORDER BY 1";
    let outcome = run(&["--gufi", folder.path().to_str().unwrap(), "--format", "csv", "-c", sql]);
    assert_eq!(outcome.stdout, "device\n/home/\n/scratch/\n");
}

#[test]
fn what_cannot_be_answered_is_an_error() {
    for (words, status, message) in [
        ("-name a -colour red", 2, "word 3 of the expression, -colour: there is no such test"),
        ("( -name a", 2, "word 1 of the expression, (: no ) closes it"),
        ("-name a -o", 2, "word 3 of the expression, -o: a test must follow it"),
        ("-name a b", 2, "word 3 of the expression, b: expected a test"),
        ("-size big", 2, "-size: expected a size"),
        ("-printf %Q", 2, "there is no directive %Q"),
        ("-delete", 2, "never deletes"),
        ("-exec rm {} ;", 2, "never deletes"),
        ("--ost 3,", 2, "--ost: expected indexes"),
        ("--ost=3", 1, "it has no osts"),
        ("--pool=flash", 1, "it has no pools"),
        ("--fids", 1, "has no FIDs"),
        ("--snapshot-version 1", 2, "cannot be used with"),
        ("--ost 3", 1, "--ost: dir docs cannot answer it: it has no osts"),
        ("-projid 3", 1, "it has no projid"),
        ("-tag log", 1, "it has no tags"),
        ("/absent", 1, "docs/absent: no such path"),
    ] {
        let outcome = run(&[vec!["find", "--dir", "docs"], words.split(' ').collect()].concat());
        assert_eq!((outcome.status, &*outcome.stdout), (status, ""), "{words}");
        assert!(outcome.stderr.contains(message), "{}", outcome.stderr);
    }
}

#[test]
fn files_of_unknown_size_are_counted_and_the_sql_runs() {
    let unknown = demo_truth().iter().filter(|row| row["size"].is_empty()).count();
    let find =
        |words: &[&str]| run(&[&["find", "--mdt", "testdata/demo.mdt", "/"], words].concat());
    for words in [&["-size", "+1M"][..], &["!", "-size", "+1M"]] {
        assert!(find(words).stderr.contains(&format!("{unknown} files could not be judged")));
    }
    let sql = find(&["--sql", "-name", "*.h5", "-uid", "1001"]).stdout;
    let rows = run(&["--mdt", "testdata/demo.mdt", "--format", "csv", "-c", &sql]).stdout;
    let listed = find(&["-name", "*.h5", "-uid", "1001"]).stdout;
    assert!(!listed.is_empty());
    assert_same("paths", rows.lines().skip(1).collect(), listed.lines().collect());
}
