//! The signals that stop a command.

use tokio::signal::unix::{Signal, SignalKind, signal};

pub fn listen_for(kind: SignalKind) -> Result<Signal, String> {
    signal(kind).map_err(|error| format!("cannot listen for signals: {error}"))
}

pub struct StopSignals(Vec<Signal>);

impl StopSignals {
    pub fn listen() -> Result<Self, String> {
        Ok(Self(vec![listen_for(SignalKind::terminate())?, listen_for(SignalKind::interrupt())?]))
    }

    /// A closed terminal then ends the command as cleanly as Ctrl-C, unless it runs under `nohup`.
    pub fn and_hangup(mut self) -> Result<Self, String> {
        // SAFETY: ignoring a signal installs no code.
        if unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) } != libc::SIG_IGN {
            self.0.push(listen_for(SignalKind::hangup())?);
        }
        Ok(self)
    }

    pub async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
