use std::io::Write;

use metafusion_sources::{Layout, Listing, Scope};
use metafusion_testkit::{assert_same, percent_encode, read_tsv, shared};
use tempfile::NamedTempFile;

use crate::{error, pick, read, read_within, type_name};

fn listing(bytes: impl AsRef<[u8]>, layout: &str) -> (NamedTempFile, Listing) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let listing = Listing::new(file.path().to_str().unwrap(), layout.parse().unwrap());
    (file, listing)
}

#[test]
fn every_sample_equals_its_truth() {
    let Some(folder) = shared("listings") else { return };
    let mut truth = read_tsv(&folder.join("truth.tsv"));
    for row in &mut truth {
        let number = |name: &str| row[name].parse::<i64>().unwrap();
        let more = [
            ("type", type_name(&row["type"])),
            ("fid", row["inode"].clone()),
            ("blocks", (2 * number("kb_allocated")).to_string()),
            ("user_name", row["user"].clone()),
            ("group_name", row["group"].clone()),
            ("atime_day", (number("atime") / 86_400 * 86_400).to_string()),
            ("mtime_day", (number("mtime") / 86_400 * 86_400).to_string()),
            ("mtime_minute", (number("mtime") / 60 * 60).to_string()),
            ("size_rounded", row["size"].replace("5368709121", "5368709120")),
        ];
        row.extend(more.map(|(name, value)| (name.into(), value)));
    }
    let gpfs = |show: &str| format!("{{inode}} {{_}} {{_}} {show} -- {{path}}");
    let pipes = "{size}%7C{mtime}%7C{atime}%7C{ctime}%7C{uid}%7C{gid}%7C{mode}%7C{fileset}%7C{pool:text}%7C{nlink}";
    let keys = "s={size} a={blocks:kib} u={uid} g={gid} m={_} p={mode} ac={atime} mt={mtime} cr={created:text} {_} nl={nlink}";
    let ages =
        "{blocks:kib} {size} {_} {ctime:age-days} {mtime:age-days} {atime:age-days} {gid} {uid}";
    let (no_directories, no_newline, no_latin) = ("dir", "%0A", "%E9");
    let stat = "type mode uid gid size atime mtime ctime";
    for (file, layout, columns, left_out) in [
        (
            "gpfs-bare.list",
            "{escape=backslash}{inode} {_} {_} -- {path}".into(),
            "fid".into(),
            &[no_directories][..],
        ),
        ("gpfs-icicle-18.list", "icicle-gpfs".into(), format!("fid fileset {stat}"), &[]),
        (
            "gpfs-escaped-pipes.list",
            gpfs(pipes) + "{escape=percent}",
            format!("fid fileset {stat}"),
            &[],
        ),
        (
            "gpfs-stars.list",
            gpfs("{blocks:kib} * {size} * {uid} * {fileset} * {mtime}") + "{escape=backslash}",
            "fid blocks size uid fileset mtime".into(),
            &[no_directories],
        ),
        (
            "gpfs-day-ages.list",
            gpfs(ages) + " {escape=backslash} {now=2026-01-01}",
            "blocks size uid gid atime_day mtime_day".into(),
            &[no_directories],
        ),
        (
            "gpfs-key-value.log",
            format!("{{skip=[I]}}{{escape=backslash}}<{{_}}> {}", gpfs(keys)),
            "fid type mode uid gid size blocks atime mtime".into(),
            &[],
        ),
        ("lfs-find.txt", "lfs-find".into(), format!("blocks {stat}"), &[no_newline]),
        ("find-printf.nul", "find".into(), stat.into(), &[]),
        (
            "robinhood-dump.csv",
            "robinhood".into(),
            "type size user_name group_name".into(),
            &[no_newline],
        ),
        (
            "dwalk.txt",
            "dwalk".into(),
            "type mode user_name group_name size_rounded mtime_minute".into(),
            &[no_newline],
        ),
        (
            "s3-inventory",
            "s3-inventory".into(),
            "type size mtime".into(),
            &[no_directories, no_latin, "link"],
        ),
        ("icicle-9.csv", "icicle".into(), stat.into(), &[no_directories, no_latin]),
        ("icicle-10.csv", "icicle".into(), format!("fileset {stat}"), &[no_directories, no_latin]),
    ] {
        let columns = format!("path {columns}");
        let source = Listing::new(folder.join(file).to_str().unwrap(), layout.parse().unwrap());
        let rows = read(
            &source,
            &columns.replace("_day", "").replace("_minute", "").replace("_rounded", ""),
        );
        let expected = truth.iter().filter(|row| {
            !left_out
                .iter()
                .any(|it| row["type"] == *it || (it.starts_with('%') && row["path"].contains(it)))
        });
        assert_same(file, rows, pick(expected, &columns));
    }
}

#[test]
fn a_large_file_splits_between_records_whatever_the_names_hold() {
    let (mut rng, mut text, mut expected) = (fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
    for size in 0..60_000 {
        // A name can look like the end of one record and the start of the next.
        let parts: [&[u8]; 7] =
            [b"\n", b"\"", b",", b"\n7,/x", b"\r\n", b"\xE9", b"a long stretch of plain text"];
        let name: Vec<u8> =
            (0..rng.usize(1..9)).flat_map(|_| parts[rng.usize(..7)]).copied().collect();
        write!(text, "{size},\"/").unwrap();
        text.extend(
            name.iter().flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'"'))),
        );
        text.extend(b"\"\n");
        expected.push(vec![
            size.to_string(),
            format!("/{}", percent_encode(&name).replace("%20", " ")),
        ]);
    }
    assert!(text.len() > 2 << 20);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&text).unwrap();
    for bytes in [zstd::encode_all(&text[..], 1).unwrap(), gzip.finish().unwrap(), text.clone()] {
        assert_same("rows", read(&listing(bytes, "size,path").1, "size path"), expected.clone());
    }
    let line = text.iter().filter(|&&byte| byte == b'\n').count() + 1;
    text.extend(b"big,/last\n");
    let error = error(&listing(text, "size,path").1);
    assert!(
        error.ends_with(&format!(
            ": line {line}, column 1 (size): expected a whole number, found \"big\""
        )),
        "{error}"
    );
}

#[test]
fn a_file_as_people_save_it_reads_like_the_clean_one() {
    for text in [
        "1,2,/a\n3,4,/b c\n",
        "1,2,/a\r\n3,4,/b c",
        "\u{FEFF}uid,size,path\n1,2,/a\n\n,,\n3,4,/b c\n\n",
        "Report of /fs, 2026\n\nOwner,Bytes,File\n1,2,/a\n3,4,/b c\n",
        "sep=;\n1;2;/a\n3;4;/b c\n",
        "\"1\",\"2.0\",\"/a\",,\n 3 , 4,./b c/,,\n",
    ] {
        assert_eq!(
            read(&listing(text, "uid,size,path").1, "uid size path"),
            [["1", "2", "/a"], ["3", "4", "/b c"]],
            "{text:?}"
        );
    }
    // Only where every line ends in CR is that no part of a name.
    assert_eq!(read(&listing("1 /a\r\n2 /b\r\n", "{size} {path}").1, "path"), [["/a"], ["/b"]]);
    assert_eq!(
        read(&listing("1 /Icon\r\n2 /b\n", "{size} {path}").1, "path"),
        [["/Icon%0D"], ["/b"]]
    );
    for empty in ["\n", "uid,size,path\n"] {
        assert!(read(&listing(empty, "uid,size,path").1, "path").is_empty());
    }
}

#[test]
fn what_does_not_fit_is_an_error_and_never_shifts_columns() {
    for (text, layout, expected) in [
        (
            "1,2,3,/a\n",
            "uid,size,path",
            "line 1, column 3 (path): expected the record to end after 3 columns",
        ),
        ("1,2,/a\n1,/b\n", "uid,size,path", "line 2, column 3 (path): expected 3 columns"),
        ("x,2,/a\n1,2,/b\n", "uid,size,path", "line 1, column 1 (uid): expected a whole number"),
        ("1 2 /a\n", "{size} {path}", "column 2 (path): expected a path that starts with /"),
        (
            "gid,uid,path\n1,2,/a\n",
            "uid,gid,path",
            "line 1, column 1 (uid): expected a header that agrees",
        ),
        ("only\nwords\n", "uid,size,path", "line 1"),
        ("1,\"/a\n2,/b\n", "size,path", "expected a closing quote"),
        ("1.000,/a\n", "size,path", "expected a whole number"),
        ("1700000000000,/a\n", "mtime,path", "expected seconds since 1970"),
        ("01/02/2024,/a\n", "mtime,path", "expected seconds since 1970"),
        ("644,/a\n", "mode,path", "use {perm}"),
        ("d,33188,/a\n", "type,mode,path", "agrees with the type"),
        ("1 /100%\n", "{size} {path}{escape=percent}", "two hex digits"),
    ] {
        let error = error(&listing(text, layout).1);
        assert!(error.contains(expected), "{text:?}: {error}");
    }
}

#[test]
fn bad_records_are_skipped_and_counted_on_request() {
    let (_file, source) = listing("1,/a\nx,/b\n3\n4,/d\n", "size,path");
    let (rows, report) =
        read_within(&source.skip_bad_records(true), "path", Scope::default()).unwrap();
    assert_eq!(rows, [["/a"], ["/d"]]);
    assert!(
        report.notices[0].starts_with("skipped 2 bad records")
            && report.notices[0].contains("line 2,"),
        "{report:?}"
    );
    let (_file, source) = listing("read me\n", "size,path");
    let error = read_within(&source.skip_bad_records(true), "path", Scope::default()).unwrap_err();
    assert!(error.to_string().contains("no good record, so none is skipped"), "{error}");
}

#[test]
fn inputs_past_the_limits_are_refused() {
    let mut cut_off = zstd::encode_all("1,/a\n".repeat(9).as_bytes(), 1).unwrap();
    cut_off.pop();
    let long_names = format!("1,/{}\n", "a".repeat(60_000)).repeat(1200);
    for (bytes, expected) in [
        (
            format!("1,/a\n2,/{}\n", "b".repeat(2 << 20)).into_bytes(),
            "line 2: a record is over the limit",
        ),
        (zstd::encode_all(long_names.as_bytes(), 1).unwrap(), "decompression bomb"),
        (cut_off, "incomplete frame"),
        (b"\xFF\xFE1\0,\0".to_vec(), "UTF-16"),
    ] {
        let error = error(&listing(bytes, "size,path").1);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn times_are_read_in_each_form() {
    // The expected seconds are from `date -u -d … +%s`.
    for (text, form, seconds) in [
        ("2026-01-15 12:00:00.000000", "{mtime}", "1768478400"),
        ("2026-01-15T12:00:00+01:00", "{mtime}", "1768474800"),
        ("2026-01-15 12:00:00.5 -0500", "{mtime}", "1768496400"),
        ("2026-01-15 12:00:00", "{zone=Europe/Berlin}{mtime}", "1768474800"),
        ("2026/01/15", "{mtime}", "1768435200"),
        ("15.01.2026 12:00", "{mtime:%d.%m.%Y %H:%M}", "1768478400"),
        ("1768478400999", "{mtime:ms}", "1768478400"),
        ("739631", "{mtime:days}", "1768435200"),
        ("-5", "{mtime}", "-5"),
        ("13569465600", "{mtime}", "13569465600"),
    ] {
        let (_file, source) = listing(
            format!("{text} 11054398539339071178 /a\n"),
            &format!("{form} {{inode}} {{path}}"),
        );
        assert_eq!(read(&source, "mtime fid"), [[seconds, "11054398539339071178"]], "{text}");
    }
}

#[test]
fn a_folder_or_a_glob_gives_all_its_files() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("more")).unwrap();
    for (name, text) in [
        ("1.csv", "1,/a\n"),
        ("more/2.csv", "size,path\n2,/b\n"),
        ("_SUCCESS", "x"),
        (".swap", "x"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let at = |location: &str| {
        Listing::new(format!("{}{location}", folder.path().display()), "size,path".parse().unwrap())
    };
    assert_eq!(read(&at(""), "path"), [["/a"], ["/b"]]);
    assert_eq!(read(&at("/*.csv"), "path"), [["/a"]]);
    assert!(error(&at("/*.txt")).contains("no file to read"));
}

#[test]
fn a_layout_that_makes_no_sense_says_why() {
    for (layout, expected) in [
        ("gpsf", "is no preset"),
        ("size,mtime", "needs a {path}"),
        ("{size}{path}", "nothing between them"),
        ("sise,path", "{sise} is unknown"),
        ("{size:kb} {path}", "no form \"kb\""),
        ("{mtime:age-days} {path}", "{now="),
        ("find {zone=Mars}", "a zone such as"),
        ("{size {path", "not closed"),
    ] {
        let error = layout.parse::<Layout>().unwrap_err().to_string();
        assert!(error.contains(expected), "{layout}: {error}");
    }
}

/// A line to skip in the layout sends every record through the general parser.
#[test]
fn plain_records_read_as_the_general_parser_reads_them() {
    let (mut random, mut text) = (fastrand::Rng::with_seed(9), Vec::new());
    for at in 0..20_000 {
        let [uid, size, time] = [30, 0, 25].map(|bits| random.u64(..) >> random.u32(bits..64));
        let (quote, end) = (["", "\""][at % 2], ["\n", "\r\n"][at / 2 % 2]);
        let mut record =
            format!("f,33188,{uid},{size},{time},set,{quote}/a/{at}{quote}{end}").into_bytes();
        if at > 10 && random.bool() {
            let place = random.usize(..record.len() - 2);
            if record[place] != b'"' {
                record[place] = random.choice(*b"09d/ .-\r\xE9").unwrap();
            }
        }
        text.extend(record);
    }
    let [quick, general] = ["", "{skip=never}"].map(|skip| {
        let layout = format!(
            "{{csv}}{skip}{{type}},{{mode}},{{uid}},{{size}},{{mtime}},{{fileset}},{{path}}"
        );
        let (_file, source) = listing(&text, &layout);
        let columns = "path name type mode uid size mtime fileset";
        let (rows, report) =
            read_within(&source.skip_bad_records(true), columns, Scope::default()).unwrap();
        (rows, report.skipped_records)
    });
    assert!(quick.0.len() > 10_000 && quick.1 > 1000 && quick == general);
}
