//! `user_name()` and `group_name()` on a worker. Servers often know no users, so the worker asks the
//! machine where the query was given, once for each id.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, StringArray};
use datafusion::error::Result;
use datafusion::logical_expr::ScalarUDF;
use metafusion::extension::{Owners, off_runtime};
use parking_lot::{Condvar, Mutex};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Notify;

use crate::client::Client;
use crate::error::refused;
use crate::task::Task;

/// A position in [`Owners::BOTH`], and an id.
type Id = (usize, i64);
type Named = (Id, Option<String>);

/// What a worker has been told under one lease.
#[derive(Default)]
pub struct Directory {
    state: Mutex<State>,
    asked: Notify,
    told: Condvar,
}

#[derive(Default)]
struct State {
    names: HashMap<Id, Option<String>>,
    unasked: BTreeSet<Id>,
    is_closed: bool,
}

impl Directory {
    /// They block until they are told.
    pub fn functions(self: &Arc<Self>) -> [ScalarUDF; 2] {
        std::array::from_fn(|kind| {
            let directory = Arc::clone(self);
            Owners::BOTH[kind].function(move |ids| directory.names(kind, ids))
        })
    }

    fn names(&self, kind: usize, ids: &Int64Array) -> Result<StringArray> {
        let mut state = self.state.lock();
        let all = ids.iter().flatten().map(|id| (kind, id));
        let unknown: BTreeSet<_> = all.filter(|id| !state.names.contains_key(id)).collect();
        let lacks = |state: &State| !unknown.iter().all(|id| state.names.contains_key(id));
        if lacks(&state) {
            state.unasked.extend(&unknown);
            self.asked.notify_one();
            aside(|| self.told.wait_while(&mut state, |it| !it.is_closed && lacks(it)));
        }
        if lacks(&state) {
            return Err(refused("the query has ended here"));
        }
        Ok(ids.iter().map(|id| state.names[&(kind, id?)].as_deref()).collect())
    }

    /// Takes the answer to the last question, and waits for the next.
    pub async fn exchange(&self, answer: &[u8]) -> Result<Vec<u8>> {
        let answer: Vec<Named> = serde_json::from_slice(answer).map_err(refused)?;
        self.state.lock().names.extend(answer);
        self.told.notify_all();
        self.asked.notified().await;
        serde_json::to_vec(&std::mem::take(&mut self.state.lock().unasked)).map_err(refused)
    }

    /// No more answers will come.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.told.notify_all();
    }
}

/// Waits, and lets other queries have this thread's place meanwhile.
fn aside(wait: impl FnOnce()) {
    match Handle::try_current().map(|it| it.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(wait),
        _ => wait(),
    }
}

/// Answers a worker's questions with `task`. It ends only by failing.
pub async fn answer<T>(client: Client, task: Task) -> Result<T> {
    let mut names = Vec::<Named>::new();
    loop {
        let payload = serde_json::to_vec(&names).map_err(refused)?;
        let (question, _) = client.ask(Task { payload, ..task.clone() }).await?;
        let ids: Vec<Id> = serde_json::from_slice(&question).map_err(refused)?;
        let name = |(kind, id): Id| Some(Owners::BOTH.get(kind)?.name(id)?.to_string());
        names = off_runtime(move || ids.into_iter().map(|id| (id, name(id))).collect()).await?;
    }
}
