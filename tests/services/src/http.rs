use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use crate::free_port;

/// As much of an HTTP/1.1 server as a webhook's receiver needs. It lasts as long as this process.
pub struct HttpServer {
    port: u16,
}

#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: String,
    /// With the query.
    pub target: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    pub arrived: Instant,
}

pub struct HttpResponse {
    status: u16,
    headers: String,
    body: String,
}

impl HttpResponse {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self { status, headers: String::new(), body: body.to_string() }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }
}

impl HttpServer {
    /// Where `answer` gives `None`, the connection is closed instead.
    pub fn start(answer: impl Fn(HttpRequest) -> Option<HttpResponse> + Send + Sync + 'static) -> Self {
        Self::start_with(Some, answer)
    }

    /// `accept` may put TLS around each connection.
    pub fn start_with<S: Read + Write>(
        accept: impl Fn(std::net::TcpStream) -> Option<S> + Send + Sync + 'static,
        answer: impl Fn(HttpRequest) -> Option<HttpResponse> + Send + Sync + 'static,
    ) -> Self {
        let (port, shared) = (free_port(), Arc::new((accept, answer)));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).expect("cannot listen");
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || serve(shared.0(socket)?, &shared.1));
            }
        });
        Self { port }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

fn serve(socket: impl Read + Write, answer: impl Fn(HttpRequest) -> Option<HttpResponse>) -> Option<()> {
    let mut reader = BufReader::new(socket);
    loop {
        let mut head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = head.next()?;
        let mut words = first.split(' ').map(str::to_owned);
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers: HashMap<_, _> = head.filter_map(header).collect();
        let mut body = vec![0; headers.get("content-length").map_or(Some(0), |length| length.parse().ok())?];
        reader.read_exact(&mut body).ok()?;
        let request =
            HttpRequest { method: words.next()?, target: words.next()?, headers, body, arrived: Instant::now() };
        let HttpResponse { status, headers, body } = answer(request)?;
        let response = format!("HTTP/1.1 {status} -\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        reader.get_mut().write_all(response.as_bytes()).ok()?;
    }
}
