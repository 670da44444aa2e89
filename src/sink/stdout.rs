//! One value per line, and no tombstones.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;

use async_trait::async_trait;
use wakeline_actors::Fault;
use wakeline_actors::format::{Format, Records};
use wakeline_actors::sink::Sink;

use super::Downstream;
use super::lines::{Lines, Target, sync_if_possible};
use crate::check::{Finding, TableKey};
use crate::format::layout::Layout;

/// Whether it is a pipe that nobody reads any more.
pub fn is_abandoned() -> bool {
    let mut stdout = libc::pollfd { fd: libc::STDOUT_FILENO, events: 0, revents: 0 };
    // SAFETY: it is given one entry, and told so.
    unsafe { libc::poll(&raw mut stdout, 1, 0) == 1 && stdout.revents & (libc::POLLERR | libc::POLLHUP) != 0 }
}

pub struct Stdout;

#[async_trait(?Send)]
impl Downstream for Stdout {
    fn sink(&self, format: Box<dyn Format>, _rows: Option<Layout>) -> (Box<dyn Sink>, Box<dyn Format>) {
        (Box::new(Lines::new(Self)), format)
    }

    async fn check(&self, _tables: &[TableKey]) -> Result<Vec<Finding>, Fault> {
        Ok(vec![Finding::usable("stdout", Ok(()))])
    }
}

impl Target for Stdout {
    fn prepare(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn render(&self, records: &Records, out: &mut Vec<u8>) {
        for value in records.records.iter().filter_map(|record| record.value.as_ref()) {
            out.extend_from_slice(records.slice(value));
            out.push(b'\n');
        }
    }

    fn write(&mut self, lines: &[u8]) -> Result<(), Fault> {
        let mut stdout = std::io::stdout().lock();
        stdout.write_all(lines).and_then(|()| stdout.flush()).map_err(|error| {
            if error.kind() == ErrorKind::BrokenPipe {
                // SAFETY: no preconditions. The reader will not come back, so the service stops as if asked to.
                unsafe { libc::kill(libc::getpid(), libc::SIGTERM) };
            }
            fault(error)
        })
    }

    fn sync(&mut self) -> Result<(), Fault> {
        std::io::stdout()
            .as_fd()
            .try_clone_to_owned()
            .and_then(|handle| sync_if_possible(&File::from(handle)))
            .map_err(fault)
    }
}

fn fault(error: std::io::Error) -> Fault {
    Fault::transient(format!("cannot write to stdout: {error}"))
}
