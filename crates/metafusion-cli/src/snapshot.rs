//! `metafusion snapshot`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use clap::{ArgGroup, Subcommand};
use datafusion::prelude::SessionContext;
use indicatif::{HumanBytes, ProgressBar};
use metafusion_index::{Error as StoreError, Expire, Refresh, Rules, Settings, Store, Version};

use crate::aggregate::IndexOptions;
use crate::output::{self, Format, counted, tell};
use crate::session::Session;
use crate::source::SourceOptions;
use crate::{Error, Result};

const WHOLE_OR_PART: [&str; 4] = ["scan_pattern", "sketch", "max_depth", "as_of"];

#[derive(Clone, Subcommand)]
pub enum Command {
    /// Scan a source into a new store
    #[command(mut_group("origin", |group| group.required(true)))]
    Create {
        /// A new or empty folder, or a URL such as s3://bucket/prefix
        store: String,
        /// A TOML file of rules that give files their tags, or hpc for the starter set
        #[arg(long, value_name = "FILE")]
        rules: Option<PathBuf>,
        #[command(flatten)]
        index: IndexOptions,
        #[command(flatten)]
        source: SourceOptions,
    },
    /// Scan the recorded source again, or the one given, into a new version
    Refresh {
        store: String,
        /// Scan and replace only the paths that match, and all below them. May be repeated
        #[arg(long, value_name = "GLOB", conflicts_with_all = ["sketch", "max_depth", "as_of"])]
        scan_pattern: Vec<String>,
        /// Read only what the changelogs of the MDTs name. After a gap in them, scan everything
        #[arg(long, conflicts_with_all = WHOLE_OR_PART)]
        changelog: bool,
        /// Add only the listing files that are new in the source's folder or bucket
        #[arg(long, conflicts_with_all = WHOLE_OR_PART)]
        new_listings: bool,
        /// Follow the changelogs, or the new listing files, until stopped
        #[arg(long, conflicts_with_all = WHOLE_OR_PART)]
        follow: bool,
        /// How long --follow waits between two looks
        #[arg(long, value_name = "SECONDS", default_value = "60", requires = "follow", value_parser = parse_seconds)]
        interval: Duration,
        /// Set these rules first. With --follow, again whenever the file changes
        #[arg(long, value_name = "FILE")]
        rules: Option<PathBuf>,
        /// Let a source without files replace a snapshot that has some
        #[arg(long)]
        allow_empty: bool,
        #[command(flatten)]
        index: IndexOptions,
        #[command(flatten)]
        source: SourceOptions,
    },
    /// Print the rules that give files their tags, or set new ones
    Rules {
        #[arg(required_unless_present = "starter")]
        store: Option<String>,
        /// A TOML file of new rules, or hpc for the starter set
        file: Option<PathBuf>,
        /// Print the starter set for HPC sites
        #[arg(long, conflicts_with = "store")]
        starter: bool,
    },
    /// Rewrite the files that older rules tagged, with no scan
    Retag { store: String },
    /// List the versions
    List { store: String },
    /// Check the checksums, and the aggregates against the rows
    Verify {
        store: String,
        /// [default: the newest]
        version: Option<u64>,
        /// Check every version
        #[arg(long, conflicts_with = "version")]
        all: bool,
    },
    /// Make a new version that equals an old one
    Restore { store: String, version: u64 },
    /// Copy to another folder or bucket what it lacks, and check the copies
    Backup { store: String, destination: String },
    /// Delete old versions. The newest always stays
    #[command(group(ArgGroup::new("which").required(true).multiple(true)))]
    Expire {
        store: String,
        /// Keep at least this many of the newest versions
        #[arg(long, value_name = "N", group = "which")]
        keep: Option<usize>,
        /// Delete only versions that are more than this many days old
        #[arg(long, value_name = "DAYS", group = "which")]
        older_than: Option<u16>,
    },
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let format = session.format.for_jobs();
        let mut last_rules = None;
        let has_printed = Arc::default();
        loop {
            if let Self::Refresh { store, rules: Some(file), .. } = &self {
                // A pipe can be read only once.
                let text = Some(file.is_file().then(|| std::fs::read(file).ok()));
                let is_first = last_rules.is_none();
                if std::mem::replace(&mut last_rules, text) != last_rules {
                    let (store, rules) = (store.clone(), Rules::read(file));
                    let set = async move |ctx| {
                        Ok(Store::open(&ctx, &store)?.set_rules(&rules?).await.map(drop)?)
                    };
                    match session.perform(|ctx, _| set(ctx)) {
                        Err(Error::Store(
                            bad @ (StoreError::Rule { .. } | StoreError::Refused(_)),
                        )) if !is_first => {
                            tell(format_args!("warning: {bad}; the old rules stay in force"));
                        }
                        other => other?,
                    }
                }
            }
            let outcome = session.perform(|ctx, bar| {
                self.clone().run_once(ctx, format, bar, Arc::clone(&has_printed))
            });
            let Self::Refresh { follow: true, interval, .. } = self else { return outcome };
            match outcome {
                // New rules, or a re-tagging, came between.
                Err(Error::Store(StoreError::Conflict { .. })) => {}
                other => other.and_then(|()| session.pause(interval))?,
            }
        }
    }

    async fn run_once(
        self,
        ctx: SessionContext,
        format: Format,
        bar: ProgressBar,
        has_printed: Arc<AtomicBool>,
    ) -> Result<()> {
        let open = |store: &str| Store::open(&ctx, store);
        let versions = match self {
            Self::Create { store, rules, index, source } => {
                let settings =
                    Settings { rules: rules.map(Rules::read).transpose()?, ..index.settings() };
                vec![open(&store)?.create(source.required(), settings).await?]
            }
            Self::Rules { store: None, .. } => return output::print_text(Rules::HPC),
            Self::Rules { store: Some(store), file: None, .. } => {
                let none = || StoreError::Refused(format!("{store}: it has no rules"));
                return output::print_text(&open(&store)?.rules(None).await?.ok_or_else(none)?);
            }
            Self::Rules { store: Some(store), file: Some(file), .. } => {
                vec![open(&store)?.set_rules(&Rules::read(file)?).await?]
            }
            Self::Retag { store } => vec![open(&store)?.retag().await?],
            Self::Refresh {
                store,
                scan_pattern,
                changelog,
                new_listings,
                follow,
                allow_empty,
                index,
                source,
                ..
            } => {
                let request =
                    Refresh::default().allow_empty(allow_empty).settings(index.settings());
                let request = source.source().into_iter().fold(request, Refresh::source);
                let request = scan_pattern.into_iter().fold(request, Refresh::scan_pattern);
                let (store, started) = (open(&store)?, Utc::now());
                let version = store
                    .refresh(
                        request.changelog(changelog || follow).new_listings(new_listings || follow),
                    )
                    .await?;
                if follow && version.time < started {
                    return Ok(());
                }
                vec![version]
            }
            Self::List { store } => open(&store)?.versions().await?,
            Self::Verify { store, version, all } => {
                let (store, mut verified) = (open(&store)?, Vec::new());
                let numbers = if all {
                    store.versions().await?.iter().map(|it| Some(it.number)).collect()
                } else {
                    vec![version]
                };
                for number in numbers {
                    verified.push(store.verify(number).await?);
                }
                verified
            }
            Self::Restore { store, version } => vec![open(&store)?.restore(version).await?],
            Self::Backup { store, destination } => {
                let copied = open(&store)?.backup(&destination).await?;
                bar.finish_and_clear();
                tell(format_args!(
                    "copied {}",
                    amount(copied.versions, copied.files, copied.bytes)
                ));
                return Ok(());
            }
            Self::Expire { store, keep, older_than } => {
                let before = older_than.map(|days| Utc::now() - TimeDelta::days(days.into()));
                let expired =
                    open(&store)?.expire(Expire { keep: keep.unwrap_or(1), before }).await?;
                bar.finish_and_clear();
                tell(format_args!(
                    "deleted {}",
                    amount(expired.versions.len() as u64, expired.files, expired.bytes)
                ));
                if let Some(version) = expired.held_for_publishing {
                    tell(format_args!(
                        "version {version} and later stay until `publish` has sent a newer one"
                    ));
                }
                return Ok(());
            }
        };
        let is_more = has_printed.swap(true, Ordering::Relaxed);
        let print = if is_more { output::print_more } else { output::print_batch };
        print(&Version::table(&versions)?, format, &bar)
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds
        .filter(|it| it.as_secs() <= 7 * 86_400)
        .ok_or("expected a number of seconds, up to a week")
}

fn amount(versions: u64, files: u64, bytes: u64) -> String {
    format!(
        "{} and {}, {}",
        counted(versions, "version"),
        counted(files, "file"),
        HumanBytes(bytes)
    )
}
