//! The module's two functions. They hand out addresses and take only lengths, so no argument can be a wild pointer.

use std::{cell::RefCell, iter, mem, ptr};

use crate::{Instance, Response};

const MAX_INPUT: usize = 256 << 20;

#[derive(Default)]
struct Boundary {
    instance: Instance,
    input: Vec<u8>,
    /// Keeps alive what `table` points at.
    response: Response,
    table: Vec<usize>,
}

thread_local! {
    static BOUNDARY: RefCell<Boundary> = RefCell::default();
}

/// A buffer for the next call's input, or null if it is too large. The last response is freed.
#[allow(unsafe_code)]
// SAFETY: no other symbol has this name.
#[unsafe(no_mangle)]
extern "C" fn outboard_input(length: usize) -> *mut u8 {
    BOUNDARY.with_borrow_mut(|boundary| {
        (boundary.input, boundary.response) = Default::default();
        if length > MAX_INPUT || boundary.input.try_reserve_exact(length).is_err() {
            return ptr::null_mut();
        }
        boundary.input.resize(length, 0);
        boundary.input.as_mut_ptr()
    })
}

/// Runs the request in the input's first `json_length` bytes; the rest is its payload.
///
/// Returns a table: the number of parts, then the address and length of each. The first is the JSON response.
#[allow(unsafe_code)]
// SAFETY: no other symbol has this name.
#[unsafe(no_mangle)]
extern "C" fn outboard_call(json_length: usize) -> *const usize {
    BOUNDARY.with_borrow_mut(|Boundary { instance, input, response, table }| {
        let input = mem::take(input);
        let (request, payload) = input.split_at(json_length.min(input.len()));
        *response = instance.call(request, payload);

        let parts = iter::once(&response.json[..]).chain(response.body.iter().map(|it| &it[..]));
        table.clear();
        table.push(1 + response.body.len());
        table.extend(parts.flat_map(|part| [part.as_ptr().expose_provenance(), part.len()]));
        table.as_ptr()
    })
}
