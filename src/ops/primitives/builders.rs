//! The builders with which a caller sets up a primitive and starts it.

use bytemuck::{cast_slice, cast_vec};

use super::output::Typed;
use super::problem::{Each, Function, Problem, Spec};
use super::scalar::Scalar;
use super::unstarted::Unstarted;
use crate::{Buffer, Checkpoint, Data, Engine, Job, Result, VectorPart};

/// Declares a builder, with the methods that they all have.
macro_rules! builder {
    ($(#[$doc:meta])* $name:ident<$($generic:ident),* $(; $extra:ident = $default:ident)?> -> $result:ty, parts of $part:ty, into $($to:ident: $element:ty),*) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[must_use = "nothing runs until `run` or `spawn`"]
        pub struct $name<'a, $($generic),* $(, $extra = $default)?>(pub(in crate::ops) Unstarted<'a, $result, VectorPart<$part>>);

        impl<$($generic: Scalar),* $(, $extra)?> $name<'_, $($generic),* $(, $extra)?> {
            /// Saves progress in a folder, and resumes from it if the folder already has a checkpoint. The
            /// input and the result must be on the host.
            pub fn checkpoint(mut self, checkpoint: impl Into<Checkpoint>) -> Self {
                self.0.checkpoint = Some(checkpoint.into());
                self
            }

            /// Compiles the kernels now, so that `run` or `spawn` does not wait for the compiler.
            pub fn prepare(&self) -> Result<()> {
                self.0.prepare()
            }

            /// Runs the job, and blocks until the result is ready.
            pub fn run(self) -> Result<$result> {
                self.0.run()
            }

            /// Runs the job, and writes the result to the device. A destination buffer may also be an input.
            pub fn run_on_device(self, $($to: &Buffer<$element>),*) -> Result<()> {
                self.0.on_device(vec![$($to.cast()),*])?.run()
            }
        }

        impl<$($generic: Scalar),* $(, $extra: 'static)?> $name<'static, $($generic),* $(, $extra)?> {
            /// Starts the job in the background. Finished ranges are delivered in order, as partial results.
            pub fn spawn(self) -> Result<Job<$result, VectorPart<$part>>> {
                self.0.spawn()
            }

            /// Starts [`run_on_device`](Self::run_on_device) in the background. The job has no partial
            /// results.
            pub fn spawn_on_device(self, $($to: &Buffer<$element>),*) -> Result<Job<(), VectorPart<$part>>> {
                self.0.on_device(vec![$($to.cast()),*])?.spawn()
            }
        }
    };
}

builder! {
    /// A reduction to one `T`, or to one for each row or column of a matrix. Nothing runs until `run` or
    /// `spawn`.
    ///
    /// A sum of floats is within 1e-6 of the exact one, relative to the sum of the magnitudes. A sum of
    /// integers wraps. If there is a NaN, it is both the least and the greatest value, as in NumPy.
    ///
    /// ```
    /// let engine = gpuslice::Engine::new()?;
    /// let values = [1.0_f32, 5.0, 3.0, 4.0, 2.0, 6.0];
    /// assert_eq!(engine.sum(&values).run()?, 21.0);
    /// assert_eq!(engine.dot(&values, &values).run()?, 91.0);
    /// assert_eq!((engine.min(&values).run()?, engine.max(&values).run()?), (1.0, 6.0));
    /// assert_eq!(engine.argmin(&values).run()?, 0);
    /// assert_eq!(engine.argmax(&values).each_row([2, 3]).run()?, [1, 2]);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    Reduce<T; R = T> -> R, parts of T, into destination: T
}

builder! {
    /// A prefix sum. Each element is as accurate as the sum of a [`Reduce`]. Nothing runs until `run` or
    /// `spawn`.
    ///
    /// ```
    /// let engine = gpuslice::Engine::new()?;
    /// assert_eq!(engine.scan(&[3, 1, 4]).run()?, [3, 4, 8]);
    /// assert_eq!(engine.scan(&[3, 1, 4]).exclusive().run()?, [0, 3, 4]);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    Scan<T> -> Vec<T>, parts of T, into destination: T
}

builder! {
    /// A stream compaction, which keeps the values whose flags are not zero. Nothing runs until `run` or
    /// `spawn`.
    ///
    /// With `run_on_device`, `destination` must be as long as the input. The kept values are written to its
    /// start, and their number to `count`, which has one element.
    /// [`Kernel::count_from`](crate::Kernel::count_from) can size a later stage from `count`.
    ///
    /// ```
    /// let engine = gpuslice::Engine::new()?;
    /// assert_eq!(engine.compact(&[7, 8, 9], &[1, 0, 1]).run()?, [7, 9]);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    Compact<T> -> Vec<T>, parts of T, into destination: T, count: u32
}

builder! {
    /// A stable sort, which returns the sorted keys or their indices. Nothing runs until `run` or `spawn`.
    ///
    /// NaNs come last in either direction, and -0.0 equals 0.0.
    ///
    /// ```
    /// let engine = gpuslice::Engine::new()?;
    /// assert_eq!(engine.sort(&[2.5_f32, -1.0, 0.5]).run()?, [-1.0, 0.5, 2.5]);
    /// assert_eq!(engine.argsort(&[2.5_f32, -1.0, 0.5]).descending().run()?, [0, 2, 1]);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    Sort<T> -> Vec<T>, parts of T, into destination: T
}

builder! {
    /// Like [`Sort`], but it returns the sorted keys together with their values or their indices.
    ///
    /// ```
    /// let engine = gpuslice::Engine::new()?;
    /// assert_eq!(engine.sort_pairs(&[2, 1, 2], &[0.1_f32, 0.2, 0.3]).run()?, (vec![1, 2, 2], vec![0.2, 0.1, 0.3]));
    /// assert_eq!(engine.top_k(&[4, 9, 7], 2).run()?, (vec![9, 7], vec![1, 2]));
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    SortPairs<K, V> -> (Vec<K>, Vec<V>), parts of (K, V), into keys: K, values: V
}

fn one<T: Scalar>() -> Typed<T, VectorPart<T>> {
    Typed { whole: |arrays| bytemuck::cast(arrays[0][0]), part: vector().part }
}

fn vector<T: Scalar>() -> Typed<Vec<T>, VectorPart<T>> {
    Typed {
        whole: |mut arrays| cast_vec(arrays.remove(0)),
        part: |rows, mut arrays| VectorPart { rows, values: cast_vec(arrays.remove(0)) },
    }
}

type Pairs<K, V> = (Vec<K>, Vec<V>);

fn pairs<K: Scalar, V: Scalar>() -> Typed<Pairs<K, V>, VectorPart<(K, V)>> {
    Typed {
        whole: |mut arrays| (cast_vec(arrays.remove(0)), cast_vec(arrays.remove(0))),
        part: |rows, arrays| {
            let (keys, values): (&[K], &[V]) = (cast_slice(&arrays[0]), cast_slice(&arrays[1]));
            VectorPart { rows, values: keys.iter().copied().zip(values.iter().copied()).collect() }
        },
    }
}

impl Engine {
    fn primitive<'a, T: Scalar, R, P>(
        &self,
        function: Function,
        (x, y): (Data<'a, T>, Option<Data<'a, u32>>),
        typed: Typed<R, P>,
    ) -> Unstarted<'a, R, P> {
        let problem =
            Problem { spec: Spec::new(function, T::KIND, x.len()), x: x.cast(), y, out: Vec::new() };
        Unstarted { engine: self.clone(), problem, checkpoint: None, typed }
    }

    /// Adds up values, which are on the host or on the device. [`Reduce`] has an example.
    pub fn sum<'a, T: Scalar>(&self, values: impl Into<Data<'a, T>>) -> Reduce<'a, T> {
        Reduce(self.primitive(Function::Sum, (values.into(), None), one()))
    }

    /// Computes the dot product of two vectors of the same length. [`Reduce`] has an example.
    pub fn dot<'a, T: Scalar>(&self, x: impl Into<Data<'a, T>>, y: impl Into<Data<'a, T>>) -> Reduce<'a, T> {
        Reduce(self.primitive(Function::Dot, (x.into(), Some(y.into().cast())), one()))
    }

    /// Finds the least value. [`Reduce`] has an example.
    pub fn min<'a, T: Scalar>(&self, values: impl Into<Data<'a, T>>) -> Reduce<'a, T> {
        Reduce(self.primitive(Function::Min, (values.into(), None), one()))
    }

    /// Finds the greatest value. [`Reduce`] has an example.
    pub fn max<'a, T: Scalar>(&self, values: impl Into<Data<'a, T>>) -> Reduce<'a, T> {
        Reduce(self.primitive(Function::Max, (values.into(), None), one()))
    }

    /// Finds the first index of the least value. [`Reduce`] has an example.
    pub fn argmin<'a, T: Scalar>(&self, values: impl Into<Data<'a, T>>) -> Reduce<'a, u32> {
        Reduce(self.primitive(Function::ArgMin, (values.into(), None), one()))
    }

    /// Finds the first index of the greatest value. [`Reduce`] has an example.
    pub fn argmax<'a, T: Scalar>(&self, values: impl Into<Data<'a, T>>) -> Reduce<'a, u32> {
        Reduce(self.primitive(Function::ArgMax, (values.into(), None), one()))
    }

    /// Computes the prefix sums of values. Each includes its own element, unless the scan is
    /// [`exclusive`](Scan::exclusive). [`Scan`] has an example.
    pub fn scan<'a, T: Scalar>(&self, values: impl Into<Data<'a, T>>) -> Scan<'a, T> {
        Scan(self.primitive(Function::Scan, (values.into(), None), vector()))
    }

    /// Keeps the values whose flags are not zero, in their order. [`Compact`] has an example.
    pub fn compact<'a, T: Scalar>(
        &self,
        values: impl Into<Data<'a, T>>,
        flags: impl Into<Data<'a, u32>>,
    ) -> Compact<'a, T> {
        Compact(self.primitive(Function::Compact, (values.into(), Some(flags.into())), vector()))
    }

    /// Sorts keys in ascending order. [`Sort`] has an example.
    pub fn sort<'a, T: Scalar>(&self, keys: impl Into<Data<'a, T>>) -> Sort<'a, T> {
        Sort(self.primitive(Function::Sort, (keys.into(), None), vector()))
    }

    /// Finds the indices that would sort keys in ascending order. [`Sort`] has an example.
    pub fn argsort<'a, T: Scalar>(&self, keys: impl Into<Data<'a, T>>) -> Sort<'a, u32> {
        Sort(self.primitive(Function::ArgSort, (keys.into(), None), vector()))
    }

    /// Sorts keys in ascending order, and reorders `values` with them. [`SortPairs`] has an example.
    pub fn sort_pairs<'a, K: Scalar, V: Scalar>(
        &self,
        keys: impl Into<Data<'a, K>>,
        values: impl Into<Data<'a, V>>,
    ) -> SortPairs<'a, K, V> {
        SortPairs(self.primitive(Function::Sort, (keys.into(), Some(values.into().cast())), pairs()))
    }

    /// Finds the `k` greatest keys and their indices, the greatest first. With
    /// [`ascending`](SortPairs::ascending) it finds the `k` least. [`SortPairs`] has an example.
    pub fn top_k<'a, K: Scalar>(&self, keys: impl Into<Data<'a, K>>, k: usize) -> SortPairs<'a, K, u32> {
        let mut job = self.primitive(Function::TopK, (keys.into(), None), pairs());
        job.problem.spec.kept = k;
        SortPairs(job).descending()
    }
}

impl<'a, T: Scalar> Reduce<'a, T> {
    /// Takes the values as a matrix of `[rows, columns]`, row after row, and reduces each row.
    pub fn each_row(self, shape: [usize; 2]) -> Reduce<'a, T, Vec<T>> {
        self.each(Each::Row(shape))
    }

    /// Takes the values as a matrix of `[rows, columns]`, row after row, and reduces each column.
    pub fn each_column(self, shape: [usize; 2]) -> Reduce<'a, T, Vec<T>> {
        self.each(Each::Column(shape))
    }

    fn each(self, each: Each) -> Reduce<'a, T, Vec<T>> {
        let Unstarted { engine, mut problem, checkpoint, .. } = self.0;
        problem.spec.each = Some(each);
        Reduce(Unstarted { engine, problem, checkpoint, typed: vector() })
    }
}

impl<T> Scan<'_, T> {
    /// Leaves each element out of its own sum, so that the result starts with 0.
    pub fn exclusive(mut self) -> Self {
        self.0.problem.spec.is_exclusive = true;
        self
    }
}

impl<T> Sort<'_, T> {
    /// Puts the greatest key first. Equal keys still keep their order.
    pub fn descending(mut self) -> Self {
        self.0.problem.spec.is_descending = true;
        self
    }
}

impl<K, V> SortPairs<'_, K, V> {
    /// Puts the greatest key first. Equal keys still keep their order.
    pub fn descending(mut self) -> Self {
        self.0.problem.spec.is_descending = true;
        self
    }

    /// Puts the least key first.
    pub fn ascending(mut self) -> Self {
        self.0.problem.spec.is_descending = false;
        self
    }
}
