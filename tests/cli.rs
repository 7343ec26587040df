//! The command line, as scripts rely on it.
#![cfg(feature = "cli")]

use crate::common::command::{Folder, stderr, stdout};
use crate::common::{assert_product, random};
use gpuslice::formats::read_matrix;

#[test]
fn the_product_goes_to_standard_output_as_csv() {
    let folder = Folder::new().with("a.csv", "x,y,z\n1,2,3\n4,5,6\n");
    let output = folder.succeed("matmul a.csv a.csv --transpose-b");
    assert_eq!(stdout(&output), "14,32\n32,77\n");
    assert!(stderr(&output).contains("2 x 3 by 3 x 2"));
    let output = folder.succeed("matmul a.csv a.csv --transpose-a --quiet");
    assert_eq!(stdout(&output), "17,22,27\n22,29,36\n27,36,45\n");
    assert!(!stderr(&output).contains("3 x 2 by"));
}

#[test]
fn the_report_has_every_field() {
    let (a, b) = (random(300, 200, 1), random(200, 250, 2));
    let folder = Folder::new().with_matrix("a.npy", &a).with_matrix("b.mtx.gz", &b);
    folder.succeed("matmul a.npy b.mtx.gz -o c.npy --report r.json --slice-ms 2");
    assert_product(&read_matrix(folder.path("c.npy")).unwrap(), &a, &b);
    let report = folder.json("r.json");
    let fields: Vec<_> = report.as_object().unwrap().keys().map(String::as_str).collect();
    let expected = "ok error device backend kernels timing slices slice_ms compute_ms wall_ms partials first_partial_ms \
        recoveries resumed_fraction suspensions peak_device_bytes";
    assert_eq!(fields.join(" "), expected);
    assert!(report["ok"] == true && report["error"].is_null() && report["slices"].as_u64() > Some(1));
    assert!(report["slice_ms"]["p50"].as_f64() <= report["slice_ms"]["max"].as_f64());
    assert!(report["peak_device_bytes"].as_u64() >= Some(4 * (300 * 200 + 200 * 250 + 300 * 250)));

    let output = folder.succeed("matmul a.npy b.mtx.gz -o whole.npy --report r.json --no-split");
    assert!(stderr(&output).contains("risky"));
    assert_eq!(folder.json("r.json")["slices"], 1);
    assert!(folder.read("whole.npy") == folder.read("c.npy"));
}

#[test]
fn wrong_input_exits_2_with_the_cause_and_leaves_the_output_alone() {
    let folder =
        Folder::new().with("a.csv", "1,2,3\n4,5,6\n").with("bad.csv", "1,2\n3,x\n").with("c.csv", "precious");
    for (arguments, cause) in [
        (
            "a.csv a.csv",
            "a.csv is 2 x 3 and a.csv is 2 x 3: the inner sizes must be equal\nhint: --transpose-b or --transpose-a",
        ),
        ("a.csv bad.csv", "bad.csv: line 2, column 2"),
        ("a.csv missing.npy", "missing.npy: cannot be read"),
        ("a.csv a.csv --transpose-a --device 99", "there is no device 99"),
    ] {
        folder.fail(&format!("matmul {arguments} -o c.csv --report r.json"), 2, cause);
        let report = folder.json("r.json");
        assert!(report["ok"] == false && report["error"]["kind"] == "invalid_input", "{report}");
        assert_eq!(folder.read("c.csv"), b"precious");
    }
    folder.fail("matmul a.csv a.csv -o nowhere/c.npy", 2, "nowhere/c.npy: cannot be written");
    folder.fail("matmul a.csv a.csv -o c.doc", 2, "no known format");
    for budget in ["0", "NaN", "inf", "soon"] {
        folder.fail(&format!("matmul a.csv a.csv --slice-ms {budget}"), 2, "a number above zero");
    }
}

#[test]
fn devices_are_listed_and_can_be_chosen_by_index_or_name() {
    let folder = Folder::new().with("a.csv", "2");
    let list: serde_json::Value = serde_json::from_slice(&folder.succeed("devices --json").stdout).unwrap();
    let device = list.as_array().unwrap().iter().find(|device| device["default"] == true).unwrap();
    let name = device["name"].as_str().unwrap();
    assert!(
        device["watchdog"]["limit_ms"].as_f64() >= Some(500.0) && device["limits"]["binding_bytes"].is_u64()
    );
    assert!(stdout(&folder.succeed("devices")).contains(name));
    folder.succeed(&format!("matmul a.csv a.csv --device {} --report r.json", device["index"]));
    assert_eq!(folder.json("r.json")["device"], name);
    let run = |variable, value| {
        folder
            .command("matmul a.csv a.csv")
            .env_remove("GPUSLICE_DEVICE")
            .env(variable, value)
            .output()
            .unwrap()
    };
    assert_eq!(stdout(&run("GPUSLICE_DEVICE", name)), "4\n");
    assert!(stderr(&run("WGPU_ADAPTER_NAME", "abacus")).contains("no device's name contains \"abacus\""));
    let none = run("WGPU_BACKEND", "noop");
    assert!(
        none.status.code() == Some(1) && stderr(&none).contains("no GPU or software device was found\nhint:")
    );
}

#[test]
fn the_demo_fills_in_checks_and_charts() {
    let shown = stdout(&Folder::new().succeed("demo --seconds 1"));
    assert_eq!(shown.lines().filter(|line| line.contains('▓')).count(), 12, "{shown}");
    assert!(
        ["Checked all", "It was suspended", "watchdog ┼", "Speed:"].iter().all(|part| shown.contains(part)),
        "{shown}"
    );
}

#[cfg(unix)]
#[test]
#[allow(unsafe_code)]
fn ctrl_c_exits_130_with_a_report() {
    use std::io::{BufRead, BufReader};
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    let folder = Folder::new();
    let mut command = folder.command("demo --seconds 20 --report r.json");
    // A shell starts a background job with SIGINT ignored, and the command would inherit that.
    // SAFETY: `signal` is safe to call between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        });
    }
    let mut child = command
        .env("RUST_LOG", "gpuslice=trace")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    log.find(|line| line.contains("kernel matmul")).unwrap();
    assert!(
        Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success()
    );
    assert!(log.filter(|line| line == "error: interrupted").count() == 1);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(folder.json("r.json")["error"]["kind"], "cancelled");
}

#[test]
#[ignore = "takes 20 s on lavapipe"]
fn bench_checks_and_times_every_operation() {
    let output = Folder::new().command("bench --json").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let json: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let results = json["results"].as_array().unwrap();
    assert!(results.len() == 11 && results.iter().all(|result| result["per_second"].as_f64().unwrap() > 0.0));
}

#[test]
fn selftest_names_the_device_and_passes_every_check() {
    let text = stdout(&Folder::new().succeed("selftest"));
    assert!(
        text.contains(&crate::common::engine().device().name)
            && text.ends_with("\n18 passed, 0 failed, 0 skipped\n"),
        "{text}"
    );
    let text = stdout(&Folder::new().succeed("selftest --device cpu"));
    assert!(text.ends_with("\n12 passed, 0 failed, 6 skipped\n"), "{text}");
}

/// Windows renames no file over one that another program has open.
#[cfg(windows)]
#[test]
fn a_result_whose_file_is_open_elsewhere_is_kept_beside_it() {
    use std::os::windows::fs::OpenOptionsExt;

    let folder = Folder::new().with("a.csv", "3\n").with("c.csv", "old");
    let _open = std::fs::File::options().read(true).share_mode(1).open(folder.path("c.csv")).unwrap();
    folder.fail("matmul a.csv a.csv -o c.csv", 1, "c.kept-1.csv");
    assert_eq!([folder.read("c.csv"), folder.read("c.kept-1.csv")], [&b"old"[..], b"9\n"]);
}
