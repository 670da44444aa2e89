use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let report = wakeline_chaos::run(&wakeline_chaos::Options::parse());
    println!("\n{report}");
    if report.has_passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
