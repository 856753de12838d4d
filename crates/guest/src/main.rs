//! The program inside every sandbox.

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    use outboard_guest::serve;

    const USAGE: &str = "usage: outboard-guest serve --socket PATH|@NAME [--workspace DIR] [--home DIR] [--scratch DIR] \
                         [--linger-ms N] | relay --socket PATH|@NAME | jail | version";

    let mut arguments = std::env::args_os().skip(1);
    let mode = arguments.next().unwrap_or_default();
    let result = match mode.to_str() {
        Some("serve") => serve::serve_main(arguments),
        Some("relay") => serve::relay_main(arguments),
        Some("jail") => {
            let (listener, boot) = outboard_guest::jail::enter();
            serve::serve(listener, boot)
        }
        Some("version") => {
            println!("{}", outboard_guest::protocol::VERSION);
            Ok(())
        }
        _ => Err(std::io::Error::other(USAGE)),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("outboard-guest: {error}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("outboard-guest runs only on Linux");
    ExitCode::FAILURE
}
