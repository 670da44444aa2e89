//! Reads Avro records as a deserializer does, and stands in for an external schema registry.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
use serde_json::{Value, json};
use wakeline_services::Certificates;

use super::KAFKA;

pub fn schema_id(bytes: &[u8]) -> u32 {
    assert_eq!(bytes[0], 0, "the wire format's first byte");
    u32::from_be_bytes(bytes[1..5].try_into().unwrap())
}

/// The new row of each of a topic's native events. Keys must decode too.
pub fn avro_rows(topic: &str, text_of: impl Fn(u32) -> String) -> Value {
    let decode = |bytes: Vec<u8>| {
        let schema = Schema::parse_str(&text_of(schema_id(&bytes))).unwrap();
        let datum = GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut &bytes[5..]).unwrap();
        Value::try_from(datum).unwrap()
    };
    let row = |record: wakeline_services::Record| {
        let (key, row) = (decode(record.key.unwrap()), decode(record.value.unwrap())["afterImage"].take());
        assert_eq!(key["id"], row["id"]);
        row
    };
    KAFKA.read(topic).into_iter().map(row).collect()
}

/// The part of Confluent's REST API that a producer uses, under the path `/api`.
pub struct MockRegistry {
    pub url: String,
    state: Arc<Mutex<MockState>>,
}

#[derive(Default)]
pub struct MockState {
    /// Closes each connection unanswered.
    pub is_down: bool,
    /// The `Authorization` header that it demands.
    pub authorization: Option<&'static str>,
    /// The statuses of its next answers, from the end.
    pub failures: Vec<u16>,
    /// By subject, the status and body with which it refuses to register.
    pub refusals: HashMap<String, (u16, Value)>,
    /// Each request's method and path.
    pub requests: Vec<String>,
    /// Subject and text. The first has the id 1.
    pub schemas: Vec<(String, String)>,
}

impl MockRegistry {
    pub fn start(tls: Option<&Certificates>) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<MockState>>::default());
        let origin = if tls.is_some() { "https://localhost" } else { "http://127.0.0.1" };
        let url = format!("{origin}:{}/api", listener.local_addr().unwrap().port());
        let acceptor = tls.map(|certificates| {
            let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
            acceptor.set_certificate_chain_file(certificates.server_cert()).unwrap();
            acceptor.set_private_key_file(certificates.server_key(), SslFiletype::PEM).unwrap();
            acceptor.build()
        });
        let shared = state.clone();
        let serve = move |stream: TcpStream| match &acceptor {
            Some(acceptor) => exchange(acceptor.accept(stream).ok()?, &shared),
            None => exchange(stream, &shared),
        };
        std::thread::spawn(move || listener.incoming().flatten().map(serve).count());
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, MockState> {
        self.state.lock().unwrap()
    }

    pub fn rows(&self, topic: &str) -> Value {
        avro_rows(topic, |id| self.state().schemas[id as usize - 1].1.clone())
    }
}

fn exchange(stream: impl Read + Write, state: &Mutex<MockState>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let head: Vec<_> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).ok()?;
    let (request, mut state) = (head.first()?.rsplit_once(' ')?.0, state.lock().unwrap());
    state.requests.push(request.to_owned());
    let (status, body) = match state.failures.pop() {
        _ if state.is_down => return None,
        Some(status) => (status, json!({ "error_code": status, "message": "Not now" })),
        None if header("authorization") != state.authorization => (401, json!({ "error_code": 401 })),
        None if header("content-type") != Some("application/vnd.schemaregistry.v1+json") => (415, Value::Null),
        None => state.answer(request, &serde_json::from_slice(&body).unwrap_or_default()),
    };
    let (body, location) = (body.to_string(), if status / 100 == 3 { "Location: /moved\r\n" } else { "" });
    let head = format!("HTTP/1.1 {status} -\r\n{location}Connection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.get_mut().write_all((head + &body).as_bytes()).ok()
}

impl MockState {
    fn answer(&mut self, request: &str, body: &Value) -> (u16, Value) {
        if request.starts_with("GET /api/subjects?") {
            return (200, json!([]));
        }
        if let Some(id) = request.strip_prefix("GET /api/schemas/ids/") {
            return (200, json!({ "schema": self.schemas[id.parse::<usize>().unwrap() - 1].1 }));
        }
        let Some(path) = request.strip_prefix("POST /api/subjects/") else { return (404, Value::Null) };
        let registers = path.strip_suffix("/versions");
        let schema = (registers.unwrap_or(path).to_owned(), body["schema"].as_str().unwrap().to_owned());
        if let Some(refusal) = registers.and_then(|subject| self.refusals.get(subject)) {
            return refusal.clone();
        }
        if registers.is_some() && !self.schemas.contains(&schema) {
            self.schemas.push(schema.clone());
        }
        match self.schemas.iter().position(|known| *known == schema) {
            Some(index) => (200, json!({ "id": index + 1 })),
            None => (404, json!({ "error_code": 40403, "message": "Schema not found" })),
        }
    }
}
