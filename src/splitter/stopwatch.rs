//! How long a slice took: by the GPU's timestamps where the wall clock bears them out, else by the wall clock.

/// What the two clocks may differ by for no better reason than waking a thread.
const SLACK: f64 = 200e-6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reading {
    pub seconds: f64,
    pub from_timestamps: bool,
}

#[derive(Default)]
pub(crate) struct Stopwatch {
    /// When the last slice was seen to end, on the wall clock.
    last_seen: f64,
    /// The last timestamp, on the GPU's clock.
    last_stamp: f64,
    /// The shortest time from submitting to an idle queue to seeing the end.
    round_trip: Option<f64>,
}

impl Stopwatch {
    /// Slices must be read in the order in which they ran. `stamps` are from the start and the end of
    /// the slice's compute pass. The host first `looked` for its end when it had nothing else to do.
    pub fn read(&mut self, [submitted, looked, seen]: [f64; 3], stamps: Option<[f64; 2]>) -> Reading {
        let wall = (seen - submitted.max(self.last_seen)).max(0.0);
        if submitted >= self.last_seen {
            self.round_trip = Some(self.round_trip.map_or(wall, |shortest| shortest.min(wall)));
        }
        self.last_seen = seen;
        let Some([begin, end]) = stamps else {
            return Reading { seconds: wall, from_timestamps: false };
        };
        let fresh = begin > 0.0 && begin >= self.last_stamp && end > begin;
        self.last_stamp = end;
        let pass = end - begin;
        // The shortest round trip included some work, so no more of it counts than the pass leaves unexplained.
        let fixed = self.round_trip.unwrap_or(0.0).min(wall - pass).max(0.0);
        // A busy host sees the end late, so only the time that it has watched shows that timestamps are too short.
        let watched = wall.min(seen - looked);
        let believable = pass <= seen - submitted + SLACK && pass + fixed + SLACK >= watched / 2.0;
        if fresh && believable {
            Reading { seconds: pass + fixed, from_timestamps: true }
        } else {
            Reading { seconds: wall, from_timestamps: false }
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;

    /// Reads a slice that was seen to take 10 ms, after an honest one of 0.1 ms.
    fn read(stamps: [f64; 2]) -> Reading {
        let mut stopwatch = Stopwatch::default();
        stopwatch.read([0.0, 0.0, 1e-4], Some([50.0, 50.00001]));
        stopwatch.read([1.0, 1.001, 1.010], Some(stamps))
    }

    #[test]
    fn honest_timestamps_are_used() {
        let reading = read([51.0, 51.008]);
        assert!(reading.from_timestamps);
        assert_abs_diff_eq!(reading.seconds, 0.0081, epsilon = 1e-9);
    }

    #[test]
    fn zero_stale_backwards_and_misscaled_timestamps_give_way_to_the_wall_clock() {
        for stamps in
            [[0.0, 0.0], [0.0, 0.008], [50.0, 50.008], [51.008, 51.0], [51.0, 51.0002], [51.0, 51.4]]
        {
            let reading = read(stamps);
            assert!(!reading.from_timestamps, "{stamps:?}");
            assert_abs_diff_eq!(reading.seconds, 0.010, epsilon = 1e-9);
        }
    }

    #[test]
    fn a_short_slice_is_not_charged_for_the_time_in_which_the_host_was_busy() {
        let mut stopwatch = Stopwatch::default();
        stopwatch.read([0.0, 0.0, 1e-4], None);
        let reading = stopwatch.read([1.0, 1.002, 1.00202], Some([51.0, 51.00003]));
        assert_abs_diff_eq!(reading.seconds, 0.00013, epsilon = 1e-9);
    }

    #[test]
    fn time_spent_queued_behind_another_slice_does_not_count() {
        let mut stopwatch = Stopwatch::default();
        stopwatch.read([0.0, 0.0, 0.012], None);
        assert_abs_diff_eq!(stopwatch.read([0.001, 0.012, 0.024], None).seconds, 0.012, epsilon = 1e-9);
    }
}
