//! The fault campaign, cut down to one fault of each kind.

use clap::Parser;
use wakeline_chaos::Options;

#[test]
fn one_fault_of_each_kind_breaks_no_promise() {
    let binary = env!("CARGO_BIN_EXE_wakeline");
    let arguments = "chaos --seed 1 --each-once --rate 25 --wakeline";
    let options = Options::parse_from(arguments.split(' ').chain([binary]));
    let report = wakeline_chaos::run(&options);
    assert!(report.has_passed(), "{report}");
    println!("{report}");
}
