//! The command line destroys no file, invents no data, and is not overwhelmed by a small file's claims.
#![cfg(feature = "cli")]

use std::io::Write;

use gpuslice::formats::write_array;

use crate::common::command::{Folder, stderr, stdout};
use crate::formats::npy;

fn copier(ty: &str) -> String {
    format!(
        "@group(0) @binding(0) var<storage, read> x: array<{ty}>;
        @group(0) @binding(1) var<storage, read_write> y: array<{ty}>;
        @group(0) @binding(2) var<storage, read_write> z: array<{ty}>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) i: vec3u) {{
            y[i.x] = x[i.x]; z[i.x] = x[i.x] * x[i.x];
        }}"
    )
}

fn zip(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn no_file_is_written_over_another() {
    let folder =
        Folder::new().with("a.csv", "2").with("list.txt", "a.csv a.csv\noops").with("k.wgsl", copier("f32"));
    let folder = folder.with("a.npz", zip(&[("x", npy("|u1", false, "()", &[3]))])).with("a.wav", "");
    std::fs::create_dir(folder.path("sub")).unwrap();
    for arguments in [
        "matmul a.csv a.csv --report sub/../a.csv",
        "matmul a.csv a.csv -o c.csv --trace ./c.csv",
        "matmul a.csv a.csv --report c.csv --trace c.csv",
        "matmul a.npz:x a.csv -o a.npz",
        "spmv a.npz:x a.csv --report a.npz",
        "match a.csv a.csv -o a.csv",
        "match --pairs list.txt -o a.csv",
        "match --pairs list.txt --report a.csv",
        "filter a.wav --sos a.csv -o ./a.wav",
        "run k.wgsl --count 1 --in x=a.csv --shape y=1 --shape z=1 --out y=c.csv --out z=./c.csv",
        "run k.wgsl --count 1 --report k.wgsl",
    ] {
        folder.fail(arguments, 2, "are the same file");
        assert!(folder.read("a.csv") == b"2" && !folder.path("c.csv").exists(), "{arguments}");
    }
    for (command, expected) in
        [("matmul", "6\n"), ("spmv", "6\n"), ("match", "query,train,distance\n0,0,1\n")]
    {
        std::fs::write(folder.path("b.csv"), "3").unwrap();
        assert_eq!(stdout(&folder.succeed(&format!("{command} b.csv a.csv -o -"))), expected);
    }
    folder.succeed("matmul a.csv a.npz:x -o a.csv");
    assert!(folder.read("a.csv") == b"6\n" && !folder.path("-").exists());
}

#[test]
fn an_archive_of_several_arrays_needs_a_name() {
    let folder = Folder::new()
        .with("a.npz", zip(&[("x", npy("|u1", false, "()", &[3])), ("y", npy("|u1", false, "()", &[5]))]));
    folder.fail("matmul a.npz a.npz", 2, "holds several arrays: `x` and `y`");
    folder.fail("matmul a.npz:z a.npz", 2, "has no array `z`");
    assert_eq!(stdout(&folder.succeed("matmul a.npz:x a.npz:y")), "15\n");
}

#[test]
fn run_invents_no_input_and_regroups_none_unasked() {
    let folder = Folder::new().with("k.wgsl", copier("vec3f")).with("x.csv", "1,2,3,4\n5,6,7,8\n9,1,2,3");
    let run = "run k.wgsl --count 4 --shape y=4,3 --shape z=4,3 --out y=-";
    folder.fail(&format!("{run} --shape x=4,3"), 2, "can only read `x`, and no --in");
    folder.fail(&format!("{run} --in x=x.csv"), 2, "has rows of 4 values, but `x` holds vectors of 3");
    assert_eq!(
        stdout(&folder.succeed(&format!("{run} --in x=x.csv --shape x=4,3"))),
        "1,2,3\n4,5,6\n7,8,9\n1,2,3\n"
    );
}

#[test]
fn a_picture_is_stretched_or_unpacked_only_when_asked() {
    let folder = Folder::new().with("f.wgsl", copier("f32")).with("u.wgsl", copier("u32"));
    let folder = folder.with("f.csv", "0.6,0.8,1.6").with("u.csv", "4278190081,4278190592,4278386688");
    let pixels = |name: &str, option: &str| {
        folder.succeed(&format!(
            "run {name}.wgsl --count 3 --in x={name}.csv --shape y=1,3 --shape z=3 --out y=o.png {option}"
        ));
        let mut picture = png::Decoder::new(std::io::Cursor::new(folder.read("o.png"))).read_info().unwrap();
        let mut pixels = vec![0; picture.output_buffer_size().unwrap()];
        picture.next_frame(&mut pixels).unwrap();
        pixels
    };
    assert_eq!(
        [pixels("f", ""), pixels("f", "--stretch"), pixels("u", "")],
        [[153, 204, 255], [0, 51, 255], [255; 3]]
    );
    assert_eq!(pixels("u", "--packed-pixels"), [1, 0, 0, 255, 0, 2, 0, 255, 0, 0, 3, 255]);
}

#[test]
fn the_summary_says_when_finite_inputs_gave_infinities() {
    let folder =
        Folder::new().with("k.wgsl", copier("f32")).with("large.csv", "1e30").with("infinite.csv", "inf");
    for command in [
        "matmul X X",
        "matmul X X -o c.npy",
        "spmv X X",
        "run k.wgsl --count 1 --in x=X --shape y=1 --shape z=1 --out z=-",
    ] {
        let says = |name| {
            stderr(&folder.succeed(&command.replace('X', name))).contains("NaNs from finite inputs: 1")
        };
        assert!(says("large.csv") && !says("infinite.csv"), "{command}");
    }
}

#[test]
fn match_keeps_what_f32_would_round_away_or_refuses() {
    let folder = Folder::new()
        .with("q.csv", "512345.678,5412345.60")
        .with("t.csv", "512345.678,5412345.40\n512345.678,5412345.70");
    let found = stdout(&folder.succeed("match q.csv t.csv -k 1"));
    let distance: f64 = found.strip_prefix("query,train,distance\n0,1,").unwrap().trim().parse().unwrap();
    assert!((distance - 0.1).abs() < 1e-6, "{found}");
    let save = |name, values: &[i64]| write_array(folder.path(name), &[values.len(), 1], values).unwrap();
    save("q.npy", &[(1 << 40) + 3]);
    save("t.npy", &[1 << 40, (1 << 40) + 9, (1 << 40) + 4]);
    for metric in ["l1", "l2", "sqeuclidean"] {
        assert!(
            stdout(&folder.succeed(&format!("match q.npy t.npy -k 1 --metric {metric}")))
                .ends_with("\n0,2,1\n")
        );
    }
    save("t.npy", &[1 << 40, (1 << 40) + 4, 0]);
    for option in ["-k 1", "--ratio 0.8", "--radius 2", "--cross-check"] {
        folder.fail(&format!("match q.npy t.npy {option}"), 2, "even after a shift");
    }
    save("t.npy", &[(1 << 60) + 1, (1 << 60) + 4]);
    assert!(stdout(&folder.succeed("match t.npy t.npy")).ends_with("\n1,1,0\n1,0,3\n"));
    save("t.npy", &[(1 << 53) + 1, 0]);
    folder.fail("match t.npy t.npy", 2, "too large to read exactly");
}

#[test]
fn a_list_of_pairs_has_one_reading() {
    let folder = Folder::new().with("a.csv", "1\n5").with("b.csv", "2");
    for list in [
        "Train station photos v1.2\na.csv b.csv",
        "train station\na.csv b.csv # the first",
        "train,query\nb.csv,a.csv",
        "# train query\nb.csv a.csv",
        ",0,1\n0,a.csv,b.csv\n",
        "\"query\" \"train\"\n\"1\" \"a.csv\" \"b.csv\"",
    ] {
        std::fs::write(folder.path("l.txt"), list).unwrap();
        assert!(stdout(&folder.succeed("match --pairs l.txt")).ends_with("\n0,0,0,1\n0,1,0,3\n"), "{list}");
    }
    for (list, cause) in [
        ("a.csv,b.csv\n,\na.csv,b.csv", "line 2: the pair's"),
        ("c.cvs d.cvs\na.csv b.csv", "line 1: there is no"),
        (",x,y\n0,,\n1,a.csv,b.csv", "line 2: the pair's"),
    ] {
        std::fs::write(folder.path("l.txt"), list).unwrap();
        folder.fail("match --pairs l.txt", 2, cause);
    }
}

#[test]
fn words_from_a_file_reach_the_terminal_as_short_text() {
    let name = format!("\u{1b}]0;title\u{7}{}.csv", "x".repeat(100_000));
    let folder = Folder::new().with("l.txt", format!("{name},{name}")).with("k.wgsl", format!("fn {name}"));
    let folder = folder.with("a.npz", zip(&[(&name[..999], Vec::new()), ("y", Vec::new())]));
    for arguments in ["match --pairs l.txt", "matmul a.npz a.npz", "run k.wgsl --count 1"] {
        let message = stderr(&folder.command(arguments).output().unwrap());
        assert!(
            message.starts_with("error") && message.len() < 5000 && !message.contains(['\u{1b}', '\u{7}']),
            "{message:?}"
        );
    }
}

/// The limits are on the command's CPU time and heap, so a busy machine does not change them.
#[cfg(target_os = "linux")]
#[test]
fn a_small_file_that_claims_too_much_is_refused_within_a_second_and_200_mib() {
    let gzip = |text: &[u8]| {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(text).unwrap();
        packed.finish().unwrap()
    };
    let banner = "%%MatrixMarket matrix coordinate real general\n";
    let padded = |size: &str, padding: &str| {
        [
            gzip(format!("{banner}{size}\n1 1 1\n").as_bytes()),
            gzip(padding.repeat(1 << 20).as_bytes()).repeat(2000),
        ]
        .concat()
    };
    let one = |descr, bytes: &[u8]| npy(descr, false, "(1,)", bytes);
    let sparse = |side: u64, rows| {
        zip(&[
            ("format", npy("|S3", false, "()", b"coo")),
            ("shape", npy("<u8", false, "(2,)", &side.to_le_bytes().repeat(2))),
            ("data", one("|u1", &[1])),
            ("row", rows),
            ("col", one("|u1", &[0])),
        ])
    };
    let nested = format!("{}{}", "[".repeat(30), "]".repeat(30));
    for (name, contents, cause) in [
        ("a.mtx", format!("{banner}2 1000000000 1\n1 1 1").into_bytes(), "1000000000 columns"),
        ("a.npz", sparse(1_000_000_000, one("|u1", &[0])), "1000000000 rows"),
        ("a.npz", sparse(2, npy("|u1", false, "(1000000000,)", &[])), "`row` has 1000000000 values"),
        ("a.npz", zip(&[("x", one("|u1", &vec![0; 1 << 20]))]), "more bytes than its header accounts for"),
        ("a.npy", npy("<f4", false, "(1000000000, 0)", &[]), "at most 1048576"),
        ("a.npy", npy("<f4", false, &nested, &[]), "not a tuple"),
        ("a.mtx.gz", padded("2 2 99999999999", "\n"), "decompresses to more than"),
        ("a.mtx.gz", padded("2 2 1", "1 1 1\n"), "decompresses to more than"),
    ] {
        let folder = Folder::new().with(name, contents).with("x.csv", "1\n2");
        let script = format!("ulimit -t 1; ulimit -d 204800; exec \"$0\" spmv {name} x.csv --transpose");
        let mut command = std::process::Command::new("sh");
        let output = command
            .args(["-c", &script, crate::common::command::BINARY])
            .current_dir(folder.path("."))
            .output()
            .unwrap();
        assert!(output.status.code() == Some(2) && stderr(&output).contains(cause), "{name}: {output:?}");
    }
}

/// The command opens A, and then waits for B, which is a pipe.
#[cfg(unix)]
#[test]
fn a_mapped_input_that_changes_or_shrinks_is_an_error_and_leaves_no_result() {
    use std::process::{Command, Stdio};

    let changes: [fn(std::fs::File); 2] =
        [|file| file.set_len(4096).unwrap(), |mut file| file.write_all(b"\x93").unwrap()];
    for (change, output) in changes.into_iter().flat_map(|change| [(change, "c.npy"), (change, "c.csv")]) {
        let folder = Folder::new().with_matrix("a.npy", &crate::common::random(300_000, 1, 1));
        let a = std::fs::File::options().write(true).open(folder.path("a.npy")).unwrap();
        a.set_modified(std::time::UNIX_EPOCH).unwrap();
        assert!(Command::new("mkfifo").arg(folder.path("b.csv")).status().unwrap().success());
        let arguments = format!("matmul a.npy b.csv -o {output} --checkpoint saved");
        let child = folder.command(&arguments).stderr(Stdio::piped()).spawn().unwrap();
        let mut b = std::fs::File::options().write(true).open(folder.path("b.csv")).unwrap();
        change(a);
        b.write_all(b"2").unwrap();
        drop(b);
        let ended = child.wait_with_output().unwrap();
        assert!(
            ended.status.code() == Some(2) && stderr(&ended).contains("a.npy: changed while"),
            "{ended:?}"
        );
        assert!(!folder.path(output).exists() && !folder.path("saved").exists());
    }
}

#[cfg(unix)]
#[test]
fn a_hang_up_that_was_ignored_at_the_start_stays_ignored() {
    use std::process::{Command, Stdio};

    let folder = Folder::new().with("b.csv", "3");
    assert!(Command::new("mkfifo").arg(folder.path("a.csv")).status().unwrap().success());
    let mut command = Command::new("nohup");
    command.args([crate::common::command::BINARY, "matmul", "a.csv", "b.csv"]).current_dir(folder.path("."));
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The pipe opens once the command has set up its handlers.
    let mut a = std::fs::File::options().write(true).open(folder.path("a.csv")).unwrap();
    assert!(
        Command::new("sh").args(["-c", &format!("kill -HUP {}", child.id())]).status().unwrap().success()
    );
    a.write_all(b"2").unwrap();
    drop(a);
    assert_eq!(stdout(&child.wait_with_output().unwrap()), "6\n");
}
