//! What is compared. To add a comparison, add a row here and its definition to README.md.

use self::Load::{Itself, Proxied, Tail, Wrk};
use self::Size::{Exactly, PowerOfTen, Thousands};
use crate::program::{ON_GREENLANE, Program};

pub const OURS: &str = "greenlane";
/// The column for no runtime at all. It is shown, but is no peer.
pub const FLOOR: &str = "floor";
/// The column for greenlane with hibernation off. It is shown only on request, and is no peer.
pub const RESIDENT: &str = "resident";
/// What stands behind a proxy.
pub const BACKEND: Program = BARE.program;

pub struct Row {
    pub name: &'static str,
    pub procs: &'static [usize],
    pub size: Size,
    pub load: Load,
    /// In each of these, lower is better.
    pub metrics: &'static [&'static str],
    pub entrants: &'static [Entrant],
}

/// N at full scale, and what it must stay when scaled.
#[derive(Clone, Copy)]
pub enum Size {
    Thousands(u64),
    PowerOfTen(u64),
    Exactly(u64),
}

/// Who drives the program. For a server, N is how many milliseconds the load lasts.
#[derive(Clone, Copy)]
pub enum Load {
    Itself,
    Wrk {
        connections: u32,
    },
    /// As `Wrk`, through the program to [`BACKEND`].
    Proxied {
        connections: u32,
    },
    Tail,
}

#[derive(Clone, Copy)]
pub struct Entrant {
    pub peer: &'static str,
    pub program: Program,
    /// What the program calls this row, if not by the row's name.
    pub workload: Option<&'static str>,
    pub largest_n: u64,
}

impl Size {
    pub fn scaled(self, scale: f64) -> u64 {
        let times = |n: u64| n as f64 * scale;
        match self {
            Thousands(n) => (times(n) as u64 / 1000).max(1) * 1000,
            PowerOfTen(n) => 10u64.pow(times(n).log10().round().max(2.0) as u32),
            Exactly(n) => (times(n) as u64).max(10),
        }
    }
}

impl Entrant {
    const fn new(peer: &'static str, program: Program) -> Self {
        Self { peer, program, workload: None, largest_n: u64::MAX }
    }

    const fn running(self, workload: &'static str) -> Self {
        Self { workload: Some(workload), ..self }
    }

    const fn up_to(self, largest_n: u64) -> Self {
        Self { largest_n, ..self }
    }
}

const GREENLANE: Entrant = Entrant::new(OURS, ON_GREENLANE);
const GO: Entrant = Entrant::new("go", Program::Go);
const JAVA: Entrant = Entrant::new("java", Program::Java);
const TOKIO: Entrant = Entrant::new("tokio", Program::Rust("on_tokio"));
const MAY: Entrant = Entrant::new("may", Program::Rust("on_may"));
const BARE: Entrant = Entrant::new(FLOOR, Program::Rust("on_floor"));
const GATEWAY: Entrant = Entrant::new(OURS, Program::Gateway);
const COROSENSEI: Entrant = Entrant::new("corosensei", Program::Rust("on_corosensei"));
/// may takes two mappings a task, and the default `vm.max_map_count` is 65,530.
const FEW_MAY: Entrant = MAY.up_to(30_000);
/// A hop to another thread takes tens of microseconds.
const BRIEF_TOKIO: Entrant = TOKIO.up_to(20_000);

const ALL: &[Entrant] = &[GREENLANE, GO, JAVA, TOKIO, MAY];
const ALL_AND_FLOOR: &[Entrant] = &[GREENLANE, GO, JAVA, TOKIO, MAY, BARE];
const CROWDED: &[Entrant] = &[GREENLANE, GO, JAVA, TOKIO, FEW_MAY];

const fn row(name: &'static str, size: Size, entrants: &'static [Entrant]) -> Row {
    Row { name, procs: &[1, 2], size, load: Itself, metrics: &["ns_per_op"], entrants }
}

impl Row {
    /// The entrants, with greenlane's twin beside it.
    pub fn columns(&self) -> impl Iterator<Item = Entrant> {
        self.entrants.iter().flat_map(|&entrant| {
            let twin = Entrant { peer: RESIDENT, program: Program::Resident, ..entrant };
            [entrant].into_iter().chain((entrant.program == ON_GREENLANE).then_some(twin))
        })
    }

    const fn on(self, procs: &'static [usize]) -> Self {
        Self { procs, ..self }
    }

    const fn showing(self, metrics: &'static [&'static str]) -> Self {
        Self { metrics, ..self }
    }
}

const fn http(name: &'static str, connections: u32, entrants: &'static [Entrant]) -> Row {
    let row = row(name, Exactly(3000), entrants).on(&[1]).showing(&["cpu_us_per_request"]);
    Row { load: Wrk { connections }, ..row }
}

const fn wakers(name: &'static str) -> Row {
    let row = row(name, Thousands(200_000), &[GREENLANE, GO, JAVA, TOKIO]);
    row.on(&[2]).showing(&["cpu_ns", "bytes_per_task"])
}

/// These programs fix their own size.
const fn allocator(name: &'static str) -> Row {
    const ALLOCATORS: &[Entrant] = &[
        Entrant::new(OURS, Program::Rust("alloc_greenlane")),
        Entrant::new("mimalloc", Program::Rust("alloc_mimalloc")),
        Entrant::new("glibc", Program::Rust("alloc_glibc")),
    ];
    row(name, Exactly(0), ALLOCATORS).on(&[2]).showing(&["ns_per_op", "peak_bytes"])
}

const PARKING: &[&str] = &["bytes_per_task", "park_ns", "wake_ns"];
const LATENESS: &[&str] = &["p50_late_us", "p99_late_us", "cpu_ns"];

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    row("spawn", Thousands(1_000_000), CROWDED),
    row("yield", Thousands(2_000_000), ALL),
    row("skynet", PowerOfTen(1_000_000), &[GREENLANE, GO, JAVA, TOKIO, MAY.up_to(10_000)]),
    row("pingpong", Thousands(500_000), ALL),
    row("mpmc", Thousands(2_000_000), ALL),
    row("select", Thousands(2_000_000), &[GREENLANE, GO, TOKIO]),
    row("mutex", Thousands(2_000_000), ALL),
    row("parked", Thousands(1_000_000), CROWDED).showing(PARKING),
    row("parked_copying", Thousands(1_000_000), &[
        GREENLANE, GO.running("parked"), JAVA.running("parked"), TOKIO.running("parked"),
    ]).showing(PARKING),
    row("sleep", Thousands(100_000), CROWDED).showing(LATENESS),
    row("sleep_10k", Thousands(10_000), &[
        GREENLANE.running("sleep"), GO.running("sleep"), JAVA.running("sleep"),
        TOKIO.running("sleep"), MAY.running("sleep"),
    ]).showing(LATENESS),
    wakers("wakers_50"),
    wakers("wakers_500"),
    wakers("wakers_5000"),
    row("blocked", Exactly(500), ALL).on(&[1]).showing(&["worst_gap_ms"]),
    row("rawblocked", Exactly(500), &[GREENLANE.running("blocked"), GO]).on(&[1]).showing(&["worst_gap_ms"]),
    row("hog", Exactly(500), ALL).on(&[1]).showing(&["worst_gap_ms"]),
    row("blocking", Thousands(5_000_000), &[GREENLANE, BRIEF_TOKIO]),
    row("file", Thousands(300_000), &[GREENLANE, GO, JAVA, BRIEF_TOKIO, MAY, BARE]),
    row("cpu", Exactly(1000), ALL_AND_FLOOR).on(&[2]).showing(&["ns_per_op", "peak_threads"]),
    row("steal", Exactly(800), &[GREENLANE, GO]),
    row("continuation", Thousands(100_000_000), &[GREENLANE, COROSENSEI]).on(&[1]),
    row("echo", Thousands(100_000), ALL_AND_FLOOR),
    http("http", 100, ALL_AND_FLOOR),
    http("http_10k", 10_000, &[GREENLANE.running("http"), TOKIO.running("http"), BARE.running("http")]),
    http("http_example", 100, &[
        Entrant::new(OURS, Program::Example("http_example")), GO.running("nethttp"), BARE.running("http"),
    ]),
    Row { load: Proxied { connections: 100 }, ..http("gateway", 100, &[GATEWAY, GO]) },
    Row { load: Tail, ..row("tail", Exactly(3000), ALL).on(&[1]).showing(&["p50_us", "p99_us"]) },
    allocator("alloc_small"),
    allocator("alloc_handoff"),
    allocator("alloc_mixed"),
];
