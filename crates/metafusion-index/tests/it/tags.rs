//! Tags against the plain predicates that they stand for.

use std::time::{Duration, SystemTime};

use datafusion::arrow::array::AsArray;
use fastrand::Rng;
use metafusion_index::{Operation, Refresh, Rules, Settings, Source};
use metafusion_testkit::{assert_same, demo};

use crate::Fixture;
use crate::model::{LAYOUT, Model, TOPS};

const PIECES: [&str; 16] = [
    "core", "Core", ".log", "a_b", "a%b", "axb", "é", "É", "\u{212A}", "k", "+", "\\", "/env/",
    "7", "42", "\u{1}",
];

/// A rule's pattern, and SQL that is the same test.
const TESTS: [(&str, &str); 16] = [
    ("contains = 'core'", "path LIKE '%core%'"),
    ("contains = 'a_b'", r"path LIKE '%a\_b%'"),
    ("contains = 'a%b'", "contains(path, 'a%b')"),
    ("contains = '+'", r"path ~ '\+'"),
    ("contains = 'core'\nignore_case = true", "path ILIKE '%CORE%'"),
    ("contains = 'é'\nignore_case = true", "path ~* 'É'"),
    ("regex = 'k'\nignore_case = true", "regexp_like(path, 'k', 'i')"),
    ("glob = '*.log'", "path LIKE '%.log'"),
    ("glob = 'core'", "ends_with(path, '/core')"),
    ("glob = 'env/**'", "path LIKE '%/env/%'"),
    ("glob = '/a.b/**'", "path LIKE '/a.b/%'"),
    ("regex = '(?s)a.b'", "path LIKE '%a_b%'"),
    ("regex = 'axb|42'", "regexp_like(path, 'axb|42')"),
    (r"regex = '[0-9]{10}\D'", r"path ~ '[0-9]{10}\D'"),
    ("regex = '^core'\ncolumn = 'name'", "name ~ '^core'"),
    ("contains = '7'\ncolumn = 'target'", "target LIKE '%7%'"),
];

/// Rules with the tags `t0`, `t1`, …, and the SQL of each tag.
fn random_rules(rng: &mut Rng) -> (Rules, Vec<String>) {
    let (mut text, mut meanings) = (String::new(), Vec::new());
    for tag in 0..rng.usize(3..9) {
        let mut tests = Vec::new();
        for _ in 0..rng.choice([1, 1, 1, 2]).unwrap() {
            // Most tags keep their meaning from one set to the next.
            let (pattern, sql) =
                TESTS[if rng.u8(..3) == 0 { rng.usize(..TESTS.len()) } else { 2 * tag }];
            let condition = rng.choice(["", "", "", "uid = 1"]).unwrap();
            text += &format!("[[rule]]\ntag = 't{tag}'\n{pattern}\n");
            text.extend((!condition.is_empty()).then(|| format!("where = '{condition}'\n")));
            tests.push(if condition.is_empty() {
                sql.into()
            } else {
                format!("{sql} AND {condition}")
            });
        }
        meanings.push(format!("coalesce({}, false)", tests.join(" OR ")));
    }
    (Rules::parse(&text).unwrap(), meanings)
}

/// A filter, and the same without tags.
fn random_filter(rng: &mut Rng, meanings: &[String], depth: u8) -> [String; 2] {
    let meaning = |tag: usize| meanings.get(tag).map_or("false", String::as_str);
    let (a, b) = (rng.usize(..9), rng.usize(..9));
    match rng.u8(..if depth == 0 { 5 } else { 9 }) {
        0 => [format!("array_has(tags, 't{a}')"), meaning(a).into()],
        1 => [
            format!("array_has_any(tags, ['t{a}', 't{b}'])"),
            format!("({} OR {})", meaning(a), meaning(b)),
        ],
        2 => [
            format!("array_has_all(tags, ['t{a}', 't{b}'])"),
            format!("({} AND {})", meaning(a), meaning(b)),
        ],
        3 | 4 => [rng.choice(TESTS).unwrap().1; 2].map(String::from),
        5 => random_filter(rng, meanings, depth - 1).map(|it| format!("NOT ({it})")),
        kind => {
            let [left, right] = [(); 2].map(|()| random_filter(rng, meanings, depth - 1));
            [0, 1].map(|side| {
                format!("({} {} {})", left[side], if kind == 6 { "AND" } else { "OR" }, right[side])
            })
        }
    }
}

fn add_odd_names(model: &mut Model, top: &str) {
    for _ in 0..25 {
        let start = model.new_path(top) + model.random.choice(["", "/"]).unwrap();
        let rest: String =
            (0..model.random.u8(1..3)).map(|_| model.random.choice(PIECES).unwrap()).collect();
        model.create((start + &rest).replace("//", "/").trim_end_matches('/').into());
    }
}

async fn check(fixture: &Fixture, rng: &mut Rng, meanings: &[String]) {
    fixture
        .rows("CREATE OR REPLACE TABLE plain AS SELECT * EXCEPT (tags) FROM snapshot_files($store)")
        .await;
    let tags: Vec<_> = meanings
        .iter()
        .enumerate()
        .map(|(at, it)| format!("CASE WHEN {it} THEN 't{at}' END"))
        .collect();
    let stored =
        fixture.rows("SELECT path, array_to_string(tags, ' ') FROM snapshot_files($store)").await;
    assert_same(
        "tags",
        stored,
        fixture.rows(&format!("SELECT path, concat_ws(' ', {}) FROM plain", tags.join(", "))).await,
    );
    for _ in 0..8 {
        let depth = rng.u8(..3);
        let [tagged, plain] = random_filter(rng, meanings, depth);
        let columns = rng.choice(["count(*)", "path, size"]).unwrap();
        let ours = fixture
            .rows(&format!("SELECT {columns} FROM snapshot_files($store) WHERE {tagged}"))
            .await;
        assert_same(
            &tagged,
            ours,
            fixture.rows(&format!("SELECT {columns} FROM plain WHERE {plain}")).await,
        );
    }
    let index = "SELECT file_count, size_total FROM snapshot_aggregates($store) WHERE principal = 'tag::t0'";
    let totals = format!(
        "SELECT count(*), sum(size) FROM plain WHERE is_primary AND {} HAVING count(*) > 0",
        meanings[0]
    );
    assert_eq!(fixture.rows(index).await, fixture.rows(&totals).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn tags_agree_with_plain_predicates_through_changes_of_rules_and_of_files() {
    for seed in 0..2 {
        let (fixture, mut model, mut rng) =
            (Fixture::new(128), Model::new(seed, 500), Rng::with_seed(seed));
        TOPS.iter().for_each(|top| add_odd_names(&mut model, top));
        let (rules, mut meanings) = random_rules(&mut rng);
        let settings =
            Settings { rules: (seed == 0).then(|| rules.clone()), ..Settings::default() };
        fixture.store.create(fixture.export(&model), settings).await.unwrap();
        fixture.store.set_rules(&rules).await.unwrap();
        for step in 0..9 {
            check(&fixture, &mut rng, &meanings).await;
            let top = rng.choice(TOPS).unwrap();
            match step % 4 {
                0 | 2 => {
                    model.churn(top, 10);
                    add_odd_names(&mut model, top);
                    fixture.refresh(&model, &[top][..usize::from(step != 6)]).await;
                }
                3 if step < 6 => {
                    assert_eq!(fixture.store.retag().await.unwrap().operation, Operation::Retag)
                }
                _ => {
                    let rules;
                    (rules, meanings) = random_rules(&mut rng);
                    fixture.store.set_rules(&rules).await.unwrap();
                }
            }
            fixture.check(&model).await;
        }
    }
}

async fn explain(fixture: &Fixture, sql: &str) -> String {
    fixture.rows(&format!("EXPLAIN {sql}")).await.remove(1).remove(1)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_test_as_a_rule_is_answered_from_its_tag() {
    let (fixture, mut model) = (Fixture::new(128), Model::new(3, 1000));
    TOPS.iter().for_each(|top| add_odd_names(&mut model, top));
    model.create("/a0/needle".into());
    let mut text: String = TESTS
        .iter()
        .enumerate()
        .map(|(at, it)| format!("[[rule]]\ntag = 't{at}'\n{}\n", it.0))
        .collect();
    text += "[[rule]]\ntag = 'needle'\ncontains = 'needle'";
    let settings = Settings { rules: Some(Rules::parse(&text).unwrap()), ..Settings::default() };
    fixture.store.create(fixture.export(&model), settings).await.unwrap();
    for (at, (_, sql)) in TESTS.iter().enumerate() {
        let plan = explain(
            &fixture,
            &format!("SELECT uid FROM snapshot_files($store) WHERE uid = 1 OR NOT {sql}"),
        )
        .await;
        assert!(plan.contains(&format!(", t{at})")) && !plan.contains("path"), "{sql}: {plan}");
    }
    let count =
        explain(&fixture, "SELECT count(*) FROM snapshot_files($store) WHERE path LIKE '%.log'")
            .await;
    assert!(
        count.contains("stored count of array_has(tags, t7)") && !count.contains("parquet"),
        "{count}"
    );
    let rare =
        explain(&fixture, "SELECT path FROM snapshot_files($store) WHERE path ~ 'needle'").await;
    assert_eq!(rare.matches(".parquet").count(), 1, "{rare}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_rule_is_named_before_any_scan() {
    let fixture = Fixture::new(2048);
    let nowhere = Source::Dir { path: fixture.path("absent"), one_file_system: false };
    for (rule, problem) in [
        ("regex = '(a'", "line 5: tag 'bad': bad regex: unclosed group"),
        (r"regex = '(a)\1'", "line 5: tag 'bad': bad regex: backreferences"),
        (r"regex = '\pL{900}{900}'", "line 5: tag 'bad': Compiled regex exceeds size limit"),
        ("glob = '[a'", "line 5: tag 'bad': bad glob"),
        ("glob = 'a'\ncontains = 'b'", "line 5: tag 'bad': expected exactly one of"),
        ("globe = 'a'", "line 7: tag 'bad': unknown field `globe`"),
        ("glob = 'a'\ncolumn = 'size'", "line 5: tag 'bad': there is no text column 'size'"),
        ("glob = 'a'\nwhere = 'sise > 0'", "line 5: tag 'bad': bad where: "),
        ("glob = 'a'\nwhere = \"size > '1G'\"", "line 5: tag 'bad': bad where: "),
        ("glob = '!a'", "cannot be negated"),
        ("glob = 'a'\n[[rule]]\nglob = 'b'", "line 8: missing field `tag`"),
        ("glob = 'a'\nwhere = 'mtime < now()'", "so no now()"),
    ] {
        let text = format!("[[rule]]\ntag = 'good'\nglob = '*.c'\n\n[[rule]]\ntag = 'bad'\n{rule}");
        let create = async {
            let settings = Settings { rules: Some(Rules::parse(&text)?), ..Settings::default() };
            fixture.store.create(nowhere.clone(), settings).await
        };
        let error = create.await.unwrap_err().to_string();
        assert!(error.contains(problem) && !fixture.path("store").exists(), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_matcher_is_a_function_of_any_table() {
    let fixture = Fixture::new(2048);
    let rules = "'[[rule]]\ntag = \"oom\"\ncontains = \"out of memory\"\nignore_case = true'";
    let logs = format!(
        "SELECT match_tags(line, {rules}) FROM (VALUES ('kernel: Out of memory'), ('ok'), (NULL)) logs (line)"
    );
    assert_eq!(fixture.rows(&logs).await, [["[oom]"], ["[]"], ["[]"]]);
    for (path, kind, tags) in [
        ("/u/run/core.4711", "file", "[core_dump]"),
        ("/u/src/core", "dir", "[]"),
        ("/u/miniconda3/lib/site-packages/x.pyc", "file", "[conda, python_cache, python_packages]"),
        ("/u/.ssh/id_rsa", "file", "[exposed_secret, secret]"),
        ("/u/SCAN.H5", "file", "[science_data]"),
    ] {
        let sql = format!(
            "SELECT match_tags(named_struct('path', '{path}', 'type', '{kind}', 'mode', 420), 'hpc')"
        );
        assert_eq!(fixture.rows(&sql).await, [[tags]]);
    }
    assert!(Rules::parse("# nothing").is_err() && Rules::parse("rule = []").is_ok());
    for (rule, expected) in [
        ("glob = \"É.log\"\nignore_case = true", ["[t]", "[]"]),
        ("glob = \"?.log\"", ["[t]", "[]"]),
        ("glob = \"[à-é].*\"", ["[t]", "[]"]),
        ("glob = \"*\"\nwhere = \"8 / blocks > 1\"", ["[]", "[t]"]),
    ] {
        let sql = format!(
            "SELECT match_tags(named_struct('path', path, 'blocks', blocks), '[[rule]]\ntag = \"t\"\n{rule}')
             FROM (VALUES ('/é.log', 0), ('/ab.log', 1)) files (path, blocks)"
        );
        assert_eq!(fixture.rows(&sql).await.concat(), expected, "{rule}");
    }
    // A store of a store has the rows, and rules of its own or none.
    let settings = Settings { rules: Some(Rules::read("hpc").unwrap()), ..Settings::default() };
    fixture
        .store
        .create(Source::Mdt { devices: vec![demo()], osts: Vec::new() }, settings.clone())
        .await
        .unwrap();
    let copy = Fixture::new(2048);
    copy.store
        .create(Source::Snapshot { store: fixture.location.clone(), version: None }, settings)
        .await
        .unwrap();
    let tagged = "SELECT tags FROM snapshot_files($store) WHERE path LIKE '%.tar.gz' LIMIT 1";
    let rows = copy.ctx.sql(&copy.expand(tagged)).await.unwrap().collect().await.unwrap();
    assert_eq!(rows[0].column(0).as_list::<i32>().value(0).as_string::<i32>().value(0), "archive");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_listing_that_arrives_is_read_once() {
    let fixture = Fixture::new(128);
    std::fs::create_dir(fixture.path("inbox")).unwrap();
    let arrive = |name: &str, age: u64, text: &str| {
        let path = fixture.path("inbox").join(name);
        std::fs::write(&path, text).unwrap();
        let time = SystemTime::now() - Duration::from_secs(age);
        std::fs::File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
    };
    let follow = async || fixture.store.refresh(Refresh::default().new_listings(true)).await;
    let rows = "SELECT path, size, is_primary FROM snapshot_files($store) ORDER BY path";
    arrive("m.csv", 90, "f,1,1,0,10,9,/b\nf,2,1,0,20,9,/c\n");
    let location = fixture.path("inbox").to_str().unwrap().into();
    let source = Source::Listing { location, layout: LAYOUT.into(), skip_bad_records: false };
    fixture.store.create(source, Settings::default()).await.unwrap();
    assert_eq!(follow().await.unwrap().number, 0);

    arrive("z.csv", 80, "f,2,1,0,21,9,/c\nf,1,2,0,11,9,/a\n");
    arrive("a.csv", 70, "f,2,1,0,22,9,/c\n");
    arrive("bad.csv", 60, "f,x\n");
    arrive(".unfinished", 50, "f,3,1,0,5,9,/d");
    assert!(follow().await.unwrap_err().to_string().contains("bad.csv"));
    std::fs::remove_file(fixture.path("inbox/bad.csv")).unwrap();
    assert_eq!(follow().await.unwrap().rows_scanned, 3);
    assert_eq!(
        fixture.rows(rows).await,
        [["/a", "11", "true"], ["/b", "11", "false"], ["/c", "22", "true"]]
    );
    assert_eq!(follow().await.unwrap().number, 1);
    fixture.store.verify(None).await.unwrap();
    fixture.assert_needs_source().await;
}
