use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::{Outcome, outcome_of, program};

/// SeaweedFS on loopback, until this is dropped.
pub struct S3 {
    server: Child,
    endpoint: String,
    folder: tempfile::TempDir,
}

impl S3 {
    pub fn start() -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        let ports = ["master", "volume", "filer", "s3"]
            .map(|part| (part, [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap())));
        let ports = ports.map(|(part, sockets)| {
            (part, sockets.map(|socket| socket.local_addr().unwrap().port()))
        });
        let mut command = Command::new("weed");
        command.args([
            "server",
            "-ip=127.0.0.1",
            "-s3",
            "-s3.port.iceberg=0",
            "-master.telemetry=false",
            "-master.peers=none",
            "-dir=.",
        ]);
        command.args(["-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"]);
        command.args(ports.iter().flat_map(|(part, [http, grpc])| {
            [format!("-{part}.port={http}"), format!("-{part}.port.grpc={grpc}")]
        }));
        command.envs(KEYS).current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null());
        let Ok(server) = command.spawn() else {
            return metafusion_testkit::skip("weed (SeaweedFS) is not on PATH");
        };
        Some(Self { server, endpoint: format!("http://127.0.0.1:{}", ports[3].1[0]), folder })
    }

    /// Writes the same bytes to each key. curl expands `[1-9]`.
    pub fn put(&self, keys: &str, bytes: &[u8]) {
        let (body, started) = (self.folder.path().join("body"), Instant::now());
        std::fs::write(&body, bytes).unwrap();
        let mut curl = Command::new("curl");
        curl.args([
            "-sf",
            "--fail-early",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            "dummy:dummy-secret",
            "-X",
            "PUT",
        ]);
        curl.args([
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            "-H",
            "Content-Type: text/plain",
            "--data-binary",
        ]);
        curl.args([format!("@{}", body.display()), format!("{}/{keys}", self.endpoint)]);
        while !curl.output().unwrap().status.success() {
            assert!(
                started.elapsed() < Duration::from_secs(90),
                "the S3 server does not take {keys}"
            );
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// Runs a command that knows of this server, and of no other.
    pub fn run(&self, command: &mut Command) -> Outcome {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let settings = [("AWS_ENDPOINT_URL", &*self.endpoint), ("AWS_ALLOW_HTTP", "true")];
        outcome_of(command.env_clear().envs(KEYS).envs(settings).env("PATH", path), "")
    }

    pub fn query(&self, sql: &str) -> Outcome {
        self.run(&mut program(&["--format", "csv", "-c", sql]))
    }
}

const KEYS: [(&str, &str); 3] = [
    ("AWS_ACCESS_KEY_ID", "dummy"),
    ("AWS_SECRET_ACCESS_KEY", "dummy-secret"),
    ("AWS_REGION", "us-east-1"),
];

impl Drop for S3 {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
