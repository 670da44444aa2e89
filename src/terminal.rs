//! All that is printed for people. Table names and server messages pass through here, so control characters do not.

use std::io::{self, Write};

use parking_lot::Mutex;

/// The lines that stay below all else on stderr.
static FOOTER: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// Few enough for the cursor to get back above them on any terminal.
const MAX_FOOTER_LINES: usize = 12;

/// Escapes control characters, but for line breaks.
fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            safe.extend(character.escape_unicode())
        } else {
            safe.push(character)
        }
    }
    safe
}

pub fn one_line(text: &str) -> String {
    printable(text).replace('\n', " ")
}

/// Indents the later lines, so that none can pass for an entry of its own.
pub fn entry(text: &str) -> String {
    printable(text.trim_end_matches('\n')).replace('\n', "\n    ")
}

/// To stderr.
pub fn say(text: &str) {
    let footer = FOOTER.lock();
    redraw(&footer, &format!("{}\n", entry(text)), &footer);
}

/// Call it only if stderr is a terminal.
pub fn set_footer(lines: &[String]) {
    let lines: Vec<_> = lines.iter().take(MAX_FOOTER_LINES).map(|line| one_line(line)).collect();
    let mut footer = FOOTER.lock();
    redraw(&footer, "", &lines);
    *footer = lines;
}

fn redraw(old_footer: &[String], text: &str, footer: &[String]) {
    let erase = "\x1b[F\x1b[K".repeat(old_footer.len());
    // With wrapping off, each takes one row.
    let footer: String = footer.iter().map(|line| format!("\x1b[?7l{line}\x1b[?7h\n")).collect();
    let _ = io::stderr().write_all(format!("{erase}{text}{footer}").as_bytes());
}

/// To stdout. False once nobody reads it.
pub fn print(text: &str) -> bool {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).is_ok()
}

pub fn fail(message: &str) {
    if tracing::dispatcher::has_been_set() { tracing::error!("{message}") } else { say(&format!("error: {message}")) }
}
