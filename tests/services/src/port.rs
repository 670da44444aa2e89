use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::Mutex;

/// Below the kernel's range for outgoing connections, which could take a stopped server's port.
const PORTS: Range<u16> = 20_000..32_000;
const BLOCK_SIZE: u16 = 100;

/// A loopback port that is unused, and that no other caller gets, in this process or another.
pub fn free_port() -> u16 {
    static UNUSED: Mutex<Range<u16>> = Mutex::new(0..0);
    let mut unused = UNUSED.lock().unwrap();
    loop {
        match unused.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()) {
            Some(port) => return port,
            None => *unused = claim_block(),
        }
    }
}

/// A UDP socket on a block's first port is the claim: other processes see it, and it ends with this one.
fn claim_block() -> Range<u16> {
    let (first, claim) = PORTS
        .step_by(BLOCK_SIZE.into())
        .find_map(|first| Some((first, UdpSocket::bind((Ipv4Addr::LOCALHOST, first)).ok()?)))
        .unwrap_or_else(|| panic!("every loopback port in {PORTS:?} is claimed"));
    std::mem::forget(claim);
    first..first + BLOCK_SIZE
}
