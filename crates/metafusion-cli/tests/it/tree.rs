//! A random tree of odd names, on which GNU's tools give the right answers.

use std::ffi::OsStr;
use std::fs::{self, File, FileTimes, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Output};
use std::time::{Duration, SystemTime};

use fastrand::Rng;

const PIECES: [&[u8]; 20] = [
    b"a",
    b"B",
    b".log",
    b"core",
    b"caf\xE9",
    b"caf\xE8",
    b"caf\\xE9",
    "é".as_bytes(),
    "É".as_bytes(),
    b" ",
    b"\n",
    b"\t",
    b"|",
    b" -- ",
    b"%41",
    b"\\",
    b"_",
    b"[x]",
    b"*",
    b"'\"",
];

/// Makes `tree` in a folder.
pub fn grow(folder: &Path, rng: &mut Rng) {
    let (mut directories, mut files) = (vec![folder.join("tree")], Vec::new());
    fs::create_dir(&directories[0]).unwrap();
    for plain in ["sub", "sub/deep", "void"] {
        directories.push(directories[0].join(plain));
        fs::create_dir(directories.last().unwrap()).unwrap();
    }
    directories.pop();
    for _ in 0..300 {
        let name: Vec<_> =
            (0..rng.u8(1..4)).flat_map(|_| rng.choice(PIECES).unwrap()).copied().collect();
        let path = rng.choice(&directories).unwrap().join(OsStr::from_bytes(&name));
        match rng.u8(..12) {
            _ if path.symlink_metadata().is_ok() => {}
            0 | 1 => directories.extend(fs::create_dir(&path).map(|()| path)),
            2 => symlink(OsStr::from_bytes(&name[1.min(name.len() - 1)..]), path).unwrap(),
            3 if !files.is_empty() => fs::hard_link(rng.choice(&files).unwrap(), path).unwrap(),
            _ => {
                fs::write(
                    &path,
                    vec![
                        1;
                        rng.choice([0, 0, 1, 511, 512, 513, 1024, 1025, 5000, 70_000]).unwrap()
                    ],
                )
                .unwrap();
                // Half a minute from any edge that a test could have, and whole microseconds.
                let now =
                    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
                let [accessed, modified] = [(); 2].map(|()| {
                    let age = 43_200 + 86_400 * rng.u64(..5) * rng.u64(1..100);
                    SystemTime::UNIX_EPOCH + Duration::new(now - age, 1000 * rng.u32(..1_000_000))
                });
                File::open(&path)
                    .unwrap()
                    .set_times(FileTimes::new().set_accessed(accessed).set_modified(modified))
                    .unwrap();
                let mode =
                    rng.choice([0o644, 0o600, 0o755, 0o4755, 0o666, 0o2640, 0o1604]).unwrap();
                fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
                files.push(path);
            }
        }
    }
}

pub fn output_in(folder: &Path, command: &mut Command) -> Output {
    let output = command
        .current_dir(folder)
        .env("LC_ALL", "C.UTF-8")
        .env("TZ", "Asia/Kolkata")
        .output()
        .unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output
}

/// The pieces between NULs, or lines if there are none.
pub fn records(output: &Output) -> Vec<String> {
    let end = if output.stdout.contains(&0) { 0 } else { b'\n' };
    output
        .stdout
        .split_inclusive(|&byte| byte == end)
        .map(|it| it.escape_ascii().to_string())
        .collect()
}
