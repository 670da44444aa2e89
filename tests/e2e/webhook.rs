//! The webhook sink.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
use serde_json::Value;
use wakeline_services::{Certificates, HttpRequest, HttpResponse, HttpServer, Sandbox, run, wait_until};

use crate::harness::*;

type Log = Arc<Mutex<Vec<HttpRequest>>>;

/// `answer` also gets the request's number. Returns a handler, and all that it was sent.
fn logged(
    answer: impl Fn(usize, &HttpRequest) -> Option<HttpResponse> + Send + Sync,
) -> (impl Fn(HttpRequest) -> Option<HttpResponse> + Send + Sync, Log) {
    let log = Log::default();
    let kept = log.clone();
    let handler = move |request: HttpRequest| {
        let number = {
            let mut log = kept.lock().unwrap();
            log.push(request.clone());
            log.len() - 1
        };
        answer(number, &request)
    };
    (handler, log)
}

fn status(status: u16) -> Option<HttpResponse> {
    Some(HttpResponse::new(status, ""))
}

fn events<'a>(requests: impl IntoIterator<Item = &'a HttpRequest>) -> Vec<Value> {
    requests.into_iter().flat_map(|request| serde_json::from_slice::<Vec<Value>>(&request.body).unwrap()).collect()
}

#[test]
fn a_failed_request_is_repeated_as_it_was_and_nothing_overtakes_it() {
    let db = Database::new(&(Load::table("a", 0) + &Load::table("b", 0)));
    let (handler, log) = logged(|number, _| match number {
        0 => status(429).map(|response| response.header("Retry-After", "1")),
        1 => status(307).map(|response| response.header("Location", "/elsewhere")),
        2 => None,
        3 => {
            // Past the sink's time-out.
            std::thread::sleep(Duration::from_secs(60));
            None
        }
        _ => status(204),
    });
    let url = HttpServer::start(handler).url() + "/hook?key=271828";
    let keys = "secret = 'whsec_c2VzYW1l'\nheaders = { X-Tenant = 'north' }\ntimeout = '2s'\nbatch_size = '16KiB'";
    let service = Service::start(&format!("{}[sinks.hook]\ntype = 'http'\nurl = '{url}'\n{keys}", db.to_file("")));
    let load = Load::start(&db, &["a", "b"], 50);
    load.wait_for_commits(200);
    drop(load);
    let written = service.all_events(&db);
    let requests = log.lock().unwrap();
    assert!(events(&requests[4..]) == written.iter().map(|line| line.value.clone()).collect::<Vec<_>>());
    assert!(requests[1].arrived - requests[0].arrived >= Duration::from_secs(1));
    assert!(
        requests.iter().all(|request| request.target == "/hook?key=271828" && request.headers["x-tenant"] == "north")
    );
    let identity = |request: &HttpRequest| (request.headers["idempotency-key"].clone(), request.body.clone());
    assert!(requests[1..5].iter().all(|request| identity(request) == identity(&requests[0])));
    assert_ne!(identity(&requests[5]).0, identity(&requests[4]).0);
    assert!(!service.sandbox.log().contains("271828"));

    let HttpRequest { headers, body, .. } = &requests[5];
    let sandbox = Sandbox::new("hmac");
    sandbox.write(
        "signed",
        [format!("{}.{}.", headers["webhook-id"], headers["webhook-timestamp"]).as_bytes(), body].concat(),
    );
    let arguments = ["dgst", "-sha256", "-hmac", "sesame", "-binary", "-out", "hmac", "signed"];
    run(std::process::Command::new("openssl").args(arguments).current_dir(sandbox.folder()));
    let expected = BASE64_STANDARD.encode(std::fs::read(sandbox.folder().join("hmac")).unwrap());
    assert_eq!(headers["webhook-signature"], format!("v1,{expected}"));
}

#[test]
fn a_refused_event_holds_its_table_until_it_is_taken_or_skipped() {
    let db = Database::new(&(Load::table("a", 0) + &Load::table("b", 0)));
    let (bad, taken) = (Arc::new(Mutex::new(vec!["odd", "worse"])), Log::default());
    let (refused, kept) = (bad.clone(), taken.clone());
    let server = HttpServer::start(move |request| {
        if refused.lock().unwrap().iter().any(|word| String::from_utf8_lossy(&request.body).contains(word)) {
            return status(422);
        }
        kept.lock().unwrap().push(request);
        status(200)
    });
    let service = Service::start(&format!("{}[sinks.hook]\ntype = 'http'\nurl = '{}'", db.source(""), server.url()));
    let wait_for_ids = |expected: &[u64]| {
        let ids = || {
            events(&*taken.lock().unwrap())
                .iter()
                .map(|it| it["afterImage"]["id"].as_u64().unwrap())
                .collect::<Vec<_>>()
        };
        assert_eq!(
            wait_until("they arrive", PATIENCE, || Some(ids()).filter(|ids| ids.len() >= expected.len())),
            expected
        );
    };
    db.run("INSERT INTO a VALUES (1, 0, ''), (2, 0, ''), (3, 0, 'odd'), (4, 0, 'worse'), (5, 0, ''); INSERT INTO b VALUES (6, 0)");
    assert_contains(&service.wait_for_text("id=3").to_string(), "answers 422 to its event");
    wait_for_ids(&[1, 2, 6]);
    bad.lock().unwrap().remove(0);
    service.cli(&["retry", "db"]).expect(0);
    service.wait_for_text("id=4");
    service.cli(&["skip", "db", "a"]).expect(0);
    service.catch_up(&db);
    wait_for_ids(&[1, 2, 6, 3, 5]);
}

#[test]
fn over_tls_nothing_goes_to_a_stranger_and_a_header_names_the_feldera_formats_table() {
    let (db, certificates) = (Database::new(&Load::table("ev", 1)), Certificates::generate());
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    acceptor.set_certificate_chain_file(certificates.server_cert()).unwrap();
    acceptor.set_private_key_file(certificates.server_key(), SslFiletype::PEM).unwrap();
    let (acceptor, (handler, log)) = (acceptor.build(), logged(|_, _| status(200)));
    let port = HttpServer::start_with(move |socket| acceptor.accept(socket).ok(), handler).port();
    let config = |ca| {
        format!(
            "{}[sinks.hook]\ntype = 'http'\nurl = 'https://localhost:{port}'\nformat = 'feldera'\nca_file = {ca:?}",
            db.source("")
        )
    };
    let service = Service::new(&config(certificates.other_ca()));
    assert_contains(&service.once().expect(1).stderr, "is not trusted");
    service.configure(&config(certificates.ca()));
    service.once().expect(0);
    let [request] = &log.lock().unwrap()[..] else { panic!("one request was expected") };
    assert_eq!(
        (&*request.headers["wakeline-topic"], &events([request])[0]["insert"]["id"]),
        ("db.public.ev", &1.into())
    );
}
