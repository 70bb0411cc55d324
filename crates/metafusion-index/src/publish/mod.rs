//! Publishes a store as the two Globus Search indexes of Icicle.
//!
//! The requests that lead from one version to another are always the same, in the same order. So
//! the store need only note how many are done, for a later run to go on from there.

mod globus;
mod records;
mod requests;

use std::collections::BTreeSet;
use std::path::PathBuf;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use serde::{Deserialize, Serialize};

pub use self::globus::Globus;
use self::records::Index;
use self::requests::{Items, Packer, Request};
use crate::compare::{Rows, differences, gone, retain};
use crate::storage::Storage;
use crate::{Error, Result, Store, Version, tree};

const STATES: &str = "_publish";
const MAX_PRINCIPALS: usize = 100;

/// Where records go.
#[derive(Clone, Debug)]
pub enum Destination {
    /// A local folder, which gets a file for each request.
    Folder(PathBuf),
    /// Two indexes of Globus Search.
    Globus(Globus),
}

/// What [`Store::publish`] sends.
#[derive(Clone, Debug)]
pub struct Publish {
    /// Where to.
    pub destination: Destination,
    /// Who may see every record: `public`, `all_authenticated_users`, or URNs of Globus.
    pub visible_to: Vec<String>,
    /// Whether to send the records that have not changed too.
    pub all: bool,
}

/// What [`Store::publish`] sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Published {
    pub version: u64,
    pub records: u64,
    pub deletions: u64,
    pub requests: u64,
}

/// What one destination has been sent.
#[derive(Default, Serialize, Deserialize)]
struct State {
    destination: String,
    /// It numbers the files in a folder, so that later ones sort last.
    requests_sent: u64,
    done: Option<Step>,
    under_way: Option<Step>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Step {
    version: u64,
    visible_to: Vec<String>,
    sends_all: bool,
    requests_done: u64,
}

impl Storage {
    async fn state(&self, path: &Path) -> Result<State> {
        let state = self.get(path).await?.map(|bytes| serde_json::from_slice(&bytes));
        state.unwrap_or_else(|| Ok(State::default())).map_err(|cause| self.damage(path, cause))
    }
}

/// The versions that some destination's next changes will be worked out from.
pub async fn versions_in_use(storage: &Storage) -> Result<BTreeSet<u64>> {
    let mut versions = BTreeSet::new();
    for file in
        storage.list(STATES).await?.iter().filter(|it| it.location.extension() == Some("json"))
    {
        let State { done, under_way, .. } = storage.state(&file.location).await?;
        versions.extend(done.iter().chain(&under_way).map(|step| step.version));
    }
    Ok(versions)
}

enum Outlet {
    Folder(Storage),
    Globus(globus::Client),
}

impl Store {
    /// Brings a destination up to the newest version. It sends what has changed since the last
    /// time, and after a failure goes on where it stopped.
    pub async fn publish(
        &self,
        Publish { destination, visible_to, all }: Publish,
    ) -> Result<Published> {
        check_principals(&visible_to)?;
        let newest = self.version(None).await?.number;
        let (name, mut outlet) = match destination {
            Destination::Globus(globus) => (globus.name(), Outlet::Globus(globus.connect()?)),
            Destination::Folder(folder) => {
                let folder = Storage::open(&folder.to_string_lossy(), &self.ctx.runtime_env())?;
                let path = folder
                    .folder
                    .clone()
                    .ok_or_else(|| Error::refused("GMeta files go to a local folder"))?;
                if !path.exists() {
                    folder.make_private()?;
                }
                (path.display().to_string(), Outlet::Folder(folder))
            }
        };
        let path =
            Path::from(format!("{STATES}/{}.json", &blake3::hash(name.as_bytes()).to_hex()[..16]));
        let mut state = State { destination: name, ..self.storage.state(&path).await? };
        if let Outlet::Folder(folder) = &outlet {
            // A run may have died between writing a file and noting it.
            let files = folder.list("").await?;
            let numbers =
                files.iter().filter_map(|it| it.location.as_ref().split_once("-v")?.0.parse().ok());
            state.requests_sent = numbers.fold(state.requests_sent, u64::max);
        }
        let mut sent = Published { version: newest, ..Published::default() };
        // A change of who may see the records must reach all of them, and at once.
        let mut sends_all =
            all || state.done.iter().chain(&state.under_way).any(|it| it.visible_to != visible_to);
        while sends_all
            || state.under_way.is_some()
            || state.done.as_ref().is_none_or(|it| it.version != newest)
        {
            let version = state.under_way.as_ref().map_or(newest, |step| step.version);
            let fresh =
                Step { version, visible_to: visible_to.clone(), sends_all, requests_done: 0 };
            let step = state.under_way.take().filter(|_| !sends_all).unwrap_or(fresh);
            sends_all = false;
            self.take_step(step, &mut state, &path, &mut outlet, &mut sent).await?;
        }
        Ok(sent)
    }

    async fn take_step(
        &self,
        mut step: Step,
        state: &mut State,
        path: &Path,
        outlet: &mut Outlet,
        sent: &mut Published,
    ) -> Result<()> {
        let save = async |state: &State| {
            self.storage.put(path, serde_json::to_vec(state).expect("plain data").into()).await
        };
        let new = self.version(Some(step.version)).await?;
        let old = if let Some(done) = &state.done {
            Some(self.version(Some(done.version)).await?)
        } else {
            None
        };
        state.under_way = Some(step.clone());
        save(state).await?;
        let mut number = 0;
        for index in [Index::Primary, Index::Aggregate] {
            let mut requests = self.requests(index, old.as_ref(), &new, &step).await?;
            while let Some(request) = requests.try_next().await? {
                number += 1;
                if number <= step.requests_done {
                    continue;
                }
                *(if request.is_deletion { &mut sent.deletions } else { &mut sent.records }) +=
                    request.count;
                sent.requests += 1;
                state.requests_sent += 1;
                match outlet {
                    Outlet::Globus(client) => client.send(index, request).await?,
                    Outlet::Folder(folder) => {
                        let action = if request.is_deletion { "delete" } else { "ingest" };
                        let name = format!(
                            "{:08}-v{}-{}-{action}.json",
                            state.requests_sent,
                            step.version,
                            index.name()
                        );
                        folder.put(&name.into(), request.body.into()).await?;
                    }
                }
                step.requests_done = number;
                state.under_way = Some(step.clone());
                save(state).await?;
            }
        }
        state.done = state.under_way.take();
        save(state).await
    }

    /// The requests that turn one index from `old` into `new`.
    async fn requests(
        &self,
        index: Index,
        old: Option<&Version>,
        new: &Version,
        step: &Step,
    ) -> Result<futures::stream::BoxStream<'static, Result<Request>>> {
        let storage = &self.storage;
        let all = async || storage.nodes(&new.root, |_| Ok(())).await;
        let [going, coming] = match old {
            Some(old) => storage.unshared([&old.root, &new.root]).await?,
            None => [Vec::new(), all().await?],
        };
        let schema = index.columns(new)?;
        let sides = [
            self.published_rows(index, going, new).await?,
            self.published_rows(index, coming, new).await?,
        ];
        let resends = step.sends_all && old.is_some();
        let mut changes = differences(sides, &schema, &[])
            .map(move |change| {
                let [old, new] = change?;
                let is_gone = gone(&old, &new);
                Ok([
                    retain(&old, |at| is_gone[at])?,
                    new.slice(0, if resends { 0 } else { new.num_rows() }),
                ])
            })
            .boxed();
        if resends {
            let rows = self.published_rows(index, all().await?, new).await?;
            changes = changes.chain(rows.map_ok(|rows| [rows.slice(0, 0), rows])).boxed();
        }
        let (mut packer, visible_to) = (Packer::default(), step.visible_to.clone());
        let render = move |change| Ok(Items::new(index, &visible_to, &change));
        let items = metafusion::extension::on_all_cores(changes, self.threads(), render);
        let requests =
            items.map_ok(Some).chain(futures::stream::iter([Ok(None)])).map_ok(move |items| {
                let full =
                    if let Some(items) = items { packer.add(items) } else { packer.finish() };
                futures::stream::iter(full).map(Ok)
            });
        Ok(requests.try_flatten().boxed())
    }

    /// The rows of some nodes that an index has records of, in order.
    async fn published_rows(
        &self,
        index: Index,
        nodes: Vec<tree::Node>,
        version: &Version,
    ) -> Result<Rows> {
        let columns = index.columns(version)?;
        let rows = match index {
            Index::Primary => self.storage.columns_of(tree::leaves_among(nodes), &columns),
            Index::Aggregate => {
                let rows = self.storage.rows_of(tree::aggregates(nodes)).err_into();
                let sorted = metafusion::extension::sort_by_first_column(
                    vec![rows],
                    &columns,
                    &self.ctx.task_ctx(),
                )
                .await?;
                sorted.err_into().boxed()
            }
        };
        Ok(rows.map(move |rows| index.select(&rows?)).boxed())
    }
}

fn check_principals(principals: &[String]) -> Result<()> {
    if !(1..=MAX_PRINCIPALS).contains(&principals.len()) {
        return Err(Error::refused(format!("visible_to takes 1 to {MAX_PRINCIPALS} principals")));
    }
    let is_valid = |principal: &&String| {
        let id = ["urn:globus:groups:id:", "urn:globus:auth:identity:"]
            .iter()
            .find_map(|it| principal.strip_prefix(it));
        id.is_some_and(|id| uuid::Uuid::try_parse(id).is_ok())
            || ["public", "all_authenticated_users"].contains(&principal.as_str())
    };
    principals.iter().find(|it| !is_valid(it)).map_or(Ok(()), |wrong| {
        Err(Error::refused(format!(
            "visible_to: '{wrong}' is not public, all_authenticated_users, urn:globus:groups:id:UUID or urn:globus:auth:identity:UUID"
        )))
    })
}
