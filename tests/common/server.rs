//! A server in a folder of its own, and a client that speaks the protocol by hand.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gpuslice::{Engine, Server};
use interprocess::local_socket::prelude::*;
use interprocess::local_socket::{GenericFilePath, Stream};
use serde_json::{Value, json};

/// Only a test that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// A socket in a test's own folder, or on Windows a pipe that is named after the folder.
pub fn socket_in(folder: &Path) -> PathBuf {
    match cfg!(windows) {
        true => format!(r"\\.\pipe\gpuslice-test{}", folder.file_name().unwrap().display()).into(),
        false => folder.join("s"),
    }
}

pub struct Served {
    pub server: Server,
    _folder: tempfile::TempDir,
}

impl Served {
    pub fn new(engine: &Engine, client_memory: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let server = Server::builder().socket(socket_in(folder.path())).client_memory(client_memory);
        Self { server: server.start(engine).unwrap(), _folder: folder }
    }

    pub fn path(&self) -> PathBuf {
        self.server.socket().into()
    }

    pub fn client(&self) -> Engine {
        Engine::connect(self.path()).unwrap()
    }
}

pub fn status(socket: &Path) -> Value {
    serde_json::from_str(&Server::status(socket).unwrap()).unwrap()
}

/// Waits for something that another thread or process is doing.
#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < PATIENCE, "it never came about");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn frame(header: &Value, arrays: &[u8]) -> Vec<u8> {
    let text = header.to_string();
    [&(text.len() as u32).to_le_bytes(), text.as_bytes(), arrays].concat()
}

/// No socket holds the answers to so many calls of so many frames.
pub const CALLS: usize = 200;
pub const FRAMES: usize = 2048;

/// A call for a client that is [`Raw::behind`]. Each byte of its answer is its id.
pub fn copy_call(id: usize) -> Vec<u8> {
    let arrays = json!([{"name": "input", "type": "u32", "length": FRAMES}]);
    let header = json!({"id": id, "op": "call", "instance": 3, "priority": "real_time", "arrays": arrays});
    frame(&header, &[id as u8; 4 * FRAMES])
}

pub struct Raw(pub Stream);

impl Raw {
    pub fn silent(socket: &Path) -> Self {
        let stream = Stream::connect(socket.to_fs_name::<GenericFilePath>().unwrap()).unwrap();
        // A named pipe has no timeouts.
        #[cfg(unix)]
        stream.set_recv_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    pub fn new(socket: &Path) -> Self {
        let mut raw = Self::silent(socket);
        raw.succeed(json!({"op": "hello", "version": 1}), &[]);
        raw
    }

    /// One that has made [`CALLS`] calls, and read no answer.
    pub fn behind(socket: &Path) -> Self {
        let mut raw = Self::new(socket);
        let source = "@group(0) @binding(0) var<storage, read> input: array<u32>;
            @group(0) @binding(1) var<storage, read_write> output: array<u32>;
            @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) at: vec3u) { output[at.x] = input[at.x]; }";
        let text = json!([{"type": "u8", "length": source.len()}]);
        raw.succeed(json!({"op": "kernel", "handle": 1, "wgsl": 0, "arrays": text}), source.as_bytes());
        let [inputs, outputs] =
            ["input", "output"].map(|name| json!([{"name": name, "type": "u32", "length": 1}]));
        let stages = json!([{"kernel": 1, "grid": {"workgroups": [FRAMES / 64]}}]);
        raw.succeed(
            json!({"op": "procedure", "handle": 2, "type_id": "copy", "stages": stages, "inputs": inputs, "outputs": outputs}),
            &[],
        );
        raw.succeed(json!({"op": "instantiate", "handle": 3, "procedure": 2}), &[]);
        // The pause lets most calls end before the next comes.
        for id in 0..CALLS {
            raw.0.write_all(&copy_call(id)).unwrap();
            std::thread::sleep(Duration::from_millis(2));
        }
        raw
    }

    pub fn send(&mut self, header: Value, arrays: &[u8]) {
        self.0.write_all(&frame(&header, arrays)).unwrap();
    }

    /// A reply's header, and the bytes of all its arrays.
    pub fn receive(&mut self) -> (Value, Vec<u8>) {
        let mut read = |len: usize| {
            let mut bytes = vec![0; len];
            self.0.read_exact(&mut bytes).map(|()| bytes).unwrap()
        };
        let len = u32::from_le_bytes(read(4).try_into().unwrap());
        let header: Value = serde_json::from_slice(&read(len as usize)).unwrap();
        let bits = |label: &Value| {
            label["type"].as_str().unwrap()[1..].parse::<u64>().unwrap() * label["length"].as_u64().unwrap()
        };
        let arrays =
            read(header["arrays"].as_array().into_iter().flatten().map(bits).sum::<u64>() as usize / 8);
        (header, arrays)
    }

    #[track_caller]
    pub fn succeed(&mut self, header: Value, arrays: &[u8]) -> Vec<u8> {
        self.send(header, arrays);
        let (reply, arrays) = self.receive();
        assert!(reply["event"] == "done" && reply["error"].is_null(), "{reply}");
        arrays
    }

    #[track_caller]
    pub fn fail(&mut self, header: Value, arrays: &[u8], cause: &str) {
        self.send(header, arrays);
        self.expect_error("done", cause);
    }

    #[track_caller]
    pub fn expect_error(&mut self, event: &str, cause: &str) {
        let (reply, _) = self.receive();
        let message = reply["error"]["message"].as_str();
        assert!(reply["event"] == event && message.is_some_and(|message| message.contains(cause)), "{reply}");
    }
}
