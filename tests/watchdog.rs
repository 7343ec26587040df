//! Slices as the layer in `../shared/watchdog` sees them. Run with `--ignored --test-threads 1`, on lavapipe.
#![cfg(feature = "cli")]

mod common;

use common::command::{Folder, stderr};
use common::random;
use common::watchdog::watch;

const BUDGET_MS: f64 = 12.0;

#[test]
#[ignore = "needs ../shared"]
fn width_3000_is_killed_in_one_submission_and_finishes_in_slices() {
    let folder = Folder::new().with_matrix("a.npy", &random(3000, 3000, 1));
    let whole = watch(&folder, "", "matmul a.npy a.npy -o c.npy --no-split");
    let error =
        stderr(&whole.output).lines().find(|line| line.starts_with("error: matmul")).unwrap().to_owned();
    assert_eq!((whole.output.status.code(), whole.count("killed")), (Some(1), 1));
    assert!(error.contains("watchdog") && !folder.path("c.npy").exists(), "{error}");

    let sliced = watch(&folder, "", "matmul a.npy a.npy -o c.npy --report r.json");
    assert!(sliced.output.status.success() && sliced.count("killed") == 0);
    let [median, most] = [0.5, 0.9].map(|share| sliced.weighted_quantile(share) / BUDGET_MS);
    let long = sliced.times("ran").into_iter().filter(|&time| time > 250.0).count();
    println!("median {median:.2} budgets, 90% under {most:.2}, {long} over 250 ms");
    assert!((0.5..1.5).contains(&median) && most < 3.0);
    assert!(long <= folder.json("r.json")["kernels"].as_array().unwrap().len());
}

#[test]
#[ignore = "needs ../shared"]
fn no_fault_at_any_position_writes_a_wrong_result() {
    let folder =
        Folder::new().with_matrix("a.npy", &random(100, 900, 1)).with_matrix("b.npy", &random(900, 90, 2));
    folder.succeed("matmul a.npy b.npy -o clean.npy");
    for (variable, event) in [("CUT", "cut"), ("DROP", "dropped"), ("LOSE", "lost")] {
        for position in 1.. {
            let run =
                watch(&folder, &format!("WATCHDOG_{variable}={position}"), "matmul a.npy b.npy -o c.npy");
            if run.count(event) == 0 {
                assert!(position > 3 && folder.read("c.npy") == folder.read("clean.npy"));
                std::fs::remove_file(folder.path("c.npy")).unwrap();
                break;
            }
            let message = stderr(&run.output);
            if run.output.status.success() {
                assert!(folder.read("c.npy") == folder.read("clean.npy"), "{variable}={position}");
                std::fs::remove_file(folder.path("c.npy")).unwrap();
            } else {
                assert!(run.output.status.code() == Some(1) && !message.contains("panicked"), "{message}");
                assert!(!folder.path("c.npy").exists());
            }
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_part_of_the_grid_that_costs_a_thousand_times_more_makes_no_long_submission() {
    let folder = Folder::new().with("k.wgsl", common::kernel_text("uneven"));
    for (rows, costly) in [(2000, "1900,1999,1"), (2000, "950,1049,1"), (6400, "0,6399,64")] {
        let grid = format!("--workgroups 32,{rows} --shape values={rows},2048");
        let run =
            watch(&folder, "", &format!("run k.wgsl {grid} --set costly={costly},50 --out values=v.npy"));
        let mut times = run.times("ran");
        times.sort_by(|a, b| b.total_cmp(a));
        println!("{costly}: {:.0} ms in all, the longest {:?}", times.iter().sum::<f64>(), &times[..3]);
        assert!(run.output.status.success() && times[1] < 250.0);
    }
}
