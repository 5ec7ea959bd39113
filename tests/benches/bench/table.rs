//! Repeating a measurement, and printing medians.

use std::time::Instant;

pub const ROUNDS: usize = 5;

/// The median of each figure. A round measures every contender once, so drift falls on all alike.
pub fn medians<const N: usize>(mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let rounds = [(); ROUNDS].map(|()| round());
    std::array::from_fn(|figure| {
        let mut samples = rounds.map(|round| round[figure]);
        samples.sort_by(f64::total_cmp);
        samples[ROUNDS / 2]
    })
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

pub fn show(what: &str, value: f64, unit: &str) {
    println!("{what:<58} {} {unit}", number(value));
}

/// A figure, and how many times the reference it is.
pub fn compare(what: &str, value: f64, unit: &str, (name, reference): (&str, f64)) {
    println!("{what:<58} {} {unit:<9} {:6.2} x {name}", number(value), value / reference);
}

fn number(value: f64) -> String {
    format!("{value:>10.*}", if value.abs() < 100.0 { 2 } else { 0 })
}
