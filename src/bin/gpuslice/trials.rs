//! One piece of work for each operation, in sizes that double, checked before it is handed over.

use gpuslice::{Descriptors, DeviceKind, Engine, MatrixView, Precision, Procedure};

use crate::failure::{Failure, Outcome};
use crate::samples::{PERIOD, Scene, WIDTH, integers, is_square_of, noise, shifted, shifting};

pub struct Trial {
    pub name: &'static str,
    /// What its speed is counted in, each second.
    pub unit: &'static str,
    pub sizes: u32,
    pub needs_buffers: bool,
    pub make: fn(&Engine, u32) -> Outcome<Checked>,
}

pub struct Checked {
    pub size: String,
    pub amount: f64,
    pub run: Box<dyn FnMut() -> gpuslice::Result<()>>,
}

pub const TRIALS: [Trial; 11] = [
    Trial {
        name: "matmul",
        unit: "FLOP",
        sizes: 7,
        needs_buffers: false,
        make: |engine, size| matmul(engine, size, Precision::F32),
    },
    Trial {
        name: "matmul_f16",
        unit: "FLOP",
        sizes: 7,
        needs_buffers: false,
        make: |engine, size| matmul(engine, size, Precision::F16),
    },
    Trial { name: "match", unit: " distances", sizes: 8, needs_buffers: false, make: nearest },
    Trial { name: "spmv", unit: "FLOP", sizes: 8, needs_buffers: false, make: spmv },
    Trial { name: "reduce", unit: " values", sizes: 11, needs_buffers: true, make: reduce },
    Trial { name: "scan", unit: " values", sizes: 11, needs_buffers: true, make: scan },
    Trial { name: "sort", unit: " keys", sizes: 11, needs_buffers: true, make: sort },
    Trial {
        name: "upload",
        unit: "B",
        sizes: 9,
        needs_buffers: true,
        make: |engine, size| transfer(engine, size, true),
    },
    Trial {
        name: "download",
        unit: "B",
        sizes: 9,
        needs_buffers: true,
        make: |engine, size| transfer(engine, size, false),
    },
    Trial { name: "filter", unit: " samples", sizes: 1, needs_buffers: true, make: filter },
    Trial { name: "tiny_job", unit: " jobs", sizes: 1, needs_buffers: false, make: tiny_job },
];

/// Those that the engine can run.
pub fn trials(engine: &Engine) -> impl Iterator<Item = &'static Trial> {
    let has_buffers = engine.device().kind != DeviceKind::Cpu;
    TRIALS.iter().filter(move |trial| has_buffers || !trial.needs_buffers)
}

fn checked<T>(
    is_right: bool,
    size: String,
    amount: f64,
    mut run: impl FnMut() -> gpuslice::Result<T> + 'static,
) -> Outcome<Checked> {
    match is_right {
        true => Ok(Checked { size, amount, run: Box::new(move || run().map(drop)) }),
        false => Err(Failure::wrong_result(format!("the result at {size} is wrong"))),
    }
}

fn matmul(engine: &Engine, size: u32, precision: Precision) -> Outcome<Checked> {
    let (engine, side) = (engine.clone(), 128 << size);
    let (a, size, amount) = (integers(side), format!("{side}^3"), 2.0 * (side as f64).powi(3));
    if engine.device().kind == DeviceKind::Cpu {
        let is_right = is_square_of(&a, engine.matmul(&a, &a).run()?.values());
        return checked(is_right, size, amount, move || engine.matmul(&a, &a).run());
    }
    let (view, out) = (MatrixView::new(engine.upload(a.values())?, side, side)?, engine.zeros(side * side)?);
    let (matmul, to) = (engine.matmul(&view, &view).precision(precision), MatrixView::new(&out, side, side)?);
    let run = move || matmul.clone().run_on_device(&to);
    run()?;
    checked(is_square_of(&a, &engine.download(&out)?), size, amount, run)
}

fn nearest(engine: &Engine, size: u32) -> Outcome<Checked> {
    let (count, rows) = (64 << size, 8000 << size);
    let scene = Scene::new(rows);
    let [queries, train] =
        [scene.queries(count), scene.values.clone()].map(|values| Descriptors::new(values, WIDTH));
    let search = engine.nearest(&queries?, &train?).ratio(0.8);
    let is_right = scene.is_solved_by(&search.clone().run()?, count);
    checked(is_right, format!("{count} x {rows} x {WIDTH}"), count as f64 * rows as f64, move || {
        search.clone().run()
    })
}

fn spmv(engine: &Engine, size: u32) -> Outcome<Checked> {
    const PRODUCTS: u64 = 50;
    let rows = (PERIOD * 1000) << size;
    let a = shifting(rows)?;
    let power = engine.spmv(&a, shifted(rows, 0).collect::<Vec<_>>()).iterations(PRODUCTS);
    let is_right = power.clone().run()?.into_iter().eq(shifted(rows, PRODUCTS));
    let (size, amount) =
        (format!("{} entries, {PRODUCTS} times", a.entries()), 2.0 * a.entries() as f64 * PRODUCTS as f64);
    checked(is_right, size, amount, move || power.clone().run())
}

fn reduce(engine: &Engine, size: u32) -> Outcome<Checked> {
    let len = 1 << 16 << size;
    let sum = engine.sum(engine.upload(vec![1_u32; len])?);
    checked(sum.clone().run()? == len as u32, format!("{len} u32"), len as f64, move || sum.clone().run())
}

fn scan(engine: &Engine, size: u32) -> Outcome<Checked> {
    let len = 1 << 16 << size;
    let (scan, out) = (engine.scan(engine.upload(vec![1_u32; len])?), engine.zeros(len)?);
    scan.clone().run_on_device(&out)?;
    checked(
        engine.download(&out)?.into_iter().eq(1..=len as u32),
        format!("{len} u32"),
        len as f64,
        move || scan.clone().run_on_device(&out),
    )
}

fn sort(engine: &Engine, size: u32) -> Outcome<Checked> {
    // An odd factor permutes the numbers below a power of two.
    let len = 1_u32 << 16 << size;
    let keys: Vec<_> = (0..len).map(|at| at.wrapping_mul(0x9e37_79b1) % len).collect();
    let (sort, out) = (engine.sort(engine.upload(keys)?), engine.zeros(len as usize)?);
    sort.clone().run_on_device(&out)?;
    checked(engine.download(&out)?.into_iter().eq(0..len), format!("{len} u32"), len.into(), move || {
        sort.clone().run_on_device(&out)
    })
}

fn transfer(engine: &Engine, size: u32, is_upload: bool) -> Outcome<Checked> {
    let (engine, mut values) = (engine.clone(), (0..1 << 17 << size).map(noise).collect::<Vec<_>>());
    let buffer = engine.upload(&values)?;
    let (is_right, bytes) = (engine.download(&buffer)? == values, size_of_val(&values[..]) as f64);
    checked(is_right, format!("{} MiB", 1 << size), bytes, move || match is_upload {
        true => engine.write(&buffer, &values),
        false => engine.download_into(&buffer, &mut values),
    })
}

/// An impulse must bring back the response.
fn filter(engine: &Engine, _: u32) -> Outcome<Checked> {
    const BLOCK: usize = 256;
    let response: Vec<_> = (0..48_000).map(|at| (noise(at) % 200) as f32 / 100.0 - 1.0).collect();
    let mut instance = engine.instantiate(&Procedure::fir(&response, 1, 1)?)?;
    let mut call = move |first: f32| {
        let block: Vec<_> = (0..BLOCK).map(|at| if at == 0 { first } else { 0.0 }).collect();
        instance.call().input("input", &block).run()?.take::<f32>("output")
    };
    let heard = [call(1.0)?, call(0.0)?, call(0.0)?].concat();
    let is_right =
        heard.len() == 3 * BLOCK && heard.iter().zip(response).all(|(got, exact)| (got - exact).abs() < 1e-4);
    checked(is_right, format!("{BLOCK} samples, 1 s response"), BLOCK as f64, move || call(0.0))
}

fn tiny_job(engine: &Engine, _: u32) -> Outcome<Checked> {
    let (engine, a) = (engine.clone(), integers(16));
    let is_right = is_square_of(&a, engine.matmul(&a, &a).run()?.values());
    checked(is_right, "16^3 from the host".into(), 1.0, move || engine.matmul(&a, &a).run())
}
