//! The first program of a sandbox's pod. `build.rs` compiles this file by itself.
//!
//! A ConfigMap holds 1 MiB, so the guest comes in parts, and an image may have nothing to join them with. Without
//! the standard library this program fits in one.
//!
//! - `loader mkdir FOLDER...` makes folders that belong to its user.
//! - `loader ARGUMENTS...` joins the parts in memory and becomes the guest, with those arguments.

#![no_std]
#![no_main]

use core::ffi::{CStr, c_char, c_int, c_uint};

const MFD_CLOEXEC: c_uint = 0x1;
const MFD_EXEC: c_uint = 0x10;

#[link(name = "c", kind = "static", modifiers = "-bundle")]
#[cfg_attr(
    target_env = "gnu",
    link(name = "gcc_eh", kind = "static", modifiers = "-bundle"),
    link(name = "gcc", kind = "static", modifiers = "-bundle"),
    link(name = "c", kind = "static", modifiers = "-bundle")
)]
unsafe extern "C" {
    fn chmod(path: *const c_char, mode: c_uint) -> c_int;
    fn close(file: c_int) -> c_int;
    fn fexecve(file: c_int, arguments: Strings, variables: Strings) -> c_int;
    fn memfd_create(name: *const c_char, flags: c_uint) -> c_int;
    fn mkdir(path: *const c_char, mode: c_uint) -> c_int;
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn perror(context: *const c_char);
    fn read(file: c_int, buffer: *mut u8, length: usize) -> isize;
    fn write(file: c_int, buffer: *const u8, length: usize) -> isize;
    safe fn _exit(status: c_int) -> !;
}

/// C strings, up to a null pointer.
type Strings = *const *const c_char;

#[unsafe(no_mangle)]
unsafe extern "C" fn main(count: c_int, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: the C library passes `count` valid strings, and both lists end with a null pointer.
    unsafe {
        if let [_, mode, folders @ ..] = core::slice::from_raw_parts(arguments, count as usize)
            && CStr::from_ptr(*mode) == c"mkdir"
        {
            for &folder in folders {
                mkdir(folder, 0o755);
                // This drops the setgid bit that the volume passes on, and fails if there is no folder.
                require(chmod(folder, 0o755) == 0, c"cannot make a folder on the volume");
            }
            return 0;
        }
        fexecve(join_parts(), arguments, variables);
    }
    fail(c"cannot run the guest")
}

/// A file in memory, which nothing in the pod can change once it runs.
fn join_parts() -> c_int {
    let (mut path, mut buffer) = (*b"/outboard/program/part-a\0", [0; 64 * 1024]);
    // SAFETY: each string ends with NUL, and each length is within its buffer.
    unsafe {
        let mut guest = memfd_create(c"outboard-guest".as_ptr(), MFD_CLOEXEC | MFD_EXEC);
        if guest < 0 {
            // Linux knows that flag since 6.3.
            guest = memfd_create(c"outboard-guest".as_ptr(), MFD_CLOEXEC);
        }
        require(guest >= 0, c"cannot make a program in memory; see the node's vm.memfd_noexec");
        for letter in b'a'..=b'z' {
            path[path.len() - 2] = letter;
            let part = open(path.as_ptr().cast(), 0);
            if part < 0 {
                break;
            }
            let mut length = 1;
            while length != 0 {
                length = read(part, buffer.as_mut_ptr(), buffer.len());
                let is_copied =
                    length >= 0 && write(guest, buffer.as_ptr(), length as usize) == length;
                require(is_copied, c"cannot copy the guest");
            }
            close(part);
        }
        guest
    }
}

fn require(holds: bool, otherwise: &CStr) {
    if !holds {
        fail(otherwise);
    }
}

fn fail(context: &CStr) -> ! {
    // SAFETY: the string ends with NUL.
    unsafe { perror(context.as_ptr()) };
    _exit(1)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    _exit(101)
}
