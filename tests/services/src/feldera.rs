//! A mock, because Feldera's server is in no package registry. It follows the REST API of Feldera 0.337: ingress,
//! completion tokens, the pipeline's description, and their errors.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::{HttpRequest, HttpResponse, HttpServer};

const QUERY: &str = "format=json&update_format=insert_delete&array=true";

/// One pipeline, `shop`, behind the API key `apikey:sesame`. Every table has `n SMALLINT` and `price DECIMAL(9, 1)`.
pub struct MockFeldera {
    server: HttpServer,
    pipeline: Arc<Mutex<Pipeline>>,
}

#[derive(Default)]
pub struct Pipeline {
    /// Each table's primary key, if it has one.
    pub keys: BTreeMap<String, Option<String>>,
    /// Takes requests, and leaves their tokens in progress.
    pub is_stalled: bool,
    pub is_stopped: bool,
    /// Offers only ingress and completion tokens.
    pub hides_tables: bool,
    /// So many of the next requests are taken, but not answered.
    pub lost_answers: u32,
    /// Every array that was taken.
    pub arrays: Vec<Vec<Value>>,
    incarnation: u32,
    queued: Vec<(String, Value)>,
    rows: BTreeMap<String, BTreeMap<String, Value>>,
}

impl MockFeldera {
    pub fn start(tables: &[(&str, Option<&str>)]) -> Self {
        let keys = tables.iter().map(|(table, key)| (table.to_string(), key.map(str::to_owned))).collect();
        let pipeline = Arc::new(Mutex::new(Pipeline { keys, ..Pipeline::default() }));
        let served = pipeline.clone();
        Self { server: HttpServer::start(move |request| served.lock().unwrap().answer(&request)), pipeline }
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    pub fn pipeline(&self) -> MutexGuard<'_, Pipeline> {
        self.pipeline.lock().unwrap()
    }

    /// Its rows as sorted JSON.
    pub fn rows(&self, table: &str) -> Vec<String> {
        let mut rows: Vec<_> =
            self.pipeline().rows.get(table).into_iter().flatten().map(|row| row.1.to_string()).collect();
        rows.sort();
        rows
    }

    /// It comes back empty, and knows no earlier token.
    pub fn restart(&self) {
        let mut pipeline = self.pipeline();
        pipeline.incarnation += 1;
        (pipeline.queued, pipeline.rows) = Default::default();
    }
}

fn error(status: u16, code: &str, details: Value) -> HttpResponse {
    HttpResponse::new(
        status,
        json!({ "message": format!("{code}: {details}"), "error_code": code, "details": details }),
    )
}

impl Pipeline {
    fn answer(&mut self, request: &HttpRequest) -> Option<HttpResponse> {
        if request.headers.get("authorization").is_none_or(|value| value != "Bearer apikey:sesame") {
            return Some(HttpResponse::new(401, ""));
        }
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        Some(match (&*request.method, &path.split('/').collect::<Vec<_>>()[..]) {
            (_, ["", "v0", "pipelines", name, ..]) if *name != "shop" => error(404, "UnknownPipelineName", json!({})),
            ("GET", [_, _, _, _]) if !self.hides_tables => {
                let fields =
                    json!([{ "name": "price", "columntype": { "type": "DECIMAL", "precision": 9, "scale": 1 } }]);
                let input = |(name, key): (_, &Option<_>)| json!({ "name": name, "case_sensitive": false, "fields": fields, "primary_key": key.as_ref().map(|key| [key]) });
                let inputs: Vec<_> = self.keys.iter().map(input).collect();
                HttpResponse::new(200, json!({ "program_info": { "schema": { "inputs": inputs, "outputs": [] } } }))
            }
            (_, [_, _, _, _, _, ..]) if self.is_stopped => error(503, "PipelineInteractionNotDeployed", json!({})),
            ("GET", [.., "completion_status"]) => self.completion(query),
            ("POST", [.., "ingress", table]) if query == QUERY => return self.ingest(table, &request.body),
            _ => HttpResponse::new(404, ""),
        })
    }

    fn ingest(&mut self, table: &str, body: &[u8]) -> Option<HttpResponse> {
        if !self.keys.contains_key(table) {
            return Some(error(404, "UnknownInputStream", json!({})));
        }
        let events: Vec<Value> = serde_json::from_slice(body).expect("a body is one array");
        if let Some(row) =
            events.iter().map(|event| &event["insert"]).find(|row| row["n"].as_i64() > Some(i16::MAX.into()))
        {
            let errors = [
                json!({ "field": "n", "description": format!("invalid value: {}", row["n"]), "invalid_text": row.to_string() }),
            ];
            return Some(error(400, "ParseErrors", json!({ "num_errors": 1, "errors": errors })));
        }
        self.queued.extend(events.iter().map(|event| (table.to_owned(), event.clone())));
        self.arrays.push(events);
        let is_lost = self.lost_answers > 0;
        self.lost_answers -= u32::from(is_lost);
        (!is_lost)
            .then(|| HttpResponse::new(200, json!({ "token": format!("{}+{}", self.incarnation, self.arrays.len()) })))
    }

    fn completion(&mut self, query: &str) -> HttpResponse {
        let incarnation = query.strip_prefix("token=").and_then(|token| token.split_once("%2B")?.0.parse::<u32>().ok());
        let status = match incarnation {
            None => return error(400, "InvalidParam", json!({})),
            Some(incarnation) if incarnation != self.incarnation => return error(410, "PipelineRestarted", json!({})),
            Some(_) if self.is_stalled => "inprogress",
            Some(_) => {
                std::mem::take(&mut self.queued).into_iter().for_each(|(table, event)| self.apply(table, &event));
                "complete"
            }
        };
        HttpResponse::new(200, json!({ "status": status }))
    }

    fn apply(&mut self, table: String, event: &Value) {
        let [(verb, row)] = event.as_object().unwrap().iter().collect::<Vec<_>>()[..] else { panic!("{event}") };
        let key = row[self.keys[&table].as_ref().expect("only a keyed table may be fed")].to_string();
        let rows = self.rows.entry(table).or_default();
        match verb.as_str() {
            "insert" => drop(rows.insert(key, row.clone())),
            "delete" => drop(rows.remove(&key)),
            "update" => rows
                .get_mut(&key)
                .into_iter()
                .for_each(|old| old.as_object_mut().unwrap().extend(row.as_object().unwrap().clone())),
            _ => panic!("{event}"),
        }
    }
}
