//! Paced reading.

use std::time::Duration;

use socket2::Socket;

fn knob(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |v| v.parse().unwrap())
}

pub struct Pacer {
    socket: Option<Socket>,
    on: bool,
    short: bool,
    window: usize,
    threshold: usize,
    sleep: Duration,
}

impl Pacer {
    pub const BURST_GAP: Duration = Duration::from_millis(2);

    pub fn new(socket: Option<Socket>) -> Self {
        Self { socket, on: false, short: false, window: knob("P_WINDOW", 65536) as usize, threshold: knob("P_SHORT", 8192) as usize, sleep: Duration::from_millis(knob("P_SLEEP", 20)) }
    }

    pub fn set_far_behind(&mut self, behind: bool) {
        if let Some(socket) = self.socket.as_ref().filter(|_| behind != self.on) {
            self.on = behind;
            let _ = socket.set_recv_buffer_size(if behind { self.window } else { 4 << 20 });
        }
    }

    pub fn after_read(&mut self, count: usize) {
        self.short = count < self.threshold;
    }

    pub fn expects_more(&self) -> bool {
        self.on && !self.short
    }

    pub async fn pause(&mut self) {
        if self.on && std::mem::take(&mut self.short) {
            tokio::time::sleep(self.sleep).await;
        }
    }
}
