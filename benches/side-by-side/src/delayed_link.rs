//! A slow link inside a private network namespace.
//!
//! A TCP proxy would not do: the kernel would acknowledge at once, and no window would feel the delay. Nor does every
//! kernel have netem. So a TUN device holds each packet for the far end, swaps its addresses and hands it back: a
//! connection to the far end then reaches the same port at the near end, and its replies take the same way.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use wakeline_services::run;

const ONE_WAY_DELAY: Duration = Duration::from_millis(10);
const DEVICE: &str = "delayed";
/// Jumbo frames, so that copying packets takes little from the cores under test.
const MTU: usize = 9000;
const IPV4_HEADER_BYTES: usize = 20;

pub struct DelayedLink(());

impl DelayedLink {
    /// Runs `job` on a thread with a network of its own, which all that it starts shares.
    /// Fails where such a network cannot be had.
    pub fn in_own_network<T: Send>(job: impl FnOnce(&Self) -> T + Send) -> io::Result<T> {
        thread::scope(|scope| {
            let thread = scope.spawn(|| Self::create().map(|link| job(&link)));
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Where a server listens.
    pub fn near_end(&self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, 1)
    }

    /// Where a client connects.
    pub fn far_end(&self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, 2)
    }

    pub fn measure_round_trip(&self) -> Duration {
        let listener = TcpListener::bind((self.near_end(), 0)).expect("cannot listen on the link");
        let port = listener.local_addr().unwrap().port();
        let start = Instant::now();
        TcpStream::connect((self.far_end(), port)).expect("cannot connect through the link");
        start.elapsed()
    }

    fn create() -> io::Result<Self> {
        Command::new("ip").arg("-Version").output()?;
        // SAFETY: unshare touches no memory, and moves only the calling thread.
        if unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let inlet = open_tun()?;
        let outlet = inlet.try_clone()?;
        let link = Self(());
        ip("link set lo up");
        ip(&format!("address add {} peer {} dev {DEVICE}", link.near_end(), link.far_end()));
        ip(&format!("link set {DEVICE} mtu {MTU} txqueuelen 10000 up"));
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || take_packets(inlet, &sender));
        thread::spawn(move || return_packets(outlet, receiver));
        Ok(link)
    }
}

impl Drop for DelayedLink {
    fn drop(&mut self) {
        // The pending read then fails, which ends both threads.
        ip(&format!("link delete {DEVICE}"));
    }
}

fn ip(arguments: &str) {
    run(Command::new("ip").args(arguments.split(' ')));
}

fn open_tun() -> io::Result<File> {
    let tun = File::options().read(true).write(true).open("/dev/net/tun")?;
    // SAFETY: all zeroes are a valid ifreq.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    for (slot, byte) in request.ifr_name.iter_mut().zip(DEVICE.bytes()) {
        *slot = byte as libc::c_char;
    }
    // SAFETY: TUNSETIFF takes a pointer to an ifreq, which outlives the call.
    match unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } {
        0 => Ok(tun),
        _ => Err(io::Error::last_os_error()),
    }
}

fn take_packets(mut tun: File, in_flight: &Sender<(Instant, Vec<u8>)>) {
    let mut buffer = [0; MTU];
    while let Ok(length) = tun.read(&mut buffer) {
        if length >= IPV4_HEADER_BYTES && buffer[0] >> 4 == 4 {
            // Checksums are sums, so swapping source and destination leaves them right.
            buffer[12..20].rotate_left(4);
            let _ = in_flight.send((Instant::now() + ONE_WAY_DELAY, buffer[..length].to_vec()));
        }
    }
}

fn return_packets(mut tun: File, in_flight: Receiver<(Instant, Vec<u8>)>) {
    for (due, packet) in in_flight {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        if tun.write_all(&packet).is_err() {
            return;
        }
    }
}
