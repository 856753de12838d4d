//! Clocks, memory figures and medians.

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

/// Milliseconds on the clock that all processes share, so that the model can say when a request arrived.
pub(crate) fn now() -> f64 {
    read(ClockId::Monotonic)
}

/// Milliseconds of CPU that all this process's threads have used.
pub(crate) fn cpu() -> f64 {
    read(ClockId::ProcessCPUTime)
}

pub(crate) fn resident_kib(pid: u32) -> Result<f64> {
    status_kib(pid, "VmRSS:")
}

/// What is resident and no file's, so that it can be neither shared nor dropped.
pub(crate) fn private_kib(pid: u32) -> Result<f64> {
    status_kib(pid, "RssAnon:")
}

/// The most that a process has had resident.
pub(crate) fn peak_kib(pid: u32) -> Result<f64> {
    status_kib(pid, "VmHWM:")
}

fn status_kib(pid: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    Ok(line.with_context(|| format!("no {field}"))?.trim_end_matches("kB").trim().parse()?)
}

/// The median of what `sample` returns in `count` runs, after a third as many that warm up.
pub(crate) async fn median_of(
    count: usize,
    mut sample: impl AsyncFnMut() -> Result<f64>,
) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..count + count / 3 {
        samples.push(sample().await?);
    }
    Ok(median(samples.split_off(count / 3)))
}

/// The median of each figure over `rounds`. Figures that are compared take turns, since a machine's speed drifts.
pub(crate) async fn medians_of<const N: usize>(
    rounds: usize,
    mut round: impl AsyncFnMut() -> Result<[f64; N]>,
) -> Result<[f64; N]> {
    let mut samples = Vec::new();
    for _ in 0..rounds {
        samples.push(round().await?);
    }
    Ok(std::array::from_fn(|figure| median(samples.iter().map(|round| round[figure]).collect())))
}

pub(crate) fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// How many milliseconds `work` takes.
pub(crate) async fn time<T, E: Into<anyhow::Error>>(
    work: impl IntoFuture<Output = Result<T, E>>,
) -> Result<f64> {
    let began = now();
    let _kept = work.await.map_err(Into::into)?;
    Ok(now() - began)
}

pub(crate) fn allow_many_connections() -> Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?)
}

fn read(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}
