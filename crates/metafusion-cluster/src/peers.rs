//! What a scan on one worker asks of the others.
//!
//! A list of objects, and of what is known of them, is a list of 64-bit words.

use std::io;
use std::sync::Arc;

use datafusion::error::Result;
use futures::future::try_join_all;
use metafusion_lustre::{
    Answer, BoxError, Device, Host, ObjectId, ObjectStat, Peers, Question, Whereabouts,
};

use crate::Credentials;
use crate::client::Client;
use crate::error::refused;
use crate::link::wait_for;
use crate::task::{Request, Task};
use crate::topology::Topology;

fn to_bytes(words: impl Iterator<Item = u64>) -> Vec<u8> {
    words.flat_map(u64::to_le_bytes).collect()
}

fn records<const N: usize>(bytes: &[u8]) -> impl Iterator<Item = [u64; N]> {
    bytes.as_chunks::<8>().0.as_chunks::<N>().0.iter().map(|it| it.map(u64::from_le_bytes))
}

/// The reply to [`Request::Objects`].
pub fn answer_objects(host: &Host, payload: &[u8]) -> Result<Vec<u8>> {
    let objects: Vec<_> = records(payload)
        .map(|[ost, sequence, id]| (ost as u32, ObjectId { sequence, id }))
        .collect();
    let words = |stat: Option<ObjectStat>| {
        stat.map_or([0; 6], |ObjectStat { size, blocks, times }| {
            let [atime, mtime, ctime] = times.map(i64::cast_unsigned);
            [1, size, blocks, atime, mtime, ctime]
        })
    };
    Ok(to_bytes(host.objects(&objects).map_err(refused)?.into_iter().flat_map(words)))
}

/// The reply to [`Request::Search`].
pub fn answer_search(host: &Host, payload: &[u8]) -> Result<Vec<u8>> {
    let answer = host.answer(serde_json::from_slice(payload).map_err(refused)?).map_err(refused)?;
    serde_json::to_vec(&answer).map_err(refused)
}

/// Sends tasks, and blocks until all are answered.
fn ask_all(tasks: Vec<(Client, Task)>) -> Result<Vec<Vec<u8>>> {
    let asked = tasks.into_iter().map(async |(client, task)| client.ask(task).await.map(|it| it.0));
    wait_for(try_join_all(asked))
}

#[derive(Debug)]
pub struct Neighbours {
    pub lease: u128,
    pub own: usize,
    pub topology: Topology,
    pub clients: Vec<Client>,
}

impl Peers for Neighbours {
    fn mdt(&self, name: &str) -> Result<Whereabouts, BoxError> {
        let target =
            self.topology.mdts().find(|it| it.name == name).ok_or("there is no such MDT")?;
        if target.worker == self.own {
            return Ok(Whereabouts::Here(target.offer.path.clone().into()));
        }
        let client = self.clients[target.worker].clone();
        Ok(Whereabouts::Elsewhere(Box::new(RemoteMdt {
            client,
            lease: self.lease,
            index: target.offer.index,
            size: target.offer.bytes,
        })))
    }

    fn ask(&self, questions: Vec<(u32, Question)>) -> Result<Vec<Answer>, BoxError> {
        let mut tasks = Vec::new();
        for (index, question) in questions {
            let target = self
                .topology
                .mdts()
                .find(|it| it.offer.index == index)
                .ok_or("there is no such MDT")?;
            let task = Task {
                lease: self.lease,
                request: Request::Search,
                payload: serde_json::to_vec(&question)?,
            };
            tasks.push((self.clients[target.worker].clone(), task));
        }
        ask_all(tasks)?.iter().map(|reply| Ok(serde_json::from_slice(reply)?)).collect()
    }

    fn osts(&self) -> Vec<u32> {
        let mut indexes: Vec<_> = self.topology.osts().map(|it| it.offer.index).collect();
        indexes.sort_unstable();
        indexes
    }

    fn objects(&self, objects: &[(u32, ObjectId)]) -> Result<Vec<Option<ObjectStat>>, BoxError> {
        let (mut places, mut next) = (vec![Vec::new(); self.clients.len()], 0);
        for same in objects.chunk_by(|a, b| a.0 == b.0) {
            let target = self
                .topology
                .osts()
                .find(|it| it.offer.index == same[0].0)
                .ok_or("there is no such OST")?;
            places[target.worker].extend(next..next + same.len());
            next += same.len();
        }
        let asked: Vec<_> = self.clients.iter().zip(places).filter(|it| !it.1.is_empty()).collect();
        let task = |(client, places): &(&Client, Vec<usize>)| {
            let words = places
                .iter()
                .map(|&at| objects[at])
                .flat_map(|(ost, it)| [ost.into(), it.sequence, it.id]);
            (
                (*client).clone(),
                Task { lease: self.lease, request: Request::Objects, payload: to_bytes(words) },
            )
        };
        let mut stats = vec![None; objects.len()];
        for ((client, places), reply) in
            asked.iter().zip(ask_all(asked.iter().map(task).collect())?)
        {
            if records::<6>(&reply).count() != places.len() {
                return Err(format!("worker {}: its reply is short", client.address).into());
            }
            for (&place, [exists, size, blocks, times @ ..]) in
                places.iter().zip(records::<6>(&reply))
            {
                stats[place] = (exists == 1).then(|| ObjectStat {
                    size,
                    blocks,
                    times: times.map(u64::cast_signed),
                });
            }
        }
        Ok(stats)
    }
}

struct RemoteMdt {
    client: Client,
    lease: u128,
    index: u32,
    size: u64,
}

impl Device for RemoteMdt {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let request = Request::Read { mdt: self.index, offset, len: buffer.len() };
        let task = Task { lease: self.lease, request, payload: Vec::new() };
        let replies = ask_all(vec![(self.client.clone(), task)])
            .map_err(|it| io::Error::other(it.message()))?;
        io::Read::read_exact(&mut &replies[0][..], buffer)
    }
}

pub fn neighbours(
    lease: u128,
    own: usize,
    topology: &Topology,
    credentials: &Credentials,
) -> Result<Arc<Neighbours>> {
    if topology.targets.iter().any(|it| it.worker >= topology.addresses.len()) {
        return Err(refused("a target has no worker"));
    }
    let clients =
        topology.addresses.iter().map(|it| Client::new(it, credentials)).collect::<Result<_>>()?;
    Ok(Arc::new(Neighbours { lease, own, topology: topology.clone(), clients }))
}
