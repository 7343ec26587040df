//! Descriptor matching, through the library.

use crate::common::search::{Kind, Table, assert_nearest, score};
use crate::common::{assert_refused, cramped, engine};
use gpuslice::{Descriptors, Engine, ErrorKind, Match, Matches, Metric, Nearest};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn floats(values: &[f32], width: usize) -> Descriptors<'static> {
    Descriptors::new(values.to_vec(), width).unwrap()
}

fn triples(matches: &[Match]) -> Vec<(u32, u32, f32)> {
    matches.iter().map(|found| (found.query, found.train, found.distance)).collect()
}

#[track_caller]
fn assert_exact(
    found: &Matches,
    metric: Metric,
    [queries, train]: [&Table; 2],
    k: usize,
    radius: Option<f32>,
) {
    for (at, query) in queries.rows().enumerate() {
        let scores: Vec<_> = train.rows().map(|row| Some(score(metric, query, row))).collect();
        assert_nearest(metric, found.of(at), &scores, k, radius);
    }
}

/// Each metric with every type, and every type with and without a mask, without compiling all their products.
const FLAVOURS: [(Metric, Kind, bool); 17] = [
    (Metric::L2, Kind::F32, false),
    (Metric::L2, Kind::F16, true),
    (Metric::L2, Kind::U8, false),
    (Metric::SqEuclidean, Kind::F32, true),
    (Metric::SqEuclidean, Kind::F16, true),
    (Metric::SqEuclidean, Kind::U8, false),
    (Metric::L1, Kind::F32, false),
    (Metric::L1, Kind::F16, false),
    (Metric::L1, Kind::U8, true),
    (Metric::Cosine, Kind::F32, true),
    (Metric::Cosine, Kind::F16, false),
    (Metric::Cosine, Kind::U8, false),
    (Metric::Dot, Kind::F32, true),
    (Metric::Dot, Kind::F16, false),
    (Metric::Dot, Kind::U8, false),
    (Metric::Hamming, Kind::U8, true),
    (Metric::Hamming2, Kind::U8, false),
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: RngSeed::Fixed(5), failure_persistence: None, max_shrink_iters: 0, ..Default::default() })]

    #[test]
    fn every_metric_and_option_agrees_with_a_float64_search(
        cases in prop::collection::vec((
            (1..90_usize, 1..700_usize, prop_oneof![1..6_usize, 6..70_usize]),
            prop_oneof![1..4_usize, 4..257_usize, 257..800_usize],
            prop_oneof![Just(3_u16), Just(1000)],
            0.3..1.0_f64,
            any::<u64>(),
        ), FLAVOURS.len()),
    ) {
        for ((metric, kind, masked), ((count, rows, width), k, levels, ratio, seed)) in FLAVOURS.into_iter().zip(cases) {
            println!("{metric} {kind:?} {masked}: {count} x {rows} x {width}, k {k}, {levels} levels");
            let tables = [(count, seed), (rows, !seed)].map(|(rows, seed)| Table::random(rows, width, kind, levels, seed));
            let mut rng = fastrand::Rng::with_seed(seed);
            let mask: Vec<_> = (0..count * rows).map(|at| if masked { rng.u8(..=(at / rows % 4) as u8) } else { 1 }).collect();
            let turned: Vec<_> = (0..count * rows).map(|at| mask[at % count * rows + at / count]).collect();
            let [queries, train] = tables.each_ref().map(|table| table.descriptors(kind));
            let engine = if rng.bool() { engine() } else { cramped() };
            let search = |queries, train, mask: &Vec<u8>| {
                let search = engine.nearest(queries, train).metric(metric);
                if masked { search.mask(mask.clone()) } else { search }
            };
            let check = |found: &Matches, [queries, train]: [&Table; 2], mask: &[u8], k, radius| {
                for (at, (query, mask)) in queries.rows().zip(mask.chunks(train.rows().len())).enumerate() {
                    let scores = train.rows().zip(mask).map(|(row, &allowed)| (allowed != 0).then(|| score(metric, query, row)));
                    assert_nearest(metric, found.of(at), &scores.collect::<Vec<_>>(), k, radius);
                }
            };
            let forward = || search(&queries, &train, &mask);
            let nearest = forward().k(k).run()?;
            check(&nearest, tables.each_ref(), &mask, k, None);

            let radius = nearest.get(rng.usize(..nearest.len().max(1))).map_or(1.0, |found| found.distance);
            let within = forward().radius(radius).run()?;
            check(&within, tables.each_ref(), &mask, usize::MAX, Some(radius));
            prop_assert!(nearest.iter().filter(|found| found.distance == radius).all(|found| within.contains(found)));
            check(&forward().radius(radius).k(k).run()?, tables.each_ref(), &mask, k, Some(radius));

            let (two, back) = (forward().k(2).run()?, search(&train, &queries, &turned).run()?);
            check(&two, tables.each_ref(), &mask, 2, None);
            check(&back, [&tables[1], &tables[0]], &turned, 1, None);
            let is_mutual = |best: &Match| back.of(best.train as usize)[0].train == best.query;
            let is_distinct = |best: &Match| {
                two.of(best.query as usize).get(1).is_some_and(|second| f64::from(best.distance) < ratio * f64::from(second.distance))
            };
            let best = || (0..count).filter_map(|query| two.of(query).first().copied());
            prop_assert!(forward().k(k).cross_check().run()?.into_iter().eq(best().filter(is_mutual)));
            let is_within = |best: &Match| within.contains(best);
            prop_assert!(forward().radius(radius).cross_check().run()?.into_iter().eq(best().filter(is_mutual).filter(is_within)));
            if metric != Metric::Dot {
                prop_assert!(forward().ratio(ratio).run()?.into_iter().eq(best().filter(is_distinct)));
                prop_assert!(forward().ratio(ratio).cross_check().run()?.into_iter().eq(best().filter(is_distinct).filter(is_mutual)));
            }
        }
    }
}

#[test]
fn the_longest_rows_are_exact_even_where_few_fit_the_device() {
    for (metric, kind, count) in
        [(Metric::L2, Kind::F32, 9), (Metric::Cosine, Kind::F16, 2), (Metric::Hamming, Kind::U8, 9)]
    {
        for width in [16_383, 16_384] {
            let tables = [count, 45].map(|rows| Table::random(rows, width, kind, 1000, rows as u64));
            let [queries, train] = tables.each_ref().map(|table| table.descriptors(kind));
            let [roomy, streamed] = [engine(), cramped()]
                .map(|engine| engine.nearest(&queries, &train).metric(metric).k(3).run().unwrap());
            assert_exact(&roomy, metric, tables.each_ref(), 3, None);
            assert_eq!(roomy, streamed);
        }
    }
}

#[test]
fn a_train_set_larger_than_the_device_gives_the_same_answer_within_the_limit() {
    let tables = [70, 60_000].map(|rows| Table::random(rows, 24, Kind::F32, 1000, rows as u64));
    let [queries, train] = tables.each_ref().map(|table| table.descriptors(Kind::F32));
    type Options = fn(Nearest<'static>) -> Nearest<'static>;
    let cases: [(Options, _, _); 3] = [
        (|search| search.k(20), 20, None),
        (|search| search.k(300), 300, None),
        (|search| search.radius(170.0), usize::MAX, Some(170.0)),
    ];
    for (options, k, radius) in cases {
        let job = options(cramped().nearest(&queries, &train)).spawn().unwrap();
        let control = job.control();
        let found = job.wait().unwrap();
        assert!(found.len() > 70 && control.report().peak_device_bytes <= 4 << 20);
        assert_exact(&found, Metric::L2, tables.each_ref(), k, radius);
        assert!(found == options(engine().nearest(&queries, &train)).run().unwrap());
    }
}

#[test]
fn one_query_finds_its_neighbours_among_rows_that_only_get_nearer() {
    let train = floats(&(0..400_000).rev().map(|row| row as f32).collect::<Vec<_>>(), 1);
    let found = engine().nearest(&floats(&[0.0], 1), &train).k(9).run().unwrap();
    assert_eq!(triples(&found), (0..9).map(|at| (0, 399_999 - at, at as f32)).collect::<Vec<_>>());
}

#[test]
fn ties_go_to_the_lower_row_and_identical_rows_are_at_zero() {
    let same = floats(&[0.1, 1e6, -3.3].repeat(5000), 3);
    for k in [1, 70, 300] {
        let found = engine().nearest(&floats(&[0.1, 1e6, -3.3].repeat(9), 3), &same).k(k).run().unwrap();
        assert_eq!(triples(found.of(8)), (0..k as u32).map(|row| (8, row, 0.0)).collect::<Vec<_>>());
    }
}

#[test]
fn l2_is_the_correctly_rounded_root_and_ties_by_that() {
    let (origin, train) = (floats(&[0.0; 3], 3), floats(&[4100.0, 1.5, 0.0, 4100.0, 0.0, 0.0], 3));
    assert_eq!(triples(&engine().nearest(&origin, &train).run().unwrap()), [(0, 0, 4100.0)]);
    let mut rng = fastrand::Rng::with_seed(1);
    let queries =
        floats(&(0..200_000).map(|_| rng.f32() * 2.0_f32.powi(rng.i32(-30..50))).collect::<Vec<_>>(), 2);
    let [roots, squares] = [Metric::L2, Metric::SqEuclidean]
        .map(|metric| engine().nearest(&queries, &floats(&[0.0; 2], 2)).metric(metric).run().unwrap());
    assert!(roots.iter().map(|found| found.distance).eq(squares.iter().map(|found| found.distance.sqrt())));
}

#[test]
fn an_offset_of_100_hides_no_neighbour() {
    let mut rng = fastrand::Rng::with_seed(1);
    let tables = [40, 2000]
        .map(|rows| Table { values: (0..rows * 128).map(|_| 100.0 + rng.f32()).collect(), width: 128 });
    let [queries, train] = tables.each_ref().map(|table| table.descriptors(Kind::F32));
    assert_exact(
        &engine().nearest(&queries, &train).k(5).run().unwrap(),
        Metric::L2,
        tables.each_ref(),
        5,
        None,
    );
}

#[test]
fn few_rows_no_rows_and_masked_rows_give_what_there_is() {
    let (queries, train, none) = (floats(&[0.0, 10.0], 1), floats(&[3.0, 4.0], 1), Descriptors::default());
    let search = || engine().nearest(&queries, &train);
    assert_eq!(
        triples(&search().k(usize::MAX).run().unwrap()),
        [(0, 0, 3.0), (0, 1, 4.0), (1, 1, 6.0), (1, 0, 7.0)]
    );
    assert_eq!(triples(&search().k(2).mask(&[0, 0, 255, 0]).run().unwrap()), [(1, 0, 7.0)]);
    assert!(search().ratio(0.99).mask(&[0, 0, 1, 0]).run().unwrap().is_empty());
    assert_eq!(triples(&search().radius(4.0).run().unwrap()), [(0, 0, 3.0), (0, 1, 4.0)]);
    assert!(search().ratio(0.75).run().unwrap().is_empty(), "3 is not below 0.75 * 4");
    for (queries, train) in [(&none, &train), (&queries, &none), (&none, &none), (&queries, &floats(&[], 7))]
    {
        assert!(engine().nearest(queries, train).cross_check().run().unwrap().is_empty());
    }
    assert!(engine().nearest_pairs([]).run().unwrap().is_empty());
    let zero = engine().nearest(&floats(&[0.0], 1), &queries).metric(Metric::Cosine).k(2).run().unwrap();
    assert_eq!(triples(&zero), [(0, 0, 1.0), (0, 1, 1.0)]);
}

#[test]
fn a_radius_that_takes_in_everything_returns_every_pair() {
    let tables = [300, 3000].map(|rows| Table::random(rows, 2, Kind::U8, 256, rows as u64));
    let [queries, train] = tables.each_ref().map(|table| table.descriptors(Kind::U8));
    let found = cramped().nearest(&queries, &train).radius(f32::INFINITY).run().unwrap();
    assert_eq!(found.len(), 300 * 3000);
    assert_exact(&found, Metric::L2, tables.each_ref(), usize::MAX, None);
}

#[test]
fn matches_name_the_image_of_a_set_that_has_been_added_to() {
    let (queries, mut train) = (floats(&[1.0, 21.0, 30.0], 1), Descriptors::default());
    let places = |train: &Descriptors| -> Vec<_> {
        engine()
            .nearest(&queries, train)
            .run()
            .unwrap()
            .iter()
            .map(|found| (found.image, found.train))
            .collect()
    };
    train.add(&floats(&[0.0, 1.0], 1)).unwrap();
    let before = train.clone();
    assert_eq!(places(&train), [(0, 1); 3]);
    [&[][..], &[20.0, 21.0], &[30.0]].iter().for_each(|image| train.add(&floats(image, 1)).unwrap());
    assert_eq!(places(&train), [(0, 1), (2, 1), (3, 0)]);
    assert_eq!(places(&before), [(0, 1); 3]);
}

#[test]
fn descriptors_are_uploaded_once_and_make_way_for_other_buffers() {
    let engine = Engine::builder().memory_limit(64 << 20).build().unwrap();
    let (query, mut train) = (floats(&[1.0; 256], 256), floats(&vec![2.0; 5 << 20], 256));
    // A search that finds its rows there has hardly a slice that is only a transfer.
    let uploads = |train: &Descriptors| {
        let mut trace = Vec::new();
        engine.start_trace();
        assert_eq!(engine.nearest(&query, train).run().unwrap()[0].distance, 16.0);
        engine.stop_trace().write(&mut trace).unwrap();
        String::from_utf8(trace)
            .unwrap()
            .lines()
            .filter(|line| line.contains("\"tid\": 0, \"cat\": \"transfer"))
            .count()
            > 2
    };
    assert!(uploads(&train) && !uploads(&train));
    train.add(&floats(&[3.0; 256], 256)).unwrap();
    assert!(!uploads(&train));
    drop(engine.zeros::<u8>(47 << 20).unwrap());
    assert!(uploads(&train));
}

#[test]
fn pairs_in_one_job_equal_pairs_one_by_one_and_arrive_as_parts() {
    let images: Vec<_> = [300, 0, 9000, 41, 7000]
        .map(|rows| Table::random(rows, 40, Kind::F32, 9, rows as u64).descriptors(Kind::F32))
        .into();
    let pairs =
        [(0, 2), (1, 2), (3, 4), (4, 0), (0, 1), (3, 3), (2, 3)].map(|(a, b)| (&images[a], &images[b]));
    let job = cramped().nearest_pairs(pairs).ratio(0.98).cross_check().spawn().unwrap();
    let mut parts: Vec<_> = job.partials().collect();
    parts.sort_by_key(|part| part.queries.start);
    assert!(job.report().partials >= 4);
    for (pair, ((queries, train), found)) in pairs.into_iter().zip(job.wait().unwrap()).enumerate() {
        assert!(found == engine().nearest(queries, train).ratio(0.98).cross_check().run().unwrap());
        assert_eq!(found.is_empty(), queries.is_empty() || train.is_empty());
        let own = || parts.iter().filter(|part| part.pair == pair);
        assert!(own().flat_map(|part| part.queries.clone()).eq(0..queries.len()));
        assert!(own().flat_map(|part| &part.matches).eq(&found));
    }
}

#[test]
fn a_cancelled_search_resumes_from_its_checkpoint_and_refuses_another() {
    let [queries, train] =
        [3000, 6000].map(|rows| Table::random(rows, 32, Kind::F32, 99, rows as u64).descriptors(Kind::F32));
    let folder = tempfile::tempdir().unwrap();
    let search = |k| cramped().nearest(&queries, &train).k(k).checkpoint(folder.path());
    let job = search(3).spawn().unwrap();
    job.partials().next().unwrap();
    job.cancel();
    assert_eq!(job.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(search(4).run().unwrap_err().message().contains("another job"));
    let job = search(3).spawn().unwrap();
    assert!(job.report().resumed_fraction > 0.0);
    assert!(job.wait().unwrap() == engine().nearest(&queries, &train).k(3).run().unwrap());
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    assert_refused(Descriptors::new(&[0.0, 1.0, 2.0, f32::NAN], 1), "row 3 (counting from 0) has a NaN");
    assert_refused(
        Descriptors::new(&[0.0, 1.0, f32::NEG_INFINITY, 2.0], 2),
        "row 1 (counting from 0) has an infinity",
    );
    assert_refused(Descriptors::new(&[gpuslice::f16::ONE, gpuslice::f16::INFINITY], 1), "row 1");
    assert_refused(Descriptors::new(&[1e20_f32], 1), "the limit is 1e16");
    assert_refused(Descriptors::new(&[0_u8; 7], 2), "7 values are not whole rows of 2");
    assert_refused(Descriptors::new(vec![0_u8; 16_385], 16_385), "1 to 16384 values, not 16385");
    assert_refused(Descriptors::new(&[0_u8], 0), "not 0");

    let (two, three, bytes) =
        (floats(&[1.0; 6], 2), floats(&[1.0; 6], 3), Descriptors::new(&[0_u8; 2], 2).unwrap());
    assert_refused(engine().nearest(&two, &three).run(), "rows of 2 f32 and the train set has rows of 3 f32");
    assert_refused(engine().nearest_pairs([(&two, &two), (&two, &bytes)]).run(), "pair 1: ");
    assert_refused(two.clone().add(&three), "the widths must be equal");
    assert_refused(
        engine().nearest(&two, &floats(&[1.0, 1.0, 1e-30, 0.0], 2)).metric(Metric::Cosine).run(),
        "row 1 of the train",
    );
    let search = || engine().nearest(&two, &two);
    assert_refused(search().metric(Metric::Hamming).run(), "compares bytes");
    assert_refused(search().mask(&[1; 8]).run(), "8 values, but there are 3 queries and 3 train rows");
    assert_refused(search().k(0).run(), "at least 1");
    assert_refused(search().radius(-1.0).run(), "negative");
    assert_refused(search().radius(f32::NAN).run(), "not a number");
    assert_refused(search().ratio(0.0).run(), "above 0");
    assert_refused(search().ratio(0.8).k(1).run(), "k is 1");
    assert_refused(search().ratio(0.8).radius(1.0).run(), "a radius");
    assert_refused(search().ratio(0.8).metric(Metric::Dot).run(), "dot products");
}

#[test]
fn a_rows_cosine_distance_to_itself_is_zero_on_each_device() {
    let cpu = cfg!(feature = "cpu").then(|| Engine::builder().device("cpu").build().unwrap());
    for engine in cpu.iter().chain([engine()]) {
        for (count, width) in [(1, 33), (90, 33), (90, 700)] {
            let rows = Table::random(count, width, Kind::F32, 9999, 1).descriptors(Kind::F32);
            let found = engine.nearest(&rows, &rows).metric(Metric::Cosine).run().unwrap();
            assert!(
                found.iter().map(|own| (own.train, own.distance)).eq((0..count as u32).map(|row| (row, 0.0)))
            );
        }
    }
}

#[test]
fn a_cross_check_of_few_queries_keeps_the_mutual_matches() {
    let mut rng = fastrand::Rng::with_seed(4);
    let [queries, train] =
        [60, 900].map(|rows| floats(&(0..3 * rows).map(|_| rng.u8(..6).into()).collect::<Vec<f32>>(), 3));
    let mask: Vec<u8> = (0..60 * 900).map(|_| rng.u8(..3)).collect();
    let turned: Vec<u8> = (0..900 * 60).map(|at| mask[at % 60 * 900 + at / 60]).collect();
    let back = engine().nearest(&train, &queries).mask(&turned).run().unwrap();
    let all = engine().nearest(&queries, &train).mask(&mask).run().unwrap();
    let mutual: Vec<_> =
        all.into_iter().filter(|own| back.of(own.train as usize)[0].train == own.query).collect();
    assert!((10..60).contains(&mutual.len()));
    let mut engines = vec![engine().clone()];
    #[cfg(feature = "cpu")]
    engines.push(gpuslice::Engine::builder().device(gpuslice::DeviceChoice::Cpu).build().unwrap());
    for engine in engines.drain(..) {
        assert_eq!(engine.nearest(&queries, &train).mask(&mask).cross_check().run().unwrap()[..], mutual);
    }
}
