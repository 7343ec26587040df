//! Another library, in a Python process that runs when it is asked to. `peers/serve.py` has the other side.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Mutex;

use bytemuck::Pod;

use super::Outcome;

/// One process serves every peer in turn, as importing torch takes seconds. It ends when its input is closed.
static PIPES: Mutex<Option<(ChildStdin, BufReader<ChildStdout>)>> = Mutex::new(None);

fn ask(line: &str) -> Outcome<String> {
    let mut pipes = PIPES.lock()?;
    if pipes.is_none() {
        let mut command = Command::new("python3");
        let process =
            command.arg("benches/peers/serve.py").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        *pipes = process.stdin.zip(process.stdout.map(BufReader::new));
    }
    let (to, from) = pipes.as_mut().ok_or("no pipe")?;
    writeln!(to, "{line}")?;
    Ok(from.lines().next().ok_or("the peer has stopped")??)
}

/// Only the one that was started last can run.
pub struct Peer(tempfile::TempDir);

impl Peer {
    pub fn start(name: &str, sizes: &[usize], inputs: &[(&str, &[u8])]) -> Outcome<Self> {
        let folder = tempfile::tempdir()?;
        inputs.iter().try_for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes))?;
        let sizes: String = sizes.iter().map(|size| format!("\t{size}")).collect();
        ask(&format!("{}\t{name}{sizes}", folder.path().display())).map(|_| Self(folder))
    }

    pub fn result<T: Pod>(&self) -> Outcome<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(&std::fs::read(self.0.path().join("result"))?))
    }

    /// The seconds that one run takes by the peer's own clock, so that the pipe does not count against it.
    pub fn run(&mut self) -> Outcome<f64> {
        Ok(ask("")?.parse()?)
    }
}

/// Prints a row for `compare.py`: the work, our seconds, the peer's, and anything else worth a cell.
pub fn row(work: &str, peer: &str, [ours, theirs]: [f64; 2], note: &str) {
    println!("row\t{work}\t{ours:.3e}\t{peer}\t{theirs:.3e}\t{note}");
}
