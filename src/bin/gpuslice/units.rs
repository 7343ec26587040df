//! Quantities, as people read them.

use std::time::Duration;

/// Three significant digits.
fn digits(value: f64) -> String {
    let decimals = if value < 9.995 { 2 } else { usize::from(value < 99.95) };
    format!("{value:.decimals$}")
}

/// With an SI prefix, such as `54.0 GFLOP`, or `1.20 M turns` for a unit that starts with a space.
pub fn scaled(value: f64, unit: &str) -> String {
    const PREFIXES: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];
    let power = (1..PREFIXES.len()).take_while(|&power| value >= 0.9995 * 1e3_f64.powi(power as i32)).count();
    let amount = format!("{} {}", digits(value / 1e3_f64.powi(power as i32)), PREFIXES[power]);
    format!("{}{unit}", if unit.starts_with(' ') { amount.trim_end() } else { &amount })
}

pub fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..0.9995 => format!("{} ms", digits(seconds * 1e3)),
        seconds @ ..120.0 => format!("{} s", digits(seconds)),
        _ => format!("{} min {} s", time.as_secs() / 60, time.as_secs() % 60),
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

/// Reads a positive number of `unit`s.
pub fn parse_time(text: &str, unit: Duration) -> Result<Duration, String> {
    let time = text
        .parse::<f64>()
        .ok()
        .and_then(|count| Duration::try_from_secs_f64(count * unit.as_secs_f64()).ok());
    time.filter(|time| !time.is_zero()).ok_or_else(|| "it must be a number above zero".into())
}

/// Reads a size such as `256MiB`, `1.5 GB` or `4096`. A bare `K`, `M`, `G` or `T` is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let power = unit.chars().next().and_then(|prefix| "kmgt".find(prefix)).map_or(0, |at| at as i32 + 1);
    let base = match (power, &unit[power.min(1) as usize..]) {
        (0, "" | "b") | (1.., "" | "ib") => Some(1024_f64),
        (1.., "b") => Some(1000.0),
        _ => None,
    };
    let number = number.trim().parse::<f64>().ok().filter(|&number| number > 0.0);
    number
        .zip(base)
        .map(|(number, base)| (number * base.powi(power)) as u64)
        .ok_or("it must be a size such as 256MiB".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_or_decimal_as_their_unit_says() {
        for (text, bytes) in
            [("8MiB", 8 << 20), ("8m", 8 << 20), ("1.5 GB", 1_500_000_000), ("4096", 4096), ("7B", 7)]
        {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        assert!(["", "MiB", "-1", "8 parsecs", "8Mi", "8é"].iter().all(|text| parse_size(text).is_err()));
    }
}
