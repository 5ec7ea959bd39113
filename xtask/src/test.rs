//! `cargo xtask test`: every test, here and then in the VM.

use anyhow::Result;

use crate::shell::{Run, cargo, is_root};
use crate::{acceptance, build, servers, tools, vm};

#[derive(clap::Args)]
pub struct Args {
    /// Leave out the tests on other kernels
    #[arg(long)]
    no_vm: bool,
}

pub fn run(args: &Args) -> Result<()> {
    tools::install(tools::FOR_TESTS)?;
    servers::install()?;
    build::programs_and_suite()?;

    let mut test = cargo();
    test.args(["test", "--workspace", "--no-fail-fast"]);
    if !is_root() {
        eprintln!("the tests load probes, so they run through sudo; the build does not");
        test.args(["--config", r#"target.'cfg(unix)'.runner = ["sudo", "--preserve-env=CI"]"#]);
    }
    test.run()?;

    if args.no_vm {
        return Ok(());
    }
    match vm::Image::check_host() {
        Err(why) if std::env::var("CI").as_deref() != Ok("true") => {
            eprintln!("skipped the tests on other kernels: {why}");
            Ok(())
        }
        _ => vm::suite::run(&vm::suite::Args::default()).and_then(|()| acceptance::run(&Default::default())),
    }
}
