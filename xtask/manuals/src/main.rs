//! `manuals SHARE`: writes man pages and shell completions into a folder laid out as `/usr/share` is.
//!
//! It is a program of its own so that xtask builds without the product, and the product without the generators.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("name the folder to write to")?);
    for (program, section) in [(ledger_cli::Cli::command(), 1), (ledger_daemon::cli::Cli::command(), 8)] {
        let mut program = program.disable_help_subcommand(true);
        program.build();
        write_pages(&program, section, &share.join(format!("man/man{section}")))?;
        write_completions(&mut program, &share)?;
    }
    Ok(())
}

/// One page for the command, and one for each command below it.
fn write_pages(command: &Command, section: u8, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let source = concat!("vpnw-ledger ", env!("CARGO_PKG_VERSION"));
    Man::new(command.clone()).section(section.to_string()).source(source).generate_to(folder)?;
    let mut shown = command.get_subcommands().filter(|below| !below.is_hide_set());
    shown.try_for_each(|below| write_pages(below, section, folder))
}

fn write_completions(program: &mut Command, share: &Path) -> Result<()> {
    let name = program.get_name().to_owned();
    for (shell, folder, file) in [
        (Shell::Bash, "bash-completion/completions", name.clone()),
        (Shell::Zsh, "zsh/vendor-completions", format!("_{name}")),
        (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
    ] {
        let (folder, mut script) = (share.join(folder), Vec::new());
        clap_complete::generate(shell, program, &name, &mut script);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(file), script)?;
    }
    Ok(())
}
