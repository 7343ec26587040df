//! Awkward values for the primitives, and what those must make of them, found in the plainest way.

use std::cmp::Ordering;
use std::fmt::Debug;

use gpuslice::{Engine, Scalar};

pub trait Number: Scalar + PartialOrd + Debug + Into<f64> {
    /// Values with many ties, and if they are `wild`, with the type's most awkward ones.
    fn sample(len: usize, is_wild: bool) -> Vec<Self>;

    /// Checks the sum of the products of some pairs.
    fn assert_sum(self, total: Total);
}

/// An exact sum that wraps, a sum in f64, and the sum of the magnitudes.
#[derive(Clone, Copy, Default, Debug)]
pub struct Total(u32, f64, f64);

impl Total {
    pub fn plus<T: Number>(self, x: T, y: Option<T>) -> Self {
        let (word, term) = (bytemuck::cast::<T, u32>, x.into() * y.map_or(1.0, T::into));
        Self(self.0.wrapping_add(word(x).wrapping_mul(y.map_or(1, word))), self.1 + term, self.2 + term.abs())
    }
}

fn sample<T: Copy>(len: usize, wild: &[T], plain: impl Fn(&mut fastrand::Rng) -> T) -> Vec<T> {
    let (mut rng, mut values) = (fastrand::Rng::with_seed(len as u64), Vec::new());
    while values.len() < len {
        values.push(match rng.u8(..16) {
            0 if !wild.is_empty() => wild[rng.usize(..wild.len())],
            1..4 if !values.is_empty() => values[rng.usize(..values.len())],
            _ => plain(&mut rng),
        });
    }
    values
}

impl Number for f32 {
    fn sample(len: usize, is_wild: bool) -> Vec<Self> {
        let wild = [
            f32::NAN,
            -f32::NAN,
            f32::from_bits(0x7fc0_1234),
            f32::INFINITY,
            -f32::INFINITY,
            0.0,
            -0.0,
            1e-42,
            -1e-42,
            f32::MAX,
        ];
        sample(len, if is_wild { &wild } else { &[] }, |rng| (rng.f32() - 0.3) * (8.0 * rng.f32()).exp())
    }

    fn assert_sum(self, Total(_, sum, size): Total) {
        assert!((f64::from(self) - sum).abs() <= 1e-6 * size, "{self} is not {sum}");
    }
}

macro_rules! integers {
    ($($ty:ident),*) => {$(
        impl Number for $ty {
            fn sample(len: usize, _: bool) -> Vec<Self> {
                sample(len, &[$ty::MIN, $ty::MAX, 0], |rng| rng.$ty(..))
            }

            fn assert_sum(self, total: Total) {
                assert_eq!(self, bytemuck::cast::<u32, Self>(total.0));
            }
        }
    )*};
}
integers!(i32, u32);

pub fn words<T: Scalar>(values: &[T]) -> Vec<u32> {
    bytemuck::cast_slice(values).to_vec()
}

fn is_nan<T: Number>(value: T) -> bool {
    value.into().is_nan()
}

/// NaNs come last either way.
pub fn argsort<T: Number>(keys: &[T], is_descending: bool) -> Vec<u32> {
    let mut order: Vec<_> = (0..keys.len() as u32).collect();
    order.sort_by(|&a, &b| {
        let (a, b) = (keys[a as usize], keys[b as usize]);
        let by_value = if is_descending { b.partial_cmp(&a) } else { a.partial_cmp(&b) };
        is_nan(a).cmp(&is_nan(b)).then(by_value.unwrap_or(Ordering::Equal))
    });
    order
}

/// The first NaN, or else the first least or greatest value.
fn extreme<T: Number>(line: &[T], is_greatest: bool) -> u32 {
    let is_better =
        |at: usize, best: usize| if is_greatest { line[at] > line[best] } else { line[at] < line[best] };
    let best = || (0..line.len()).fold(0, |best, at| if is_better(at, best) { at } else { best });
    line.iter().position(|&value| is_nan(value)).unwrap_or_else(best) as u32
}

/// Where the input is, and where the results go.
#[derive(Clone, Copy, Debug)]
pub struct Places<'e> {
    pub engine: &'e Engine,
    pub from_device: bool,
    pub to_device: bool,
}

impl<'e> Places<'e> {
    pub fn all(engine: &'e Engine) -> [Self; 4] {
        [[false; 2], [true; 2], [true, false], [false, true]].map(|[from_device, to_device]| Self {
            engine,
            from_device,
            to_device,
        })
    }

    fn data<'a, T: Scalar>(self, values: &'a [T]) -> gpuslice::Data<'a, T> {
        if self.from_device { self.engine.upload(values).unwrap().into() } else { values.into() }
    }

    fn reduced<T: Scalar>(self, reduce: gpuslice::Reduce<T>, shape: [usize; 2], is_across: bool) -> Vec<T> {
        let reduce = if is_across { reduce.each_column(shape) } else { reduce.each_row(shape) };
        if !self.to_device {
            return reduce.run().unwrap();
        }
        let out = self.engine.zeros(shape[usize::from(is_across)]).unwrap();
        reduce.run_on_device(&out).and_then(|()| self.engine.download(&out)).unwrap()
    }

    /// Checks every reduction of the rows or of the columns, and returns the bits of the sums.
    pub fn check_reductions<T: Number>(self, [rows, columns]: [usize; 2], is_across: bool) -> Vec<u32> {
        let (engine, len, shape) = (self.engine, rows * columns, [rows, columns]);
        let lines = |values: &[T]| -> Vec<Vec<T>> {
            match is_across {
                true => (0..columns)
                    .map(|column| values.iter().skip(column).step_by(columns).copied().collect())
                    .collect(),
                false => (0..rows).map(|row| values[row * columns..][..columns].to_vec()).collect(),
            }
        };
        let (x, y) = (T::sample(len, false), T::sample(len + 1, false)[1..].to_vec());
        let sums = self.reduced(engine.sum(self.data(&x)), shape, is_across);
        let dots = self.reduced(engine.dot(self.data(&x), self.data(&y)), shape, is_across);
        assert_eq!([sums.len(), dots.len()], [lines(&x).len(); 2]);
        for (at, (x, y)) in lines(&x).into_iter().zip(lines(&y)).enumerate() {
            sums[at].assert_sum(x.iter().fold(Total::default(), |sum, &x| sum.plus(x, None)));
            dots[at].assert_sum(x.iter().zip(y).fold(Total::default(), |sum, (&x, y)| sum.plus(x, Some(y))));
        }
        for (x, is_greatest) in [(x, false), (T::sample(len, true), true)].into_iter().filter(|_| len > 0) {
            let (data, lines) = (self.data(&x), lines(&x));
            let exact: Vec<_> = lines.iter().map(|line| extreme(line, is_greatest)).collect();
            let (index, value) = if is_greatest {
                (engine.argmax(data.clone()), engine.max(data))
            } else {
                (engine.argmin(data.clone()), engine.min(data))
            };
            assert!(self.reduced(index, shape, is_across) == exact, "{shape:?}, {self:?}");
            let exact: Vec<_> = lines.iter().zip(exact).map(|(line, at)| line[at as usize]).collect();
            assert!(words(&self.reduced(value, shape, is_across)) == words(&exact), "{shape:?}, {self:?}");
        }
        words(&[sums, dots].concat())
    }

    /// Checks both scans and a compaction, and returns the bits of the scans.
    pub fn check_scans<T: Number>(self, len: usize) -> Vec<u32> {
        let (engine, x, mut all) = (self.engine, T::sample(len, false), Vec::new());
        let out = self.to_device.then(|| engine.upload(&x).unwrap());
        for is_exclusive in [false, true] {
            let scan = if is_exclusive {
                engine.scan(self.data(&x)).exclusive()
            } else {
                engine.scan(self.data(&x))
            };
            let sums = match &out {
                Some(out) => scan.run_on_device(out).and_then(|()| engine.download(out)).unwrap(),
                None => scan.run().unwrap(),
            };
            assert_eq!(sums.len(), len);
            sums.iter().zip(&x).fold(Total::default(), |before, (sum, &x)| {
                sum.assert_sum(if is_exclusive { before } else { before.plus(x, None) });
                before.plus(x, None)
            });
            all.extend(words(&sums));
        }
        // Long stretches keep nothing, and others keep all.
        let flag = |(at, word): (usize, u32)| [word % 2 * word, 0, 1][at / 20_000 % 3];
        let (x, flags) = (
            T::sample(len, true),
            u32::sample(len + 1, false).into_iter().take(len).enumerate().map(flag).collect::<Vec<_>>(),
        );
        let exact: Vec<_> = x.iter().zip(&flags).filter(|(_, flag)| **flag != 0).map(|(x, _)| *x).collect();
        let compact = engine.compact(self.data(&x), self.data(&flags));
        let Some(out) = out else {
            assert!(words(&compact.run().unwrap()) == words(&exact), "{len}, {self:?}");
            return all;
        };
        let (count, before) = (engine.upload(&[7]).unwrap(), engine.download(&out).unwrap());
        compact.run_on_device(&out, &count).unwrap();
        assert_eq!(engine.download(&count).unwrap(), [exact.len() as u32]);
        assert!(
            words(&engine.download(&out).unwrap()) == words(&[&exact, &before[exact.len()..]].concat()),
            "{len}, {self:?}"
        );
        all
    }

    pub fn check_sorts<T: Number>(self, keys: &[T]) {
        let (engine, len, values) = (self.engine, keys.len(), f32::sample(keys.len() + 1, true));
        let (values, [up, down]) =
            (&values[1..], [false, true].map(|is_descending| argsort(keys, is_descending)));
        let picked =
            |from: Vec<u32>, order: &[u32]| order.iter().map(|&at| from[at as usize]).collect::<Vec<_>>();
        fn one<T: Scalar>(places: Places, sort: gpuslice::Sort<T>, len: usize) -> Vec<u32> {
            let Some(out) = places.to_device.then(|| places.engine.zeros(len).unwrap()) else {
                return words(&sort.run().unwrap());
            };
            words(&sort.run_on_device(&out).and_then(|()| places.engine.download(&out)).unwrap())
        }
        fn two<K: Scalar, V: Scalar>(
            Places { engine, to_device, .. }: Places,
            sort: gpuslice::SortPairs<K, V>,
            len: usize,
        ) -> [Vec<u32>; 2] {
            if !to_device {
                return sort.run().map(|(keys, values)| [words(&keys), words(&values)]).unwrap();
            }
            let (keys, values) = (engine.zeros(len).unwrap(), engine.zeros(len).unwrap());
            sort.run_on_device(&keys, &values).unwrap();
            [words(&engine.download(&keys).unwrap()), words(&engine.download(&values).unwrap())]
        }
        assert!(one(self, engine.sort(self.data(keys)), len) == picked(words(keys), &up), "{len}, {self:?}");
        assert!(one(self, engine.argsort(self.data(keys)).descending(), len) == down, "{len}, {self:?}");
        let pairs = two(self, engine.sort_pairs(self.data(keys), self.data(values)), len);
        assert!(pairs == [picked(words(keys), &up), picked(words(values), &up)], "{len}, {self:?}");
        let top = &down[..len / 40];
        assert!(
            two(self, engine.top_k(self.data(keys), top.len()), top.len())
                == [picked(words(keys), top), top.to_vec()],
            "{len}, {self:?}"
        );
    }
}
