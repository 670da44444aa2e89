//! The configs of the README, the recipes and `config/`, run with only their addresses and logins replaced.

use std::fs::read_to_string;
use std::path::Path;

use toml::{Table, Value};

use crate::harness::*;

fn examples() -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let read = |name: &str| read_to_string(root.join(name)).unwrap();
    let paths = root.join("config").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.extension().unwrap() == "toml").map(|path| read_to_string(path).unwrap());
    let pages = read("README.md") + &read("docs/recipes.md");
    let blocks = pages.split("```toml").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned());
    let in_pod =
        read("config/kubernetes.yaml").split_once("toml: |\n").unwrap().1.split("---").next().unwrap().to_owned();
    files.chain(blocks).chain([in_pod]).collect()
}

fn only<'a>(config: &'a mut Table, section: &str) -> &'a mut Table {
    config[section].as_table_mut().unwrap().iter_mut().next().unwrap().1.as_table_mut().unwrap()
}

#[test]
fn each_example_is_valid_as_it_stands_and_delivers() {
    for text in examples() {
        println!("{text}");
        let (db, service) = (Database::new(&Load::table("orders", 3)), Service::new(""));
        service.sandbox.write("example.toml", &text);
        let mut check = service.command(&["check", "--offline", "--config", "example.toml"]);
        wakeline_services::run(
            check.envs(["SHOP_PASSWORD", "KAFKA_PASSWORD", "WAKELINE_TOKEN"].map(|name| (name, "x"))),
        );

        let mut config: Table = text.parse().unwrap();
        config.retain(|key, _| !matches!(key, "state_dir" | "admin"));
        let source = only(&mut config, "sources");
        source.remove("password");
        source.extend([("url", db.url()), ("slot", db.name.clone())].map(|(key, value)| (key.into(), value.into())));
        let sink = only(&mut config, "sinks");
        let file = sink.get("path").and_then(Value::as_str).map(str::to_owned);
        if file.is_none() {
            sink.retain(|key, _| !matches!(key, "properties" | "replication_factor" | "topic_config"));
            sink.extend(
                [("brokers", KAFKA.brokers()), ("topic_prefix", &db.name)]
                    .map(|(key, value)| (key.into(), value.into())),
            );
        }
        service.configure(&config.to_string());
        service.once().expect(0);
        let delivered =
            file.map_or_else(|| KAFKA.read(&db.topic("orders")).len(), |file| service.records_in(&file).len());
        assert_eq!(delivered, 3);
    }
}
