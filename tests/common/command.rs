//! Runs the `gpuslice` binary in a folder of its own.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use assert_cmd::assert::OutputAssertExt;
use gpuslice::Matrix;

pub const BINARY: &str = env!("CARGO_BIN_EXE_gpuslice");

/// A path in the folder of public data and tools beside the checkout, which must be there.
pub fn shared(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared").join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// Runs a command to its end. One that hangs is killed, so that its test fails and the others go on.
pub fn finish(command: Command) -> Output {
    assert_cmd::Command::from_std(command).timeout(Duration::from_secs(180)).output().unwrap()
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn with_matrix(self, name: &str, matrix: &Matrix) -> Self {
        gpuslice::formats::write_matrix(self.path(name), matrix).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn socket(&self) -> PathBuf {
        super::server::socket_in(self.0.path())
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        command
    }

    #[track_caller]
    pub fn succeed(&self, arguments: &str) -> Output {
        finish(self.command(arguments)).assert().success().get_output().clone()
    }

    #[track_caller]
    pub fn fail(&self, arguments: &str, status: i32, cause: &str) {
        let message = stderr(finish(self.command(arguments)).assert().code(status).get_output());
        assert!(message.contains(cause), "{message}");
    }
}
