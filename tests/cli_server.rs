//! `gpuslice serve`, `top` and `--server`, with clients in processes of their own.
#![cfg(feature = "cli")]

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use gpuslice::{Engine, ErrorKind, Kernel, Procedure};
use serde_json::json;

use crate::common::command::{Folder, stdout};
use crate::common::server::{Raw, Served, eventually, frame, status};
use crate::common::{engine, kernel_text, random};

/// Killed when dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Returns once the server has said that it is listening.
fn serve(mut command: Command) -> Process {
    let mut server = Process(command.stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(server.0.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("serving ")));
    server
}

#[test]
fn a_second_server_is_refused_and_a_killed_one_fails_its_jobs_and_frees_its_socket() {
    let folder = Folder::new();
    let (socket, name) = (folder.socket(), folder.socket().display().to_string());
    let killed = serve(folder.command(&format!("serve --socket {name}")));
    folder.fail(&format!("serve --socket {name}"), 1, "another server is running there");
    let job = Engine::connect(&socket).unwrap().burn(Duration::from_secs(600)).spawn().unwrap();
    eventually(|| stdout(&folder.succeed(&format!("top --socket {name}"))).contains("burning 600000 ms"));
    drop(killed);
    let error = job.wait().unwrap_err();
    assert!(error.kind() == ErrorKind::Server && error.message().contains("has gone"), "{error}");
    folder.fail(&format!("top --socket {name}"), 1, "cannot reach a server");
    let server = serve(folder.command(&format!("serve --socket {name}")));
    assert_eq!(status(&socket)["pid"], server.0.id());
}

#[cfg(unix)]
#[test]
fn a_server_owns_its_default_socket_from_start_to_sigterm() {
    use std::os::unix::fs::PermissionsExt;

    let folder = Folder::new().with("notes", "keep me");
    let in_folder = |arguments| {
        let mut command = folder.command(arguments);
        command.env("XDG_RUNTIME_DIR", folder.path("."));
        command
    };
    let sockets = || {
        std::fs::read_dir(folder.path("."))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| !path.ends_with("notes"))
    };
    let mut server = serve(in_folder("serve"));
    let socket = sockets().next().unwrap();
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    folder.fail("serve --socket notes", 1, "not a socket");
    let job = Engine::connect(&socket).unwrap().burn(Duration::from_secs(600)).spawn().unwrap();
    let status: serde_json::Value =
        serde_json::from_slice(&in_folder("top --json").output().unwrap().stdout).unwrap();
    assert_eq!(
        (&status["pid"], &status["clients"][0]["pid"]),
        (&json!(server.0.id()), &json!(std::process::id()))
    );
    assert!(Command::new("kill").arg(server.0.id().to_string()).status().unwrap().success());
    assert!(server.0.wait().unwrap().success() && job.wait().is_err());
    assert_eq!((sockets().count(), folder.read("notes")), (0, b"keep me".into()));
}

#[test]
fn every_computing_command_writes_the_same_through_the_server() {
    let folder =
        Folder::new().with_matrix("a.npy", &random(40, 40, 1)).with_matrix("x.npy", &random(40, 1, 2));
    let folder = folder
        .with("k.wgsl", kernel_text("increment"))
        .with("v.csv", "1\n2\n")
        .with("f.csv", "1,2,1,1,0,0.25");
    let mut sound = gpuslice::formats::WavWriter::new(folder.path("in.wav"), 48_000, 2, 800).unwrap();
    sound.write(random(40, 40, 3).values()).and_then(|()| sound.finish()).unwrap();
    let socket = folder.socket().display().to_string();
    let (_server, through) =
        (serve(folder.command(&format!("serve --socket {socket}"))), format!("--server {socket}"));
    for (command, output) in [
        ("matmul a.npy a.npy -o out.npy", "out.npy"),
        ("match a.npy a.npy -k 3 -o out.csv", "out.csv"),
        ("spmv a.npy x.npy --add x.npy -o out.csv", "out.csv"),
        ("run k.wgsl --count 2 --repeat 3 --in values=v.csv --out values=out.csv", "out.csv"),
        ("filter in.wav --sos f.csv --block 100 -o out.wav", "out.wav"),
        ("filter in.wav --convolve in.wav -o out.wav", "out.wav"),
    ] {
        let [local, remote] = ["", &through].map(|server| {
            folder.succeed(&format!("{command} {server} --report r.json"));
            let (written, report) = (folder.read(output), folder.json("r.json"));
            std::fs::remove_file(folder.path(output)).unwrap();
            assert!(report["slices"].as_u64() > Some(0));
            (written, report["device"].clone(), report["kernels"].clone())
        });
        assert!(local == remote, "{command}");
    }
    assert!(stdout(&folder.succeed(&format!("demo --seconds 1 {through}"))).contains("Checked all"));
    folder.fail("matmul a.npy a.npy --server nowhere", 1, "cannot reach a server at nowhere");
    folder.fail("matmul a.npy a.npy --server s --device cpu", 2, "cannot be used with");
}

/// It is also each of the processes of the next test, which names a server and a number in `TEST_CLIENT`.
#[test]
fn a_clients_own_procedure_keeps_its_state() {
    let (given, own) = (std::env::var("TEST_CLIENT"), std::cell::OnceCell::new());
    let (client, number) = match given.as_ref().ok().and_then(|given| given.split_once(' ')) {
        Some((number, socket)) => (Engine::connect(socket).unwrap(), number.parse().unwrap()),
        None => (own.get_or_init(|| Served::new(engine(), 1 << 20)).client(), 0_u32),
    };
    let source = format!(
        "@group(0) @binding(0) var<storage, read> x: array<u32>;
        @group(0) @binding(1) var<storage, read> y: array<u32>;
        @group(0) @binding(2) var<storage, read_write> mixed: array<u32>;
        @group(0) @binding(3) var<storage, read_write> state: array<u32>;
        fn body(at: vec4u, count: vec4u) {{
            state[at.x] = state[at.x] * {}u + x[at.x] - y[at.x];
            mixed[at.x] = state[at.x];
        }}",
        number + 2
    );
    let (kernel, mut state) = (Kernel::new("own.wgsl", &source).unwrap(), [number; 16]);
    let procedure = Procedure::new("own").input::<u32>("x", 1).input::<u32>("y", 1).output::<u32>("mixed", 1);
    let procedure =
        procedure.state("state", state.to_vec()).stages_for(move |frames| vec![kernel.loops([frames])]);
    let mut instance = client.instantiate(&procedure).unwrap();
    for round in 0..40 {
        let x: Vec<u32> = (0..=round % 16).map(|at| at + round + 1).collect();
        let mut outputs = instance.call().input("x", &x).input("y", &vec![1_u32; x.len()]).run().unwrap();
        state.iter_mut().zip(&x).for_each(|(own, x)| *own = own.wrapping_mul(number + 2).wrapping_add(x - 1));
        assert_eq!(outputs.take::<u32>("mixed").unwrap(), state[..x.len()]);
    }
}

#[test]
fn twelve_clients_get_right_answers_while_one_is_killed_and_one_stalls() {
    let folder = Folder::new().with("k.wgsl", kernel_text("increment"));
    let socket = folder.socket();
    let _server = serve(folder.command(&format!("serve --socket {}", socket.display())));
    let mut stalled = Raw::new(&socket);
    let message = frame(&json!({"op": "status", "arrays": [{"type": "u8", "length": 1000}]}), &[0; 1000]);
    stalled.0.write_all(&message[..500]).unwrap();
    let endless = "run k.wgsl --count 100000 --shape values=100000 --repeat 1000000000 --quiet --server";
    let doomed = Process(folder.command(endless).arg(&socket).stderr(Stdio::null()).spawn().unwrap());
    let clients = || status(&socket)["clients"].as_array().unwrap().clone();
    eventually(|| clients().iter().any(|client| client["jobs"][0]["fraction"].as_f64() > Some(0.0)));

    let start = |number| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--exact", "cli_server::a_clients_own_procedure_keeps_its_state"])
            .stdout(Stdio::piped());
        command.env("TEST_CLIENT", format!("{number} {}", socket.display())).spawn().unwrap()
    };
    let twelve: Vec<_> = (1..=12).map(start).collect();
    eventually(|| clients().len() > 2);
    drop(doomed);
    for output in twelve.into_iter().map(|client| stdout(&client.wait_with_output().unwrap())) {
        assert!(output.contains("1 passed"), "{output}");
    }
    eventually(|| clients().len() == 1 && status(&socket)["devices"][0]["memory_used"] == 0);
    stalled.0.write_all(&message[500..]).unwrap();
    assert!(stalled.receive().0["status"].is_object());
}

#[cfg(unix)]
#[test]
#[ignore = "needs Python"]
fn the_python_client_gets_right_answers() {
    let served = Served::new(engine(), 8 << 20);
    let output = Command::new("python3").arg("examples/client.py").arg(served.path()).output().unwrap();
    assert!(output.status.success() && stdout(&output).contains("gain of 2"), "{output:?}");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs ../shared"]
fn a_kernel_that_the_watchdog_kills_twice_is_barred_and_the_engine_need_not_rest() {
    let slow = crate::common::watchdog::too_long();
    let folder = Folder::new().with("slow.wgsl", slow).with_matrix("a.npy", &random(40, 40, 1));
    let _server = serve(crate::common::watchdog::command(&folder, "WATCHDOG_MS=1000", "serve --socket s"));
    // A workgroup that is killed for its length is not tried again, so each job costs one loss.
    for (status, cause) in [(1, "slow.wgsl"), (1, "slow.wgsl"), (2, "barred"), (2, "barred")] {
        folder.fail("run slow.wgsl --workgroups 1 --shape values=1024 --server s", status, cause);
    }
    folder.succeed("matmul a.npy a.npy --server s");
    assert_eq!(String::from_utf8(folder.read("watchdog.log")).unwrap().matches("killed").count(), 2);
}
