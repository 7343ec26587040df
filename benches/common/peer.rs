//! Another library, in a Python process that runs when it is asked to. `peers/serve.py` has the other side.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use bytemuck::Pod;

use super::Outcome;

pub struct Peer {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    folder: tempfile::TempDir,
}

impl Peer {
    pub fn start(name: &str, sizes: &[usize], inputs: &[(&str, &[u8])]) -> Outcome<Self> {
        let folder = tempfile::tempdir()?;
        inputs.iter().try_for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes))?;
        let mut command = Command::new("python3");
        command
            .arg("benches/peers/serve.py")
            .arg(folder.path())
            .arg(name)
            .args(sizes.iter().map(usize::to_string));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(process.stdout.take().ok_or("no pipe")?).lines();
        lines.next().ok_or(format!("the peer {name} did not start"))??;
        Ok(Self { process, lines, folder })
    }

    pub fn result<T: Pod>(&self) -> Outcome<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(&std::fs::read(self.folder.path().join("result"))?))
    }

    /// The seconds that one run takes by the peer's own clock, so that the pipe does not count against it.
    pub fn run(&mut self) -> Outcome<f64> {
        writeln!(self.process.stdin.as_ref().ok_or("no pipe")?)?;
        Ok(self.lines.next().ok_or("the peer has stopped")??.parse()?)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.process.wait();
    }
}
