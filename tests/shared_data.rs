//! Public data from `../shared/data`, and full-size products. Run with `--ignored`.
#![cfg(feature = "cli")]

use crate::common;
use crate::common::command::{Folder, shared};
use crate::common::sparse::{KERNELS, assert_sparse_product};
use crate::common::{assert_product, audio, bits, engine, random, transposed};
use gpuslice::formats::{Reader, WavReader, WavWriter, read_array, read_matrix, read_sparse};
use gpuslice::{Matrix, SparseMatrix};

fn files(folder: &str) -> Vec<(String, std::path::PathBuf)> {
    let entries = shared(folder).read_dir().unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into_string().unwrap(), entry.path())).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn real_matrices_multiply_within_the_bound() {
    for (a, b, flags) in [
        ("sparse/bcsstk13.mtx", "sparse/bcsstk13.mtx", ""),
        ("features/sift_left.npy", "features/sift_right.npy", "--transpose-b"),
    ] {
        let (folder, paths) = (Folder::new(), [a, b].map(|name| shared("data").join(name)));
        assert!(folder.command(&format!("matmul -o c.npy {flags}")).args(&paths).status().unwrap().success());
        let [a, b] = paths.map(|path| read_matrix(path).unwrap());
        let b = if flags.is_empty() { b } else { transposed(&b) };
        assert_product(&read_matrix(folder.path("c.npy")).unwrap(), &a, &b);
    }
}

#[test]
#[ignore = "takes a minute on lavapipe"]
fn widths_around_3000_are_within_the_bound() {
    for width in [2999, 3000, 3001] {
        // Positive values, whose rounding errors do not cancel.
        let [a, b] = [1, 2]
            .map(|seed| random(width, width, seed))
            .map(|m| Matrix::from_fn(width, width, |r, c| m[(r, c)].abs()));
        assert_product(&engine().matmul(&a, &b).run().unwrap(), &a, &b);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_good_matrix_market_form_is_read_right() {
    let good = files("data/mtx-forms/good");
    let read = |name: &str| read_matrix(shared("data/mtx-forms/good").join(name)).unwrap();
    let mut nist = Matrix::zeros(5, 5).unwrap();
    for (at, value) in
        [(0, 1.0), (3, 6.0), (6, 10.5), (12, 0.015), (16, 250.5), (18, -280.0), (19, 33.32), (24, 12.0)]
    {
        nist.values_mut()[at] = value;
    }
    assert_eq!(good.len(), 31);
    for (name, _) in &good {
        let (mut matrix, general) = (read(name), name.replace(".mtx", "_general.mtx"));
        // This one has an entry more than its twin.
        if name == "comments_west0067.mtx" {
            assert!(std::mem::take(&mut matrix.values_mut()[0]).is_nan());
        }
        let twin = match name {
            _ if name.contains("west0067") => read_matrix(shared("data/sparse/west0067.mtx")).unwrap(),
            _ if name.contains("eye3") => Matrix::from_fn(3, 3, |row, column| f32::from(row == column)),
            _ if name.contains("nist_ex1") => nist.clone(),
            _ if name.starts_with("skew") => Matrix::from_fn(6, 6, |row, column| -matrix[(column, row)]),
            _ if name.starts_with("full_symmetric") => transposed(&matrix),
            _ if good.iter().any(|(other, _)| *other == general) => read(&general),
            _ => continue,
        };
        assert_eq!(matrix, twin, "{name}");
    }
    assert_eq!(read("2col_array.mtx").values(), [10.0, 20.0, 11.0, 21.0, 12.0, 22.0]);
    assert_eq!(read("empty.mtx"), Matrix::zeros(3, 4).unwrap());
}

#[test]
#[ignore = "needs ../shared"]
fn every_bad_matrix_market_form_is_refused_with_its_line_and_cause() {
    let causes = [
        ("bad_banner", "line 1: the banner must start"),
        ("bad_field", "line 1: the banner's field"),
        ("bad_format", "line 1: the banner's format"),
        ("bad_object", "line 1: the banner's object"),
        ("bad_symmetry", "line 1: the banner's symmetry"),
        ("bad_value.", "line 3: \"not_a_double\" is not a number"),
        ("bad_value_2", "line 5: \"foooooo\" is not a number"),
        ("bad_value_3", "line 4: \"ffsafdsafas\" is not a number"),
        ("bad_value_4", "line 4: the row is \"ffsafdsafas\""),
        ("dimensions", "line 3: the number of"),
        ("indices", "is outside 1 to 7"),
        ("too_long", "line 7: more entries than the 3"),
        ("header_1", "line 2: the file ends before its size line"),
        ("header_2", "line 1: the banner ends before its symmetry"),
        ("line_1", "line 5: the entry ends before its value"),
        ("line_2", "line 5: the entry ends before its column"),
        ("lines", "line 4: the file ends after 2 of the 12"),
    ];
    let bad = files("data/mtx-forms/bad");
    assert_eq!(bad.len(), 25);
    for (name, path) in bad {
        let (_, cause) = causes.iter().find(|(part, _)| name.contains(part)).unwrap();
        let message = read_matrix(path).unwrap_err().message().to_owned();
        assert!(message.contains(&format!("{name}: line ")) && message.contains(cause), "{message}");
    }
}

/// The rows that `gpuslice match` prints for two files in `data`.
fn matches(files: [&str; 2], options: &str) -> Vec<[f64; 3]> {
    let folder = Folder::new();
    let mut command = folder.command(&format!("match -o m.csv --quiet {options}"));
    assert!(command.args(files.map(|name| shared("data").join(name))).status().unwrap().success());
    Reader::new().row_labels(false).array(folder.path("m.csv")).unwrap().values.as_chunks().0.to_vec()
}

#[test]
#[ignore = "needs ../shared"]
fn sift_and_orb_match_as_in_opencv() {
    for (name, metric, counts) in [("sift", "l2", [961, 1037, 1312]), ("orb", "hamming", [845, 988, 1391])] {
        let files = ["left", "right"].map(|side| format!("features/{name}_{side}.npy"));
        let run = |options| matches([&files[0], &files[1]], &format!("--metric {metric} {options}"));
        let expected = Reader::new()
            .row_labels(false)
            .array::<f64>(shared(&format!("data/features/{name}_opencv_k2.csv")))
            .unwrap()
            .values;
        let found = run("");
        assert_eq!(found.len() * 3, expected.len());
        for (found, expected) in found.iter().zip(expected.chunks(3)) {
            let is_close = (found[2] - expected[2]).abs() <= 1e-5 * expected[2];
            assert!(found[..2] == expected[..2] && is_close, "{name}: {found:?}, not {expected:?}");
        }
        assert_eq!(
            ["--ratio 0.75", "--ratio 0.8", "--cross-check"].map(|options| run(options).len()),
            counts
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn bigann_gives_the_published_neighbours() {
    let files = ["vectors/bigann10k_query.bvecs", "vectors/bigann10k_base.bvecs"];
    let [queries, base] = files.map(|name| read_array::<i32>(shared("data").join(name)).unwrap().values);
    let truth = read_array::<u32>(shared("data/vectors/bigann10k_groundtruth.ivecs")).unwrap().values;
    let found = matches(files, "-k 100");
    assert_eq!(found.len(), 100 * 100);
    for ((query, truth), found) in queries.chunks(128).zip(truth.chunks(100)).zip(found.chunks(100)) {
        let square = |row: u32| {
            query.iter().zip(&base[128 * row as usize..]).map(|(a, b)| (a - b).pow(2)).sum::<i32>()
        };
        let mut truth = truth.to_vec();
        truth.sort_by_key(|&row| (square(row), row));
        assert_eq!(found.iter().map(|found| found[1] as u32).collect::<Vec<_>>(), truth);
    }
    let floats = matches(["vectors/siftsmall_query.fvecs", files[1]], "-k 1");
    assert_eq!(floats.len(), 100);
}

#[test]
#[ignore = "needs ../shared"]
fn every_sparse_matrix_multiplies_within_the_bound_with_every_kernel() {
    let (tiny_slices, mut worst) = (common::engine_with_slices_of(0.05), 0.0_f64);
    for (name, path) in files("data/sparse") {
        let a = read_sparse(&path).unwrap();
        // The dense reader is held to SciPy's answers, but the graph is too large for it.
        if name != "ca-CondMat.mtx" {
            assert_same_entries(&a, &read_matrix(&path).unwrap());
        }
        for (kernel, transpose) in KERNELS.into_iter().flat_map(|kernel| [(kernel, false), (kernel, true)]) {
            let turn =
                |(row, column, value)| if transpose { (column, row, value) } else { (row, column, value) };
            let (rows, columns, _) = turn((a.rows(), a.columns(), 0.0));
            let [x, y] = [columns, rows].map(|len| random(len, 1, len as u64).into_values());
            let [result, again, sliced] = [engine(), engine(), &tiny_slices].map(|engine| {
                let product = engine.spmv(&a, &x).kernel(kernel).alpha(-1.5).beta(0.25).y(&y);
                if transpose { product.transpose() } else { product }.run().unwrap()
            });
            worst = worst.max(assert_sparse_product(
                &result,
                (-1.5, a.triplets().map(turn), &x),
                Some((0.25, &y)),
            ));
            assert!(bits(&result) == bits(&again) && bits(&result) == bits(&sliced), "{name}, {kernel:?}");
        }
    }
    println!("worst error {worst:.1e}");
}

#[track_caller]
fn assert_same_entries(sparse: &SparseMatrix, dense: &Matrix) {
    assert_eq!((sparse.rows(), sparse.columns()), (dense.rows(), dense.columns()));
    let mut values = vec![0.0; dense.values().len()];
    sparse.triplets().for_each(|(row, column, value)| values[row * dense.columns() + column] = value);
    assert!(
        values.iter().zip(dense.values()).all(|(own, other)| own == other || own.is_nan() && other.is_nan())
    );
}

#[test]
#[ignore = "needs ../shared"]
fn the_sparse_reader_takes_and_refuses_the_same_forms_as_the_dense_one() {
    for (_, path) in files("data/mtx-forms/good") {
        assert_same_entries(&read_sparse(&path).unwrap(), &read_matrix(&path).unwrap());
    }
    for (name, path) in files("data/mtx-forms/bad") {
        assert!(read_sparse(&path).is_err_and(|error| error.message().contains("line")), "{name}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_spmv_command_multiplies_a_real_matrix_within_the_bound() {
    let (folder, paths) =
        (Folder::new(), ["fidapm05.mtx", "fidapm05_rhs1.mtx"].map(|name| shared("data/sparse").join(name)));
    assert!(folder.command("spmv -o y.npy").args(&paths).status().unwrap().success());
    let (a, x) = (read_sparse(&paths[0]).unwrap(), read_array(&paths[1]).unwrap().values);
    assert_sparse_product(&read_array(folder.path("y.npy")).unwrap().values, (1.0, a.triplets(), &x), None);
}

/// The data has no sound, so SIFT descriptors stand in for a stereo signal and for a response.
#[test]
#[ignore = "needs ../shared"]
fn the_filter_command_matches_float64_on_real_data() {
    let values = read_matrix(shared("data/features/sift_left.npy")).unwrap().into_values();
    let (mut signal, response) = (values[..40_000].to_vec(), &values[40_000..41_000]);
    let rows = audio::LOW_PASS.map(|section| section.map(|value| format!("{value:e}")).join(","));
    let folder = Folder::new().with("sos.csv", rows.join("\n"));
    for (name, channels, samples) in [("in.wav", 2, &signal[..]), ("ir.wav", 1, response)] {
        let mut file = WavWriter::new(folder.path(name), 48_000, channels, samples.len() / channels).unwrap();
        file.write(samples).and_then(|()| file.finish()).unwrap();
    }
    let filtered = |option| {
        folder.succeed(&format!("filter in.wav {option} -o out.wav"));
        WavReader::open(folder.path("out.wav")).unwrap().read(usize::MAX).unwrap()
    };
    audio::assert_filtered(&filtered("--sos sos.csv"), &audio::cascaded(&signal, 2, &audio::LOW_PASS));
    signal.resize(40_000 + 2 * 999, 0.0);
    audio::assert_filtered(&filtered("--convolve ir.wav"), &audio::convolved(&signal, 2, response, 1));
}

#[test]
#[ignore = "needs ../shared"]
fn a_users_kernel_with_barriers_under_a_condition_sums_real_rows_exactly() {
    let wgsl = "@group(0) @binding(0) var<storage, read> rows: array<f32>;
        @group(0) @binding(1) var<storage, read_write> sums: array<f32>;
        var<workgroup> partial: array<f32, 128>;
        @compute @workgroup_size(128)
        fn main(@builtin(workgroup_id) row: vec3u, @builtin(local_invocation_index) index: u32) {
            if row.x % 2u == 0u {
                partial[index] = rows[128u * row.x + index];
                for (var half = 64u; half > 0u; half /= 2u) {
                    workgroupBarrier();
                    if index < half { partial[index] += partial[index + half]; }
                }
                if index == 0u { sums[row.x] = partial[0]; }
            }
        }";
    let (folder, path) = (Folder::new().with("k.wgsl", wgsl), shared("data/features/sift_left.npy"));
    let rows = read_matrix(&path).unwrap();
    let mut command = folder
        .command(&format!("run k.wgsl --workgroups {0} --shape sums={0} --out sums=s.npy", rows.rows()));
    assert!(command.arg("--in").arg(format!("rows={}", path.display())).status().unwrap().success());
    let exact = rows
        .values()
        .chunks(128)
        .enumerate()
        .map(|(at, row)| if at % 2 == 0 { row.iter().sum() } else { 0.0 });
    assert!(exact.eq(read_array::<f32>(folder.path("s.npy")).unwrap().values));
}
