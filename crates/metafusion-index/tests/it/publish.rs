//! Against a mock of Globus Search that keeps to the documented limits.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use metafusion_index::{Destination, Expire, Globus, Publish, Settings, Source};
use serde_json::{Value, json};

use crate::Fixture;
use crate::model::Model;

const INDEXES: [&str; 2] =
    ["11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"];
const GROUP: &str = "urn:globus:groups:id:33333333-3333-4333-8333-333333333333";
const TOKEN: &str = "dummy-token";

#[derive(Default)]
struct Service {
    indexes: [BTreeMap<String, Value>; 2],
    /// The statuses of the next writes, where 200 is a task that succeeds and 0 one that fails.
    script: Vec<u16>,
    /// The states that the last task has yet to show, from the end.
    states: Vec<&'static str>,
    arrivals: Vec<Instant>,
    records_received: usize,
}

impl Service {
    fn start() -> (Arc<Mutex<Self>>, Destination) {
        let (listener, service) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Self>>::default());
        let (endpoint, own) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&service));
        std::thread::spawn(move || {
            listener.incoming().for_each(|stream| own.lock().unwrap().serve(stream.unwrap()))
        });
        let [primary_index, aggregate_index] = INDEXES.map(String::from);
        (
            service,
            Destination::Globus(Globus {
                endpoint,
                primary_index,
                aggregate_index,
                token: TOKEN.into(),
            }),
        )
    }

    fn serve(&mut self, mut stream: TcpStream) {
        let mut reader = BufReader::new(&stream);
        let head: Vec<_> =
            (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let header =
            |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        let mut body = vec![0; header("content-length").map_or(0, |it| it.parse().unwrap())];
        reader.read_exact(&mut body).unwrap();
        self.arrivals.retain(|it| it.elapsed() < Duration::from_secs(1));
        self.arrivals.push(Instant::now());
        assert!(self.arrivals.len() <= 5 && body.len() <= 10_000_000);
        assert_eq!(header("authorization"), Some(&*format!("Bearer {TOKEN}")));
        let (status, reply) = self.answer(&head[0].split([' ', '/']).collect::<Vec<_>>(), &body);
        write!(stream, "HTTP/1.1 {status} x\r\nconnection: close\r\nretry-after: 0\r\n\r\n{reply}")
            .unwrap();
    }

    fn answer(&mut self, request: &[&str], body: &[u8]) -> (u16, Value) {
        let ["POST", "", "v1", "index", index, action, ..] = *request else {
            assert_eq!(request[..5], ["GET", "", "v1", "task", INDEXES[0]]);
            return (200, json!({"state": self.states.pop().unwrap(), "message": "as scripted"}));
        };
        assert!(self.states.is_empty(), "the last task was not followed to its end");
        let (index, body) = (
            &mut self.indexes[usize::from(index == INDEXES[1])],
            serde_json::from_slice::<Value>(body).unwrap(),
        );
        match (if self.script.is_empty() { 200 } else { self.script.remove(0) }, action) {
            (0, _) => self.states = vec!["FAILED", "PROGRESS"],
            (200, "ingest") => {
                assert_eq!(body["ingest_type"], "GMetaList");
                for entry in body["ingest_data"]["gmeta"].as_array().unwrap() {
                    let subject = entry["subject"].as_str().unwrap();
                    let fields = entry["content"].as_object().unwrap().values();
                    assert!(
                        subject.len() <= 500
                            && fields.filter_map(Value::as_str).all(|it| it.len() <= 32_000)
                    );
                    index.insert(subject.into(), entry.clone());
                    self.records_received += 1;
                }
                self.states = vec!["SUCCESS", "PENDING"];
            }
            (200, "batch_delete_by_subject") => {
                body["subjects"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .for_each(|it| drop(index.remove(it.as_str().unwrap())));
                self.states = vec!["SUCCESS"];
            }
            (status, _) => return (status, json!({"message": format!("refused {TOKEN}")})),
        }
        (200, json!({"task_id": INDEXES[0]}))
    }
}

fn publish(destination: &Destination, visible_to: &str) -> Publish {
    Publish { destination: destination.clone(), visible_to: vec![visible_to.into()], all: false }
}

/// The expected values are those that Icicle gave for this file, apart from its estimates.
#[tokio::test(flavor = "multi_thread")]
async fn records_have_the_fields_of_icicle() {
    let (fixture, (service, destination)) = (Fixture::new(256), Service::start());
    let rows = "f,33188,1001,500,2048,1700000300,1700000200,1700000100,/home/ada/a.txt\nd,16877,0,0,1,1,1,1,/empty\n";
    std::fs::write(fixture.path("1.csv"), rows).unwrap();
    let source = Source::Listing {
        location: fixture.path("1.csv").to_str().unwrap().into(),
        layout: "icicle".into(),
        skip_bad_records: false,
    };
    fixture.store.create(source, Settings::default()).await.unwrap();
    fixture.store.publish(publish(&destination, GROUP)).await.unwrap();
    let [primary, aggregate] = service.lock().unwrap().indexes.clone();
    let raw = json!({"user_id": 1001, "group_id": 500, "mode": 33188, "access_date": 1700000300, "change_date": 1700000200, "mod_date": 1700000100});
    let content = json!({
        "file_type": "f", "file_size": 2048, "user_id": "1001", "group_id": "500", "mode_first_char": "-", "mode": "-rw-r--r--",
        "access_date": "2023-11-14 22:18:20 +00:00", "change_date": "2023-11-14 22:16:40 +00:00",
        "mod_date": "2023-11-14 22:15:00 +00:00", "filename": "/home/ada/a.txt", "_raw": raw,
    });
    assert_eq!(
        Vec::from_iter(primary.into_values()),
        [json!({"subject": "/home/ada/a.txt", "visible_to": [GROUP], "content": content})]
    );
    assert!(aggregate.keys().eq([
        "dir::/",
        "dir::/home",
        "dir::/home/ada",
        "group_id::500",
        "user_id::1001"
    ]));
    let [user, home] = ["user_id::1001", "dir::/home"].map(|it| &aggregate[it]["content"]);
    let sizes = [user, &user["_raw"], home, &home["_raw"]].map(|it| it.as_object().unwrap().len());
    assert_eq!((sizes, &home["dir"]), ([40, 39, 40, 38], &json!("/home")));
    for (name, text, number) in [
        ("user_id", "1001", 1001),
        ("file_count", "1", 1),
        ("file_size_total_in_bytes", "2048", 2048),
        ("file_size_median_in_bytes", "2048", 2048),
        ("mod_date_min", "2023-11-14 22:15:00 +00:00", 1700000100),
    ] {
        assert_eq!((&user[name], &user["_raw"][name]), (&json!(text), &json!(number)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_retries_resumes_and_sends_only_changes() {
    let (fixture, (service, destination), mut model) =
        (Fixture::new(256), Service::start(), Model::new(1, 200));
    // Together they fill more than one request.
    (0..320).for_each(|at| model.create(format!("/1/2/3/4/{}/{at}", "é".repeat(17_000))));
    fixture.create(&model).await;
    service.lock().unwrap().script = vec![429, 503, 200, 401, 0];
    let error =
        fixture.store.publish(publish(&destination, "public")).await.unwrap_err().to_string();
    assert!(error.contains("401") && !error.contains(TOKEN), "{error}");
    assert!(
        fixture
            .store
            .publish(publish(&destination, "public"))
            .await
            .unwrap_err()
            .to_string()
            .contains("FAILED")
    );
    fixture.store.publish(publish(&destination, "public")).await.unwrap();
    let counts = || {
        let service = service.lock().unwrap();
        (service.indexes[0].len(), service.records_received - service.indexes[1].len())
    };
    assert_eq!(counts(), (520, 520), "each is sent once");

    model.names.retain(|path, _| !path.starts_with("/1/") && !path.starts_with("/a0/d1/"));
    model.churn("/a", 5);
    fixture.refresh(&model, &[]).await;
    let expired = fixture.store.expire(Expire { keep: 1, before: None }).await.unwrap();
    assert_eq!((expired.versions, expired.held_for_publishing), (vec![], Some(0)));
    let sent = fixture.store.publish(publish(&destination, "public")).await.unwrap();
    assert!(sent.records < 30 && sent.deletions > 320, "{sent:?}");
    assert_eq!(fixture.store.publish(publish(&destination, "public")).await.unwrap().requests, 0);
    let before = service.lock().unwrap().indexes.clone();
    assert!(before[0].keys().eq(model.names.keys()) && !before[1].contains_key("dir::/1"));

    fixture.store.publish(publish(&destination, GROUP)).await.unwrap();
    let after = service.lock().unwrap().indexes.clone();
    for (old, new) in before.iter().flatten().zip(after.iter().flatten()) {
        assert_eq!((&old.1["content"], &new.1["visible_to"]), (&new.1["content"], &json!([GROUP])));
    }
    assert!(fixture.store.publish(publish(&destination, "everyone")).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn files_in_the_order_of_their_names_end_with_the_last_visibility() {
    let (fixture, mut model) = (Fixture::new(256), Model::new(2, 20));
    let folder = Destination::Folder(fixture.path("gmeta"));
    fixture.create(&model).await;
    fixture.store.publish(publish(&folder, "public")).await.unwrap();
    model.names.pop_first();
    fixture.refresh(&model, &[]).await;
    for visible_to in ["public", GROUP] {
        fixture.store.publish(publish(&folder, visible_to)).await.unwrap();
    }
    let mut files: Vec<_> =
        std::fs::read_dir(fixture.path("gmeta")).unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    let has_group: Vec<_> =
        files.iter().map(|it| std::fs::read_to_string(it).unwrap().contains(GROUP)).collect();
    assert!(has_group.is_sorted() && has_group.ends_with(&[false, true, true]), "{files:?}");
}
