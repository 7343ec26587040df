//! The transform of `block_fir.wgsl` on the host, in f64.

use std::f64::consts::FRAC_PI_2;

pub(super) type Point = [f64; 2];

pub(super) fn times(a: Point, b: Point) -> Point {
    [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]
}

/// Four points, transformed by the powers of i, or of -i if `sign` is -1.
fn butterfly([a, b, c, d]: [Point; 4], sign: f64) -> [Point; 4] {
    let add = |one: Point, other: Point| [one[0] + other[0], one[1] + other[1]];
    let subtract = |one: Point, other: Point| [one[0] - other[0], one[1] - other[1]];
    let (even, odd) =
        ([add(a, c), subtract(a, c)], [add(b, d), [sign * (d[1] - b[1]), sign * (b[0] - d[0])]]);
    [add(even[0], odd[0]), add(even[1], odd[1]), subtract(even[0], odd[0]), subtract(even[1], odd[1])]
}

/// Multiplies point m by r^m.
fn turned([a, b, c, d]: [Point; 4], r: Point) -> [Point; 4] {
    let square = times(r, r);
    [a, times(b, r), times(c, square), times(d, times(square, r))]
}

fn change_quarters(node: &mut [Point], change: impl Fn([Point; 4]) -> [Point; 4]) {
    let quarter = node.len() / 4;
    for at in 0..quarter {
        let [a, b, c, d] = [at, at + quarter, at + 2 * quarter, at + 3 * quarter];
        [node[a], node[b], node[c], node[d]] = change([node[a], node[b], node[c], node[d]]);
    }
}

/// For a number of points that is a power of 4.
pub(super) struct Transform {
    /// The r of each node of the tree, by its number. Some numbers are no node's.
    pub roots: Vec<Point>,
}

impl Transform {
    pub fn new(size: usize) -> Self {
        let mut angles = vec![0.0; size / 2];
        angles[1] = FRAC_PI_2 / 4.0;
        for node in 4..angles.len() {
            angles[node] = (angles[node / 4] + (node % 4) as f64 * FRAC_PI_2) / 4.0;
        }
        Self { roots: angles.into_iter().map(f64::sin_cos).map(|(sin, cos)| [cos, sin]).collect() }
    }

    pub fn forward(&self, points: &mut [Point]) {
        self.split(1, points);
    }

    /// The inverse, times the number of points.
    pub fn backward(&self, points: &mut [Point]) {
        self.join(1, points);
    }

    fn split(&self, node: usize, points: &mut [Point]) {
        change_quarters(points, |quarters| butterfly(turned(quarters, self.roots[node]), 1.0));
        if points.len() > 4 {
            points
                .chunks_mut(points.len() / 4)
                .zip(4 * node..)
                .for_each(|(own, child)| self.split(child, own));
        }
    }

    fn join(&self, node: usize, points: &mut [Point]) {
        if points.len() > 4 {
            points
                .chunks_mut(points.len() / 4)
                .zip(4 * node..)
                .for_each(|(own, child)| self.join(child, own));
        }
        let [cos, sin] = self.roots[node];
        change_quarters(points, |children| turned(butterfly(children, -1.0), [cos, -sin]));
    }
}
