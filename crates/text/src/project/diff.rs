//! What differs between two texts, so that the rest can keep its bytes.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// After this the changes are still right, but larger than they need be.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// Larger runs of changed lines are replaced whole.
const MAX_REFINED_BYTES: usize = 1 << 20;

/// A part of the old text, and the part of the new one that replaces it.
pub(super) type Change = (Range<usize>, Range<usize>);

/// Compares lines, and then the characters of those that changed.
pub(super) fn changes(old: &str, new: &str) -> Vec<Change> {
    let deadline = Instant::now() + TIME_LIMIT;
    let mut changes = Vec::new();
    for (from, to) in compare(old, new, |it| it == '\n', deadline) {
        if from.len() + to.len() > MAX_REFINED_BYTES {
            changes.push((from, to));
            continue;
        }
        let shift = |part: Range<usize>, by: usize| part.start + by..part.end + by;
        let within = compare(&old[from.clone()], &new[to.clone()], |_| true, deadline);
        changes.extend(within.into_iter().map(|(a, b)| (shift(a, from.start), shift(b, to.start))));
    }
    changes
}

fn compare(old: &str, new: &str, ends_piece: fn(char) -> bool, deadline: Instant) -> Vec<Change> {
    let [old, new] = [old, new].map(|text| text.split_inclusive(ends_piece).collect::<Vec<_>>());
    let bytes = |pieces: &[&str]| pieces.iter().map(|piece| piece.len()).sum::<usize>();
    let (mut changes, mut from, mut to) = (Vec::new(), 0..0, 0..0);
    for operation in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline)) {
        from = from.end..from.end + bytes(&old[operation.old_range()]);
        to = to.end..to.end + bytes(&new[operation.new_range()]);
        if operation.tag() != DiffTag::Equal {
            changes.push((from.clone(), to.clone()));
        }
    }
    changes
}
