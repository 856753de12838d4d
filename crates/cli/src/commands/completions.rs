use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Cli;
use crate::failure::Failure;
use crate::terminal;

#[derive(Args)]
#[command(after_help = "Example: source <(outboard completions bash)")]
pub(crate) struct Completions {
    /// By default, the one in $SHELL
    shell: Option<Shell>,
}

impl Completions {
    pub(crate) fn run(self) -> Result<(), Failure> {
        let shell = self.shell.or_else(Shell::from_env).ok_or_else(|| {
            Failure::usage("name the shell: bash, elvish, fish, powershell or zsh")
        })?;
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "outboard", &mut script);
        terminal::write_stdout(&script)
    }
}
