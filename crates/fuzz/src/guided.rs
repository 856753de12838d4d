//! Runs a target under libFuzzer, through `bolero`. Only `cargo xtask fuzz` compiles this.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const INPUT_TIMEOUT: Duration = Duration::from_secs(20);

/// libFuzzer runs them all before it starts, which must leave a slow target most of its time.
const MAX_SEED_FILES: usize = 300;

static HAS_ADVANCED: AtomicBool = AtomicBool::new(true);

/// Adds `inputs` and `words` to the corpus and the dictionary in the current folder, and exits when the time is up.
pub(crate) fn run(inputs: impl Iterator<Item = Vec<u8>>, words: &[Vec<u8>], check: fn(&[u8])) {
    for (number, input) in inputs.take(MAX_SEED_FILES).enumerate() {
        fs::write(format!("corpus/seed-{number}"), input).expect("the corpus is writable");
    }
    // libFuzzer refuses an empty word, and an empty dictionary.
    let words = words.iter().map(Vec::as_slice).filter(|word| !word.is_empty()).chain([&b"0"[..]]);
    let dictionary: String = words.map(|word| format!("\"{}\"\n", word.escape_ascii())).collect();
    fs::write("dictionary", dictionary).expect("the folder is writable");

    std::thread::spawn(abort_when_stuck);
    bolero::check!().for_each(|input: &[u8]| {
        HAS_ADVANCED.store(true, Ordering::Relaxed);
        check(input);
    });
}

/// libFuzzer's own timeout works only on the main thread, which a test is not on.
fn abort_when_stuck() {
    while HAS_ADVANCED.swap(false, Ordering::Relaxed) {
        std::thread::sleep(INPUT_TIMEOUT);
    }
    eprintln!("an input took over {INPUT_TIMEOUT:?}");
    std::process::abort();
}
