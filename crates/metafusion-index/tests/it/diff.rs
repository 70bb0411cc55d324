use std::collections::{BTreeMap, BTreeSet};

use metafusion::schema::text::unescape;
use metafusion_index::{Refresh, Settings, Source, growth};
use metafusion_testkit::{MODERN, assert_same, mdts_in, percent_encode, read_tsv, unpacked};

use crate::Fixture;
use crate::model::Model;

#[tokio::test(flavor = "multi_thread")]
async fn the_two_real_generations_differ_as_a_client_saw_them() {
    let Some(folders) = MODERN.iter().map(|it| unpacked(it)).collect::<Option<Vec<_>>>() else {
        return;
    };
    let (fixture, [first, second]) = (
        Fixture::new(2048),
        [0, 1].map(|at| Source::Mdt { devices: mdts_in(&folders[at]), osts: Vec::new() }),
    );
    fixture.store.create(first, Settings::default()).await.unwrap();
    fixture.store.refresh(Refresh::default().source(second)).await.unwrap();
    let [old, new] = [0, 1].map(|at| {
        let rows = read_tsv(&folders[at].join("truth.tsv")).into_iter();
        rows.map(|row| ([row["fid"].clone(), row["path"].clone()], row)).collect::<BTreeMap<_, _>>()
    });
    let (mut gone, mut come, mut changed) = (Vec::new(), Vec::new(), BTreeMap::new());
    for row in fixture
        .rows(
            "SELECT change, fid, old_path, path, changed_columns FROM snapshot_diff($store, 0, 1)",
        )
        .await
    {
        let [was, is] = [2, 3].map(|at| [row[1].clone(), percent_encode(&unescape(&row[at]))]);
        match &*row[0] {
            "added" => come.push(is),
            "removed" => gone.push(was),
            "moved" => (gone.push(was), come.push(is)).0,
            _ => drop(changed.insert(is, row[4].clone())),
        }
    }
    let only_in = |these: &BTreeMap<[String; 2], _>, those: &BTreeMap<[String; 2], _>| {
        these.keys().filter(|it| !those.contains_key(*it)).cloned().collect::<Vec<_>>()
    };
    let moved = fixture
        .rows("SELECT DISTINCT fid FROM snapshot_diff($store, 0, 1) WHERE change = 'moved'")
        .await;
    let [left, entered] = [only_in(&old, &new), only_in(&new, &old)]
        .map(|it| it.into_iter().map(|[fid, _]| fid).collect::<BTreeSet<_>>());
    assert_same("moved", moved.concat(), left.intersection(&entered).cloned().collect());
    assert_same("gone", gone, only_in(&old, &new));
    assert_same("come", come, only_in(&new, &old));
    // Sizes and times are the MDTs', which lag behind the client's for a few files.
    for column in ["mode", "nlink", "uid", "gid", "projid"] {
        let truth = old
            .iter()
            .filter(|(key, row)| new.get(*key).is_some_and(|it| it[column] != row[column]));
        let found = changed
            .iter()
            .filter(|(_, columns)| columns.split(['[', ']', ',', ' ']).any(|it| it == column));
        assert_same(column, found.map(|it| it.0).collect(), truth.map(|it| it.0).collect());
    }
    let differing = old.iter().filter(|(key, row)| new.get(*key).is_some_and(|it| it != *row));
    assert_same("changed", changed.keys().collect(), differing.map(|it| it.0).collect());
}

#[tokio::test(flavor = "multi_thread")]
async fn deltas_add_up_to_the_change_of_the_totals() {
    let (fixture, mut model) = (Fixture::new(64), Model::new(1, 800));
    fixture.create(&model).await;
    let before = model.totals();
    model.churn("/a", 300);
    model.inodes.iter_mut().step_by(50).for_each(|inode| inode.uid = 9);
    fixture.refresh(&model, &[]).await;
    let sums =
        fixture.rows("SELECT sum(inode_delta), sum(size_delta) FROM snapshot_diff($store)").await;
    assert_eq!(sums, [[0, 1].map(|at| (model.totals()[at] - before[at]).to_string())]);

    let changes = fixture.ctx.read_table(fixture.store.diff(None, None).await.unwrap()).unwrap();
    fixture.ctx.register_table("growth", growth(changes, 1).unwrap().into_view()).unwrap();
    let side = |version, sign| {
        format!(
            "SELECT '/' || split_part(path, '/', 2) AS dir, uid, {sign} * size AS bytes, {sign} AS inodes FROM snapshot_files($store, {version}) WHERE is_primary"
        )
    };
    let truth = format!(
        "SELECT dir, uid, sum(bytes), sum(inodes) FROM ({} UNION ALL {}) GROUP BY 1, 2 HAVING sum(bytes) <> 0",
        side(0, -1),
        side(1, 1)
    );
    let found = "SELECT dir, uid, bytes + moved_bytes, inodes + moved_inodes FROM growth WHERE bytes + moved_bytes <> 0";
    assert_same("growth", fixture.rows(found).await, fixture.rows(&truth).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn moves_and_links_are_no_growth_and_shared_files_are_not_read() {
    let (fixture, mut model) = (Fixture::new(64), Model::new(2, 0));
    ["/b/linked", "/b/moved", "/b/reused", "/b/twin"]
        .into_iter()
        .for_each(|path| model.create(path.into()));
    (0..500).for_each(|at| model.create(format!("/z/{at}")));
    model.names.insert("/c/twin".into(), 3);
    fixture.create(&model).await;
    model.names.insert("/a/link".into(), 0);
    model.rename("/b/moved", "/c/moved");
    model.rename("/b/twin", "/d/twin");
    model.rename("/b/reused", "/c/other");
    let old_size = std::mem::replace(&mut model.inodes[2].size, 5);
    let before = fixture.files_in("files");
    fixture.refresh(&model, &[]).await;
    let first = fixture.rows("SELECT min(path) FROM snapshot_files($store, 0)").await;
    let holds_first = |file: &std::path::PathBuf| {
        std::fs::read(file).unwrap().windows(9).any(|it| it == first[0][0].as_bytes())
    };
    before
        .iter()
        .filter(|file| !holds_first(file))
        .for_each(|file| std::fs::remove_file(file).unwrap());
    let rows = fixture.rows("SELECT concat_ws(' ', change, path, old_path, size_delta, inode_delta) FROM snapshot_diff($store) ORDER BY path").await;
    let removed = format!("removed /b/reused /b/reused -{old_size} -1");
    assert_eq!(
        rows.concat(),
        [
            "added /a/link 0 0",
            "changed /b/linked /b/linked 0 0",
            &removed,
            "moved /c/moved /b/moved 0 0",
            "added /c/other 5 1",
            "changed /c/twin /c/twin 0 0",
            "moved /d/twin /b/twin 0 0"
        ]
    );
}
