//! Makes a version from a scan.
//!
//! A whole scan is cut into a new tree. A scan of a part is compared with the old rows there, and
//! only the differences are applied.

mod arrivals;
mod changelog;
mod changelogs;
mod edit;
mod links;
mod repeats;
mod request;
mod scan;
mod slim;
mod unread;

use std::sync::Arc;

use chrono::Utc;
use futures::{StreamExt, TryStreamExt};
use metafusion::sketch::Kind;
use metafusion::{Aggregate, Globs};

pub use self::edit::Edits;
pub use self::links::{NAMING, is_lustre_fid};
pub use self::request::{Refresh, Settings};
use self::scan::{Scan, Scanner};
use self::unread::Unread;
use crate::compare::{differences, keys, retain, whole_groups};
use crate::log::Changes;
use crate::storage::Uploads;
use crate::tags::{RuleBook, Tagging};
use crate::tree::{self, Cutter, Node};
use crate::version::Layout;
use crate::{Error, Result, Source, Store, Version};

/// What a whole scan writes beside its rows.
#[derive(Default)]
struct Extras {
    tagging: Option<Arc<Tagging>>,
    attachments: Vec<(&'static str, Vec<u8>)>,
}

impl Store {
    /// Makes version 0 where there is nothing yet. If parts of the source cannot be read, the
    /// version lacks them, and [`Version::unreadable`] says how many.
    pub async fn create(&self, source: Source, settings: Settings) -> Result<Version> {
        self.storage.check_unused(false).await?;
        let (time, scanner) =
            (Utc::now(), Scanner::new(&self.ctx, source.described(&self.ctx).await?, false)?);
        let extras = self.extras(&scanner, None, &settings).await?;
        // A store that cannot be made should not be found out after an hour's scan.
        self.storage.make_private()?;
        let mut scan = scanner.scan(None).await?;
        let layout = self.layout(&scan, None, &settings)?;
        let uploads = Uploads::new(self.storage.clone(), []);
        let write = async {
            let root = self.rebuild(&uploads, &layout, extras, &mut scan, &[]).await?;
            let added = self.storage.leaves(&root, |_| true).await?;
            let version = scan.version(None, time, layout, root);
            Ok((version, Changes { added, removed: Vec::new() }))
        };
        self.conclude(None, &uploads, write.await).await
    }

    /// Makes a new version from a new scan. What cannot be read keeps its old rows.
    pub async fn refresh(&self, request: Refresh) -> Result<Version> {
        let (time, base) = (Utc::now(), self.version(None).await?);
        let globs = request.part()?;
        let Refresh {
            source,
            scan_patterns,
            follows_changelog,
            takes_new_listings,
            allows_empty,
            settings,
        } = request;
        let named = source
            .clone()
            .unwrap_or_else(|| base.source.clone())
            .absolute()?
            .described(&self.ctx)
            .await?;
        if takes_new_listings && !(follows_changelog && named.is_lustre()) {
            return self.follow_listings(&base, &named).await;
        }
        if source.is_none() && !base.is_source_reusable {
            let reason = match base.source {
                _ if base.source.is_standard_input() => "cannot be read again",
                Source::Listing { .. } => {
                    "may hold only a part of the store; --new-listings adds what is new there"
                }
                _ => "may hold only a part of the store",
            };
            return Err(Error::refused(format!(
                "name the source: the last one, {}, {reason}",
                base.source
            )));
        }
        let scanner = Scanner::new(&self.ctx, named, globs.is_some())?;
        if !scanner.source.is_like(&base.source) {
            scanner.notice(&format!(
                "the source was {}, and is {} from now on; `snapshot restore` goes back",
                base.source, scanner.source
            ));
        }
        if follows_changelog {
            match self.follow_changelog(&base, &scanner).await? {
                Ok(version) => return Ok(version),
                Err(reason) => scanner.start_over(&format!("{reason}; scanning everything")),
            }
        }
        let extras = match globs {
            None => self.extras(&scanner, Some(&base), &settings).await?,
            Some(_) => Extras::default(),
        };
        let mut scan = scanner.scan(globs.as_ref()).await?;
        let had_files = base.root.rows > base.root.directories;
        if had_files
            && !allows_empty
            && scan.files == 0
            && (globs.is_none() || !scanner.has_files().await?)
        {
            return Err(Error::EmptySource { store: self.storage.name.to_string() });
        }
        if globs.is_none() && scan.unreadable() == 0 {
            // A tree that is damaged lends nothing, and is replaced all the same.
            let old = self.storage.nodes(&base.root, |_| Ok(())).await.unwrap_or_default();
            let uploads =
                Uploads::new(self.storage.clone(), old.iter().flat_map(Node::objects).cloned());
            let layout = self.layout(&scan, Some(&base.layout), &settings)?;
            let write = async {
                let root = self
                    .rebuild(&uploads, &layout, extras, &mut scan, &tree::leaves_among(old))
                    .await?;
                let changes = self
                    .storage
                    .changes_to(&base, self.storage.leaves(&root, |_| true).await?)
                    .await?;
                Ok((scan.version(Some(&base), time, layout, root), changes))
            };
            return self.conclude(Some(&base), &uploads, write.await).await;
        }
        if Layout::columns_of(&scan.schema) != base.layout.columns
            || settings != Settings::default()
        {
            return Err(Error::refused(
                "the columns and settings of a store change only in a whole scan that reads everything",
            ));
        }
        let uploads = Uploads::new(self.storage.clone(), []);
        let write = async {
            let (root, changes) = self.patch(&uploads, &base, &scanner, &mut scan, globs).await?;
            let mut version = scan.version(Some(&base), time, base.layout.clone(), root);
            if !scan_patterns.is_empty() && base.source == version.source {
                version.marks = base.marks.clone();
            }
            // Another source may hold no more than this part, and then the rest would seem deleted.
            let is_source_reusable = version.is_source_reusable
                && (scan_patterns.is_empty()
                    || base.is_source_reusable && base.source == version.source);
            let gaps =
                if scan_patterns.is_empty() { version.gaps } else { version.gaps.max(base.gaps) };
            Ok((Version { scan_patterns, is_source_reusable, gaps, ..version }, changes))
        };
        self.conclude(Some(&base), &uploads, write.await).await
    }

    /// Fails, before any scan, for a rule that does not fit the source.
    async fn extras(
        &self,
        scanner: &Scanner,
        base: Option<&Version>,
        settings: &Settings,
    ) -> Result<Extras> {
        let (mut extras, rules) = (Extras::default(), settings.rules.as_ref());
        let old =
            if let Some(base) = base { self.storage.rule_book(&base.root).await? } else { None };
        let book =
            if let Some(rules) = rules { Some(old.unwrap_or_default().with(rules)) } else { old };
        if let Some(book) = book {
            extras.tagging =
                Some(Tagging::new(&book, rules, &scanner.schema().await?, &self.ctx.state())?);
            extras.attachments.push((RuleBook::NAME, book.to_bytes()));
        }
        // The scan itself will say what is wrong with a source that cannot be listed.
        let listings = self.arrivals(&scanner.source).await.ok().flatten();
        extras.attachments.extend(listings.map(|it| (arrivals::READ, arrivals::to_bytes(&it))));
        Ok(extras)
    }

    fn layout(&self, scan: &Scan, old: Option<&Layout>, settings: &Settings) -> Result<Layout> {
        let sketch =
            settings.sketch.map(|kind| kind.name().into()).or(old.map(|it| it.sketch.clone()));
        Ok(Layout {
            columns: Layout::columns_of(&scan.schema),
            sketch: sketch.unwrap_or_else(|| Kind::default().name().into()),
            max_depth: settings
                .max_depth
                .or(old.map(|it| it.max_depth))
                .unwrap_or(Aggregate::DEFAULT_MAX_DEPTH),
            as_of: settings.as_of.unwrap_or_else(|| {
                metafusion::extension::reference_time(self.ctx.copied_config().options())
            }),
        })
    }

    async fn rebuild(
        &self,
        uploads: &Arc<Uploads>,
        layout: &Layout,
        extras: Extras,
        scan: &mut Scan,
        old: &[Node],
    ) -> Result<Node> {
        let mut cutter = Cutter::new(
            old.iter().map(|leaf| leaf.paths()[0].into()).collect(),
            tree::leaf_rows(scan.count, self.batch_rows()),
        );
        let (mut builder, mut rows) =
            (self.builder(uploads, layout, extras.tagging, false)?, whole_groups(scan.take_rows()));
        let mut repeats = 0;
        while let Some(batch) = rows.try_next().await? {
            repeats += if scan.may_repeat() { repeats::repeats(&batch).count() } else { 0 };
            for leaf in cutter.push(batch) {
                builder.push_rows(leaf).await?;
            }
        }
        if let Some(leaf) = cutter.finish() {
            builder.push_rows(leaf).await?;
        }
        if repeats > 0 {
            scan.notice(format!("rows that repeat a path, and are all kept: {repeats}"));
        }
        let mut root = builder.finish(None).await?;
        for (name, json) in extras.attachments {
            root.attach(name, json, uploads).await?;
        }
        Ok(root)
    }

    /// Applies the differences between a scan and the old rows that it covers.
    async fn patch(
        &self,
        uploads: &Arc<Uploads>,
        base: &Version,
        scanner: &Scanner,
        scan: &mut Scan,
        globs: Option<Globs>,
    ) -> Result<(Node, Changes)> {
        let unread = Unread::find(&self.storage, base, &scan.report).await?;
        let is_covered = |node: &Node| {
            globs.as_ref().is_none_or(|it| it.prefixes().any(|it| node.may_start_with(it)))
        };
        let old =
            self.storage.rows_of(tree::bodies(self.storage.leaves(&base.root, is_covered).await?));
        let old = old.map(move |rows| {
            let rows = rows?;
            retain(&rows, |at| {
                globs.as_ref().is_none_or(|globs| globs.matches(keys(&rows).value(at)))
            })
        });
        // A scan of a part cannot tell which names are primary.
        let mut differences =
            differences([old.boxed(), scan.take_rows()], &scan.schema, &["is_primary"]).fuse();
        let mut editor = self.editor(uploads, base).await?;
        loop {
            let mut round = links::Round::new(&scan.schema);
            while round.len() < editor.round_rows
                && let Some(difference) = differences.try_next().await?
            {
                round.add(unread.spare(&difference)?);
            }
            if round.len() == 0 {
                break;
            }
            let edits = round.with_other_names(&self.storage, &editor.root, scanner, base).await?;
            editor.apply(edits).await?;
        }
        if editor.rounds == 0 && scan.count == 0 {
            scanner.notice(
                "no path matches, here or in the store: patterns start at the source's root",
            );
        }
        scan.report = scanner.report();
        editor.finish().await
    }
}
