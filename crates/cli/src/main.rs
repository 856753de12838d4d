//! The `outboard` command.

mod allocator;
mod backend;
mod commands;
mod failure;
mod interrupt;
mod logs;
mod settings;
mod shell_word;
mod terminal;
mod turn;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Cli;
use crate::failure::Failure;

fn main() -> ExitCode {
    // The allocator does without huge pages by turning them off, which sandboxes would inherit.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    start(Cli::parse()).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn start(cli: Cli) -> Result<(), Failure> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if cli.is_service() {
        logs::start(if cli.is_private_server() { "warn" } else { "info" })?;
        allocator::return_free_memory(&mut runtime);
    } else {
        // The turn's own output already reports a provider's errors and a failed turn.
        logs::start("warn,outboard_providers::queue=error,outboard_runtime::journal=error")?;
        // A thread for every core of a large machine would only delay the first request.
        runtime.worker_threads(2);
    }
    let runtime = runtime.enable_all().build();
    let runtime = runtime.map_err(|cause| Failure::failed(format!("cannot start: {cause}")))?;
    let outcome = runtime.block_on(cli.run());
    // A read of the terminal may still be waiting, and would keep the process for ever.
    runtime.shutdown_background();
    outcome
}
