use super::*;

const MINIMAL: &str =
    "[sources.shop]\nurl = \"postgres://cdc@db/shop\"\n[sinks.events]\ntype = \"kafka\"\nbrokers = \"k:9092\"\n";

fn load(text: &str) -> Result<Config, Mistake> {
    Config::from_text(text, Path::new("/etc/wakeline"), &|_| None)
}

fn with_source(lines: &str) -> String {
    MINIMAL.replace("[sinks", &format!("{lines}\n[sinks"))
}

fn mistake(text: &str) -> String {
    load(text).err().expect("a mistake").message
}

#[test]
fn only_the_addresses_are_required() {
    let config = load(MINIMAL).unwrap();
    assert_eq!((config.state_dir, config.store.memory_budget), ("/etc/wakeline/state".into(), 64 << 20));
    assert_eq!(config.admin.listen.to_string(), "127.0.0.1:8686");
    let source = &config.sources[0];
    assert!(source.initial_snapshot && source.fetch_unchanged);
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let text =
        format!("\u{feff}{}", with_source("snapshot = \"Never\"").replace("kafka", "Kafka").replace('\n', "\r\n"));
    assert!(!load(&text).unwrap().sources[0].initial_snapshot);
}

#[test]
fn mistakes_name_their_remedy() {
    for (text, expected) in [
        (with_source("password = \"${UNSET}\""), "UNSET is not set"),
        (with_source("tabels = []"), "did you mean `tables`?"),
        (with_source("on_gap = \"resnapshop\""), "Did you mean \"resnapshot\"?"),
        (with_source("max_retained_log = 4"), "like \"64MiB\""),
        (with_source("exclude_tables = [\"cards\"]"), "\"public.cards\""),
        (format!("{MINIMAL}path = \"out\""), "`path` applies only with type = \"file\""),
        (format!("{MINIMAL}decimals = \"string\""), "only with format = \"debezium\""),
        (format!("{MINIMAL}properties = {{ acks = 1 }}"), "`acks` stays at all"),
        (format!("{MINIMAL}properties = {{ topic.request.required.acks = 0 }}"), "stays at all"),
        (format!("{MINIMAL}properties = {{ buffer.memory = 1 }}"), "no property `buffer.memory`"),
        (format!("{MINIMAL}[admin]\nlisten = \"0.0.0.0:1\""), "needs a `token`"),
        (MINIMAL.replace("brokers = \"k:9092\"", ""), "needs `brokers`"),
        (with_source("tables = \"public.a\""), "write a list"),
        (format!("{MINIMAL}partitions = \"3\""), "without quotes"),
        (String::new(), "there is no source"),
        (with_source("password_command = \"vault read\""), "as a list"),
        (with_source("password_command = [\"a\"]\npassword = \"b\""), "only one of"),
        (format!("{MINIMAL}backpressure = {{ groups = [] }}"), "one or more consumer groups"),
        (format!("{MINIMAL}backpressure.groups = [\"g\"]\nbackpressure.resume_at = \"1m\""), "in its unit"),
        (format!("{MINIMAL}properties.sasl.mechanism = \"OAUTHBEARER\""), "needs `oauth_token_command`"),
        (format!("{MINIMAL}[admin]\ncert_file = \"a\""), "needs both"),
        (format!("{MINIMAL}[otlp]\nurl = \"localhost:4318\""), "like \"http://localhost:4318\""),
    ] {
        assert!(mistake(&text).contains(expected), "{expected:?} is not in {:?}", mistake(&text));
    }
}

#[test]
fn no_mistake_quotes_a_secret() {
    let texts = [
        with_source("password = 271828"),
        with_source("password = x271828"),
        with_source("password = \"${271828\""),
        MINIMAL.replace("cdc@db", "cdc:271828@db:port"),
        format!("{MINIMAL}properties = {{ security.protocol = \"271828\" }}"),
        format!("{MINIMAL}properties = \"sasl.password=271828\""),
    ];
    for text in texts {
        assert!(!mistake(&text).contains("271828"), "{}", mistake(&text));
    }
}
