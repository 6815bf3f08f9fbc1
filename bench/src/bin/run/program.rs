//! Builds the programs and says how to start them.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

pub const ON_GREENLANE: Program = Program::Rust("on_greenlane");

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Go,
    Java,
    /// A binary of this package that takes `WORKLOAD PROCS N`.
    Rust(&'static str),
    /// `on_greenlane` with hibernation off.
    Resident,
    /// A binary of this package that takes an address to listen on.
    Example(&'static str),
    /// `examples/gateway`, built as its users build it, which keeps TLS out of this package.
    Gateway,
}

/// Where everything is built: beside the runner.
pub fn output_directory() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(""))
}

pub fn is_installed(tool: &str) -> bool {
    let probe =
        Command::new(tool).arg("--help").stdout(Stdio::null()).stderr(Stdio::null()).status();
    !probe.is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

impl Program {
    pub fn toolchain(self) -> &'static str {
        match self {
            Self::Go => "go",
            Self::Java => "javac",
            Self::Rust(_) | Self::Resident | Self::Example(_) | Self::Gateway => "cargo",
        }
    }

    pub fn build(self, output: &Path) -> Result<()> {
        let mut command = Command::new(self.toolchain());
        command.current_dir(SOURCE);
        match self {
            Self::Go => command
                .args(["build", "-C", "go", "-buildvcs=false", "-o"])
                .arg(output.join("on_go")),
            Self::Java => {
                let modified =
                    |path: PathBuf| path.metadata().and_then(|file| file.modified()).ok();
                let source = Path::new(SOURCE).join("java/Peer.java");
                if modified(output.join("java/Peer.class")) > modified(source.clone()) {
                    return Ok(());
                }
                command.arg("-d").arg(output.join("java")).arg(source)
            }
            Self::Rust(name) | Self::Example(name) => {
                command.args(["build", "--quiet", "--release", "--bin", name])
            }
            Self::Resident => return ON_GREENLANE.build(output),
            Self::Gateway => command
                .args(["build", "--quiet", "--release", "--example", "gateway"])
                .args(["--manifest-path", "../Cargo.toml", "--target-dir", "../target"]),
        };
        ensure!(command.status().context("cannot start a build")?.success(), "{command:?} failed");
        Ok(())
    }

    pub fn command_line(
        self,
        output: &Path,
        workload: &str,
        procs: usize,
        n: u64,
    ) -> Vec<OsString> {
        let mut line: Vec<OsString> = match self {
            Self::Go => vec![output.join("on_go").into()],
            Self::Java => {
                let (native, classes) = ("--enable-native-access=ALL-UNNAMED", output.join("java"));
                vec!["java".into(), native.into(), "-cp".into(), classes.into(), "Peer".into()]
            }
            Self::Rust(name) => vec![output.join(name).into()],
            Self::Resident => {
                let off = ["env", "BENCH_NO_HIBERNATION=1"].map(OsString::from);
                return [&off[..], &ON_GREENLANE.command_line(output, workload, procs, n)].concat();
            }
            Self::Example(name) => return vec![output.join(name).into(), "127.0.0.1:0".into()],
            Self::Gateway => {
                let gateway = Path::new(SOURCE).join("../target/release/examples/gateway");
                return vec![gateway.into(), "--listen".into(), "127.0.0.1:0".into()];
            }
        };
        line.extend([workload.into(), procs.to_string().into(), n.to_string().into()]);
        line
    }
}
