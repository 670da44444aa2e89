use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::thread;
use std::time::Duration;

use crate::free_port;

/// A loopback TCP proxy that can fail as a network does.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    stalled: bool,
    dropped: bool,
    delay: Duration,
    sockets: Vec<Weak<TcpStream>>,
}

impl Proxy {
    pub fn start(upstream_port: u16) -> Self {
        let proxy = Self { port: free_port(), shared: Arc::default() };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, proxy.port)).expect("the proxy cannot listen");
        let shared = Arc::clone(&proxy.shared);
        thread::spawn(move || shared.serve(&listener, upstream_port));
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Connections stay open, and new ones are accepted, but neither bytes nor closes pass.
    pub fn stall(&self) {
        self.shared.state.lock().unwrap().stalled = true;
    }

    pub fn resume(&self) {
        self.shared.state.lock().unwrap().stalled = false;
        self.shared.resumed.notify_all();
    }

    /// Each way waits this long after a pause in its traffic, so requests take twice that longer to be answered.
    pub fn delay(&self, delay: Duration) {
        self.shared.state.lock().unwrap().delay = delay;
    }

    /// Closes both ends of every open connection. New ones are still served.
    pub fn cut(&self) {
        for socket in self.shared.state.lock().unwrap().sockets.drain(..).filter_map(|socket| socket.upgrade()) {
            let _ = socket.shutdown(Shutdown::Both);
            reset(&socket);
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state.lock().unwrap().dropped = true;
        self.cut();
        self.resume();
        // Wakes the thread that waits in accept.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl Shared {
    fn serve(self: Arc<Self>, listener: &TcpListener, upstream_port: u16) {
        for client in listener.incoming().flatten() {
            let mut state = self.state.lock().unwrap();
            if state.dropped {
                return;
            }
            let Ok(upstream) = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream_port)) else { continue };
            let (client, upstream) = (Arc::new(client), Arc::new(upstream));
            for (from, to) in [(Arc::clone(&client), Arc::clone(&upstream)), (upstream, client)] {
                state.sockets.push(Arc::downgrade(&from));
                let shared = Arc::clone(&self);
                thread::spawn(move || shared.forward(&from, &to));
            }
        }
    }

    fn forward(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 * 1024];
        let mut is_in_burst = false;
        loop {
            let read = from.read(&mut buffer);
            let delay = self.resumed.wait_while(self.state.lock().unwrap(), |state| state.stalled).unwrap().delay;
            if !std::mem::replace(&mut is_in_burst, read.as_ref().is_ok_and(|&length| length == buffer.len())) {
                thread::sleep(delay);
            }
            match read.and_then(|length| to.write_all(&buffer[..length]).map(|()| length)) {
                Ok(0) => return drop(to.shutdown(Shutdown::Write)),
                Ok(_) => {}
                Err(_) => return [from, to].into_iter().for_each(reset),
            }
        }
    }
}

/// Wakes its reader, and has it end with a reset once both of its threads have let go.
fn reset(socket: &TcpStream) {
    let (linger, size) = (libc::linger { l_onoff: 1, l_linger: 0 }, size_of::<libc::linger>() as libc::socklen_t);
    // SAFETY: the socket is open, and the option has the size that is given.
    unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_LINGER, (&raw const linger).cast(), size)
    };
    let _ = socket.shutdown(Shutdown::Read);
}
