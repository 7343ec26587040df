//! Slices as the layer in `../shared/watchdog` sees them. Run with `--ignored --test-threads 1`, on lavapipe.
#![cfg(all(target_os = "linux", feature = "cli"))]

use crate::common;
use crate::common::command::{Folder, stderr};
use crate::common::random;
use crate::common::watchdog::{too_long, unsuspendable, watch};

const BUDGET_MS: f64 = 12.0;

/// The layer goes by the wall clock, so a submission is held only to what a stall of the host does not come near.
const LONGEST_MS: f64 = 500.0;

/// Lavapipe compiles inside a kernel's first submission, unless it finds the kernel in its cache.
fn with_shader_cache(folder: &Folder) -> String {
    format!("MESA_SHADER_CACHE_DIR={}", folder.path("shaders").display())
}

#[test]
#[ignore = "needs ../shared"]
fn width_3000_is_killed_in_one_submission_and_finishes_in_slices() {
    let folder = Folder::new().with_matrix("a.npy", &random(3000, 3000, 1));
    let cache = with_shader_cache(&folder);
    let whole = watch(&folder, &cache, "matmul a.npy a.npy -o c.npy --no-split");
    let error =
        stderr(&whole.output).lines().find(|line| line.starts_with("error: matmul")).unwrap().to_owned();
    assert_eq!((whole.output.status.code(), whole.count("killed")), (Some(1), 1));
    assert!(error.contains("watchdog") && !folder.path("c.npy").exists(), "{error}");

    let sliced = watch(&folder, &cache, "matmul a.npy a.npy -o c.npy");
    assert!(sliced.output.status.success() && sliced.count("killed") == 0);
    let [median, most] = [0.5, 0.9].map(|share| sliced.weighted_quantile(share) / BUDGET_MS);
    println!("median {median:.2} budgets, 90% under {most:.2}, longest {} ms", sliced.longest());
    assert!((0.4..2.0).contains(&median) && most < 4.0 && sliced.longest() < LONGEST_MS);
}

#[test]
#[ignore = "needs ../shared"]
fn a_part_of_the_grid_that_costs_a_thousand_times_more_makes_no_long_submission() {
    let folder = Folder::new().with("k.wgsl", common::kernel_text("uneven"));
    for (rows, costly) in [(2000, "1900,1999,1"), (2000, "950,1049,1"), (6400, "0,6399,64")] {
        let grid = format!("--workgroups 32,{rows} --shape values={rows},2048");
        let run =
            watch(&folder, "", &format!("run k.wgsl {grid} --set costly={costly},50 --out values=v.npy"));
        println!(
            "{costly}: {:.0} ms in all, the longest {}",
            run.times("ran").iter().sum::<f64>(),
            run.longest()
        );
        assert!(run.output.status.success() && run.count("killed") == 0 && run.longest() < LONGEST_MS);
    }
}

/// Three small jobs, each of which writes `out.npy`.
fn small_jobs() -> (Folder, [&'static str; 3]) {
    let values: String = common::words(5000).iter().map(|word| format!("{word}\n")).collect();
    let folder =
        Folder::new().with_matrix("a.npy", &random(100, 900, 1)).with_matrix("b.npy", &random(900, 90, 2));
    let folder = folder.with("v.csv", values).with("increment.wgsl", common::kernel_text("increment"));
    let jobs = [
        "matmul a.npy b.npy -o out.npy",
        "run increment.wgsl --count 5000 --repeat 5 --in values=v.csv --out values=out.npy",
        "run histogram.wgsl --workgroups 79 --in values=v.csv --out bins=out.npy",
    ];
    (folder.with("histogram.wgsl", common::kernel_text("histogram")), jobs)
}

#[test]
#[ignore = "needs ../shared"]
fn a_fault_at_any_position_still_gives_the_bits_of_a_clean_run() {
    let (folder, jobs) = small_jobs();
    for job in jobs {
        folder.succeed(job);
        let clean = folder.read("out.npy");
        // The last two are two losses in one job, and a loss during recovery.
        for (variable, event, gap) in [
            ("CUT", "cut", 0),
            ("DROP", "dropped", 0),
            ("LOSE", "lost", 0),
            ("LOSE", "lost", 4),
            ("LOSE", "lost", 1),
        ] {
            let mut reported = 0;
            for position in 1.. {
                std::fs::remove_file(folder.path("out.npy")).unwrap();
                let setting = format!("WATCHDOG_{variable}={position},{}", position + gap);
                let run = watch(&folder, &setting, &format!("{job} --report r.json"));
                let message = stderr(&run.output);
                assert!(
                    run.output.status.success() && !message.contains("panicked"),
                    "{setting} {job}: {message}"
                );
                assert!(folder.read("out.npy") == clean, "{setting} {job}");
                if run.count(event) == 0 {
                    assert!(position > 3 && reported > 0, "{setting} {job}");
                    break;
                }
                assert!(gap == 0 || run.count(event) == 2 || position > 3);
                // The first may strike the check of an optional kernel, which is not in the job's report.
                assert!(position > 1 || message.contains("recovering"), "{setting} {job}: {message}");
                reported += folder.json("r.json")["recoveries"].as_u64().unwrap();
            }
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_device_that_is_lost_again_and_again_ends_the_command_after_three_losses() {
    let (folder, jobs) = small_jobs();
    for job in jobs {
        let run = watch(&folder, "WATCHDOG_LOSE=5-", &format!("{job} --report r.json"));
        assert_eq!((run.output.status.code(), run.count("lost")), (Some(1), 3));
        assert!(!folder.path("out.npy").exists() && !stderr(&run.output).contains("panicked"));
        assert_eq!(folder.json("r.json")["error"]["kind"], "device_lost");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_budget_above_the_watchdog_is_killed_once_and_shrinks() {
    // A slice of a kernel that can be suspended would stop itself.
    let unsuspended = unsuspendable(64, 50_000, "");
    let folder = Folder::new()
        .with("k.wgsl", unsuspended)
        .with_matrix("short.npy", &random(700, 2000, 1))
        .with_matrix("long.npy", &random(700, 64_000, 1));
    let matmul = |a| format!("matmul {a} {a} --transpose-b -o c.npy");
    let kernel = |workgroups| {
        format!("run k.wgsl --workgroups {workgroups} --shape values={workgroups},64 --out values=v.npy")
    };
    // On several cores, a whole block of the product could end before the watchdog does.
    let driver = format!("LP_NUM_THREADS=1 {}", with_shader_cache(&folder));
    for (short, job) in [(matmul("short.npy"), matmul("long.npy")), (kernel(1), kernel(2000))] {
        // Lavapipe compiles inside a kernel's first submission, which on a slow machine would be killed too.
        assert!(watch(&folder, &format!("{driver} WATCHDOG_MS=60000"), &short).output.status.success());
        let run = watch(
            &folder,
            &format!("{driver} WATCHDOG_MS=1000"),
            &format!("{job} --slice-ms 1500 --report r.json"),
        );
        assert!(run.output.status.success(), "{}", stderr(&run.output));
        println!("{job}: killed after {:?}", run.times("killed"));
        assert!(run.count("killed") >= 1 && folder.json("r.json")["recoveries"] == 1);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn six_million_nonzeros_are_multiplied_in_short_submissions() {
    use std::fmt::Write;
    let a = common::sparse::triplets((0..480_000).map(|row| 6 + row % 14), 171_000);
    let mut text = format!("%%MatrixMarket matrix coordinate real general\n480000 171000 {}\n", a.len());
    a.iter().for_each(|(row, column, value)| writeln!(text, "{} {} {value}", row + 1, column + 1).unwrap());
    let x = common::random(171_000, 1, 1);
    let folder = Folder::new().with("a.mtx", text).with_matrix("x.npy", &x);
    let run = watch(&folder, "", "spmv a.mtx x.npy -o y.npy --report r.json");
    assert!(run.output.status.success() && run.count("ran") > 5 && run.longest() < LONGEST_MS);
    let y = gpuslice::formats::read_matrix(folder.path("y.npy")).unwrap();
    assert_eq!(y.rows(), 480_000);
    let error = common::sparse::assert_sparse_product(y.values(), (1.0, a, x.values()), None);
    let report = folder.json("r.json");
    println!("worst error {error:.1e}, longest submission {} ms, {report}", run.longest());
    assert!(
        report["recoveries"] == 0
            && report["compute_ms"].as_f64() > Some(0.0)
            && report["partials"].as_u64() > Some(1)
    );
}

#[test]
#[ignore = "needs ../shared"]
fn a_workgroup_that_is_killed_for_its_length_is_not_submitted_again() {
    let folder = Folder::new().with("slow.wgsl", too_long());
    let run = watch(&folder, "", "run slow.wgsl --workgroups 1 --shape values=1024");
    let message = stderr(&run.output);
    assert_eq!((run.output.status.code(), run.count("killed")), (Some(1), 1), "{message}");
    assert!(message.contains("slow.wgsl") && !message.contains("stable"), "{message}");
}

#[test]
#[ignore = "needs ../shared"]
fn kernels_with_long_loops_finish_unchanged_with_nothing_killed() {
    let folder = Folder::new();
    for (name, options) in [
        ("long_loop", "--workgroups 1 --shape data=128 --set nIter=3000000"),
        (
            "escape_time",
            "--count 512,512 --shape out=262144 --set p.centre=0,0 --set p.scale=40 --set p.max_iter=5000000 --set p.size=512,512",
        ),
        (
            "last_round_is_slow",
            "--entry tick:1 --entry main:2048 --repeat 60 --shape y=131072 --shape turns=1 --shape round=1",
        ),
    ] {
        let kernel = common::command::shared(&format!("cases/kernels/{name}.wgsl"));
        let run = watch(&folder, "WATCHDOG_MS=1000", &format!("run {} {options}", kernel.display()));
        println!("{name}: 99% of the time in submissions of under {} ms", run.weighted_quantile(0.99));
        assert!(run.output.status.success() && run.count("killed") == 0, "{name}: {}", stderr(&run.output));
    }
}
