//! `chaintape completions`, which prints a shell's completion script.

use clap_complete::Shell;

use crate::{
    exit::{Exit, Problem},
    terminal::output,
};

/// Print a shell's completions
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(chaintape completions bash)\n  \
    chaintape completions fish > ~/.config/fish/completions/chaintape.fish")]
pub(crate) struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn run(args: &Args, mut command: clap::Command) -> Result<Exit, Problem> {
    // clap_complete would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "chaintape", &mut script);
    output(|out| out.write_all(&script)).map(|()| Exit::Success)
}
