//! Reductions, scans, compaction and sorts, wherever their values are.

use gpuslice::{DeviceChoice, Engine, ErrorKind};

use crate::common::primitives::{Number, Places, argsort, words};
use crate::common::{assert_refused, cramped, engine, engine_with_slices_of};

fn from_the_host(engine: &Engine) -> Places<'_> {
    Places::all(engine)[0]
}

#[test]
fn vectors_of_every_length_are_reduced_to_the_same_bits_wherever_they_are() {
    for len in [0, 1, 2, 31, 33, 8191, 8192, 8193, 70_001] {
        let [first, others @ ..] =
            Places::all(engine()).map(|places| places.check_reductions::<f32>([1, len], false));
        assert!(others.iter().all(|bits| *bits == first), "{len}");
        from_the_host(engine()).check_reductions::<i32>([1, len], false);
        Places::all(engine())[1].check_reductions::<u32>([1, len], false);
    }
}

#[test]
fn rows_and_columns_of_every_shape_are_reduced() {
    for shape in
        [[0, 0], [0, 3], [3, 0], [1, 1], [700, 3], [3, 700], [37, 128], [5, 8197], [9001, 2], [300, 301]]
    {
        for is_across in [false, true] {
            let [host, device, ..] = Places::all(engine());
            assert!(
                host.check_reductions::<f32>(shape, is_across)
                    == device.check_reductions::<f32>(shape, is_across)
            );
            device.check_reductions::<i32>(shape, is_across);
        }
    }
}

#[test]
fn vectors_of_every_length_are_scanned_to_the_same_bits_and_compacted() {
    for len in [0, 1, 5, 8191, 8192, 8193, 70_001] {
        let [first, others @ ..] = Places::all(engine()).map(|places| places.check_scans::<f32>(len));
        assert!(others.iter().all(|bits| *bits == first), "{len}");
        Places::all(engine())[1].check_scans::<i32>(len);
    }
}

#[test]
fn vectors_of_every_length_are_sorted_stably() {
    for len in [0, 1, 2, 1023, 1025, 20_011] {
        Places::all(engine()).into_iter().for_each(|places| places.check_sorts(&f32::sample(len, true)));
    }
    from_the_host(engine()).check_sorts(&i32::sample(5000, true));
    from_the_host(engine()).check_sorts(&u32::sample(5000, true));
}

#[test]
fn a_few_of_many_keys_are_found_among_groups() {
    fn check<T: Number>(keys: Vec<T>) {
        for (k, is_descending) in [(1, true), (100, false), (1000, true)] {
            let top =
                if is_descending { engine().top_k(&keys, k) } else { engine().top_k(&keys, k).ascending() };
            assert!(top.run().unwrap().1 == argsort(&keys, is_descending)[..k], "{k}");
        }
    }
    check(f32::sample(70_001, true));
    check(i32::sample(70_001, true));
    // The last group has the best key, and its padding ties with all the others.
    check((0..70_001).map(|at| if at < 70_000 { f32::NAN } else { 1.0 }).collect());
    check((0..70_001).map(|at| u32::from(at == 70_000)).collect());
}

/// Most keys share their high half, and most of those are equal.
fn lopsided(len: usize) -> Vec<u32> {
    u32::sample(len, false).into_iter().map(|word| [word, word % 60_000, 7, 7][word as usize % 4]).collect()
}

#[test]
fn streaming_and_slicing_change_no_bit() {
    let sliced = engine_with_slices_of(0.2);
    let [whole, cramped, sliced] = [engine(), cramped(), &sliced].map(from_the_host);
    for (shape, is_across) in [([1, 1_200_001], false), ([300, 4001], true), ([4001, 300], false)] {
        assert!(
            whole.check_reductions::<f32>(shape, is_across)
                == cramped.check_reductions::<f32>(shape, is_across)
        );
    }
    assert!(whole.check_scans::<f32>(1_200_001) == cramped.check_scans::<f32>(1_200_001));
    assert!(whole.check_scans::<f32>(100_001) == sliced.check_scans::<f32>(100_001));
    cramped.check_sorts(&lopsided(300_001));
}

#[test]
fn the_cpu_versions_keep_the_same_promises() {
    let cpu = Engine::builder().device(DeviceChoice::Cpu).build().unwrap();
    let cpu = from_the_host(&cpu);
    for len in [0, 1, 8193, 300_001] {
        cpu.check_reductions::<f32>([1, len], false);
        cpu.check_reductions::<i32>([len / 40, 40], true);
        cpu.check_scans::<f32>(len);
        cpu.check_scans::<u32>(len);
        cpu.check_sorts(&lopsided(len));
    }
    cpu.check_sorts(&f32::sample(70_000, true));
    assert!(cpu.engine.compact(&[1; 9000], &[0; 9000]).run().unwrap().is_empty());
}

#[test]
fn small_terms_are_not_lost_beside_a_large_one() {
    // Each half of the rest, each quarter and so on adds up to just under half a unit in the last place of the first term.
    let term = |at: u32| if at == 0 { 1.0 } else { 0.99 * f32::EPSILON / 2.0 / (1 << at.ilog2()) as f32 };
    for values in [(0..1 << 21).map(term).collect(), vec![0.1_f32; 1 << 21]] {
        let exact: f64 = values.iter().copied().map(f64::from).sum();
        for got in
            [engine().sum(&values).run().unwrap(), engine().scan(&values).run().unwrap()[values.len() - 1]]
        {
            assert!((f64::from(got) / exact - 1.0).abs() < 1e-6, "{got} is not {exact}");
        }
    }
}

#[test]
fn an_infinity_or_a_nan_reaches_only_the_sums_that_hold_it() {
    let mut values = vec![1.0_f32; 30_000];
    (values[10_000], values[20_000]) = (f32::INFINITY, f32::NEG_INFINITY);
    let sums = engine().scan(&values).run().unwrap();
    assert!(sums[9999] == 10_000.0 && sums[10_000..20_000].iter().all(|&sum| sum == f32::INFINITY));
    assert!(sums[20_000..].iter().all(|sum| sum.is_nan()));
    assert_eq!(engine().sum(&values[..20_000]).run().unwrap(), f32::INFINITY);
}

#[test]
fn a_destination_may_be_an_input() {
    let (engine, values) = (engine(), u32::sample(20_000, false));
    let [keys, flags] = [(); 2].map(|()| engine.upload(&values).unwrap());
    engine.scan(&keys).run_on_device(&keys).unwrap();
    let sums = engine.download(&keys).unwrap();
    assert!(sums == engine.scan(&values).run().unwrap());
    engine.sort_pairs(&keys, &flags).run_on_device(&flags, &keys).unwrap();
    let order = argsort(&sums, false);
    assert!(engine.download(&keys).unwrap().into_iter().eq(order.iter().map(|&at| values[at as usize])));
    assert!(engine.download(&flags).unwrap().is_sorted());
}

#[test]
fn parts_come_in_order_and_make_up_the_result() {
    let keys = f32::sample(400_000, true);
    let job = cramped().top_k(keys.clone(), 300_000).ascending().spawn().unwrap();
    let parts: Vec<_> = job.partials().collect();
    assert!(parts.iter().flat_map(|part| part.rows.clone()).eq(0..300_000) && job.report().partials > 1);
    let (values, indices): (Vec<_>, Vec<_>) = parts.into_iter().flat_map(|part| part.values).unzip();
    let whole = job.wait().unwrap();
    assert!(
        indices == argsort(&keys, false)[..300_000]
            && (words(&values), indices) == (words(&whole.0), whole.1)
    );
}

#[test]
fn a_prepared_job_has_the_kernels_that_it_will_run() {
    let (engine, values) = (engine(), vec![1_u32; 20_000]);
    let (scan, compact, sort) =
        (engine.scan(&values), engine.compact(&values, &values), engine.argsort(&values));
    scan.prepare()
        .and(compact.prepare())
        .and(sort.prepare())
        .and(engine.dot(&values, &values).prepare())
        .unwrap();
    assert_eq!(
        (scan.run().unwrap()[19_999], compact.run().unwrap().len(), sort.run().unwrap()[77]),
        (20_000, 20_000, 77)
    );
}

#[cfg(feature = "server")]
#[test]
fn a_server_runs_them_all() {
    use serde_json::json;

    let served = crate::common::server::Served::new(engine(), 1 << 30);
    let client = served.client();
    for places in &Places::all(&client)[..2] {
        for len in [0, 9001] {
            places.check_reductions::<f32>([len / 7, 7], true);
            places.check_scans::<i32>(len);
            places.check_sorts(&f32::sample(len, true));
        }
    }
    let (x, total) = (client.upload(&[3, 1, 2]).unwrap(), client.zeros(1).unwrap());
    client.chain().repeat(2, [client.scan(&x).stage(&x), client.sum(&x).stage(&total)]).run().unwrap();
    assert_eq!(client.download(&total).unwrap(), [23]);

    let (mut raw, values) =
        (crate::common::server::Raw::new(&served.path()), bytemuck::cast_slice(&[3, -1, 2]));
    let request = |function: &str, k: Option<u8>| json!({"id": 5, "op": "primitive", "function": function, "x": {"array": 0}, "k": k, "arrays": [{"type": "i32", "length": 3}]});
    assert_eq!(
        raw.succeed(request("sort", None), values)[..12],
        *bytemuck::cast_slice::<i32, u8>(&[-1, 2, 3])
    );
    raw.fail(request("sum", Some(1)), values, "cannot have this `k`");
    raw.fail(request("dot", None), values, "needs a second array");
}

#[test]
fn wrong_input_is_refused_with_its_cause() {
    let (engine, three) = (engine(), [1_u32, 2, 3]);
    let (short, other) = (engine.zeros::<u32>(2).unwrap(), engine.zeros::<u32>(3).unwrap());
    assert_refused(engine.dot(&three, &[1, 2]).run(), "3 values in x and 2 in y");
    assert_refused(engine.compact(&three, &[1]).run(), "3 values and 1 flags");
    assert_refused(engine.min::<f32>(&[]).run(), "`min` of no values");
    assert_refused(engine.sum(&three).each_row([2, 2]).run(), "not a 2 x 2 matrix");
    assert_refused(engine.top_k(&three, 4).run(), "k is 4, but there are only 3");
    assert_refused(engine.scan(&three).run_on_device(&short), "has 2 elements, but scan of 3 values needs 3");
    assert_refused(engine.sort_pairs(&three, &three).run_on_device(&other, &other), "the same buffer");
    assert_refused(
        engine.chain().stage(engine.scan(vec![1, 2]).stage(&short)).run(),
        "needs its values on the device",
    );
    let keys = cramped().zeros::<u32>(400_000).unwrap();
    assert_eq!(cramped().argsort(&keys).run().unwrap_err().kind(), ErrorKind::OutOfMemory);
}
