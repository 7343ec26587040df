//! The fault suite. Every operation meets every fault at every position, and must give the bits of a clean
//! run. A new operation adds a test that calls `survives`.

use crate::common::sparse::sparse;
use crate::common::{assert_product, bits, kernel, random, words};
use gpuslice::{Control, Descriptors, Engine, ErrorKind, Fault, Job, Kernel, Matrix, MatrixView, Result};

fn finish<T, P>(job: Result<Job<T, P>>) -> Result<(T, Control)> {
    let job = job?;
    let control = job.control();
    Ok((job.wait()?, control))
}

/// `operation` runs on a fresh engine, calls `arm` just before its job, and returns the result and the job.
fn survives<T: PartialEq>(operation: impl Fn(&Engine, &dyn Fn()) -> Result<(T, Control)>) {
    survives_on(|| Engine::builder().memory_limit(4 << 20).build().unwrap(), 4, operation);
}

/// Faults strike at every position up to `dense`, and then at ever wider steps.
fn survives_on<T: PartialEq>(
    engine: impl Fn() -> Engine,
    dense: u64,
    operation: impl Fn(&Engine, &dyn Fn()) -> Result<(T, Control)>,
) {
    let (clean, _) = operation(&engine(), &|| ()).unwrap();
    let (loss, cut, drop) = (Fault::DeviceLoss, Fault::CutSlice, Fault::DroppedTransfer);
    for faults in [&[(loss, 0)][..], &[(cut, 0)], &[(drop, 0)], &[(loss, 0), (loss, 1), (cut, 2)]] {
        for position in std::iter::successors(Some(0), |position| Some(position + 1 + position / dense)) {
            let engine = engine();
            let arm = || faults.iter().for_each(|&(fault, later)| engine.inject(fault, position + later));
            let (result, job) =
                operation(&engine, &arm).unwrap_or_else(|error| panic!("{faults:?} at {position}: {error}"));
            assert!(result == clean, "{faults:?} at {position}");
            if job.report().recoveries == 0 {
                assert!(position > 0, "{faults:?} never struck");
                break;
            }
        }
    }
}

#[test]
fn a_matmul_that_streams_from_the_host() {
    let (a, b, c) = (random(700, 300, 1), random(300, 130, 2), random(700, 130, 3));
    survives(|engine, arm| {
        arm();
        let job = engine.matmul(a.clone(), b.clone()).beta(0.5).c(c.clone()).spawn()?;
        let delivered: usize = job.partials().map(|part| part.values.values().len()).sum();
        assert_eq!(delivered, 700 * 130, "a part came twice, or not at all");
        finish(Ok(job))
    });
}

#[test]
fn a_matmul_in_place_on_the_device() {
    let (a, b, c) = (random(100, 600, 1), random(600, 90, 2), random(100, 90, 3));
    survives(|engine, arm| {
        let (a, out) = (MatrixView::new(engine.upload(a.values())?, 100, 600)?, engine.upload(c.values())?);
        arm();
        let ((), job) =
            finish(engine.matmul(a, b.clone()).beta(0.5).spawn_on_device(MatrixView::new(&out, 100, 90)?))?;
        Ok((engine.download(&out)?, job))
    });
}

#[test]
fn a_search_of_a_train_set_that_partly_streams() {
    let [queries, train] = [(6, 1), (4200, 2)].map(|(rows, seed)| random(rows, 128, seed).into_values());
    let [queries, train] = [queries, train].map(|values| Descriptors::new(values, 128).unwrap());
    survives(|engine, arm| {
        arm();
        let job = engine.nearest(&queries, &train).k(3).spawn()?;
        assert_eq!(job.partials().map(|part| part.queries.len()).sum::<usize>(), 6);
        finish(Ok(job))
    });
}

#[test]
fn a_masked_radius_search_with_a_cross_check_and_without() {
    let [queries, train] = [(150, 1), (200, 2)].map(|(rows, seed)| random(rows, 4, seed).into_values());
    let [queries, train] = [queries, train].map(|values| Descriptors::new(values, 4).unwrap());
    let mask: Vec<_> = words(150 * 200).into_iter().map(|word| word as u8 % 2).collect();
    survives(|engine, arm| {
        let search = engine.nearest(&queries, &train).radius(0.5).mask(mask.clone());
        let mutual = search.clone().cross_check().run()?;
        arm();
        let (within, job) = finish(search.spawn())?;
        assert!(!mutual.is_empty() && mutual.iter().all(|found| within.contains(found)));
        Ok((within, job))
    });
}

#[test]
fn a_sparse_product_that_streams_a_row_longer_than_the_device() {
    let a = sparse((0..30_000).map(|row| if row == 20_000 { 300_000 } else { row % 5 }), 100_000);
    let [x, y] = [a.columns(), a.rows()].map(|len| random(len, 1, 1).into_values());
    survives(|engine, arm| {
        arm();
        let job = engine.spmv(&a, x.clone()).beta(0.5).y(y.clone()).spawn()?;
        assert!(job.partials().flat_map(|part| part.rows).eq(0..a.rows()));
        finish(Ok(job))
    });
}

#[test]
fn a_power_of_a_sparse_matrix() {
    let a = sparse((0..3000).map(|row| row % 5), 3000);
    survives(|engine, arm| {
        arm();
        finish(engine.spmv(&a, vec![1.0; 3000]).iterations(5).spawn())
    });
}

#[test]
fn a_chain_that_streams_a_sparse_matrix_in_each_round() {
    let a = sparse([350; 1000], 1000);
    survives(|engine, arm| {
        let (x, y) = (engine.upload(vec![1.0; 1000])?, engine.zeros(1000)?);
        arm();
        let (_, job) = finish(engine.chain().repeat(3, [engine.spmv(&a, x).beta(0.5).stage(&y)]).spawn())?;
        Ok((engine.download(&y)?, job))
    });
}

#[test]
fn a_kernel_that_changes_a_buffer_in_place() {
    let increment = kernel("increment");
    survives(|engine, arm| {
        arm();
        let chain = engine.chain().in_out("values", words(100_000)).repeat(3, [increment.count([100_000])]);
        finish(chain.spawn()).and_then(|(mut outputs, job)| Ok((outputs.take::<u32>("values")?, job)))
    });
}

/// On a device that shares the host's memory, the buffer is filled and read in place, in two chunks.
#[test]
fn a_suspended_kernel_on_a_buffer_that_is_mapped() {
    const LEN: usize = (1 << 20) + 1001;
    let (alone, values) = (kernel("suspended").count([3]).entry("alone"), words(LEN));
    let engine = || Engine::builder().fuel(100).build().unwrap();
    survives_on(engine, 2, |engine, arm| {
        arm();
        let chain = engine.chain().in_out("values", values.clone()).set("turns", 300).stage(alone.clone());
        let (mut outputs, job) = finish(chain.spawn())?;
        let got = outputs.take::<u32>("values")?;
        assert!(got[2] != values[2] && got[3..] == values[3..] && job.report().suspensions > 0);
        Ok((got, job))
    });
}

#[test]
fn a_chain_with_suspended_workgroups() {
    let (suspended, increment) = (kernel("suspended"), kernel("increment"));
    let engine = || Engine::builder().fuel(100).build().unwrap();
    survives_on(engine, u64::MAX, |engine, arm| {
        arm();
        let round = [
            suspended.count([20]).entry("alone"),
            increment.count([24]),
            suspended.workgroups([3]).entry("together"),
        ];
        let (mut outputs, job) =
            finish(engine.chain().in_out("values", words(24)).set("turns", 300).repeat(2, round).spawn())?;
        assert!(job.report().suspensions > 100);
        Ok((outputs.take::<u32>("values")?, job))
    });
}

#[test]
fn a_chain_with_textures_on_the_host_and_on_the_device() {
    use gpuslice::{SamplerDescriptor, TextureDescriptor, TextureFormat};
    let (textures, cells) = (kernel("textures"), TextureDescriptor::d2(TextureFormat::R32Uint, 301, 300));
    let shadow = TextureDescriptor::d2(TextureFormat::Depth16Unorm, 302, 400);
    survives(|engine, arm| {
        let kept = engine.upload_texture(cells, words(301 * 300))?;
        arm();
        let update = textures.count([301, 300]).entry("update_cells");
        let chain = engine.chain().texture("cells", &kept).output_texture::<u32>("more", cells);
        let chain = chain
            .input_texture("shadow", shadow, bytemuck::cast_slice::<_, u8>(&words(151 * 400)).to_vec())
            .output::<[f32; 4]>("result", 8);
        let chain =
            chain.sampler("compared", SamplerDescriptor::default().compare(gpuslice::CompareFunction::Less));
        let stages =
            [update.clone(), update.bind("cells", "more"), textures.count([8]).entry("compare_depth")];
        let (mut outputs, job) = finish(chain.repeat(2, stages).spawn())?;
        Ok((
            (
                outputs.take::<u32>("more")?,
                outputs.take::<[f32; 4]>("result")?,
                engine.download_texture::<u32>(&kept)?,
            ),
            job,
        ))
    });
}

#[test]
fn an_atomic_histogram() {
    let histogram = kernel("histogram");
    survives(|engine, arm| {
        arm();
        let chain = engine
            .chain()
            .input("values", words(6400))
            .output::<u32>("bins", 64)
            .stage(histogram.workgroups([100]));
        finish(chain.spawn()).and_then(|(mut outputs, job)| Ok((outputs.take::<u32>("bins")?, job)))
    });
}

#[test]
fn a_chain_with_a_test_a_grid_from_a_buffer_steps_and_final_rows() {
    let (increment, long_loop) = (kernel("increment"), kernel("long_loop"));
    survives(|engine, arm| {
        arm();
        let round = [increment.count([1]).bind("values", "size"), increment.count_from("size")];
        let chain = engine.chain().scratch::<u32>("size", 1).output::<u32>("values", 600);
        let chain = chain.repeat_until(100, round, "size", |size: &[u32]| size[0] == 3);
        let job =
            chain.stage(long_loop.count([600]).entry("stepped").steps(5).final_rows("values", 1)).spawn()?;
        let rows: Vec<u32> = job.partials().flat_map(|part| part.values()).collect();
        finish(Ok(job)).and_then(|(mut outputs, job)| {
            Ok(((rows, outputs.take::<u32>("values")?, outputs.stopped_after()), job))
        })
    });
}

#[test]
fn an_update_of_the_callers_own_memory_is_applied_once() {
    let (a, b, c) = (random(900, 20, 1), random(20, 200, 2), random(900, 200, 3));
    let update = |position: Option<u64>| {
        let (engine, mut c) = (Engine::builder().memory_limit(4 << 20).build().unwrap(), c.clone());
        position.into_iter().for_each(|position| engine.inject(Fault::DroppedTransfer, position));
        engine.matmul(&a, &b).beta(2.0).run_into(&mut c).map(|()| c).unwrap()
    };
    let clean = update(None);
    assert!((0..24).all(|position| bits(update(Some(position)).values()) == bits(clean.values())));
}

#[test]
fn a_long_chain_goes_back_to_its_last_snapshot_and_every_job_alive_survives() {
    let (engine, increment) = (Engine::new().unwrap(), kernel("increment"));
    let counter = engine.zeros::<u32>(64).unwrap();
    let (asked, answers) = std::sync::mpsc::channel();
    let (since, mut lost_at) = (std::sync::LazyLock::new(std::time::Instant::now), None);
    let injector = engine.clone();
    // Counts until well after the first snapshot is due, loses the device, and goes on a little.
    let stop = move |values: &[u32]| {
        if since.elapsed().as_secs_f64() > 2.0 && lost_at.is_none() && values[0] > 10 {
            injector.inject(Fault::DeviceLoss, 0);
            lost_at = Some(values[0]);
        }
        asked.send(values[0]).unwrap();
        lost_at.is_some_and(|count| values[0] == count + 10)
    };
    let long = engine
        .chain()
        .input("values", &counter)
        .repeat_until(u64::MAX, [increment.count([64])], "values", stop)
        .spawn()
        .unwrap();
    let (a, b) = (random(300, 200, 1), random(200, 100, 2));
    let paused = engine.matmul(a.clone(), b.clone()).spawn().unwrap();
    paused.pause();
    let (outputs, job) = finish(Ok(long)).unwrap();
    paused.resume();
    assert_product(&paused.wait().unwrap(), &a, &b);
    assert_eq!(job.report().recoveries, 1);
    assert_eq!(engine.download(&counter).unwrap(), [outputs.stopped_after().unwrap() as u32; 64]);
    assert_eq!(answers.try_iter().filter(|&count| count == 1).count(), 1, "it began again from nothing");
}

#[test]
fn when_recovery_cannot_work_the_finished_parts_stay_readable_and_the_engine_goes_on() {
    let engine = Engine::builder().memory_limit(4 << 20).build().unwrap();
    let ones = MatrixView::strided(vec![1.0], 1 << 16, 256, [0, 0]).unwrap();
    let job = engine.matmul(&ones, ones.clone().block(0..256, 0..256).unwrap()).spawn().unwrap();
    let first = job.partials().next().unwrap();
    job.pause();
    (0..5).for_each(|_| engine.inject(Fault::DeviceLoss, 0));
    job.resume();
    assert!(
        std::iter::once(first).chain(job.partials()).all(|part| part
            .values
            .values()
            .iter()
            .all(|&sum| sum == 256.0))
    );
    let error = job.wait().unwrap_err();
    assert!(error.kind() == ErrorKind::DeviceLost && error.message().contains("matmul"), "{error}");
    let two = Matrix::from_fn(1, 1, |_, _| 2.0);
    assert_eq!(engine.matmul(&two, &two).run().unwrap().values(), [4.0]);
}

#[test]
fn out_of_memory_leads_to_a_smaller_plan_or_a_clear_error() {
    let (engine, a, b) = (Engine::new().unwrap(), random(1000, 1000, 1), random(1000, 200, 2));
    let [_, [cramped, roomy]] = [&engine, &Engine::builder().baseline(true).build().unwrap()].map(|engine| {
        let (clean, roomy) = finish(engine.matmul(a.clone(), b.clone()).spawn()).unwrap();
        (0..2).for_each(|_| engine.inject(Fault::OutOfMemory, 0));
        let (result, cramped) = finish(engine.matmul(a.clone(), b.clone()).spawn()).unwrap();
        assert!(result == clean);
        [cramped, roomy].map(|job| job.report().peak_device_bytes)
    });
    // Where buffers are mapped, only the smaller plan needs staging memory, so the peaks compare only at the baseline.
    assert!(cramped < roomy);

    engine.inject(Fault::OutOfMemory, 0);
    let idle = Kernel::new("idle", "@compute @workgroup_size(1) fn main() {}").unwrap();
    assert_eq!(engine.chain().stage(idle.workgroups([1])).run().unwrap_err().kind(), ErrorKind::OutOfMemory);
}

/// Faults strike at the first few positions, and then at steps that double.
fn survives_sparsely<T: PartialEq>(operation: impl Fn(&Engine, &dyn Fn()) -> Result<(T, Control)>) {
    survives_on(|| Engine::builder().memory_limit(4 << 20).build().unwrap(), 1, operation);
}

#[test]
fn a_scan_that_streams_and_so_a_reduction() {
    let x = random(250_000, 1, 1).into_values();
    survives_sparsely(|engine, arm| {
        arm();
        let job = engine.scan(x.clone()).spawn()?;
        assert!(job.partials().flat_map(|part| part.rows).eq(0..x.len()));
        finish(Ok(job))
    });
}

#[test]
fn a_compaction_from_the_device() {
    survives_sparsely(|engine, arm| {
        let flags = engine.upload(words(20_000).into_iter().map(|word| word % 2).collect::<Vec<_>>())?;
        arm();
        finish(engine.compact(words(20_000), flags).spawn())
    });
}

#[test]
fn a_sort_of_pairs_in_buckets() {
    survives_sparsely(|engine, arm| {
        arm();
        finish(engine.sort_pairs(words(120_000), words(120_000)).spawn())
    });
}
