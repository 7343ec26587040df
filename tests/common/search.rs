//! A plain float64 search, which owes nothing to gpuslice.

use gpuslice::{Descriptors, Match, Metric, f16};

/// Rows of numbers that the type they are given as holds exactly.
#[derive(Clone, Debug)]
pub struct Table {
    pub values: Vec<f32>,
    pub width: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    F32,
    F16,
    U8,
}

impl Table {
    /// With few `levels`, many distances tie.
    pub fn random(rows: usize, width: usize, kind: Kind, levels: u16, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut value = || match (kind, f32::from(rng.u16(..levels))) {
            (Kind::U8, level) => level % 256.0,
            (Kind::F16, level) => f16::from_f32(level / 7.0 - 0.2).into(),
            (Kind::F32, level) => (level - f32::from(levels / 2)) / 7.0,
        };
        Self { values: (0..rows * width).map(|_| value()).collect(), width }
    }

    pub fn rows(&self) -> std::slice::Chunks<'_, f32> {
        self.values.chunks(self.width)
    }

    pub fn descriptors(&self, kind: Kind) -> Descriptors<'static> {
        let values = self.values.iter().copied();
        match kind {
            Kind::F32 => Descriptors::new(values.collect::<Vec<_>>(), self.width),
            Kind::F16 => Descriptors::new(values.map(f16::from_f32).collect::<Vec<_>>(), self.width),
            Kind::U8 => Descriptors::new(values.map(|value| value as u8).collect::<Vec<_>>(), self.width),
        }
        .unwrap()
    }
}

/// A distance, negated for `Dot` so that less is better, and what rounding in f32 may do to it.
#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub value: f64,
    pub slack: f64,
}

pub fn score(metric: Metric, a: &[f32], b: &[f32]) -> Score {
    let sum =
        |term: fn(f64, f64) -> f64| a.iter().zip(b).map(|(&a, &b)| term(a.into(), b.into())).sum::<f64>();
    let value = match metric {
        Metric::L2 => sum(|a, b| (a - b).powi(2)).sqrt(),
        Metric::SqEuclidean => sum(|a, b| (a - b).powi(2)),
        Metric::L1 => sum(|a, b| (a - b).abs()),
        Metric::Dot => -sum(|a, b| a * b),
        Metric::Cosine => {
            1.0 - sum(|a, b| a * b) / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt().max(1e-300)
        }
        Metric::Hamming => sum(|a, b| (a as u8 ^ b as u8).count_ones().into()),
        _ => sum(|a, b| (0..4).filter(|pair| (a as u8 ^ b as u8) >> (2 * pair) & 3 != 0).count() as f64),
    };
    let size = match metric {
        Metric::Dot => sum(|a, b| (a * b).abs()),
        Metric::Cosine => 1.0,
        Metric::Hamming | Metric::Hamming2 => 0.0,
        _ => value,
    };
    Score { value, slack: 1e-5 * size }
}

/// Checks one query's matches against the scores of every train row, `None` where that is masked.
#[track_caller]
pub fn assert_nearest(
    metric: Metric,
    found: &[Match],
    scores: &[Option<Score>],
    k: usize,
    radius: Option<f32>,
) {
    let rank = |distance: f32| f64::from(if metric == Metric::Dot { -distance } else { distance });
    let order: Vec<_> = found.iter().map(|found| (rank(found.distance), found.train)).collect();
    assert!(order.is_sorted_by(|one, next| one < next) && found.len() <= k, "{found:?}");
    let mut left = scores.to_vec();
    for &(distance, train) in &order {
        let score = left[train as usize].take().expect("a masked row, or one that came twice");
        assert!((distance - score.value).abs() <= score.slack, "row {train} is at {distance}, not {score:?}");
        assert!(radius.is_none_or(|radius| distance <= rank(radius)));
    }
    let last = order.last().filter(|_| found.len() == k).copied();
    let limit = last.unwrap_or((radius.map_or(f64::INFINITY, rank), u32::MAX));
    for (row, score) in (0..).zip(left).filter_map(|(row, score)| Some((row, score?))) {
        let is_behind = score.value + score.slack > limit.0 || score.value == limit.0 && row > limit.1;
        assert!(is_behind, "row {row} at {score:?} is missing from {found:?}");
    }
}
