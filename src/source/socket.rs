//! The connection to a database, beneath its protocol.

use std::time::Duration;

use futures_util::FutureExt;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

/// A connection with or without TLS.
pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// Keepalives notice a server that has vanished while nothing is being sent.
pub async fn connect_tcp(host: &str, port: u16) -> std::io::Result<TcpStream> {
    let tcp = TcpStream::connect((host, port)).await?;
    tcp.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    SockRef::from(&tcp).set_tcp_keepalive(&keepalive)?;
    Ok(tcp)
}

/// Waits for bytes, and appends all that have arrived and fit. It may be cancelled without loss.
///
/// One read over TLS gives one record, which may be one row. Callers would take that for all that there is.
pub async fn read_arrived(socket: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>) -> std::io::Result<usize> {
    let mut count = socket.read_buf(buffer).await?;
    // A failure is met again by the next call, after the bytes that came before it have been used.
    while count > 0
        && buffer.len() < buffer.capacity()
        && let Some(Ok(more @ 1..)) = socket.read_buf(buffer).now_or_never()
    {
        count += more;
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_that_have_arrived_are_read_together_while_there_is_room() {
        let (_sender, silence) = tokio::io::duplex(1);
        let mut socket = b"ab".chain(&b"cd"[..]).chain(&b"ef"[..]).chain(&b"g"[..]).chain(silence);
        let mut read = || {
            let mut buffer = Vec::with_capacity(4);
            read_arrived(&mut socket, &mut buffer).now_or_never().map(|count| buffer[..count.unwrap()].to_vec())
        };
        assert_eq!([read(), read(), read()], [Some(b"abcd".to_vec()), Some(b"efg".to_vec()), None]);
    }
}
