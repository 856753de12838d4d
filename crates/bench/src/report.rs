//! The results, as a Markdown table that is printed while it is being measured.

use std::io::Write;
use std::sync::Mutex;

use anyhow::Result;

use crate::chart::{self, Bar};
use crate::context::Bench;
use crate::measure::{median, now};

/// The rows with a target so far, for the chart.
static BARS: Mutex<Vec<Bar>> = Mutex::new(Vec::new());

pub(crate) fn heading(bench: &Bench) -> Result<()> {
    let cpus = std::fs::read_to_string("/proc/cpuinfo")?;
    let cpu = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let (_, cpu) = cpu.unwrap_or_default();
    let load = std::fs::read_to_string("/proc/loadavg")?;
    let (cores, load) =
        (std::thread::available_parallelism()?, load.split(' ').next().unwrap_or_default());

    let folder = bench.folder()?;
    let mut file = std::fs::File::create(folder.path().join("synced"))?;
    let mut syncs = Vec::new();
    for _ in 0..100 {
        let began = now();
        file.write_all(&[1; 4096]).and_then(|()| file.sync_all())?;
        syncs.push(now() - began);
    }
    let sync = shown(median(syncs));
    println!("{cores} cores of {cpu}; load {load}; an append and a sync take {sync} ms.\n");
    println!("| Measure | Outboard | Compared with | Ratio | Target |\n|---|---|---|---|---|");
    Ok(())
}

/// A line that has a target: how many times better than the other figure ours should be.
pub(crate) fn target_row(measure: &str, ours: f64, unit: &str, other: (&str, f64), target: f64) {
    let is_rate = unit == "/s";
    let lead = if is_rate { ours / other.1 } else { other.1 / ours };
    let aim = match target {
        _ if is_rate => format!("{target}×"),
        ..1.0 => format!("{}×", 1.0 / target),
        _ => format!("1/{target}"),
    };
    let verdict = if lead >= target { "" } else { ", missed" };
    println!("{} {aim}{verdict} |", cells(measure, ours, unit, Some(other)));
    let peer = other.0.split(',').next().unwrap_or_default().to_owned();
    BARS.lock().unwrap().push(Bar { measure: measure.to_owned(), peer, lead, target });
}

/// Replaces the chart in the docs with one of this run.
pub(crate) fn draw() -> Result<()> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/performance.svg");
    Ok(std::fs::write(path, chart::svg(&BARS.lock().unwrap())?)?)
}

/// One line. `other` is a name and a figure in the same unit.
pub(crate) fn row(measure: &str, ours: f64, unit: &str, other: Option<(&str, f64)>) {
    println!("{} |", cells(measure, ours, unit, other));
}

fn cells(measure: &str, ours: f64, unit: &str, other: Option<(&str, f64)>) -> String {
    let comparison = other.map_or("| |".to_owned(), |(name, theirs)| {
        let ratio = match ours * 2.0 < theirs {
            true => format!("1/{}", shown(theirs / ours)),
            false => format!("{}×", shown(ours / theirs)),
        };
        format!("{name}: {} {unit} | {ratio} |", shown(theirs))
    });
    format!("| {measure} | {} {unit} | {comparison}", shown(ours))
}

/// About three significant digits.
fn shown(value: f64) -> String {
    let decimals = [100.0, 10.0, 0.1].iter().take_while(|bound| value.abs() < **bound).count();
    format!("{value:.decimals$}")
}
