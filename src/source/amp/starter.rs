//! What `wakeline init` prints for Amp.

use crate::amp::{Client, Error};

/// The source's section of a starter config. Amp lists no datasets, so the query is an example and nothing connects.
pub fn starter_section(url: &str) -> Result<String, Error> {
    let url = toml::Value::from(Client::new(url)?.address());
    Ok(format!(
        r#"[sources.eth]
url = {url}
# Put your own SQL here, and a name for its rows. Neither can change once rows have been sent, nor can `key`.
query = "SELECT * FROM eth.logs"
table = "logs"
# The columns that tell the rows apart:
# key = ["block_num", "log_index"]
# token = "${{AMP_TOKEN}}"
"#
    ))
}
