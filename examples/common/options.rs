//! The command line.

use std::fmt::Display;
use std::process::{self, ExitCode};
use std::str::FromStr;

use anyhow::{Result, anyhow, bail};

/// The options that have not been taken yet.
pub(crate) struct Arguments(pico_args::Arguments);

impl Arguments {
    /// Takes the value of `name`, if it was given.
    pub(crate) fn take<T: FromStr<Err: Display>>(
        &mut self,
        name: &'static str,
    ) -> Result<Option<T>> {
        self.0.opt_value_from_str(name).map_err(|error| anyhow!("{name}: {error}"))
    }
}

/// Reads the command line with `parse`. Ends the process if help is wanted or an option is wrong.
pub(crate) fn read<T>(usage: &str, parse: impl FnOnce(&mut Arguments) -> Result<T>) -> T {
    let mut arguments = Arguments(pico_args::Arguments::from_env());
    if arguments.0.contains(["-h", "--help"]) {
        println!("{usage}");
        process::exit(0);
    }
    let options = parse(&mut arguments).and_then(|options| match arguments.0.finish().first() {
        Some(extra) => bail!("unknown or repeated option {extra:?}"),
        None => Ok(options),
    });
    options.unwrap_or_else(|error| {
        eprintln!("error: {error:#}\n\n{usage}");
        process::exit(2)
    })
}

/// Prints a failure with its causes on one line.
pub(crate) fn report(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
