//! What the figures were measured on.

use std::fs::read_to_string;
use std::process::Command;

use wakeline_services::{Debezium, Kafka, PgVersion, run};

use crate::contender::Contender;
use crate::options::Options;

pub fn hardware() -> String {
    let field = |file: &str, name: &str| {
        let text = read_to_string(file).ok()?;
        Some(text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_owned())
    };
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let processor = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.to_owned());
    let kibibytes = field("/proc/meminfo", "MemTotal").and_then(|total| total.trim_end_matches(" kB").parse().ok());
    let gibibytes = kibibytes.unwrap_or(f64::NAN) / f64::from(1 << 20);
    let kernel = run(Command::new("uname").arg("-sr"));
    format!("All on one machine: {cores} cores of {processor}, {gibibytes:.0} GiB, {}.", kernel.trim())
}

pub fn versions(options: &Options) -> String {
    let version = |command: &mut Command| run(command.arg("--version")).lines().next().unwrap_or_default().to_owned();
    let mut versions = vec![
        version(&mut Command::new(PgVersion::newest().bin_dir().join("postgres"))),
        format!("Kafka {}", Kafka::version()),
        format!("Debezium {}", Debezium::version()),
        version(&mut Command::new("java")),
    ];
    if options.includes(Contender::Wakeline) {
        versions.insert(0, version(&mut Command::new(&options.wakeline)));
    }
    format!("{}.", versions.join(", "))
}
