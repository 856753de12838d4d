//! Runs an instance from one call of an import to the next, in slices, within its limits.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use wasmi::errors::{HostError, LimiterError};
use wasmi::{Extern, Func, Instance, ResourceLimiter, ResumableCall, Store, Val};

use crate::wasm::error::excerpt;
use crate::wasm::imports::{Import, MAX_PARAMETERS};
use crate::wasm::memory::Memory;
use crate::wasm::{Error, Limits, Module};

/// Roughly instructions. It is short even in a debug build, where wasmi is far slower.
const SLICE_FUEL: u64 = 100_000;
/// How long other tasks may have to wait, give or take a slice.
const YIELD_AFTER: Duration = Duration::from_millis(1);
const MAX_TABLE: usize = 1 << 20;

pub(crate) struct Machine {
    store: Store<MemoryLimiter>,
    memory: wasmi::Memory,
    start: Func,
    paused: Option<ResumableCall>,
    limits: Limits,
    /// The time spent since it last waited for its host.
    stalled: Duration,
    /// The time spent since it last let other tasks run.
    since_yield: Duration,
    returned_at: Instant,
}

/// A call of an import. Each one leaves the interpreter as an error, from which it can be resumed.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("a call of an import that cannot be resumed")]
pub(crate) struct Call {
    pub import: Import,
    /// Zero past the last.
    pub arguments: [u32; MAX_PARAMETERS],
}

impl HostError for Call {}

impl Machine {
    pub(crate) fn new(module: &Module) -> Result<Self, Error> {
        let limiter = MemoryLimiter { memory: module.limits.memory, is_exceeded: false };
        let mut store = Store::new(module.code.engine(), limiter);
        store.limiter(|limiter| limiter);
        store.set_fuel(SLICE_FUEL).map_err(|cause| store.data().explain(&cause))?;
        let define = |(import, ty): &(Import, wasmi::FuncType)| {
            let import = *import;
            Extern::Func(Func::new(&mut store, ty.clone(), move |_, values, _| {
                // No 64-bit argument is of any use to us.
                let word = |index: usize| values.get(index).and_then(Val::i32).unwrap_or(0);
                let arguments = std::array::from_fn(|index| word(index).cast_unsigned());
                Err(wasmi::Error::host(Call { import, arguments }))
            }))
        };
        let imports: Vec<_> = module.imports.iter().map(define).collect();
        let instance = Instance::new(&mut store, &module.code, &imports)
            .map_err(|cause| store.data().explain(&cause))?;
        let checked = "the exports were checked when it was loaded";
        let memory = instance.get_memory(&store, "memory").expect(checked);
        let start = instance.get_func(&store, "_start").expect(checked);
        Ok(Self {
            store,
            memory,
            start,
            paused: None,
            limits: module.limits,
            stalled: Duration::ZERO,
            since_yield: Duration::ZERO,
            returned_at: Instant::now(),
        })
    }

    /// Goes on with `result` for the last call, until the next. `None` once `_start` has returned.
    pub(crate) async fn run(&mut self, result: i32) -> Result<Option<Call>, Error> {
        let mut computed = Duration::ZERO;
        // Calls that are cheap for the module may not be for us.
        let mut spent = self.returned_at.elapsed();
        loop {
            (self.stalled, self.since_yield) = (self.stalled + spent, self.since_yield + spent);
            if computed > self.limits.computing {
                return Err(Error::Computing(self.limits.computing));
            }
            if self.stalled > self.limits.stalling {
                return Err(Error::Stalled(self.limits.stalling));
            }
            if self.since_yield > YIELD_AFTER {
                self.since_yield = Duration::ZERO;
                tokio::task::yield_now().await;
            }
            self.returned_at = Instant::now();
            let before = processor_time();
            let paused = self.slice(result).map_err(|cause| self.store.data().explain(&cause))?;
            match self.paused.insert(paused) {
                ResumableCall::Finished => return Ok(None),
                ResumableCall::HostTrap(trap) => {
                    return Ok(trap.host_error().downcast_ref::<Call>().copied());
                }
                ResumableCall::OutOfFuel(_) => spent = self.returned_at.elapsed(),
            }
            computed += processor_time().saturating_sub(before);
        }
    }

    pub(crate) fn memory(&mut self) -> Memory<'_> {
        Memory(self.memory.data_mut(&mut self.store))
    }

    /// Resets the stall timer, after a wait for the model or a tool.
    pub(crate) fn has_waited(&mut self) {
        (self.stalled, self.returned_at) = (Duration::ZERO, Instant::now());
    }

    /// Fails at once if the sleep would take it past its limit.
    pub(crate) async fn sleep(&self, time: Duration) -> Result<(), Error> {
        if self.stalled + time > self.limits.stalling {
            return Err(Error::Stalled(self.limits.stalling));
        }
        tokio::time::sleep(time).await;
        Ok(())
    }

    fn slice(&mut self, result: i32) -> Result<ResumableCall, wasmi::Error> {
        match self.paused.take() {
            None => self.start.call_resumable(&mut self.store, &[], &mut []),
            Some(ResumableCall::Finished) => Ok(ResumableCall::Finished),
            Some(ResumableCall::HostTrap(trap)) => {
                let count = trap.host_func().ty(&self.store).results().len();
                trap.resume(&mut self.store, &[Val::I32(result)][..count], &mut [])
            }
            Some(ResumableCall::OutOfFuel(paused)) => {
                self.store.set_fuel(paused.required_fuel().saturating_add(SLICE_FUEL))?;
                paused.resume(&mut self.store, &mut [])
            }
        }
    }
}

/// This thread's CPU time. On a busy machine, wall time would count other work against the module.
fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

type Allowed = Result<bool, LimiterError>;

/// Traps where WebAssembly would return -1, since fx ignores a failed allocation and drops what it was doing.
struct MemoryLimiter {
    memory: usize,
    is_exceeded: bool,
}

impl MemoryLimiter {
    fn allow(&mut self, is_within: bool) -> Allowed {
        self.is_exceeded |= !is_within;
        if is_within { Ok(true) } else { Err(LimiterError::ResourceLimiterDeniedAllocation) }
    }

    fn explain(&self, cause: &wasmi::Error) -> Error {
        match self.is_exceeded {
            true => Error::OutOfMemory(self.memory),
            false => Error::Trapped(excerpt(&cause.to_string())),
        }
    }
}

impl ResourceLimiter for MemoryLimiter {
    fn memory_growing(&mut self, _: usize, bytes: usize, _: Option<usize>) -> Allowed {
        self.allow(bytes <= self.memory)
    }

    fn table_growing(&mut self, _: usize, elements: usize, _: Option<usize>) -> Allowed {
        self.allow(elements <= MAX_TABLE)
    }

    fn instances(&self) -> usize {
        1
    }

    fn tables(&self) -> usize {
        4
    }

    fn memories(&self) -> usize {
        1
    }
}
