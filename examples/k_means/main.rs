//! Clusters vectors by k-means on the device, checks that against float64 on the CPU, and does it again through a simulated
//! device loss. Until the end, only the number of points that changed their cluster is read back.
//!
//!     cargo run --release --example k_means [VECTORS]
//!
//! The vectors are the rows of a file in any format, such as SIFT descriptors in `.bvecs`. Without one, it makes some.

use std::error::Error;

use gpuslice::{Descriptors, Engine, Fault, Kernel, Matrix, Metric};

const CLUSTERS: usize = 16;
const MOST_ROUNDS: u64 = 500;

#[derive(PartialEq)]
struct Clusters {
    labels: Vec<u32>,
    /// The bits of the centres.
    centres: Vec<u32>,
    rounds: u64,
}

/// Starts from the first points. Returns how often the job has recovered too.
fn k_means(
    engine: &Engine,
    values: &Matrix,
    lost_after: Option<u64>,
) -> Result<(Clusters, u64), Box<dyn Error>> {
    let (count, width) = (values.rows(), values.columns());
    let kernel = Kernel::new("updates.wgsl", include_str!("updates.wgsl"))?;
    let (points, centres) =
        (engine.upload(values.values())?, engine.upload(&values.values()[..CLUSTERS * width])?);
    let [labels, order, has_moved] = [(); 3].map(|()| engine.zeros::<u32>(count));
    let (labels, order, has_moved) = (labels?, order?, has_moved?);
    let (distances, moved) = (engine.zeros(count)?, engine.zeros(1)?);

    let search = engine.nearest(&Descriptors::new(&points, width)?, &Descriptors::new(&centres, width)?);
    let round = [
        search.metric(Metric::SqEuclidean).stage(&labels, &distances),
        kernel.count([count]).entry("compare"),
        engine.sum(&has_moved).stage(&moved),
        engine.argsort(&labels).stage(&order),
        kernel.count([width, CLUSTERS]).entry("average"),
    ];
    let chain = engine
        .chain()
        .input("points", &points)
        .in_out("centres", &centres)
        .in_out("labels", &labels)
        .input("order", &order)
        .input("has_moved", &has_moved)
        .input("moved", &moved)
        .scratch::<u32>("previous", count)
        .set("width", width as u32)
        .repeat_until(MOST_ROUNDS, round, "moved", |moved: &[u32]| moved[0] == 0);

    lost_after.into_iter().for_each(|slices| engine.inject(Fault::DeviceLoss, slices));
    let job = chain.spawn()?;
    let control = job.control();
    let mut outputs = job.wait()?;
    let centres = outputs.take::<f32>("centres")?.into_iter().map(f32::to_bits).collect();
    let rounds = outputs.stopped_after().ok_or("it has not converged")?;
    Ok((Clusters { labels: outputs.take("labels")?, centres, rounds }, control.report().recoveries))
}

/// Each point's nearest centre, and the sum of the squared distances to those.
fn assign(points: &[Vec<f64>], centres: &[Vec<f64>]) -> (Vec<u32>, f64) {
    let nearest = |point: &Vec<f64>| {
        let distances = centres
            .iter()
            .map(|centre| centre.iter().zip(point).map(|(a, b)| (a - b) * (a - b)).sum::<f64>());
        (0..).zip(distances).min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
    };
    let (labels, distances): (_, Vec<_>) = points.iter().map(nearest).unzip();
    (labels, distances.into_iter().sum())
}

fn k_means_in_f64(points: &[Vec<f64>]) -> (Vec<u32>, f64) {
    let (mut centres, mut last) = (points[..CLUSTERS].to_vec(), Vec::new());
    loop {
        let (labels, inertia) = assign(points, &centres);
        if labels == last {
            return (labels, inertia);
        }
        for (label, centre) in (0..).zip(&mut centres) {
            let own: Vec<_> = points.iter().zip(&labels).filter(|(_, own)| **own == label).collect();
            for (at, value) in centre.iter_mut().enumerate().filter(|_| !own.is_empty()) {
                *value = own.iter().map(|(point, _)| point[at]).sum::<f64>() / own.len() as f64;
            }
        }
        last = labels;
    }
}

fn blobs() -> Matrix {
    let noise = |seed: usize| (seed as f64).powi(2).sin() as f32;
    Matrix::from_fn(5000, 32, |row, column| {
        noise(row * row % 23 * 32 + column) + noise(1000 + row * 32 + column)
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let values = std::env::args().nth(1).map_or_else(|| Ok(blobs()), gpuslice::formats::read_matrix)?;
    if values.rows() < CLUSTERS || values.columns() == 0 {
        return Err(format!("{CLUSTERS} clusters need at least as many vectors").into());
    }
    let engine = Engine::new()?;
    let (clusters, _) = k_means(&engine, &values, None)?;
    println!(
        "{} vectors in {CLUSTERS} clusters after {} rounds on {}",
        values.rows(),
        clusters.rounds,
        engine.device().name
    );

    let rows = |values: &[f32], width| {
        values.chunks(width).map(|row| row.iter().copied().map(f64::from).collect()).collect::<Vec<Vec<_>>>()
    };
    let points = rows(values.values(), values.columns());
    let (_, inertia) = assign(&points, &rows(bytemuck::cast_slice(&clusters.centres), values.columns()));
    let (exact_labels, exact_inertia) = k_means_in_f64(&points);
    let alike = clusters.labels.iter().zip(exact_labels).filter(|(own, exact)| *own == exact).count();
    println!(
        "{alike} labels are those of float64, and the inertia differs by {:.1e}",
        (inertia / exact_inertia - 1.0).abs()
    );
    assert!((inertia / exact_inertia - 1.0).abs() < 1e-3);

    let (again, recoveries) = k_means(&engine, &values, Some(clusters.rounds / 2))?;
    assert!(recoveries == 1 && again == clusters);
    println!("after a simulated device loss, the clusters have the same bits");
    Ok(())
}
