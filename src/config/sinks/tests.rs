use std::path::Path;

use super::Destination;
use crate::config::Config;
use crate::sink::nats::Login;

const NATS: &str = "type = 'nats'\nurl = 'nats://n'\n";
const FELDERA: &str = "type = 'feldera'\nurl = 'http://f'\npipeline = 'p'\n";
const HTTP: &str = "type = 'http'\nurl = 'http://h/271828'\n";

fn load(sink: &str) -> Result<Destination, String> {
    let text = format!("[sources.shop]\nurl = 'postgres://cdc@db/shop'\n[sinks.out]\n{sink}");
    let mut config = Config::from_text(&text, Path::new("/nonexistent"), &|_| None).map_err(|it| it.message)?;
    Ok(config.sources.remove(0).sinks.remove(0).destination)
}

#[test]
fn a_login_is_taken_out_of_a_nats_url() {
    let Ok(Destination::Nats(nats)) = load("type = 'nats'\nurl = 'tls://me:a%40b@one:1, two'\ntopic_prefix = 'a.b'")
    else {
        panic!("no NATS sink")
    };
    assert_eq!([nats.address(), nats.stream], ["one:1,two:4222", "a_b"]);
    assert!(matches!(nats.login, Some(Login::Password(user, password)) if user == "me" && password == "a@b"));
}

#[test]
fn mistakes_name_their_remedy_and_no_secret() {
    for (sink, more, expected) in [
        ("type = 'nats'\n", "", "needs `url`"),
        ("type = 'nats'\n", "url = 'http://me:271828@n'", "write `url` like"),
        ("type = 'nats'\n", "url = 'nats://me:271828x'", "write `url` like"),
        (NATS, "stream = 'a.b'", "`stream` has up to"),
        (NATS, "topic_prefix = 'a..b'", "between two words"),
        (NATS, "password = '271828'", "log in with one of"),
        (NATS, "cert_file = 'c'", "go together"),
        (NATS, "credentials_file = 'c'", "cannot read /nonexistent/c"),
        (NATS, "topics = { 'public.a' = 'b' }", "applies only with"),
        (FELDERA, "format = 'native'", "has only format"),
        (FELDERA, "api_key = \"271828\\n\"", "ASCII without spaces"),
        (FELDERA, "table_names = { orders = 'o' }", "maps schema.table"),
        (FELDERA, "only_tables = ['public.orders']", "like public_orders"),
        ("type = 'http'\n", "url = 'http://me:271828@h'", "without a login"),
        ("type = 'http'\n", "url = 'h/271828'", "write `url` like"),
        (HTTP, "format = 'text'", "writes JSON"),
        (HTTP, "secret = 'whsec_271828!'", "must be base64"),
        (HTTP, "headers = { A = \"271828\\r\\nB: c\" }", "one line"),
        (HTTP, "headers = { Webhook-Id = '271828' }", "itself"),
        (HTTP, "values = 'text'", "only with format = \"feldera\""),
        ("type = 'kafka'\nbrokers = 'k'\n", "format = 'feldera'\nencoding = 'avro'", "only the formats"),
    ] {
        let message = load(&format!("{sink}{more}")).err().expect(more);
        assert!(message.contains(expected) && !message.contains("271828"), "{more}: {message}");
    }
}
