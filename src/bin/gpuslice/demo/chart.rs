//! Slice times against the watchdog's limit, on a scale that doubles with each row.

use std::time::Duration;

use gpuslice::Watchdog;

use crate::devices::watchdog_limit;
use crate::units::time;

const BAR_WIDTH: usize = 40;
const FIRST_ROW: Duration = Duration::from_millis(2);

pub fn draw(mut slices: Vec<Duration>, watchdog: &Watchdog) -> String {
    slices.sort_unstable();
    let doubling = std::iter::successors(Some(FIRST_ROW), |edge| Some(*edge * 2));
    let mut edges: Vec<_> = doubling.take_while(|&edge| edge < watchdog.limit * 3 / 4).collect();
    edges.push(watchdog.limit);
    let mut counts = vec![0_usize; edges.len() + 1];
    slices.iter().for_each(|slice| counts[edges.partition_point(|edge| edge < slice)] += 1);
    let most = counts.iter().copied().max().unwrap_or(0).max(1);
    let row = |label: String, count: usize| {
        let bar = format!("{} {count}", "█".repeat((count * BAR_WIDTH).div_ceil(most)));
        format!("{label:>15} │{}\n", if count > 0 { &bar } else { "" })
    };
    let [median, longest] =
        [slices.get(slices.len() / 2), slices.last()].map(|slice| time(slice.copied().unwrap_or_default()));
    let mut chart = format!("{} slices, median {median}, longest {longest}:\n", slices.len());
    chart.extend(
        edges.iter().zip(&counts).map(|(edge, &count)| row(format!("to {} ms", edge.as_millis()), count)),
    );
    chart += &format!("{:>15} ┼─── {}\n", "watchdog", watchdog_limit(watchdog));
    chart + &row("longer".into(), counts[edges.len()])
}
