//! Runs a target under libFuzzer. Only `cargo xtask fuzz` links that in, so it is looked up by name.
#![allow(unsafe_code, reason = "libFuzzer has only a C interface")]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, mem, process, slice, thread};

use fastrand::Rng;

use crate::mutate::Mutator;
use crate::{MAX_INPUT, check_one};

const LONGEST_CHECK: Duration = Duration::from_secs(20);

type Callback = unsafe extern "C" fn(*const u8, usize) -> c_int;
type Driver = unsafe extern "C" fn(*mut c_int, *mut *const *const c_char, Callback) -> c_int;
type Mutate = unsafe extern "C" fn(*mut u8, usize, usize) -> usize;

struct Campaign {
    mutator: Mutator,
    check: fn(&[u8]),
    mutate_bytes: Mutate,
}

static CAMPAIGN: OnceLock<Campaign> = OnceLock::new();
static HAS_ADVANCED: AtomicBool = AtomicBool::new(true);

/// An input that fails is saved in `corpus` too, so the next run begins with it.
pub(crate) fn run(mutator: Mutator, check: fn(&[u8]), corpus: &Path) -> ! {
    fs::create_dir_all(corpus).expect("the corpus folder can be made");
    for (number, seed) in mutator.seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is writable");
    }
    // SAFETY: these are the signatures in libFuzzer's headers.
    let (driver, mutate_bytes) = unsafe {
        (
            mem::transmute::<*mut c_void, Driver>(linked(c"LLVMFuzzerRunDriver")),
            mem::transmute::<*mut c_void, Mutate>(linked(c"LLVMFuzzerMutate")),
        )
    };
    let is_first = CAMPAIGN.set(Campaign { mutator, check, mutate_bytes }).is_ok();
    assert!(is_first, "libFuzzer runs one target in a process");
    thread::spawn(abort_when_stuck);

    let seconds = env::var("OUTBOARD_FUZZ_SECONDS").expect("xtask gives the time");
    let arguments = [
        "fuzz".to_owned(),
        format!("-max_total_time={seconds}"),
        format!("-max_len={MAX_INPUT}"),
        "-rss_limit_mb=1024".to_owned(),
        format!("-artifact_prefix={}/", corpus.display()),
        corpus.display().to_string(),
    ];
    let arguments = arguments.map(|argument| CString::new(argument).expect("a path has no NUL"));
    let pointers = arguments.each_ref().map(|argument| argument.as_ptr());
    // SAFETY: the count is that of the strings, which outlive the call.
    process::exit(unsafe { driver(&mut (pointers.len() as c_int), &mut pointers.as_ptr(), test) })
}

fn linked(name: &CStr) -> *mut c_void {
    // SAFETY: the name ends in NUL.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!address.is_null(), "libFuzzer is not linked in; use `cargo xtask fuzz`");
    address
}

/// libFuzzer's own timeout works only on the main thread, which a test is not on.
fn abort_when_stuck() {
    while HAS_ADVANCED.swap(false, Ordering::Relaxed) {
        thread::sleep(LONGEST_CHECK);
    }
    eprintln!("an input took over {LONGEST_CHECK:?}");
    process::abort();
}

fn campaign() -> &'static Campaign {
    CAMPAIGN.get().expect("it is set before libFuzzer starts")
}

/// A panic cannot leave this function, so it aborts, and libFuzzer saves the input.
unsafe extern "C" fn test(data: *const u8, size: usize) -> c_int {
    HAS_ADVANCED.store(true, Ordering::Relaxed);
    // SAFETY: libFuzzer passes a copy of the input that it has allocated, even of an empty one.
    check_one(campaign().check, unsafe { slice::from_raw_parts(data, size) });
    0
}

/// libFuzzer calls this in place of its own mutations, which still get a third of the turns.
#[unsafe(export_name = "LLVMFuzzerCustomMutator")]
unsafe extern "C" fn mutate(data: *mut u8, size: usize, room: usize, seed: c_uint) -> usize {
    let mut random = Rng::with_seed(seed.into());
    // SAFETY: `data` holds `size` bytes, and has room for `room`.
    unsafe {
        if random.u8(..3) == 0 {
            return (campaign().mutate_bytes)(data, size, room);
        }
        let mut input = slice::from_raw_parts(data, size).to_vec();
        campaign().mutator.mutate(&mut input, &mut random);
        input.truncate(room);
        if input.is_empty() {
            return size;
        }
        data.copy_from_nonoverlapping(input.as_ptr(), input.len());
        input.len()
    }
}
