//! Generates the tables of `docs/configuration.md` from the keys' comments.

use documented::DocumentedFieldsOpt;

use super::keys;

fn rows<Section: DocumentedFieldsOpt>(prefix: &str) -> String {
    let row = |(name, comment): (&&str, &Option<&str>)| {
        let name = name.trim_start_matches("r#");
        let is_section =
            matches!(name, "log" | "admin" | "otlp" | "registry" | "cluster" | "supervision" | "sources" | "sinks");
        if is_section && prefix.is_empty() && comment.is_none() {
            return String::new();
        }
        let comment = comment.unwrap_or_else(|| panic!("the key {prefix}{name} has no comment"));
        let (meaning, default) = comment.rsplit_once("\nDefault: ").unwrap_or((comment, "none"));
        format!("| `{prefix}{name}` | {default} | {} |\n", meaning.replace('\n', " ").replace('|', "\\|"))
    };
    Section::FIELD_NAMES.iter().zip(Section::FIELD_DOCS).map(row).collect()
}

#[test]
fn the_manual_lists_the_keys_as_they_are() {
    let top = [
        rows::<keys::File>(""),
        rows::<keys::Log>("log."),
        rows::<keys::Admin>("admin."),
        rows::<keys::Otlp>("otlp."),
        rows::<keys::Registry>("registry."),
        rows::<keys::Cluster>("cluster."),
        rows::<keys::Supervision>("supervision."),
    ];
    let source = rows::<keys::source::Source>("") + &rows::<keys::source::Columns>("columns.");
    let sink = [
        rows::<keys::sink::Sink>(""),
        rows::<keys::Backpressure>("backpressure."),
        rows::<keys::transforms::Flat>("flat."),
        rows::<keys::transforms::Merge>("merge."),
        rows::<keys::transforms::Outbox>("outbox."),
    ];
    for (name, rows) in [("top", top.concat()), ("source", source), ("sink", sink.concat())] {
        crate::generated::assert_current(
            "configuration.md",
            name,
            &format!("| Key | Default | Meaning |\n|---|---|---|\n{rows}"),
        );
    }
}
