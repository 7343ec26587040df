//! The metrics, and the keys by which the kernels order their distances.

use crate::util::named;

/// The key of a pair that is masked, or the index of no row.
pub(super) const NONE: u32 = u32::MAX;

/// How far apart two descriptors are. It parses from, and displays as, its name in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Metric {
    /// The Euclidean distance.
    #[default]
    L2,
    /// The squared Euclidean distance.
    SqEuclidean,
    /// The sum of the absolute differences.
    L1,
    /// 1 minus the cosine of the angle. A row of zeros is at distance 1 from everything.
    Cosine,
    /// The dot product. The largest is best, and a radius is the smallest product that counts as a match.
    Dot,
    /// The number of bits that differ. It takes only `u8` descriptors.
    Hamming,
    /// The number of two-bit groups that differ, as ORB with a `WTA_K` of 3 or 4 needs. It takes only `u8`
    /// descriptors.
    Hamming2,
}

named!(Metric, "metrics": L2 "l2", SqEuclidean "sqeuclidean", L1 "l1", Cosine "cosine", Dot "dot", Hamming "hamming", Hamming2 "hamming2");

impl Metric {
    /// Whether it compares bits, and so takes only bytes.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Hamming | Self::Hamming2)
    }

    /// The distance that a key stands for. This undoes `keys_of` in `common.wgsl`.
    #[inline]
    pub(super) fn distance(self, key: u32) -> f32 {
        let score = f32::from_bits(if key >> 31 == 1 { key ^ 1 << 31 } else { key.wrapping_neg() });
        if self == Self::Dot { 0.0 - score } else { score }
    }

    /// Smaller for the better of two distances.
    pub(super) fn rank(self, distance: f32) -> f32 {
        if self == Self::Dot { -distance } else { distance }
    }

    /// The largest key whose distance is within `radius`, as it is reported.
    pub(super) fn key_within(self, radius: f32) -> u32 {
        const LOWEST: u32 = f32::MIN.to_bits().wrapping_neg();
        const HIGHEST: u32 = f32::MAX.to_bits() | 1 << 31;
        let is_within = |key: &u32| *key <= HIGHEST && self.rank(self.distance(*key)) <= self.rank(radius);
        let least = if self == Self::Dot { LOWEST } else { 1 << 31 };
        (0..32).rev().fold(least, |key, bit| key.checked_add(1 << bit).filter(is_within).unwrap_or(key))
    }
}

/// As `keys_of` in `common.wgsl`.
#[cfg(feature = "cpu")]
#[inline]
pub(super) fn key_of(score: f32) -> u32 {
    if score.is_sign_negative() { score.to_bits().wrapping_neg() } else { score.to_bits() | 1 << 31 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_of_a_radius_is_the_last_one_within_it() {
        for (metric, radius) in
            [(Metric::L2, 0.0), (Metric::L2, 3.3), (Metric::L1, 7.0), (Metric::Dot, 2.5), (Metric::Dot, -2.5)]
        {
            let key = metric.key_within(radius);
            assert_eq!(metric.distance(key), radius);
            assert!(metric.rank(metric.distance(key + 1)) > metric.rank(radius));
        }
        assert_eq!(Metric::L1.distance(Metric::L1.key_within(f32::INFINITY)), f32::MAX);
    }
}
