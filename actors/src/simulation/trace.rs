//! What a schedule did and which promise it broke. The engine's log and its panics end up here too.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::sync::Once;

use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};

thread_local! {
    static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub struct Trace {
    /// `None` unless they were asked for.
    pub lines: Option<Vec<String>>,
    /// The first: the rest may follow from it.
    pub violation: Option<String>,
    /// The situations that the schedule got into.
    pub reached: BTreeSet<&'static str>,
}

macro_rules! note {
    ($($text:tt)*) => { $crate::simulation::trace::add_line(format_args!($($text)*)) };
}

macro_rules! violation {
    ($($text:tt)*) => { $crate::simulation::trace::add_violation(format!($($text)*)) };
}

pub(super) use {note, violation};

/// Runs `schedule` and returns its trace.
pub fn record(keeps_lines: bool, schedule: impl FnOnce()) -> Trace {
    // A supervisor would restart an actor that panics, and the schedule might still end well.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        // One that is set for a thread would miss the lines that another test's thread has met first.
        tracing::subscriber::set_global_default(EngineLog).expect("no other test logs");
        let outer = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            violation!("{panic}");
            outer(panic);
        }));
    });
    TRACE.set(Some(Trace { lines: keeps_lines.then(Vec::new), ..Trace::default() }));
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(schedule));
    TRACE.take().expect("it was just set")
}

fn with_trace(work: impl FnOnce(&mut Trace)) {
    TRACE.with_borrow_mut(|trace| trace.as_mut().filter(|trace| trace.violation.is_none()).map(work));
}

pub fn add_line(line: fmt::Arguments) {
    with_trace(|trace| {
        if let Some(lines) = &mut trace.lines {
            lines.push(format!("{:7.3} {line}", super::host::elapsed().as_secs_f64()));
        }
    });
}

pub fn add_violation(text: String) {
    with_trace(|trace| trace.violation = Some(text));
}

pub fn reach(situation: &'static str) {
    with_trace(|trace| _ = trace.reached.insert(situation));
}

pub fn has_violation() -> bool {
    TRACE.with_borrow(|trace| trace.as_ref().is_some_and(|trace| trace.violation.is_some()))
}

struct EngineLog;

impl Subscriber for EngineLog {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::INFO
            && TRACE.with_borrow(|trace| trace.as_ref().is_some_and(|trace| trace.lines.is_some()))
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ =
                if field.name() == "message" { write!(text, " {value:?}") } else { write!(text, " {field}={value:?}") };
        });
        note!("log:{text}");
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
