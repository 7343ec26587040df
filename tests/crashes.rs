//! The command line, killed and run again. Run with `--ignored`.
#![cfg(feature = "cli")]

use std::process::Stdio;
use std::time::Instant;

use crate::common::command::Folder;
use crate::common::{kernel_text, random};

#[test]
#[ignore = "takes minutes"]
fn a_job_killed_at_any_moment_and_run_again_ends_in_the_bits_of_a_clean_run() {
    let folder =
        Folder::new().with_matrix("a.npy", &random(1500, 3000, 1)).with("k.wgsl", kernel_text("long_loop"));
    let (mut rng, mut resumed) = (fastrand::Rng::with_seed(1), 0);
    for job in [
        "matmul a.npy a.npy --transpose-b -o out.npy",
        "run k.wgsl --entry stepped --count 16384 --steps 12000 --shape values=16384 --out values=out.npy",
    ] {
        let started = Instant::now();
        folder.succeed(job);
        let (whole, clean) = (started.elapsed(), folder.read("out.npy"));
        let job = format!("{job} --checkpoint saved --report r.json");
        for _ in 0..15 {
            std::fs::remove_file(folder.path("out.npy")).unwrap();
            let mut child = folder.command(&job).stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(whole.mul_f64(rng.f64()));
            child.kill().and_then(|()| child.wait()).unwrap();
            assert!(!folder.path("out.npy").exists() || folder.read("out.npy") == clean);
            folder.succeed(&job);
            assert!(folder.read("out.npy") == clean && !folder.path("saved").exists());
            resumed += usize::from(folder.json("r.json")["resumed_fraction"].as_f64() > Some(0.0));
        }
        println!("{whole:.1?} a run; {resumed} resumed so far");
    }
    assert_eq!(folder.path(".").read_dir().unwrap().count(), 4, "a draft was left behind");
}
