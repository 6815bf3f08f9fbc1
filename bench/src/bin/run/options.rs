//! The command line.

use anyhow::{Context, Result, bail, ensure};
use lexopt::prelude::*;

use crate::table::{RESIDENT, ROWS, Row};

const USAGE: &str = "\
usage: bench/run [OPTIONS] [WORKLOAD...]

  --peers A,B     only these columns (default: all but `resident`)
  --procs 1,2     these numbers of workers (default: each workload's own)
  --rounds N      runs to take each median from (default: 3)
  --scale X       multiplies every size, from 0.001 to 10 (default: 1)
  --build-only    builds what the comparison needs, and stops";

pub struct Options {
    workloads: Vec<String>,
    peers: Vec<String>,
    pub procs: Vec<usize>,
    pub rounds: u32,
    pub scale: f64,
    pub build_only: bool,
}

impl Options {
    pub fn from_command_line() -> Result<Self> {
        let (workloads, peers, procs) = Default::default();
        let mut options =
            Self { workloads, peers, procs, rounds: 3, scale: 1.0, build_only: false };
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Long("peers") => {
                    options.peers.extend(parser.value()?.string()?.split(',').map(String::from))
                }
                Long("procs") => {
                    for procs in parser.value()?.string()?.split(',') {
                        options
                            .procs
                            .push(procs.parse().with_context(|| format!("--procs {procs:?}"))?);
                    }
                }
                Long("rounds") => options.rounds = parser.value()?.parse().context("--rounds")?,
                Long("scale") => options.scale = parser.value()?.parse().context("--scale")?,
                Long("build-only") => options.build_only = true,
                Short('h') | Long("help") => {
                    println!("{USAGE}\n\nworkloads: {}", workload_names().join(", "));
                    std::process::exit(0);
                }
                Value(workload) => options.workloads.push(workload.string()?),
                _ => bail!("{}\n{USAGE}", argument.unexpected()),
            }
        }
        options.procs.sort_unstable();
        options.procs.dedup();
        ensure!(options.rounds > 0, "--rounds must be at least 1");
        ensure!(!options.procs.contains(&0), "--procs must be at least 1");
        ensure!((0.001..=10.0).contains(&options.scale), "--scale must be from 0.001 to 10");
        check_names("workload", &options.workloads, &workload_names())?;
        let mut peers: Vec<_> =
            ROWS.iter().flat_map(Row::columns).map(|entrant| entrant.peer).collect();
        peers.sort_unstable();
        peers.dedup();
        check_names("peer", &options.peers, &peers)?;
        Ok(options)
    }

    pub fn wants(&self, workload: &str, peer: &str) -> bool {
        let allows =
            |names: &[String], name| names.is_empty() || names.iter().any(|chosen| chosen == name);
        let is_hidden = peer == RESIDENT && self.peers.is_empty();
        allows(&self.workloads, workload) && allows(&self.peers, peer) && !is_hidden
    }
}

fn workload_names() -> Vec<&'static str> {
    ROWS.iter().map(|row| row.name).collect()
}

fn check_names(kind: &str, given: &[String], known: &[&str]) -> Result<()> {
    match given.iter().find(|name| !known.contains(&name.as_str())) {
        Some(name) => bail!("no {kind} is called {name:?}; choose from {}", known.join(", ")),
        None => Ok(()),
    }
}
