//! Paced reading, which about doubles the rate at which a backlog drains.
//!
//! The server calls `send` for every message. While our receive window is open each call pays for a whole packet, and
//! that, not decoding, sets its rate. While the window is closed the calls only append to its send buffer, which later
//! leaves in large segments. So when we are far behind, the window is made small, and each time the socket runs dry we
//! stay away for a moment.
//!
//! That can hurt where the server's or a proxy's send buffer is small, or the rows are large. So the pauses are left out
//! for a short trial now and then, and stay out if that was faster.

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use socket2::Socket;

const PAUSE: Duration = Duration::from_millis(20);
/// A read that brings less has emptied the server's buffer.
const SHORT_READ_BYTES: usize = 8 * 1024;
const MIN_WINDOW_BYTES: usize = 64 * 1024;
/// The window must carry this many bytes a second over the round trip.
const DRAIN_RATE: f64 = 200e6;
/// Further away, a window small enough to close would itself limit the rate. Setting one also ends the kernel's own
/// tuning of it for good, so such a socket is left alone.
const MAX_ROUND_TRIP: Duration = Duration::from_millis(1);
/// The kernel caps this at its own limit.
const LIFTED_WINDOW_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Paced,
    Trial {
        paced_rate: f64,
    },
    /// The trial won.
    Unpaced,
}

impl Phase {
    /// The phase after `bytes` have come in `elapsed`, if it is time for another.
    fn next(self, bytes: usize, elapsed: Duration, has_had_trial: bool) -> Option<Self> {
        let (rate, seconds) = (bytes as f64 / elapsed.as_secs_f64(), elapsed.as_secs_f64());
        match self {
            Self::Paced if seconds > if has_had_trial { 5.0 } else { 0.5 } => Some(Self::Trial { paced_rate: rate }),
            // By a margin, since equal rates mean that something else is the limit, and pacing then saves processor time.
            Self::Trial { paced_rate } if seconds > 0.1 => {
                Some(if rate > 1.5 * paced_rate { Self::Unpaced } else { Self::Paced })
            }
            Self::Unpaced if seconds > 3.0 => Some(Self::Paced),
            _ => None,
        }
    }
}

pub struct Pacer {
    /// `None` if it must not be paced. On a unix socket pacing is ruinous.
    socket: Option<Socket>,
    window_bytes: usize,
    /// `None` unless far behind.
    phase: Option<Phase>,
    has_had_trial: bool,
    phase_began: Instant,
    phase_bytes: usize,
    ran_dry: bool,
}

impl Pacer {
    /// How long a part-filled batch waits for the rest of a burst.
    pub const BURST_GAP: Duration = Duration::from_millis(2);

    pub fn new(socket: Option<Socket>) -> Self {
        let round_trip = socket.as_ref().and_then(least_round_trip).filter(|&round_trip| round_trip <= MAX_ROUND_TRIP);
        let window_bytes = MIN_WINDOW_BYTES.max((round_trip.unwrap_or_default().as_secs_f64() * DRAIN_RATE) as usize);
        let socket = socket.filter(|_| round_trip.is_some());
        Self {
            socket,
            window_bytes,
            phase: None,
            has_had_trial: false,
            phase_began: Instant::now(),
            phase_bytes: 0,
            ran_dry: false,
        }
    }

    pub fn set_far_behind(&mut self, far_behind: bool) {
        if self.socket.is_some() && far_behind != self.phase.is_some() {
            self.enter(far_behind.then_some(Phase::Paced));
        }
    }

    /// The reader was not called for this long. If it waited for credit, the server is not what limits the rate, and what
    /// has been measured would only mislead.
    pub fn after_absence(&mut self, absence: Duration) {
        if absence > PAUSE / 2 && matches!(self.phase, Some(Phase::Paced | Phase::Trial { .. })) {
            (self.phase, self.phase_began, self.phase_bytes) = (Some(Phase::Paced), Instant::now(), 0);
        }
    }

    pub fn after_read(&mut self, bytes: usize) {
        let Some(phase) = self.phase else { return };
        self.phase_bytes += bytes;
        self.ran_dry = bytes < SHORT_READ_BYTES;
        // A trial starts on an empty buffer, so that it does not count what the pauses had gathered.
        if (self.ran_dry || phase != Phase::Paced)
            && let Some(next) = phase.next(self.phase_bytes, self.phase_began.elapsed(), self.has_had_trial)
        {
            self.has_had_trial = next == Phase::Paced && phase != Phase::Unpaced;
            self.enter(Some(next));
        }
    }

    /// Whether more of a burst is on its way, and worth a moment's wait to fill the batch.
    pub fn expects_more(&self) -> bool {
        self.phase.is_some() && !self.ran_dry
    }

    pub async fn pause(&mut self) {
        if self.phase == Some(Phase::Paced) && std::mem::take(&mut self.ran_dry) {
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn enter(&mut self, phase: Option<Phase>) {
        (self.phase, self.phase_began, self.phase_bytes) = (phase, Instant::now(), 0);
        let is_narrow = phase.is_some_and(|phase| phase != Phase::Unpaced);
        if let Some(socket) = &self.socket {
            // If the kernel refuses, reading is only slower.
            let _ = socket.set_recv_buffer_size(if is_narrow { self.window_bytes } else { LIFTED_WINDOW_BYTES });
        }
    }
}

fn least_round_trip(socket: &Socket) -> Option<Duration> {
    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: all zeros is a valid `tcp_info`, and the kernel writes at most `length` bytes into it.
    let (status, info) = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        (
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &mut length,
            ),
            info,
        )
    };
    (status == 0).then(|| Duration::from_micros(info.tcpi_min_rtt.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pacing_stops_only_where_a_trial_is_clearly_faster() {
        let trial = Phase::Paced.next(10_000_000, Duration::from_secs(1), false).unwrap();
        let after = |bytes| trial.next(bytes, Duration::from_millis(200), false);
        assert_eq!(
            [1_000_000, 2_200_000, 8_000_000].map(after),
            [Phase::Paced, Phase::Paced, Phase::Unpaced].map(Some)
        );
        assert_eq!(Phase::Unpaced.next(1, Duration::from_secs(4), false), Some(Phase::Paced));
    }
}
